#!/usr/bin/env bash
# Score every decode directory, with intervals and paired significance tests.
exec speechread score "$@"
