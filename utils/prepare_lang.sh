#!/usr/bin/env bash
# Make a lang directory from a dict directory.
exec speechread prepare-lang "$@"
