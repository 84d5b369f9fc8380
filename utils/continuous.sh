# shellcheck shell=bash disable=SC2154
# Functions that the continuous-speech recipes share. The recipe sets $data, $exp, $conf and the array `jobs`.

# prepare_language TRAIN: make $data/lang and $exp/graph from $lexicon, and $grammar, $lm or $lm_text. Without a
# lexicon, letters are the phones. Without a grammar or an n-gram model, one is estimated from TRAIN and $lm_text.
prepare_language() {
  local transcripts=("$1" ${lm_text:+"$lm_text"})
  local vocabulary=()
  local format_commands
  if [ -n "${grammar:-}" ]; then
    [ -z "${lm:-}${lm_text:-}" ] || die "--grammar cannot be combined with --lm or --lm-text"
    vocabulary=(--grammar "$grammar")
    format_commands=(format-grammar "$data/lang" "$grammar")
  elif [ -n "${lm:-}" ]; then
    [ -z "${lm_text:-}" ] || die "give --lm or --lm-text, not both"
    vocabulary=(--lm "$lm")
    format_commands=(format-lm "$data/lang" "$lm")
  else
    format_commands=(train-lm --lang "$data/lang" "${transcripts[@]}" "$data/lm/lm.arpa.gz"
      + format-lm "$data/lang" "$data/lm/lm.arpa.gz")
  fi
  [ -z "${lexicon:-}" ] || vocabulary=(--lexicon "$lexicon")
  speechread chain prepare-dict ${vocabulary[@]+"${vocabulary[@]}"} "${transcripts[@]}" "$data/dict" \
    + prepare-lang "$data/dict" "$data/lang" \
    + "${format_commands[@]}" "$data/lang_test" \
    + mkgraph "$data/lang_test" "$exp/graph"
}

# noisy_copies DATA...: copy each DATA for each SNR in $conditions. Sets the array `copies` to the originals and copies.
noisy_copies() {
  local condition
  local snrs=
  copies=("$@")
  for condition in $conditions; do
    [ "$condition" != clean ] || continue
    snrs="$snrs $condition"
    copies+=("${@/%/_$condition}")
  done
  [ -z "$snrs" ] || utils/add_noise.sh --conditions "$snrs" "$@"
}

# first_alignments STREAM TRAIN STATES GAUSSIANS: train monophones from a flat start, then triphones, and align TRAIN
# into $exp/tri_ali. $exp/bad_utts lists the transcripts that fit the monophones badly.
first_alignments() {
  local inputs=("${jobs[@]}" "$2" "$data/lang")
  speechread chain train-mono --stream "$1" --from-ready "${ready_alignments:-false}" "${inputs[@]}" "$exp/mono" \
    + align-si "${inputs[@]}" "$exp/mono" "$exp/mono_ali" \
    + find-bad-utts "${jobs[@]}" "$2" "$exp/mono_ali" "$exp/bad_utts" \
    + train-deltas --stream "$1" "$3" "$4" "${inputs[@]}" "$exp/mono_ali" "$exp/tri" \
    + align-si "${inputs[@]}" "$exp/tri" "$exp/tri_ali"
}

# read_views: set the array `views` from $data/views, the main view first. It is empty for a corpus with one camera.
read_views() {
  local view
  views=()
  needs 1 "$data/views"
  while IFS= read -r view; do views+=("$view"); done <"$data/views"
}

# pool_views SET: combine every view's SET, with its features, into $data/SET_all. Utterance ids get the suffix -VIEW.
pool_views() {
  local view
  local renamed_directories=()
  for view in "${views[@]}"; do
    renamed_directories+=("$data/renamed/$1_$view")
    queue copy-data-dir --utt-suffix "-$view" "$data/$1_$view" "$data/renamed/$1_$view"
  done
  queue combine-data "$data/$1_all" "${renamed_directories[@]}"
  run_queue
}

