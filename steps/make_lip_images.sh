#!/usr/bin/env bash
# Tracked, coarse grey images from each data directory's mouth crops.
exec speechread make-lip-images "$@"
