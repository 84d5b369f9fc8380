#!/usr/bin/env bash
# MCE/GPD refinement of a continuous model.
exec speechread train-mce "$@"
