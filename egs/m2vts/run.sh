#!/usr/bin/env bash
# shellcheck disable=SC2086
# Recognises isolated words from audio, from video and from both, by minimum classification error training and late
# integration (Miyajima, Tokuda and Kitamura, 2000). Each speaker is left out and tested in turn.
#
#   egs/m2vts/run.sh                                       # a small synthetic corpus, which it generates
#   egs/m2vts/run.sh --corpus /data/m2vts --work /tmp/m2vts
#   egs/m2vts/run.sh --corpus /data/fsdd --work /tmp/fsdd --config egs/m2vts/conf/fsdd.conf
#
# It ends with WORK/exp/results.tsv, WORK/exp/figures/ and WORK/exp/final.model. See docs/isolated-words.md.
set -euo pipefail

corpus=           # M2VTS, FSDD, GRID, or a data directory of isolated words; without it, the demo corpus
work=             # where data/ and exp/ go; the recipe's directory by default
stage=1           # the first stage to run
stop_stage=100    # the last stage to run
nj=               # parallel jobs; one for each core by default
conditions=       # white noise to test in; by default "clean 24dB 21dB 18dB 15dB 12dB 9dB 6dB"
front_end=paper   # paper (mel-cepstra and lip images), or lda (MFCC and DCT, with LDA fitted in each fold)
ablation=         # true also tests the paper's lip tracking and mean subtraction, with eight more video systems
noisy_mce=true    # also refine the audio models on noisy copies, as the systems *-mce-noisy
boundaries=       # for M2VTS, a CTM file of the digits' times; without it they are found by alignment
split=speaker     # for GRID, speaker (leave one out) or lists (speaker 1's train, dev and test)
audio_extractor=  # a plug-in for the audio features, as "NAME [options] [+ TRANSFORM [options]]"; see docs/plug-ins.md
video_extractor=  # one for the video features, likewise
audio_feats=      # precomputed audio features, which are tested only clean: a directory with feats.scp and frame_shift
video_feats=      # precomputed video features, likewise
mouth_boxes=      # mouth positions from another tracker, in find-mouth's format
mouth_mode=       # face, whole-frame, box or tracked; see track-mouths --help
mouth_model=      # from train-mouth-model
demo_opts=        # further options of `python -m demo digits`
prepare_opts=     # of `python -m corpora.words`
audio_opts=       # of make-mel-cepstra, or with --front-end lda of make-mfcc
video_opts=       # of make-lip-images, or with --front-end lda of make-dct
lip_opts=         # another name for --video-opts
audio_hmm_opts=   # of train-words for the audio
video_hmm_opts=   # of train-words for the video
audio_gpd_opts=   # of train-gpd for the audio
video_gpd_opts=   # of train-gpd for the video
ml_weight_opts=   # of decode-words for the ML models
mce_weight_opts=  # of decode-words for the MCE models

. "$(dirname "$0")/cmd.sh"
. "$(dirname "$0")/utils/parse_options.sh"
. "$(dirname "$0")/utils/stages.sh"
. "$(dirname "$0")/utils/front_end.sh"
[ "$front_end" = paper ] || [ "$front_end" = lda ] || die "--front-end must be paper or lda, got '$front_end'"
case $ablation in '' | true | false) ;; *) die "--ablation must be true or false, got '$ablation'" ;; esac
start_recipe boundaries "${front_end_paths[@]}"
check_plugins
video_opts=${video_opts:-$lip_opts}
[ -z "${audio_extractor:+$audio_opts}" ] ||
  die "--audio-extractor takes its options after its name, and no --audio-opts"
[ -z "${video_extractor:+$video_opts}" ] ||
  die "--video-extractor takes its options after its name, and no --video-opts"
set -f # the unquoted *_opts are split into words, but not expanded as patterns

data=$work/data
exp=$work/exp
words=$data/words
jobs=(--cmd "$cmd" ${nj:+--nj "$nj"})

# After its title, a stage lists the options that it is the first to use.
if stage 1 "Data preparation" corpus conditions boundaries split demo_opts prepare_opts; then
  if [ -z "$corpus" ]; then
    corpus=$work/corpus
    echo "No --corpus was given, so this run uses a SYNTHETIC one, which takes up to 1 GB in $corpus" >&2
    python -m demo digits "${jobs[@]}" $demo_opts "$corpus"
  fi
  python -m corpora.words --conditions "${conditions:-clean 24dB 21dB 18dB 15dB 12dB 9dB 6dB}" \
    --boundaries "$boundaries" --split "$split" $prepare_opts "$corpus" "$data"
fi

# Sets the variables that depend on the corpus: its streams, its test conditions and the ablation's variants.
. local/corpus.sh

