#!/usr/bin/env bash
# Compute features with any installed extractor.
exec speechread make-features "$@"
