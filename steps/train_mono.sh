#!/usr/bin/env bash
# Monophones from a flat start.
exec speechread train-mono "$@"
