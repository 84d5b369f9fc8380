#!/usr/bin/env bash
# Large-vocabulary recognition of unseen speakers, from audio only, after Kaldi's mini_librispeech.
#
#   ./run.sh                                    # downloads Mini LibriSpeech and its language models, 0.5 GB
#   ./run.sh --corpus /data/LibriSpeech --lexicon lexicon.txt --lm small.arpa.gz --rescore-lm large.arpa.gz
#
# It ends with WORK/exp/results.tsv, WORK/exp/report.html and WORK/exp/final.model. RESULTS.md has the figures.
set -euo pipefail

corpus=          # a directory with train-* and dev-* parts; Mini LibriSpeech is downloaded by default
work=            # where data/ and exp/ go; the recipe's directory by default
stage=1          # the first stage to run
stop_stage=100   # the last stage to run
nj=              # parallel jobs; one for each core by default
device=          # for networks and encoders: cpu, cuda, cuda:N or auto; see docs/pretrained.md
lexicon=         # pronunciations, in Kaldi's or CMUdict's format; by default from CORPUS/lm, or downloaded
lm=              # the ARPA model for the first pass, likewise
rescore_lm=      # a larger ARPA model for the lattices, likewise
states=2500      # tied triphone states, at most
gaussians=15000  # total Gaussians, at most
audio_extractor= # a plug-in in place of the MFCCs, as "NAME [options] [+ TRANSFORM [options]]"; see docs/plug-ins.md
audio_feats=     # precomputed audio features: a directory with feats.scp and frame_shift
pretrained=false  # also train on a pretrained encoder, into WORK/exp/pretrained.model; see docs/pretrained.md
encoder=        # for --pretrained: a name on the Hugging Face hub, or a directory; openai/whisper-base by default
scorer=          # also train this plug-in scorer, as "NAME [options]", into WORK/exp/NAME.model

. "$(dirname "$0")/cmd.sh"
. "$(dirname "$0")/utils/parse_options.sh"
. "$(dirname "$0")/utils/stages.sh"
. "$(dirname "$0")/utils/front_end.sh"
. "$(dirname "$0")/utils/continuous.sh"
. "$(dirname "$0")/utils/pretrained.sh"
[[ $states =~ ^[1-9][0-9]+$ ]] || die "--states must be an integer >= 10, got '$states'"
[[ $gaussians =~ ^[1-9][0-9]+$ ]] || die "--gaussians must be an integer >= 10, got '$gaussians'"
start_recipe lexicon lm rescore_lm audio_feats
[ -z "$device" ] || export SPEECHREAD_DEVICE=$device
check_plugins
check_pretrained

data=$work/data
exp=$work/exp
conf=$SPEECHREAD_ROOT/conf
jobs=(--cmd "$cmd" ${nj:+--nj "$nj"})

# After its title, a stage lists the options that it is the first to use.
if stage 1 "Data and lexicon" corpus lexicon lm rescore_lm; then
  python -m corpora.librispeech --corpus "$corpus" --lexicon "$lexicon" --lm "$lm" --rescore-lm "$rescore_lm" "$data"
  queue prepare-dict --lexicon "$data/local/lexicon.txt" "$data/train" "$data/dict"
  queue prepare-lang "$data/dict" "$data/lang"
  run_queue
fi

if stage 2 "Audio features" audio_extractor audio_feats; then
  needs 1 "$data/train/wav.scp"
  sound_features make-features conf/features.conf "$data"/{train,dev,test}
fi

