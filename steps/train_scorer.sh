#!/usr/bin/env bash
# Train any installed scorer on given alignments.
exec speechread train-scorer "$@"
