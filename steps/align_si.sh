#!/usr/bin/env bash
# Forced alignment of a data directory.
exec speechread align-si "$@"
