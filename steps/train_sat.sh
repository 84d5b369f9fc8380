#!/usr/bin/env bash
# Speaker-adaptive training of tied triphones.
exec speechread train-sat "$@"
