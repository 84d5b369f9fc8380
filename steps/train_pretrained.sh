#!/usr/bin/env bash
# Train a head on a pretrained encoder, and a network for the video, on given alignments.
exec speechread train-pretrained "$@"
