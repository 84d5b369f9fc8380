#!/usr/bin/env bash
# Recognises GRID sentences from audio, from video and from both, from raw clips to a results table.
#
#   egs/grid/run.sh                                  # downloads speaker 1
#   egs/grid/run.sh --corpus /data/grid --work /tmp/grid
#   egs/grid/run.sh --corpus /data/grid --split unseen
#
# It ends with WORK/exp/results.tsv, WORK/exp/report.html and WORK/exp/final.model. RESULTS.md has our figures.
set -euo pipefail

corpus=         # a directory that holds sN/*.mpg or *.mp4; without it, the speakers are downloaded
work=           # where data/ and exp/ go; the recipe's directory by default
stage=1         # the first stage to run
stop_stage=100  # the last stage to run
nj=             # parallel jobs; one for each core by default
device=         # for networks and encoders: cpu, cuda, cuda:N or auto; see docs/pretrained.md
speakers=       # such as "s1 s2", or all; s1 by default, and all when splitting by speaker
split=lists     # lists (conf/lists), sentence, speaker, or unseen (the published split)
conditions="clean 20dB 10dB 5dB 0dB -5dB"  # white noise to test in
neural=false    # also train a neural scorer, into WORK/exp/neural.model
robustness=false  # also test in unseen noise, with the mouth occluded, and on a new speaker
noise_dir=      # for --robustness: a directory of noise recordings, each of which is a test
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
start_recipe noise_dir "${front_end_paths[@]}"
[ -z "$device" ] || export SPEECHREAD_DEVICE=$device
check_plugins
check_pretrained
[ "$neural" = false ] || require_extra neural

data=$work/data
exp=$work/exp
conf=$SPEECHREAD_ROOT/conf
jobs=(--cmd "$cmd" ${nj:+--nj "$nj"})
[ -z "$audio_feats" ] || conditions=clean # noise cannot be added to features

# After its title, a stage lists the options that it is the first to use.
if stage 1 "Data, lexicon and grammar" corpus speakers split; then
  python -m corpora.grid --corpus "$corpus" --speakers "$speakers" --split "$split" "$data"
  lexicon=$SPEECHREAD_ROOT/local/corpora/grid_lang/lexicon.txt
  grammar=$SPEECHREAD_ROOT/local/corpora/grid_lang/grammar.txt
  prepare_language "$data/train"
fi

if stage 2 "Audio features" conditions audio_extractor audio_feats; then
  needs 1 "$data/train/wav.scp"
  noisy_copies "$data"/{dev,test}
  sound_features make-mfcc "$conf/mfcc.conf" "$data/train" "${copies[@]}"
fi

if stage 3 "Mouth localisation" video_feats mouth_boxes mouth_mode mouth_model; then
  needs 1 "$data/train/video.scp"
  find_mouths "$conf/mouth.conf" "$data"/{train,dev,test}
fi

if stage 4 "Video features" video_extractor; then
  ! from_media video "$data/train" || needs 3 "$data/train/mouths/crops.scp"
  lip_features make-dct "" "$data"/{train,dev,test}
fi

if stage 5 "The paper's audio models: monophones, triphones, LDA"; then
  needs 2 "$data/train/feats.scp"
  first_alignments audio "$data/train" 300 2400
  queue train-lda-mllt "${jobs[@]}" --config "$conf/lda.conf" --config conf/train.conf 300 4800 \
    "$data/train" "$data/lang" "$exp/tri_ali" "$exp/audio"
  queue align-si "${jobs[@]}" "$data/train" "$data/lang" "$exp/audio" "$exp/audio_ali"
  run_queue
fi

if stage 6 "The paper's video and audio-visual models"; then
  needs 4 "$data/train/lips/feats.scp"
  needs 5 "$exp/audio_ali/ali.scp"
  queue train-lda-mllt "${jobs[@]}" --config "$conf/lda.conf" --config conf/train.conf --stream video \
    --realign-iters "" 600 3600 "$data/train" "$data/lang" "$exp/audio_ali" "$exp/video"
  for topology in sync product boundary; do
    queue train-av "${jobs[@]}" --config conf/train.conf --topology $topology \
      "$data/train" "$data/lang" "$exp"/{audio,video,av-$topology}
  done
  queue train-concat "${jobs[@]}" --config conf/train.conf --mllt false 600 4800 \
    "$data/train" "$data/lang" "$exp"/{audio_ali,audio,video,av-concat}
  run_queue
fi

if stage 7 "Decoding with the paper's models, with each condition's weights tuned on dev"; then
  needs 6 "$exp/av-boundary/final.mdl"
  for system in audio video av-concat av-sync av-product av-boundary; do
    queue decode "${jobs[@]}" --config conf/decode.conf --model "$exp/$system" --conditions "$conditions" \
      --tune-on "$data/dev" "$exp/graph" "$data"/{dev,test} "$exp/decode"
  done
  run_queue
fi

# tune_and_decode NAME MODEL: tune MODEL on dev into NAME.model, and decode with it. The decoder is not given the SNR.
tune_and_decode() {
  queue make-final-model "${jobs[@]}" --config conf/decode.conf --weights automatic ${fusion:+--fusion "$fusion"} \
    --conditions "$(tuning_conditions "$data/dev")" "$exp/graph" "$data/dev" "$2" "$exp/$1.model"
  for streams in audio video av; do
    queue decode "${jobs[@]}" --streams $streams --system "$streams-$1" --conditions "$conditions" \
      "$exp/$1.model" "$data"/{dev,test} "$exp/decode"
  done
  run_queue
}

if stage 8 "The final model: multi-condition training, MLLT, MCE and automatic stream weights" fusion; then
  needs 6 "$exp/av-boundary/final.mdl"
  robust_model "$data/train" "$data/dev" "$exp/audio_ali" 600 7200 3600
  tune_and_decode final "$exp/robust/av-mce"
fi

if stage 9 "Optional scorers: neural, pretrained and plug-in" neural pretrained encoder scorer; then
  needs 8 "$exp/final.model"
  video_scorer=()
  if $neural; then
    choose_final_lips "$data/train"
    steps/train_neural.sh "${jobs[@]}" ${final_lips[@]+"${final_lips[@]}"} \
      "$data/train" "$data/lang" "$exp/audio_ali" "$exp/neural"
    tune_and_decode neural "$exp/neural"
    video_scorer=(--lips-of "$exp/neural")
  fi
  if $pretrained; then
    train_pretrained "$data/train" "$exp/audio_ali" ${video_scorer[@]+"${video_scorer[@]}"}
    tune_and_decode pretrained "$exp/pretrained"
  fi
  if [ -n "$scorer" ]; then
    train_scorer "$data/train" "$exp/audio_ali"
    tune_and_decode "${scorer%% *}" "$exp/scorers/${scorer%% *}"
  fi
fi

if stage 10 "Optional tests: unseen noise, occlusion, a new speaker" robustness noise_dir && $robustness; then
  needs 8 "$exp/final.model"
  . local/robustness.sh
fi

if stage 11 "Scoring"; then
  needs 7 "$exp/decode"
  speechread chain score "$exp" + report "$work"
fi
