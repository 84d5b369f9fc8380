#!/usr/bin/env bash
# shellcheck disable=SC2154
# Trains a recogniser on a corpus of your own, and reports its word error rates.
#
#   ./run.sh --corpus clips.csv                 # a spreadsheet with the columns video and text
#   ./run.sh --corpus recordings/               # clips with their transcripts beside them
#   ./run.sh --corpus data/all --lexicon lexicon.txt --lm lm.arpa.gz      # a Kaldi data directory
#
# It ends with WORK/exp/results.tsv, WORK/exp/report.html and WORK/exp/final.model. See docs/own-corpus.md.
set -euo pipefail

corpus=         # a CSV or TSV manifest, a directory of clips, or a Kaldi data directory
work=           # where data/ and exp/ go; the recipe's directory by default
stage=1         # the first stage to run
stop_stage=100  # the last stage to run
nj=             # parallel jobs; one for each core by default
device=         # for networks and encoders: cpu, cuda, cuda:N or auto; see docs/pretrained.md
split=auto      # hold out whole speakers (speaker) or single utterances (utterance), where the corpus gives no sets
conditions=     # white noise to test in; by default "clean 20dB 10dB 0dB", and for an audio-only corpus "clean"
states=         # tied triphone states in each stream; by default from the amount of training data
gaussians=12    # Gaussians per state for noisy audio; clean audio gets half as many, and video up to half
lexicon=        # pronunciations, in Kaldi's or CMUdict's format; by default letters are the phones
lm=             # an ARPA model; by default one is estimated from the training transcripts
lm_text=        # more sentences for that estimate, one a line
grammar=        # a finite-state grammar, in place of an n-gram model
audio_extractor=  # a plug-in in place of the MFCCs, as "NAME [options] [+ TRANSFORM [options]]"; see docs/plug-ins.md
video_extractor=  # one in place of the DCT, likewise
pretrained=false  # also train on a pretrained encoder, into WORK/exp/pretrained.model; see docs/pretrained.md
encoder=        # for --pretrained: a name on the Hugging Face hub, or a directory; openai/whisper-base by default
ready_alignments=false  # start from the ready English model's alignments, which a small corpus needs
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
[[ ${states:-2} =~ ^[1-9][0-9]*$ ]] || die "--states must be a positive integer, got '$states'"
[[ $gaussians =~ ^[1-9][0-9]*$ ]] || die "--gaussians must be a positive integer, got '$gaussians'"
start_recipe lexicon lm lm_text grammar "${front_end_paths[@]}"
[ -z "$device" ] || export SPEECHREAD_DEVICE=$device
check_plugins
check_pretrained

data=$work/data
exp=$work/exp
conf=$SPEECHREAD_ROOT/conf
jobs=(--cmd "$cmd" ${nj:+--nj "$nj"})

# After its title, a stage lists the options that it is the first to use.
if stage 1 "Data, lexicon and language model" corpus split lexicon lm lm_text grammar; then
  [ -n "$corpus" ] || die "give --corpus: a manifest, a directory of clips or a Kaldi data directory; see $0 --help"
  utils/import_corpus.sh --split "$split" "$corpus" "$data"
  prepare_language "$data/train"
fi

# Sets the variables that depend on the corpus: its data directories, its streams, the methods and the model sizes.
. local/corpus.sh

if stage 2 "Audio features" conditions audio_extractor audio_feats video_feats; then
  noisy_copies "$dev" "${test_sets[@]}"
  if $use_vtln; then
    sound_features make-features conf/vtln.conf "${train_sets[@]}" "${copies[@]}"
  else
    sound_features make-mfcc conf/mfcc.conf "${train_sets[@]}" "${copies[@]}"
  fi
fi

if stage 3 "Mouth localisation" mouth_boxes mouth_mode mouth_model; then
  find_mouths "$conf/mouth.conf" "${train_sets[@]}" "$dev" "${test_sets[@]}"
fi

if stage 4 "Video features" video_extractor; then
  ! from_media video "$dev" || needs 3 "$dev/mouths/crops.scp"
  lip_features make-dct "" "${train_sets[@]}" "$dev" "${test_sets[@]}"
fi