if stage 3 "Monophones, triphones, then LDA and MLLT" states gaussians; then
  needs 2 "$data/train/feats.scp"
  queue train-mono "${jobs[@]}" --cmvn speaker "$data/train" "$data/lang" "$exp/mono"
  queue align-si "${jobs[@]}" "$data/train" "$data/lang" "$exp/mono" "$exp/mono_ali"
  queue find-bad-utts "${jobs[@]}" "$data/train" "$exp/mono_ali" "$exp/bad_utts"
  # The first triphone model is used only for alignment, so it can be small.
  queue train-deltas "${jobs[@]}" --config conf/deltas.conf $((states / 2)) $((gaussians / 4)) \
    "$data/train" "$data/lang" "$exp/mono_ali" "$exp/tri"
  queue align-si "${jobs[@]}" "$data/train" "$data/lang" "$exp/tri" "$exp/tri_ali"
  queue train-lda-mllt "${jobs[@]}" --config conf/lda.conf "$states" "$gaussians" \
    "$data/train" "$data/lang" "$exp/tri_ali" "$exp/lda"
  run_queue
fi

if stage 4 "Speaker-adaptive training"; then
  needs 3 "$exp/lda/final.mdl"
  queue align-si "${jobs[@]}" "$data/train" "$data/lang" "$exp/lda" "$exp/lda_ali"
  queue train-sat "${jobs[@]}" "$states" "$gaussians" "$data/train" "$data/lang" "$exp/lda_ali" "$exp/sat"
  run_queue
fi

if stage 5 "Pronunciation probabilities, and the graph"; then
  needs 4 "$exp/lda_ali/ali.scp"
  queue add-pron-probs "$data/train" "$exp/lda_ali" "$data/lang_probs"
  queue format-lm "$data/lang_probs" "$data/local/lm.arpa.gz" "$data/lang_test"
  queue mkgraph "$data/lang_test" "$exp/graph"
  run_queue
fi

if stage 6 "Decoding with the LDA and SAT models, and rescoring"; then
  needs 5 "$exp/graph/graph"
  for name in lda sat; do
    queue decode "${jobs[@]}" --config conf/decode.conf --model "$exp/$name" --system "audio-$name" \
      --tune-on "$data/dev" "$exp/graph" "$data"/{dev,test} "$exp/decode"
  done
  queue lmrescore --tune-on dev "$data/local/rescore-lm.arpa.gz" "$exp/decode" audio-sat audio-sat-rescored
  run_queue
fi

if stage 7 "The final model: MCE against the lattices of a unigram model" scorer pretrained encoder; then
  needs 5 "$exp/graph/graph"
  steps/train_mce.sh "${jobs[@]}" --config "$conf/mce.conf" "$data/train" "$data/lang" "$exp/sat" "$exp/mce"
  queue make-final-model "${jobs[@]}" --config conf/decode.conf "$exp/graph" "$data/dev" "$exp"/{mce,sat,final.model}
  queue decode "${jobs[@]}" --system audio-final "$exp/final.model" "$data"/{dev,test} "$exp/decode"
  run_queue
  if [ -n "$scorer" ]; then
    name=${scorer%% *}
    train_scorer "$data/train" "$exp/lda_ali" audio
    queue make-final-model "${jobs[@]}" --config conf/decode.conf \
      "$exp/graph" "$data/dev" "$exp/scorers/$name" "$exp/$name.model"
    queue decode "${jobs[@]}" --system "audio-$name" "$exp/$name.model" "$data"/{dev,test} "$exp/decode"
    run_queue
  fi
  if $pretrained; then
    # The ready English model is exported from this one, so it cannot be the initialisation.
    train_pretrained "$data/train" "$exp/lda_ali" --from-ready false
    queue make-final-model "${jobs[@]}" --config conf/decode.conf --config conf/decode_pretrained.conf \
      "$exp/graph" "$data/dev" "$exp/pretrained" "$exp/pretrained.model"
    queue decode "${jobs[@]}" --system audio-pretrained "$exp/pretrained.model" "$data"/{dev,test} "$exp/decode"
    queue lmrescore --tune-on dev "$data/local/rescore-lm.arpa.gz" "$exp/decode" audio-pretrained{,-rescored}
    run_queue
  fi
fi

if stage 8 "Scoring"; then
  needs 6 "$exp/decode"
  speechread chain score "$exp" + report "$work"
  printf 'Open %s, or try:\n  speechread transcribe --model %q CLIP\n' "$exp/report.html" "$exp/final.model" >&2
fi
