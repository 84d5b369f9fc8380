# shellcheck shell=bash disable=SC2154
# The feature stages of every run.sh, with the user's own front end where one is given. The recipe has the options
#
#   audio_extractor= video_extractor= audio_feats= video_feats= mouth_boxes= mouth_mode= mouth_model=
#
# It sources this file after stages.sh, passes "${front_end_paths[@]}" to start_recipe, and sets the array `jobs`.
# Below, STREAM is audio or video, and each DATA is a data directory.

# shellcheck disable=SC2034
front_end_paths=(audio_feats video_feats mouth_boxes mouth_model)

# ready_made STREAM DATA: true if the features are precomputed: by --audio-feats or --video-feats, or in the corpus.
ready_made() {
  local import_directory=${audio_feats:-}
  local feature_directory=$2
  local media_table=$2/wav.scp
  if [ "$1" != audio ]; then
    import_directory=${video_feats:-}
    feature_directory=$2/lips
    media_table=$2/video.scp
  fi
  [ -z "$import_directory" ] || return 0
  [ -f "$feature_directory/feats.scp" ] && [ ! -f "$feature_directory/log/import-feats.log" ] &&
    { [ ! -f "$feature_directory/extractor.json" ] || [ ! -f "$media_table" ]; }
}

# from_media STREAM DATA: true if the recipe extracts the features from recordings. Only then can noise be added.
from_media() {
  local media_table=$2/wav.scp
  [ "$1" = audio ] || media_table=$2/video.scp
  [ -f "$media_table" ] && ! ready_made "$@"
}

# has_stream STREAM DATA: true if DATA has recordings or precomputed features of STREAM.
has_stream() {
  from_media "$@" || ready_made "$@"
}

# check_plugins: fail before the first stage if a plug-in is not installed or its options are invalid.
check_plugins() {
  [ -z "${audio_extractor:+$audio_feats}" ] || die "give --audio-extractor or --audio-feats, not both"
  [ -z "${video_extractor:+$video_feats}" ] || die "give --video-extractor or --video-feats, not both"
  [ -n "${audio_extractor:-}${video_extractor:-}${scorer:-}${fusion:-}" ] || return 0
  speechread plugins ${audio_extractor:+--audio-extractor "$audio_extractor"} ${scorer:+--scorer "$scorer"} \
    ${video_extractor:+--video-extractor "$video_extractor"} ${fusion:+--fusion "$fusion"} >&2
}

# The next three do nothing for a stream that the corpus lacks. COMMAND is a subcommand, and CONFIG is its --config.
# --audio-extractor or --video-extractor replaces both, and is fitted to the first DATA.

# sound_features COMMAND CONFIG DATA...
sound_features() {
  _make_features audio "${audio_extractor:-}" "$@"
}

# find_mouths CONFIG DATA...
find_mouths() {
  local mode=${mouth_mode:-${mouth_boxes:+tracked}}
  from_media video "$2" || return 0
  steps/track_mouths.sh "${jobs[@]}" --config "$1" ${mode:+--mode "$mode"} ${mouth_boxes:+--boxes "$mouth_boxes"} \
    ${mouth_model:+--mouth-model "$mouth_model"} "${@:2}"
}

# lip_features COMMAND CONFIG DATA...
lip_features() {
  _make_features video "${video_extractor:-}" "$@"
}

# choose_final_lips TRAIN: set the array `final_lips` to the options that give a final model the speaker-independent
# video front end instead of the paper's. It is empty if the user gave an extractor or precomputed features.
choose_final_lips() {
  final_lips=()
  [ -n "${video_extractor:-}" ] || ! from_media video "$1" || final_lips=(--video-extractor lip-shape)
}

# features_like STREAM TRAIN DATA...: make features for each DATA with the extractor of TRAIN.
features_like() {
  imported "$1" "${@:3}" || steps/make_features.sh "${jobs[@]}" --stream "$1" --like "${@:2}"
}

# imported STREAM DATA...: import the features of --audio-feats or --video-feats. False if that option is not set.
imported() {
  local option_name=$1_feats
  [ -n "${!option_name}" ] || return 1
  speechread import-feats --stream "$1" "${!option_name}" "${@:2}" || exit 1
}

# _make_features STREAM EXTRACTOR COMMAND CONFIG DATA...
_make_features() {
  local stream=$1
  local extractor=$2
  local command=$3
  local config=$4
  shift 4
  if [ -n "$extractor" ]; then
    from_media "$stream" "$1" || die "--$stream-extractor: $1 has precomputed $stream features, or no $stream"
    steps/make_features.sh "${jobs[@]}" --stream "$stream" --extractor "$extractor" "$@"
  elif imported "$stream" "$@"; then
    return
  elif from_media "$stream" "$1"; then
    speechread "$command" "${jobs[@]}" ${config:+--config "$config"} "$@"
  elif ready_made "$stream" "$1"; then
    echo "Using the corpus's precomputed $stream features. They get no augmentation; see docs/plug-ins.md" >&2
  fi
}
