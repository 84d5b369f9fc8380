#!/usr/bin/env bash
# Combine data directories.
exec speechread combine-data "$@"
