#!/usr/bin/env bash
# Times speechread beside Kaldi, hmmlearn and OpenCV's cascade, and prints one Markdown table.
# docs/performance.md has the method.
#
#   benchmarks/run.sh --data DIR --work DIR [PART...] >table.md
#
# Kaldi's programs are those in $KALDI_BIN. Without it, micromamba installs them into .venv/kaldi.
set -euo pipefail

# shellcheck source=/dev/null
. "$(dirname "$0")/../path.sh"
require_extra benchmark
require_extra cluster

if [ -z "${KALDI_BIN:-}" ]; then
  kaldi=${SPEECHREAD_VENV:-$SPEECHREAD_ROOT/.venv}/kaldi
  KALDI_BIN=$kaldi/bin
  if [ ! -x "$KALDI_BIN/gmm-est" ]; then
    command -v micromamba >/dev/null || { echo "error: set KALDI_BIN, or install micromamba" >&2; exit 1; }
    micromamba create --yes --prefix "$kaldi" --override-channels --channel conda-forge 'kaldi=*=cpu*' >&2
  fi
fi

# Kaldi's directory comes last, as it may hold a Python of its own.
unset PYTHONDONTWRITEBYTECODE # timed commands start with warm caches
PATH=$PATH:$KALDI_BIN PYTHONPATH=$SPEECHREAD_ROOT:$PYTHONPATH OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 \
  exec python -m benchmarks "$@"
