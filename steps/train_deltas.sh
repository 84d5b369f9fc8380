#!/usr/bin/env bash
# Tied triphones on features with deltas.
exec speechread train-deltas "$@"
