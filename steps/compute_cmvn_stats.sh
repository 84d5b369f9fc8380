#!/usr/bin/env bash
# Write each speaker's statistics for Kaldi's apply-cmvn.
exec speechread compute-cmvn-stats "$@"
