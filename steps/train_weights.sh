#!/usr/bin/env bash
# Train stream weights by GPD on held-out data, for each condition.
exec speechread train-weights "$@"
