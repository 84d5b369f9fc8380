#!/usr/bin/env bash
# Choose and tune a model, and store all that recognition needs.
exec speechread make-final-model "$@"
