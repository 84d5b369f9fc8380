#!/usr/bin/env bash
# Make a dict directory from a lexicon file or from spelling.
exec speechread prepare-dict "$@"
