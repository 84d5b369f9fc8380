#!/usr/bin/env bash
# Decode data directories, with weights tuned on held-out data.
exec speechread decode "$@"