# robust_model TRAIN DEV ALIGNMENTS STATES AUDIO_GAUSSIANS VIDEO_GAUSSIANS [OPTION...]: train $exp/robust/av-mce on
# noisy, jittered copies of TRAIN, which keep its clean alignments. With one stream, the output is $exp/robust/audio or
# $exp/robust/video-mce. DEV gets the copies that `tuning_conditions` lists.
# The options go to the video's train-lda-mllt.
robust_model() {
  local train=$1
  local dev=$2
  local alignments=$3
  local state_count=$4
  local audio_gaussian_count=$5
  local video_gaussian_count=$6
  local video_options=(--config "$SPEECHREAD_ROOT/conf/robust_video.conf" "${@:7}")
  local augmented_train=$train
  local robust=$exp/robust
  local ml_model=$robust/video
  local dev_copies=()
  local condition

  if from_media audio "$train"; then
    augmented_train=${train}_multi
    for condition in $(_list_shifting_conditions); do dev_copies+=("${dev}_$condition"); done
    queue add-noise --config "$conf/training_noise.conf" "$train"
    queue add-noise --config "$SPEECHREAD_ROOT/conf/tuning_noise.conf" --name shifting "$dev"
    queue make-features "${jobs[@]}" --like "$train" "$augmented_train" "${dev_copies[@]}"
  elif from_media video "$train"; then
    video_options+=(--config "$SPEECHREAD_ROOT/conf/video_jitter.conf")
  fi
  local inputs=("${jobs[@]}" "$augmented_train" "$data/lang")

  if has_stream audio "$train"; then
    queue train-lda-mllt --config "$SPEECHREAD_ROOT/conf/robust_audio.conf" "$state_count" "$audio_gaussian_count" \
      "${inputs[@]}" "$alignments" "$robust/audio"
  fi
  if has_stream video "$train"; then
    choose_final_lips "$train"
    if [ ${#final_lips[@]} -gt 0 ]; then
      # These must override the caller's options, which --config would not.
      # shellcheck disable=SC2207
      video_options+=("${final_lips[@]}" $(sed 's/#.*//' "$SPEECHREAD_ROOT/conf/lip_shape.conf"))
    fi
    queue train-lda-mllt "${video_options[@]}" "$state_count" "$video_gaussian_count" \
      "${inputs[@]}" "$alignments" "$robust/video"
    if has_stream audio "$train"; then
      ml_model=$robust/av
      queue train-av --config "$SPEECHREAD_ROOT/conf/combine_streams.conf" "${inputs[@]}" "$robust"/{audio,video,av}
    fi
    queue train-mce --config "$SPEECHREAD_ROOT/conf/robust_video_mce.conf" "${jobs[@]}" \
      "$augmented_train" "$exp/graph" "$ml_model" "$ml_model-mce"
  fi
  run_queue
}

# train_scorer TRAIN ALIGNMENTS [STREAMS]: train $scorer, whose first word is its NAME, into $exp/scorers/NAME.
train_scorer() {
  choose_final_lips "$1"
  steps/train_scorer.sh "${jobs[@]}" --scorer "$scorer" --streams "${3:-av}" ${final_lips[@]+"${final_lips[@]}"} \
    "$1" "$data/lang" "$2" "$exp/scorers/${scorer%% *}"
}

# list_optional_models: print the NAME of each $exp/NAME.model that --scorer and --pretrained add.
list_optional_models() {
  [ -z "$scorer" ] || echo "${scorer%% *}"
  [ "$pretrained" = false ] || echo pretrained
}

# tuning_conditions DEV: print $conditions, and the non-stationary noise conditions that automatic weights are tuned on.
tuning_conditions() {
  if from_media audio "$1"; then echo "$conditions $(_list_shifting_conditions)"; else echo "$conditions"; fi
}

_list_shifting_conditions() {
  sed -n 's/ *#.*//; s/^--conditions=/ /p' "$SPEECHREAD_ROOT/conf/tuning_noise.conf" | sed 's/  */ shifting-/g; s/^ //'
}
