#!/usr/bin/env bash
# Copy some of a data directory's utterances.
exec speechread subset-data-dir "$@"
