#!/usr/bin/env bash
# Estimate a Kneser-Ney n-gram model from text.
exec speechread train-lm "$@"
