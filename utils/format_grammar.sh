#!/usr/bin/env bash
# Make a lang directory for decoding, with a finite-state grammar.
exec speechread format-grammar "$@"
