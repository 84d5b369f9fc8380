#!/usr/bin/env bash
# Write the experiment's report as one HTML page.
exec speechread report "$@"