if stage 2 "Audio features" front_end audio_extractor audio_feats audio_opts; then
  if ! imported audio "$words" && from_media audio "$words"; then
    [ ${#audio_sets[@]} -eq 1 ] || queue add-noise --conditions "$snrs" "$words"
    if [ -n "$audio_extractor" ]; then
      queue make-features "${jobs[@]}" --extractor "$audio_extractor" "${audio_sets[@]}"
    elif [ "$front_end" = paper ]; then
      queue make-mel-cepstra "${jobs[@]}" --config conf/mel-cepstra.conf $audio_opts "${audio_sets[@]}"
    else
      queue make-mfcc "${jobs[@]}" --config "$SPEECHREAD_ROOT/conf/mfcc.conf" $audio_opts "${audio_sets[@]}"
    fi
  fi
  run_queue
fi

if stage 3 "Mouth localisation" video_feats mouth_boxes mouth_mode mouth_model; then
  find_mouths conf/mouth.conf "$words"
fi

if stage 4 "Video features" video_extractor video_opts lip_opts ablation; then
  if ! imported video "$words" && from_media video "$words"; then
    needs 3 "$words/mouths/crops.scp"
    if [ -n "$video_extractor" ]; then
      queue make-features "${jobs[@]}" --extractor "$video_extractor" "$words"
    elif [ "$front_end" = paper ]; then
      queue make-lip-images "${jobs[@]}" --config conf/lip-images.conf $video_opts "$words"
    else
      queue make-dct "${jobs[@]}" $video_opts "$words"
    fi
  fi
  for variant in $variants; do
    prepare_variant "$variant"
    queue make-lip-images "${jobs[@]}" --config conf/lip-images.conf $video_opts "${variant_options[@]}" \
      "$data/lips_$variant"
  done
  run_queue
fi

if stage 5 "HMM training: segmental k-means, then maximum likelihood" audio_hmm_opts video_hmm_opts; then
  [ ! -f "$words/wav.scp" ] || needs 2 "$words/feats.scp"
  [ ! -f "$words/video.scp" ] || needs 4 "$words/lips/feats.scp"
  if $has_audio; then
    queue train-words "${jobs[@]}" --stream audio --config conf/audio-hmm.conf --front-end "$hmm_front_end" \
      $audio_hmm_opts "$words" "$exp/audio-ml"
  fi
  if $has_video; then
    queue train-words "${jobs[@]}" --stream video --config conf/video-hmm.conf --front-end "$hmm_front_end" \
      $video_hmm_opts "$words" "$exp/video-ml"
  fi
  if $has_final_video; then
    queue train-words "${jobs[@]}" --stream video --config conf/final-video-hmm.conf "${final_lips[@]}" \
      "$words" "$exp/video-final-ml"
  fi
  for variant in $variants; do
    queue train-words "${jobs[@]}" --stream video --config conf/video-hmm.conf $video_hmm_opts \
      "$data/lips_$variant" "$exp/ablation/$variant-ml"
  done
  run_queue
fi

if stage 6 "GPD refinement" audio_gpd_opts video_gpd_opts noisy_mce; then
  needs 5 "${ml_models[@]/%//folds}"
  ! $has_audio || queue train-gpd "${jobs[@]}" $audio_gpd_opts "$words" "$exp/audio-ml" "$exp/audio-mce"
  ! $has_video || queue train-gpd "${jobs[@]}" $video_gpd_opts "$words" "$exp/video-ml" "$exp/video-mce"
  ! $has_final_video || queue train-gpd "${jobs[@]}" "$words" "$exp/video-final-ml" "$exp/video-final"
  if $noisy_mce; then
    queue train-gpd "${jobs[@]}" --config conf/noisy-gpd.conf --conditions "$conditions" $audio_gpd_opts \
      "$words" "$exp/audio-ml" "$exp/audio-mce-noisy"
  fi
  for variant in $variants; do
    queue train-gpd "${jobs[@]}" $video_gpd_opts "$data/lips_$variant" "$exp/ablation/$variant"-{ml,mce}
  done
  run_queue
fi

if stage 7 "Stream weights and recognition" ml_weight_opts mce_weight_opts; then
  needs 6 "${mce_models[@]/%//folds}"
  queue decode-words "${jobs[@]}" --name ml --conditions "$conditions" $ml_weight_opts \
    "$words" "${ml_models[@]}" "$exp/decode"
  if $has_final_video; then
    queue decode-words "${jobs[@]}" --name final --alone video --conditions "$conditions" \
      --final-model "$exp/final.model" "$words" "${final_models[@]}" "$exp/decode"
  fi
  queue decode-words "${jobs[@]}" --name mce --conditions "$conditions" $mce_weight_opts \
    --final-model "$mce_model_file" "$words" "${mce_models[@]}" "$exp/decode"
  if $noisy_mce; then
    queue decode-words "${jobs[@]}" --name mce-noisy --alone audio --conditions "$conditions" $mce_weight_opts \
      "$words" "$exp/audio-mce-noisy" "${mce_models[@]:1}" "$exp/decode"
  fi
  for variant in $variants; do
    for name in $variant-ml $variant-mce; do
      queue decode-words "${jobs[@]}" --name $name "$data/lips_$variant" "$exp/ablation/$name" "$exp/ablation/decode"
    done
  done
  run_queue
fi

if stage 8 "Scoring"; then
  needs 7 "$exp/final.model"
  note=$(cat "$data/note")
  [ -z "$variants" ] || steps/score.sh "$exp/ablation" >/dev/null
  error_rates=$(steps/score.sh "$exp")
  paper_tables=$(python -m paper_figures --variants "$variants" --title "$note" "$work")
  steps/report.sh --note "$note" "$work" >/dev/null
  cat <<END
$paper_tables

Word error rates (%):
$error_rates

Table    $exp/results.tsv
Figures  $exp/figures/
Report   $exp/report.html
Model    $exp/final.model
END
  [ -z "$note" ] || cat <<END

$note
To run on real data (M2VTS, FSDD, GRID or your own words; see docs/isolated-words.md):
  $0 --corpus /path/to/corpus --work /path/to/new/directory
END
fi
