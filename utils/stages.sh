# shellcheck shell=bash
# What every run.sh shares. Source it after parse_options.sh, while still in the caller's directory:
#
#   corpus=         # the corpus
#   work=           # where data/ and exp/ go; the recipe's directory by default
#   stage=0         # the first stage to run
#   stop_stage=100  # the last stage to run
#   . "$(dirname "$0")/cmd.sh"
#   . "$(dirname "$0")/utils/parse_options.sh"
#   . "$(dirname "$0")/utils/stages.sh"
#   start_recipe lexicon    # the arguments name further options that hold input paths
#
#   if stage 2 "Audio features" num_ceps; then    # the options that this stage is the first to use
#     needs 1 "$work/data/train/wav.scp"
#     steps/make_mfcc.sh --num-ceps "$num_ceps" "$work/data/train"
#   fi
#
# A stage that --stage skips must be up to date; see docs/steps.md.
# shellcheck disable=SC2154

_options=()        # NAME=VALUE, for each option of the recipe
_declared_options= # the names that the stages so far have declared
_reported_options= # the undeclared names that have had their warning
_started_stages=
_queued_arguments=()
unset SPEECHREAD_STAGE_FILE _stage_changes

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# make_absolute NAME...: make the path in each of these variables absolute, unless it is empty.
make_absolute() {
  local _name _path
  for _name in "$@"; do
    _path=${!_name:-}
    case $_path in
      '' | /*) ;;
      \~/*) _path=$HOME/${_path#*/} ;;
      *) _path=$PWD/$_path ;;
    esac
    eval "$_name=\$_path"
  done
}

