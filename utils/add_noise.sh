#!/usr/bin/env bash
# Make noisy copies of data directories, for testing or for multi-condition training.
exec speechread add-noise "$@"
