#!/usr/bin/env bash
# Decoding under Kaldi's name: decode itself makes both passes with a model from train_sat.sh.
exec speechread decode "$@"
