# shellcheck shell=bash disable=SC2154
# A stage of run.sh: tests of the final models in conditions that nothing was trained or tuned on.

models=final
! $neural || models="final neural"
snrs="10dB 0dB -5dB"
python -m corpora.grid --corpus "$corpus" --speakers "$speakers" --split "$split" \
  --set others=others --set s4-adapt --set s4-test "$data"

unseen_conditions=()
audio_sets=()

# add_unseen_noise NAME NOISE: queue copies of the test set in NOISE, at each of $snrs.
add_unseen_noise() {
  queue add-noise --name "$1" --noise "$2" --conditions "$snrs" "$data/test"
  for snr in $snrs; do
    unseen_conditions+=("$1-$snr")
    audio_sets+=("$data/test_$1-$snr")
  done
}

add_unseen_noise bursts bursts
[ ! -s "$data/others/utt2spk" ] || add_unseen_noise babble "$data/others"
if [ -n "$noise_dir" ]; then
  for recording in "$noise_dir"/*; do
    add_unseen_noise "$(printf %s "$(basename "${recording%.*}")" | tr -c 'A-Za-z0-9-' -)" "$recording"
  done
fi
run_queue

python -m corpora.covered "${jobs[@]}" "$data/test" "$data/test_covered"
utils/add_noise.sh --conditions 0dB "$data/test_covered"
unseen_conditions+=(covered covered_0dB)
audio_sets+=("$data"/test_covered{,_0dB})
video_sets=("$data/test_covered")

has_new_speaker=false
if [ -s "$data/s4-adapt/utt2spk" ] && [ -s "$data/s4-test/utt2spk" ] && ! grep -q '^s4 ' "$data/train/spk2utt"; then
  has_new_speaker=true
  utils/add_noise.sh --conditions 0dB "$data/s4-test"
  audio_sets+=("$data"/s4-test{,_0dB})
  video_sets+=("$data/s4-test")
fi

features_like audio "$data/train" "${audio_sets[@]}"
find_mouths "$conf/mouth.conf" "${video_sets[@]}"
features_like video "$data/train" "${video_sets[@]}"

for model in $models $(list_optional_models); do
  for streams in audio video av; do
    queue decode "${jobs[@]}" --streams $streams --system "$streams-$model" --set test-unseen \
      --conditions "${unseen_conditions[*]}" "$exp/$model.model" "$data/test" "$exp/decode"
  done
  # The same model with a known SNR: one fixed weight for each condition, tuned on dev.
  queue decode "${jobs[@]}" --config conf/decode.conf --system "av-$model-fixed" --conditions "$conditions" \
    --tune-on "$data/dev" "$exp/$model.model" "$data/test" "$exp/decode"
  $has_new_speaker && [ "$model" != "${scorer%% *}" ] || continue # a plug-in scorer need not implement adaptation
  queue adapt --model "$exp/$model.model" --output "$exp/s4/$model-adapted.model" "$data/s4-adapt"
  queue adapt --model "$exp/$model.model" --output "$exp/s4/$model-self-adapted.model" --transcripts false \
    "$data/s4-adapt"
  for model_file in "$exp/$model.model" "$exp/s4/$model"-{adapted,self-adapted}.model; do
    queue decode "${jobs[@]}" --system "av-$(basename "$model_file" .model)" --conditions "clean 0dB" \
      "$model_file" "$data/s4-test" "$exp/decode"
  done
done
run_queue
