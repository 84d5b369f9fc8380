#!/usr/bin/env bash
# DCT coefficients of each data directory's mouth crops.
exec speechread make-dct "$@"
