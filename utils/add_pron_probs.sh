#!/usr/bin/env bash
# Probabilities of pronunciations and of silence, from alignments.
exec speechread add-pron-probs "$@"
