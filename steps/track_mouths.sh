#!/usr/bin/env bash
# Find and crop the mouth in every frame of each data directory.
exec speechread track-mouths "$@"
