#!/usr/bin/env bash
# Refine whole-word HMMs for minimum classification error.
exec speechread train-gpd "$@"
