# shellcheck shell=bash disable=SC2154
# What --pretrained true adds to a recipe. The recipe has the options
#
#   pretrained=false encoder=
#
# It sources this file before start_recipe, and calls check_pretrained after it.

[ ! -d "$encoder" ] || make_absolute encoder

check_pretrained() {
  [ "$pretrained" = true ] || [ -z "$encoder" ] || die "--encoder requires --pretrained true"
  [ "$pretrained" = true ] || [ "${ready_alignments:-false}" = true ] || return 0
  [ -z "${audio_feats:-}" ] || die "a pretrained encoder requires audio recordings, and cannot use --audio-feats"
  [ "$pretrained" = false ] || require_extra pretrained || exit 1
}

# train_pretrained TRAIN ALIGNMENTS [OPTION...]: train $exp/pretrained. The options go to train-pretrained.
train_pretrained() {
  from_media audio "$1" || die "--pretrained: $1 has no audio for the encoder"
  local streams=av
  has_stream video "$1" || streams=audio
  choose_final_lips "$1"
  steps/train_pretrained.sh "${jobs[@]}" --streams $streams ${encoder:+--model "$encoder"} "${@:3}" \
    ${final_lips[@]+"${final_lips[@]}"} "$1" "$data/lang" "$2" "$exp/pretrained"
}

# suggest_pretrained TRAIN: print a hint if TRAIN has few speakers, or the final model has a high WER on clean audio.
suggest_pretrained() {
  [ "$pretrained" = false ] && from_media audio "$1" || return 0
  local speaker_count wer
  local reason=
  speaker_count=$(($(wc -l <"$1/spk2utt")))
  wer=$(awk -F '\t' '$2 == "audio-final" && $3 == "clean" { print int($6); exit }' "$exp/results.tsv")
  [ "$speaker_count" -ge 30 ] || reason="The training set has only $speaker_count speaker(s)."
  [ "${wer:-0}" -lt 5 ] || reason="The WER on clean audio is $wer%."
  [ -z "$reason" ] || echo "$reason --pretrained true should help; see docs/pretrained.md." >&2
}
