# shellcheck shell=bash
# Sourced by every recipe, and by hand to use the toolkit in a shell:  . ./path.sh
#
# On first use, and when pyproject.toml has changed, it installs the toolkit into .venv.
#   SPEECHREAD_VENV  an environment of your own to use instead; nothing is installed into it
#   PYTHON           the interpreter that .venv is made from (3.14 or later); by default that of .python-version.
#                    On 3.15, some dependencies have no wheels and need a C++ compiler
#
# `require_extra neural`, `pretrained` or `cluster` installs optional dependencies when a script needs them.

SPEECHREAD_ROOT=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" && pwd)

_speechread_run_python() {
  local candidate
  for candidate in "${PYTHON:-python$(cat "$SPEECHREAD_ROOT/.python-version")}" python3; do
    if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then
      "$candidate" "$@"
      return
    fi
  done
  echo "error: found no Python 3.14 or later with its venv module (python3-venv on Debian); set PYTHON to one" >&2
  return 1
}

require_extra() {
  local stamp=$SPEECHREAD_ROOT/.venv/.speechread/$1.stamp
  if [ -n "${SPEECHREAD_VENV:-}" ]; then
    if [ ! -x "$SPEECHREAD_VENV/bin/python" ]; then
      echo "error: SPEECHREAD_VENV: $SPEECHREAD_VENV is not a Python environment" >&2
      return 1
    fi
    [ "$1" = base ] || "$SPEECHREAD_VENV/bin/python" "$SPEECHREAD_ROOT/local/environment.py" check "$1"
  elif [ ! -x "$SPEECHREAD_ROOT/.venv/bin/python" ] ||
    [ "$(cat "$stamp" 2>/dev/null)" != "$(printf '%s\n' "$SPEECHREAD_ROOT" | cat - "$SPEECHREAD_ROOT/pyproject.toml")" ]; then
    _speechread_run_python "$SPEECHREAD_ROOT/local/environment.py" install "$1"
  fi
}

require_extra base || return 1

_speechread_bin=${SPEECHREAD_VENV:-$SPEECHREAD_ROOT/.venv}/bin
[ "${PATH%%:*}" = "$_speechread_bin" ] || PATH=$_speechread_bin:$PATH
case :${PYTHONPATH:-}: in
  ":$SPEECHREAD_ROOT/local:"*) ;;
  *) PYTHONPATH=$SPEECHREAD_ROOT/local${PYTHONPATH:+:$PYTHONPATH} ;;
esac
unset _speechread_bin

# Kaldi's tables are sorted in the C locale. Python still reads names and text as UTF-8.
export SPEECHREAD_ROOT PATH PYTHONPATH LC_ALL=C PYTHONUTF8=1
