#!/usr/bin/env bash
# Combine the models of the two streams, and retrain them together.
exec speechread train-av "$@"
