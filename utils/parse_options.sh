# shellcheck shell=bash
# Sourced by a script after it has set its defaults. `--foo-bar VALUE` or `--foo-bar=VALUE` then sets $foo_bar, and
# "$@" keeps the arguments that follow the options. No value is ever run as code.
#
#   --config FILE  lines of --name=value (or name=value), which the command line overrides
#   --overwrite    lets the commands replace files that speechread did not write
#   --help         the script's header comment, then each default written as `name=value  # comment`

_fail_option() {
  printf 'error: %s\n' "$1" >&2
  exit 2
}

_print_help() {
  awk '
    /^#!/ || /^# shellcheck/ { next }
    !body && /^#/ { sub(/^# ?/, ""); print; next }
    !body { body = 1; print "\nOptions:" }
    /parse_options\.sh/ { exit }
    /^[a-z][a-z0-9_]*=.* # / {
      name = value = text = $0
      sub(/=.*/, "", name); gsub(/_/, "-", name)
      sub(/^[^=]*=/, "", value); sub(/ +# .*/, "", value); gsub(/["\047]/, "", value)
      text = substr(text, index(text, " # ") + 3)
      printf "  --%-16s %s%s\n", name, text, (value == "" || value ~ /\$/ ? "" : "  [default: " value "]")
    }
    END {
      printf "  --%-16s %s\n", "config", "a file of --name=value lines"
      printf "  --%-16s %s\n", "overwrite", "replace files that speechread did not write, or that have changed since"
    }
  ' "$0"
}

# _set_option NAME VALUE [LOCATION]
_set_option() {
  local _name=${1#--}
  local _value=$2
  local _name_pattern='^[a-z][a-z0-9_]*$'
  _name=$(printf '%s' "${_name//-/_}" | tr '[:upper:]' '[:lower:]')
  if ! [[ $_name =~ $_name_pattern ]] || [ -z "${!_name+set}" ]; then
    _fail_option "${3:-}no option $1; $0 --help lists the options"
  fi
  case ${!_name} in
    true | false)
      _value=$(printf '%s' "$2" | tr '[:upper:]' '[:lower:]')
      [ "$_value" = true ] || [ "$_value" = false ] || _fail_option "${3:-}$1 must be true or false, got '$2'"
      ;;
  esac
  eval "$_name=\$_value"
  _explicit_options="$_explicit_options $_name"
}

# _read_config FILE: set options from FILE. Recipes call it too.
_read_config() {
  local _line _key _text
  local _line_number=0
  local _setting_pattern='^((--)?[A-Za-z][A-Za-z0-9_-]*)([[:space:]]*=|[[:space:]])[[:space:]]*(.*)$'
  local _quoted_pattern="^(\"([^\"]*)\"|'([^']*)')[[:space:]]*(#.*)?\$"
  if [ -d "$1" ] || [ ! -r "$1" ]; then _fail_option "$1: no such file"; fi
  while read -r _line || [ -n "$_line" ]; do
    _line_number=$((_line_number + 1))
    _line=${_line#$'\xef\xbb\xbf'}
    case $_line in '' | '#'*) continue ;; esac
    [[ $_line =~ $_setting_pattern ]] || _fail_option "$1:$_line_number: expected --name=value, found '$_line'"
    _key=${BASH_REMATCH[1]}
    _text=${BASH_REMATCH[4]}
    if [[ $_text =~ $_quoted_pattern ]]; then
      _text=${BASH_REMATCH[2]}${BASH_REMATCH[3]}
    else
      _text=$(printf ' %s\n' "$_text" | sed 's/[[:space:]]#.*//; s/[[:space:]]*$//; s/^ //')
    fi
    _set_option "$_key" "$_text" "$1:$_line_number: "
  done <<<"$(awk '{ sub(/\r$/, ""); gsub(/\r/, "\n"); print }' <"$1")"
}

_names=()
_values=()
_explicit_options=
overwrite=${overwrite:-false}
while [ $# -gt 0 ]; do
  case $1 in
    -h | --help) _print_help && exit 0 ;;
    --) shift && break ;;
    --overwrite) case ${2:-} in true | false) ;; *) set -- "$1" true "${@:2}" ;; esac ;;
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --*[-_]opts) [ $# -gt 1 ] || _fail_option "$1 needs a value, such as \"--seed 1\"" ;;
    --*) case ${2---} in --*) _fail_option "$1 needs a value; $0 --help lists the options" ;; esac ;;
    *) break ;;
  esac
  if [ "$1" = --config ]; then
    _read_config "$2"
  else
    _names+=("$1")
    _values+=("$2")
  fi
  shift 2
done
for ((_index = 0; _index < ${#_names[@]}; _index++)); do
  _set_option "${_names[_index]}" "${_values[_index]}"
done
unset _names _values _index
[ "$overwrite" = false ] || export SPEECHREAD_OVERWRITE=true
