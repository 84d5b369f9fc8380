#!/usr/bin/env bash
# Copy a data directory, and optionally rename its ids.
exec speechread copy-data-dir "$@"
