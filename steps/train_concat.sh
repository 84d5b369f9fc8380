#!/usr/bin/env bash
# Train a model of both streams' features concatenated.
exec speechread train-concat "$@"
