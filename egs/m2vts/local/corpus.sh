# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh after stage 1, to set the variables that depend on the corpus.

needs 1 "$words/text" "$data/conditions"
[ -z "$audio_extractor" ] || from_media audio "$words" || die "--audio-extractor: $words has no audio recordings"
[ -z "$video_extractor" ] || from_media video "$words" || die "--video-extractor: $words has no video recordings"

read -r conditions <"$data/conditions" # those of --conditions that the corpus allows
[ -z "$audio_feats" ] || conditions=clean # noise cannot be added to features
snrs=${conditions/clean/}
audio_sets=("$words")
for snr in $snrs; do audio_sets+=("${words}_$snr"); done

has_audio=false
has_video=false
ml_models=()
mce_models=()
if has_stream audio "$words"; then
  has_audio=true
  ml_models+=("$exp/audio-ml")
  mce_models+=("$exp/audio-mce")
fi
if has_stream video "$words"; then
  has_video=true
  ml_models+=("$exp/video-ml")
  mce_models+=("$exp/video-mce")
fi
$has_audio || $has_video || die "$words: has neither audio nor video"
$has_audio && [ "$conditions" != clean ] || noisy_mce=false
hmm_front_end=${front_end/paper/deltas}

# final.model has its own video model, with the speaker-independent front end. If the user chose the video features,
# or there are none, final.model is the MCE system.
choose_final_lips "$words"
has_final_video=false
mce_model_file=$exp/final.model
if [ ${#final_lips[@]} -gt 0 ]; then
  has_final_video=true
  mce_model_file=$exp/mce.model
  final_models=("$exp/video-final")
  ! $has_audio || final_models=("$exp/audio-mce" "$exp/video-final")
  ! $noisy_mce || final_models=("$exp/audio-mce-noisy" "$exp/video-final")
fi

# The paper's ablation starts from a fixed box. LT is lip tracking, and IMS is image mean subtraction.
variants=
if [ "$ablation" = true ] && [ "$front_end" = paper ] && $has_final_video; then
  variants="none LT IMS LT+IMS"
fi

# prepare_variant VARIANT: make $data/lips_VARIANT, and set the array `variant_options` for make-lip-images.
prepare_variant() {
  local name
  local tracking=false
  local subtract_mean=false
  mkdir -p "$data/lips_$1"
  for name in text utt2spk utt2set segments video.scp mouths; do
    ln -sfn "../words/$name" "$data/lips_$1/$name"
  done
  case $1 in LT*) tracking=true ;; esac
  case $1 in *IMS) subtract_mean=true ;; esac
  variant_options=(--fixed-box true --tracking "$tracking" --subtract-mean "$subtract_mean")
}
