#!/usr/bin/env bash
# Make a lang directory for decoding, with an ARPA n-gram model.
exec speechread format-lm "$@"
