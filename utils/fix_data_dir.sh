#!/usr/bin/env bash
# Sort a data directory's tables, and drop the utterances that are incomplete or unreadable.
exec speechread fix-data-dir "$@"
