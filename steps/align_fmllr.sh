#!/usr/bin/env bash
# Forced alignment with each speaker's fMLLR transform.
exec speechread align-fmllr "$@"
