#!/usr/bin/env bash
# MFCCs for each data directory.
exec speechread make-mfcc "$@"
