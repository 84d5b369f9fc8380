#!/usr/bin/env bash
# Split a data directory into parts of about equal size.
exec speechread split-data "$@"