# start_recipe [NAME...]: resolve $corpus, $work and the paths in these variables, change to the recipe's directory,
# source its path.sh, and lock $work. With --stage, omitted options take the values that the skipped stages ran with.
start_recipe() {
  [[ ${stage:=0}${stop_stage:=100} != *[!0-9]* ]] ||
    die "--stage and --stop-stage must be integers >= 0, got '$stage' and '$stop_stage'"
  [ "$stage" -le "$stop_stage" ] || die "--stage $stage comes after --stop-stage $stop_stage"
  make_absolute corpus work "$@"
  _check_paths corpus "$@"
  CDPATH='' cd -- "$(dirname -- "$0")" || exit 1
  # shellcheck source=/dev/null
  . ./path.sh || exit 1
  case ${cmd:-run.pl} in *run.pl*) ;; *) require_extra cluster || exit 1 ;; esac
  work=$(_resolve_path "${work:-.}")
  if [ -d "$corpus" ]; then
    corpus=$(_resolve_path "$corpus")
    case $work/ in
      "$corpus"/*) die "$work: is inside the corpus $corpus, which is never written to; choose another --work" ;;
    esac
  fi
  mkdir -p "$work" || exit 1
  _lock_work_directory
  _restore_options
  # shellcheck disable=SC2046,SC2086
  _collect_options $(compgen -v | grep '^[a-z]' | grep -vxF -e "$(compgen -e)") $_explicit_options
  _command_line_options=$_explicit_options
  _explicit_options=
  trap _handle_exit EXIT
  # Without these, the EXIT trap sees status 0 after a signal, and records the stage as complete.
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

# stage N TITLE [OPTION...]: true, after printing a heading, if stage N is to run. The stage depends on these options
# and on those of all earlier stages.
stage() {
  local _record=$work/.speechread/stage-$1
  local _script_entry
  _end_stage
  _check_records
  [ $# -le 2 ] || _declared_options="$_declared_options ${*:3}"
  [ "$1" -le "$stop_stage" ] || return 1
  _script_entry="{\"script\": \"$(_print_stage_lines "${BASH_SOURCE[1]}" "${BASH_LINENO[0]}" | cksum)\"}"
  if [ "$1" -lt "$stage" ]; then
    [ ! -f "$_record" ] || _check_skipped_stage "$1" "$2" "$_record" "$_script_entry"
    return 1
  fi
  export SPEECHREAD_STAGE_FILE=$_record.next
  # A stage may have several blocks, which share one record.
  [[ "$_started_stages " == *" $1 "* ]] || cp "$work/.speechread/options" "$SPEECHREAD_STAGE_FILE" || exit 1
  _started_stages="$_started_stages $1"
  echo "$_script_entry" >>"$SPEECHREAD_STAGE_FILE" || exit 1
  _current_stage="stage $1 ($2)"
  printf '\n== Stage %s: %s  [%d:%02d]\n' "$1" "$2" $((SECONDS / 60)) $((SECONDS % 60)) >&2
}

# needs N FILE...: fail unless these files, which stage N makes, exist.
needs() {
  local _file
  for _file in "${@:2}"; do
    [ -e "$_file" ] || die "$_file: not found; run stage $1 first (--stage $1)"
  done
}

# queue COMMAND...: add a subcommand to those that run_queue will run, all in one process.
queue() {
  _queued_arguments+=("$@" +)
}

run_queue() {
  [ ${#_queued_arguments[@]} -eq 0 ] || speechread chain "${_queued_arguments[@]}"
  _queued_arguments=()
}

_handle_exit() {
  local _exit_status=$?
  if [ $_exit_status -eq 0 ]; then
    _end_stage
  elif [ -n "${_current_stage:-}" ]; then
    echo "$0 stopped in $_current_stage" >&2
  fi
}

_end_stage() {
  local _pending_record=${SPEECHREAD_STAGE_FILE:-}
  [ ! -f "$_pending_record" ] || cp "$_pending_record" "${_pending_record%.next}"
  unset SPEECHREAD_STAGE_FILE
}

_restore_options() {
  local _assignments
  [ "$stage" -gt 0 ] && [ -d "$work/.speechread" ] || return 0
  _assignments=$(python -m speechread.pipeline.stages restore "$work" "$stage" "$_explicit_options") || exit 1
  eval "$_assignments"
}

# _restore_option NAME VALUE: called by the output of `stages restore`. The recipe may no longer have the option.
_restore_option() {
  [ -n "${!1+set}" ] || return 0
  [ "${!1}" = "$2" ] || echo "Using --${1//_/-} '$2', which the skipped stages ran with" >&2
  _set_option "$1" "$2"
}

_collect_options() {
  local _name
  for _name in "$@"; do _options+=("$_name=${!_name:-}"); done
}

# Runs once, at the first stage, so that it sees the options that _read_config has set since start_recipe.
_check_records() {
  [ -z "${_stage_changes+set}" ] || return 0
  # shellcheck disable=SC2086
  _collect_options $_explicit_options
  _stage_changes=$(python -m speechread.pipeline.stages check "$work" "$stage" "$_command_line_options" \
    "${_options[@]}") || exit 1
}

# _check_skipped_stage N TITLE RECORD SCRIPT_ENTRY: fail if the stage is out of date. In a recipe that declares no
# options, a changed option may belong to a later stage, so it causes only a warning.
_check_skipped_stage() {
  local _number _name _reason
  local _advice="run it again first (--stage $1)"
  grep -qxF "$4" "$3" || die "stage $1 ($2) is out of date, as its commands have changed; $_advice"
  while read -r _number _name _reason; do
    [ "$_number" = "$1" ] || continue
    if [[ $_name = - || "$_declared_options " == *" $_name "* ]]; then
      die "stage $1 ($2) is out of date, as $_reason; $_advice"
    elif [[ -z $_declared_options && "$_reported_options " != *" $_name "* ]]; then
      _reported_options="$_reported_options $_name"
      echo "warning: stage $1 ($2) may be out of date, as $_reason. This recipe does not declare which stages" \
        "use --${_name//_/-}; if one before stage $stage does, start from that one" >&2
    fi
  done <<<"$_stage_changes"
}

# _print_stage_lines FILE LINE: print from LINE to the next `fi` at the margin, without comments and indentation.
_print_stage_lines() {
  local _file=$1
  [ "$_file" != "$0" ] || _file=${0##*/} # start_recipe has changed directory
  [ -f "$_file" ] || return 0
  sed -nE "$2,/^fi([^[:alnum:]_]|\$)/p" <"$_file" |
    sed 's/^[[:space:]]*//; /^#/d; s/[[:space:]][[:space:]]*#.*//; /^$/d'
}

# _check_paths NAME...: fail, and list them all, if any of these variables holds a path that does not exist.
_check_paths() {
  local _name
  local _all_exist=true
  for _name in "$@"; do
    if [ -n "${!_name:-}" ] && [ ! -e "${!_name}" ]; then
      printf 'error: %s: no such file or directory\n' "${!_name}" >&2
      _all_exist=false
    fi
  done
  $_all_exist || exit 1
}

_resolve_path() {
  python -I -S -X utf8 -c 'import os, sys; print(os.path.realpath(sys.argv[1]))' "$1"
}

# The lock belongs to descriptor 9, so it is released when the last process of this run exits or is killed.
# Python takes it, because macOS has no flock command.
_lock_work_directory() {
  exec 9>>"$work/.lock" || exit 1
  python -I -S -X utf8 -c '
import fcntl, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
try:
    fcntl.flock(9, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("Another run is using", sys.argv[1] + "; waiting for it to end", file=sys.stderr)
    fcntl.flock(9, fcntl.LOCK_EX)
' "$work" || exit 1
}

[ $# -eq 0 ] || die "unexpected argument '$1'; $0 --help lists the options"
