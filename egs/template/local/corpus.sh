# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh after stage 1, to set the variables that depend on the corpus.

# With several views, one model is trained on all of them, tuned on the main one, and tested on each.
read_views
if [ ${#views[@]} -gt 1 ]; then
  train=$data/train_all
  dev=$data/dev_${views[0]}
  train_sets=()
  test_sets=()
  for view in "${views[@]}"; do
    train_sets+=("$data/train_$view")
    test_sets+=("$data/test_$view")
  done
else
  train=$data/train
  dev=$data/dev
  train_sets=("$train")
  test_sets=("$data/test")
fi

streams=av
has_stream audio "$dev" || streams=video
has_stream video "$dev" || streams=audio

# Noise can be added only to recordings. An audio-only corpus is tested clean unless --conditions is given.
noisy_train=${train}_multi
if ! from_media audio "$dev"; then
  noisy_train=$train
  conditions=clean
fi
[ "$streams" != audio ] || conditions=${conditions:-clean}
conditions=${conditions:-clean 20dB 10dB 0dB}

# Sets each field of TrainingPlan in plan_training.py.
plan=$(python local/plan_training.py --streams "$streams" --conditions="$conditions" --gaussians "$gaussians" \
  ${states:+--states "$states"} "${train_sets[0]}")
eval "$plan"

dev_conditions=clean
! $use_augmentation || dev_conditions=$(tuning_conditions "$dev")

# MCE takes its competing hypotheses from the grammar, or else from a unigram model.
mce_competitors=$data/lang
[ -z "$grammar" ] || mce_competitors=$exp/graph
