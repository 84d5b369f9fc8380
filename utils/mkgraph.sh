#!/usr/bin/env bash
# The decoding graph of a lang.
exec speechread mkgraph "$@"
