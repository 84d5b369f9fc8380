#!/usr/bin/env bash
# Make train, dev and test from a manifest, a directory of clips or a Kaldi data directory.
exec speechread import-corpus "$@"
