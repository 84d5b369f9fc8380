#!/usr/bin/env bash
# Mel-cepstra of each data directory's audio.
exec speechread make-mel-cepstra "$@"
