#!/usr/bin/env bash
# Rescore lattices with another n-gram model.
exec speechread lmrescore "$@"
