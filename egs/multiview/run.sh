#!/usr/bin/env bash
# Product HMMs on video from several angles, after Kumatani and Stiefelhagen: three topologies beside early
# fusion, turned heads, and a close and a far microphone.
#
#   egs/multiview/run.sh                        # generates a synthetic corpus
#   egs/multiview/run.sh --lombard true         # downloads Lombard GRID (2.5 GB), or reads it from --corpus
#   egs/multiview/run.sh --corpus /data/mine --lexicon lexicon.txt
#
# A corpus of your own is a directory of data directories {train,dev,test}_<view>, with {dev,test}_<view>_far if there is
# a far microphone, or a manifest with a view column. The recipe ends with results.tsv, report.html, figures/, lag/ and
# final.model in WORK/exp. RESULTS.md has our figures.
set -euo pipefail

corpus=         # data directories, a manifest or a directory of clips; without it, the demo corpus is generated
lombard=false   # the corpus is Lombard GRID
work=           # where data/ and exp/ go; the recipe's directory by default
stage=1         # the first stage to run
stop_stage=100  # the last stage to run
nj=             # parallel jobs; one for each core by default
device=         # for networks and encoders: cpu, cuda, cuda:N or auto; see docs/pretrained.md
conditions="clean 20dB 10dB 0dB"  # white noise to test the close microphone in
turned=         # the view to test the frontal models on; the second in data/views by default
lips_alone=false  # train the video models from a flat start, as the paper does, instead of on the audio alignments
sizes=          # model sizes and beams; conf/paper.conf, or conf/demo.conf for the demo corpus
lexicon=        # pronunciations, in Kaldi's or CMUdict's format; by default letters are the phones
lm=             # an ARPA model; by default one is estimated from the training transcripts
lm_text=        # more sentences for that estimate, one a line
grammar=        # a finite-state grammar, in place of an n-gram model
audio_extractor=  # a plug-in in place of the MFCCs, as "NAME [options] [+ TRANSFORM [options]]"; see docs/plug-ins.md
video_extractor=  # one in place of the DCT, likewise
pretrained=false  # also train on a pretrained encoder, into WORK/exp/pretrained.model; see docs/pretrained.md
encoder=        # for --pretrained: a name on the Hugging Face hub, or a directory; openai/whisper-base by default
scorer=         # also train this plug-in scorer, as "NAME [options]", into WORK/exp/NAME.model
fusion=         # a fusion strategy for the final models, such as late; stream weights by default
audio_feats=    # precomputed audio features, which get no augmentation: a directory with feats.scp and frame_shift
video_feats=    # precomputed video features, likewise
mouth_boxes=    # mouth positions from another tracker, in find-mouth's format
mouth_mode=     # face, whole-frame, box or tracked; see track-mouths --help
mouth_model=    # from train-mouth-model

. "$(dirname "$0")/cmd.sh"
. "$(dirname "$0")/utils/parse_options.sh"
. "$(dirname "$0")/utils/stages.sh"
. "$(dirname "$0")/utils/front_end.sh"
. "$(dirname "$0")/utils/continuous.sh"
. "$(dirname "$0")/utils/pretrained.sh"
start_recipe sizes lexicon lm lm_text grammar "${front_end_paths[@]}"
[ -z "$device" ] || export SPEECHREAD_DEVICE=$device
check_plugins
check_pretrained

data=$work/data
exp=$work/exp
weights=$exp/weights
conf=$SPEECHREAD_ROOT/conf
jobs=(--cmd "$cmd" ${nj:+--nj "$nj"})

# Sets the corpus's default language files, and the sizes and beams of conf/paper.conf and --sizes.
. local/defaults.sh
search=("${jobs[@]}" --beam "$beam" --max-active "$max_active" --retries "$retries")

