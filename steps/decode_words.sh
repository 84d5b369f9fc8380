#!/usr/bin/env bash
# Recognise isolated words, with stream weights by GPD.
exec speechread decode-words "$@"
