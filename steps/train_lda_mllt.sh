#!/usr/bin/env bash
# Tied triphones on spliced, LDA-projected features.
exec speechread train-lda-mllt "$@"
