#!/usr/bin/env bash
# Check style, types and shell scripts, and run the tests. Other arguments go to pytest, as in ./test.sh -k archive
#
#   ./test.sh         the quick tier: every layer, every command and one tiny recipe; about 5 minutes on two cores
#   ./test.sh --full  also real data and whole recipes; about 45 minutes
#
# Tests are skipped if they need one of these and it is missing:
#   SPEECHREAD_TEST_DATA  a directory of real recordings (--full only)
#   KALDI_BIN             the directory of Kaldi's programs, if they are not on PATH
#   the extras cluster, neural and pretrained
set -euo pipefail
CDPATH='' cd -- "$(dirname -- "$0")"
# shellcheck source=/dev/null
. ./path.sh
require_extra test
python -m compileall -q src # the tests start many processes, and PYTHONDONTWRITEBYTECODE may be set

# As the speechread command does for itself: BLAS threads would compete with the test workers for the cores.
export OPENBLAS_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1

marker_expression="not full"
if [ "${1:-}" = --full ]; then
  marker_expression=""
  shift
fi

run_linters() {
  local status=0
  ruff check . || status=1
  ruff format --check . || status=1
  mypy || status=1
  find . \( -name '.?*' -o -name exp -o -name data \) -prune -o -type f -name '*.sh' \
    -exec shellcheck --external-sources --source-path=SCRIPTDIR .ci/run {} + || status=1
  return "$status"
}

# The linters use one core, so they run beside the tests, and their output is printed last.
linter_log=$(mktemp)
trap 'rm -f "$linter_log"' EXIT
run_linters >"$linter_log" 2>&1 &

status=0
pytest -q --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder \
  -m "$marker_expression" "$@" || status=1
wait $! || status=1
cat "$linter_log"
exit "$status"
