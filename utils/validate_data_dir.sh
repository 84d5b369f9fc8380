#!/usr/bin/env bash
# Check data directories, and list all their errors.
exec speechread validate-data-dir "$@"
