#!/usr/bin/env bash
# List the utterances whose transcripts are probably wrong.
exec speechread find-bad-utts "$@"
