#!/usr/bin/env bash
# Whole-word HMMs for one stream and every fold, by maximum likelihood.
exec speechread train-words "$@"
