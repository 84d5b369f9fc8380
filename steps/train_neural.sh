#!/usr/bin/env bash
# Train a network for each stream on given alignments.
exec speechread train-neural "$@"