# After its title, a stage lists the options that it is the first to use.
if stage 1 "Data, lexicon and language model" corpus lombard lexicon lm lm_text grammar; then
  if $lombard; then
    python -m corpora.lombard --corpus "$corpus" --download true "$data"
  else
    ! $generate_corpus || python -m demo sentences "${jobs[@]}" "$corpus"
    utils/import_corpus.sh "$corpus" "$data"
  fi
  read_views
  [ ${#views[@]} -ge 2 ] || die "$corpus: has only one view; egs/template is the recipe for such a corpus"
  prepare_language "$data/train"
fi

# Sets the variables that depend on the corpus: its views, its data directories and the list of experiments.
. local/corpus.sh

if stage 2 "Audio features" conditions audio_extractor audio_feats; then
  noisy_copies "${held_out_sets[@]}"
  if [ "$mixed_condition" = multi ]; then
    utils/add_noise.sh --copies 2 --conditions "$conditions" "$data/dev_$front"
    copies+=("$data/dev_${front}_multi")
  fi
  sound_features make-mfcc "$conf/mfcc.conf" "${audio_sets[@]}" "${copies[@]}"
fi

if stage 3 "Mouth localisation" video_feats mouth_boxes mouth_mode mouth_model; then
  find_mouths "$conf/mouth.conf" "${video_sets[@]}"
  if $is_synthetic && from_media video "$data/train_$front"; then
    python -m demo check-mouths --output "$exp/mouth-accuracy.tsv" "$corpus" "${video_sets[@]}"
    cat "$exp/mouth-accuracy.tsv"
  fi
fi

if stage 4 "Video features" video_extractor; then
  ready_made video "$data/train_$front" || needs 3 "$data/train_$front/mouths/crops.scp"
  lip_features make-dct "" "${video_sets[@]}"
fi

if stage 5 "HMMs of each stream, on CMN and LDA" lips_alone states audio_gaussians video_gaussians; then
  needs 2 "$data/train_$front/feats.scp"
  needs 4 "$data/train_$front/lips/feats.scp"
  pool_views train
  first_alignments audio "$data/train_$front" "$states" $((states * audio_gaussians / 2))
  queue train-lda-mllt "${jobs[@]}" --config "$conf/lda.conf" --config conf/train.conf \
    "$states" $((states * audio_gaussians)) "$data/train_$front" "$data/lang" "$exp/tri_ali" "$exp/audio"
  for view in "${views[@]}" all; do
    queue align-si "${jobs[@]}" "$data/train_$view" "$data/lang" "$exp/audio" "$exp/train$view/audio_ali"
    alignments=$exp/train$view/audio_ali
    if $lips_alone; then
      exp=$exp/train$view first_alignments video "$data/train_$view" "$states" $((states * video_gaussians / 2))
      alignments=$exp/train$view/tri_ali
    fi
    queue train-lda-mllt "${jobs[@]}" --config "$conf/lda.conf" --config conf/train.conf --stream video \
      "$states" $((states * video_gaussians)) "$data/train_$view" "$data/lang" "$alignments" "$exp/train$view/video"
  done
  run_queue
fi

if stage 6 "Product HMMs, early fusion, and the lag between the streams" turned concat_gaussians; then
  needs 5 "$exp/trainall/video/final.mdl"
  for view in "$front" "$turned"; do
    queue train-concat "${jobs[@]}" --config conf/train.conf --mllt false "$states" $((states * concat_gaussians)) \
      "$data/train_$view" "$data/lang" "$exp/train$view/audio_ali" "$exp/audio" "$exp/train$view"/{video,av-concat}
    for topology in sync product; do
      queue train-av "${jobs[@]}" --topology $topology \
        "$data/train_$view" "$data/lang" "$exp/audio" "$exp/train$view"/{video,av-$topology}
    done
  done
  for view in "${views[@]}" all; do
    queue train-av "${jobs[@]}" --topology boundary \
      "$data/train_$view" "$data/lang" "$exp/audio" "$exp/train$view"/{video,av-boundary}
  done
  queue train-mono "${jobs[@]}" --stream video "$data/train_$front" "$data/lang" "$front_models/lips-alone"
  for model in av-product av-boundary lips-alone; do
    queue align-si "${jobs[@]}" "$data/train_$front" "$data/lang" "$front_models/$model" "$front_models/${model}_ali"
  done
  queue measure-lag --output "$exp/lag/av-product.tsv" "$front_models/av-product_ali"
  queue measure-lag --output "$exp/lag/av-boundary.tsv" "$front_models/av-boundary_ali"
  queue measure-lag --output "$exp/lag/onsets.tsv" "$front_models"/{audio_ali,lips-alone_ali}
  run_queue
fi

if stage 7 "Stream weights by GPD, and the final model" beam max_active retries fusion scorer pretrained encoder; then
  needs 6 "$exp/trainall/av-boundary/final.mdl"
  # The LM weight and the insertion penalty are tuned on the frontal view.
  tuning=("${search[@]}" --weights automatic "$exp/graph" "$data/dev_$front")
  queue train-weights --conditions "$mixed_condition" "${tuning[@]}" "$exp/audio" "$weights/audio"
  queue train-weights --conditions clean "${tuning[@]}" "$front_models/video" "$weights/video"
  queue train-weights --conditions "$mixed_condition" "${tuning[@]}" "$front_models/av-concat" "$weights/av-concat"
  queue train-weights --conditions "$mixed_condition" "${tuning[@]}" "$front_models/av-sync" "$weights/av"

  # Stream weights are trained for each experiment and condition.
  gpd=("${search[@]}" --config "$weights/av/$mixed_condition/search.conf" --tune-graph-weights false
    --conditions "$test_conditions" "$exp/graph")
  for index in "${!experiments[@]}"; do
    for topology in ${topologies[index]}; do
      queue train-weights --weights gpd "${gpd[@]}" "$data/dev_${test_views[index]}" \
        "$exp/train${train_views[index]}/av-$topology" "$weights/${experiments[index]}/av-$topology"
    done
  done
  queue train-weights --weights gpd-phone "${gpd[@]}" "$data/dev_$front" \
    "$front_models/av-boundary" "$weights/$front_experiment/av-boundary-phone"

  final_model=$exp/trainall/av-boundary
  choose_final_lips "$data/train_$front"
  if [ ${#final_lips[@]} -gt 0 ]; then
    final_model=$exp/robust/av
    queue train-lda-mllt "${jobs[@]}" --config "$conf/robust_video.conf" --config conf/final-video.conf \
      "${final_lips[@]}" "$states" $((states * video_gaussians)) \
      "$data/train_all" "$data/lang" "$exp"/{trainall/audio_ali,robust/video}
    queue train-av "${jobs[@]}" --config "$conf/combine_streams.conf" --topology boundary \
      "$data/train_all" "$data/lang" "$exp/audio" "$exp"/robust/{video,av}
  fi
  tuning=(${fusion:+--fusion "$fusion"} --conditions "$mixed_condition" "${tuning[@]}")
  queue make-final-model "${tuning[@]}" "$final_model" "$exp/final.model"
  if [ -n "$scorer" ]; then
    train_scorer "$data/train_$front" "$front_models/audio_ali"
    queue make-final-model "${tuning[@]}" "$exp/scorers/${scorer%% *}" "$exp/${scorer%% *}.model"
  fi
  if $pretrained; then
    train_pretrained "$data/train_$front" "$front_models/audio_ali"
    queue make-final-model "${tuning[@]}" "$exp/pretrained" "$exp/pretrained.model"
  fi
  run_queue
fi

if stage 8 "Decoding"; then
  needs 7 "$weights/$front_experiment/av-boundary-phone"
  decoding=("${search[@]}" --conditions "$test_conditions" "$exp/graph")
  for index in "${!experiments[@]}"; do
    models=$exp/train${train_views[index]}
    test_set=(--set "${experiments[index]}" "$data/test_${test_views[index]}" "$exp/decode")
    queue decode --model "$models/video" --config "$weights/video/clean/search.conf" "${decoding[@]}" "${test_set[@]}"
    if ${has_early_fusion[index]}; then
      queue decode --model "$models/av-concat" --config "$weights/av-concat/$mixed_condition/search.conf" \
        "${decoding[@]}" "${test_set[@]}"
    fi
    for topology in ${topologies[index]}; do
      queue decode --model "$models/av-$topology" --tuned "$weights/${experiments[index]}/av-$topology" \
        "${decoding[@]}" "${test_set[@]}"
    done
  done
  # Experiments with the same test view share the audio result, so one command decodes it for all of them.
  queue decode --model "$exp/audio" --config "$weights/audio/$mixed_condition/search.conf" \
    "${decoding[@]}" "${experiments[@]/#/--set=}" "${test_sets[@]}" "$exp/decode"

  decoding+=("$data/test_$front" "$exp/decode")
  queue decode --model "$front_models/av-boundary" --system av-boundary-phone --set "$front_experiment" \
    --tuned "$weights/$front_experiment/av-boundary-phone" "${decoding[@]}"
  if [ -n "$fusion" ]; then
    queue decode --model "$exp/final.model" --system av-final --set "test$front-trainall" "${decoding[@]}"
  fi
  for name in $(list_optional_models); do
    for streams in audio video av; do
      queue decode --model "$exp/$name.model" --streams $streams --system "$streams-$name" --set "$front_experiment" \
        "${decoding[@]}"
    done
  done
  run_queue
fi

if stage 9 "Scoring"; then
  needs 8 "$exp/decode"
  queue score "$exp"
  queue plot-results --kind bars --title "Topologies$title_suffix" --set "$front_experiment" \
    --system={audio,av-concat,av-sync,av-product,av-boundary} "$exp/results.tsv" "$exp/figures/figure6.png"
  queue plot-results --kind bars --title "Views$title_suffix" --panels system --system av-boundary \
    --set "$front_experiment" --set "test$turned-train$front" --set "test$turned-train$turned" \
    "$exp/results.tsv" "$exp/figures/figure7.png"
  queue plot-results --kind bars --title "All views$title_suffix" --panels system --system av-boundary \
    "$exp/results.tsv" "$exp/figures/all-views.png"
  queue report --title "Product HMMs and views$title_suffix" "$work"
  run_queue
  echo "The figures are in $exp/figures, and the lag between the streams is in $exp/lag." >&2
  ! $is_synthetic ||
    echo "The corpus is synthetic: these rates say nothing of real speech. See --help for real data." >&2
fi