if stage 5 "Training: monophones, triphones, LDA and MLLT, SAT, MCE" states gaussians ready_alignments; then
  ! has_stream audio "$dev" || needs 2 "$dev/feats.scp"
  ! has_stream video "$dev" || needs 4 "$dev/lips/feats.scp"
  [ ${#views[@]} -le 1 ] || pool_views train
  first_alignments "$alignment_stream" "$train" "$tri_states" "$tri_gaussians"
  if $use_augmentation; then
    robust_model "$train" "$dev" "$exp/tri_ali" "$states" "$noisy_gaussians" "$video_gaussians" \
      --coefficients "$video_coefficients" --static-dim "$video_static_dim" --dim "$video_dim"
    if $use_sat; then
      queue align-si "${jobs[@]}" "$train" "$data/lang" "$exp/robust/audio" "$exp/robust/audio_ali"
      queue train-sat "${jobs[@]}" --config "$conf/robust_audio.conf" "$states" "$noisy_gaussians" \
        "$noisy_train" "$data/lang" "$exp/robust/audio_ali" "$exp/robust/sat"
    fi
  elif $use_sat; then
    queue train-lda-mllt "${jobs[@]}" --config conf/lda.conf --cmvn speaker "$states" "$clean_gaussians" \
      "$train" "$data/lang" "$exp/tri_ali" "$exp/lda"
    queue align-si "${jobs[@]}" "$train" "$data/lang" "$exp/lda" "$exp/lda_ali"
    queue train-sat "${jobs[@]}" "$states" "$clean_gaussians" "$train" "$data/lang" "$exp/lda_ali" "$exp/sat"
    queue train-mce "${jobs[@]}" --config "$conf/mce.conf" "$train" "$mce_competitors" "$exp/sat" "$exp/mce"
  else
    queue train-lda-mllt "${jobs[@]}" --config conf/lda.conf --cmvn utterance "$states" "$clean_gaussians" \
      "$train" "$data/lang" "$exp/tri_ali" "$exp/lda"
    queue train-mce "${jobs[@]}" --config "$conf/mce.conf" "$train" "$mce_competitors" "$exp/lda" "$exp/mce"
  fi
  run_queue
fi

if stage 6 "The final model: tuning and model selection on dev" fusion scorer pretrained encoder; then
  needs 5 "$exp/$main_model/final.mdl"
  candidates=("$exp/$main_model")
  for name in $simpler_models; do
    if [ "$streams" = av ]; then # these audio models take the main model's video stream
      queue train-av --config "$conf/combine_streams.conf" "$train" "$data/lang" \
        "$exp/$name" "$exp/$main_model" "$exp/$name-av"
      name=$name-av
    fi
    candidates+=("$exp/$name")
  done
  graph=$exp/graph
  if [ -n "$lexicon" ] && [ -z "$grammar" ]; then
    graph=$exp/graph_probs
    queue add-pron-probs "$train" "$exp/tri_ali" "$data/lang_probs"
    queue format-lm "$data/lang_probs" "${lm:-$data/lm/lm.arpa.gz}" "$data/lang_probs_test"
    queue mkgraph "$data/lang_probs_test" "$graph"
  fi
  tuning=("${jobs[@]}" --config conf/decode.conf ${grammar:+--config conf/decode_grammar.conf}
    ${fusion:+--fusion "$fusion"} --conditions "$dev_conditions" "$graph" "$dev")
  queue make-final-model "${tuning[@]}" "${candidates[@]}" "$exp/final.model"
  run_queue
  if [ -n "$scorer" ]; then
    train_scorer "$train" "$exp/tri_ali" "$streams"
    steps/make_final_model.sh "${tuning[@]}" "$exp/scorers/${scorer%% *}" "$exp/${scorer%% *}.model"
  fi
  if $pretrained; then
    train_pretrained "$train" "$exp/tri_ali"
    steps/make_final_model.sh "${tuning[@]}" "$exp/pretrained" "$exp/pretrained.model"
  fi
fi

if stage 7 "Decoding"; then
  for name in final $(list_optional_models); do
    needs 6 "$exp/$name.model"
    for mode in $decode_modes; do
      queue decode "${jobs[@]}" --streams "$mode" --system "$mode-$name" --conditions "$conditions" \
        "$exp/$name.model" "${test_sets[@]}" "$exp/decode"
    done
  done
  run_queue
fi

if stage 8 "Scoring"; then
  needs 7 "$exp/decode"
  speechread chain score "$exp" + report "$work"
  printf 'Open %s, or try:\n  speechread transcribe --model %q CLIP\n' "$exp/report.html" "$exp/final.model" >&2
  suggest_pretrained "$train"
fi
