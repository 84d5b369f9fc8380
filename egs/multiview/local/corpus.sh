# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh after stage 1, to set the variables that depend on the corpus.

read_views
front=${views[0]}
turned=${turned:-${views[1]}}
[ -d "$data/test_$turned" ] && [ "$turned" != "$front" ] || die "--turned $turned: choose from ${views[*]:1}"
front_models=$exp/train$front
front_experiment=test$front-train$front

from_media audio "$data/train_$front" || conditions=clean # noise cannot be added to features
mixed_condition=multi # each utterance has a random one of $conditions
[ "$conditions" != clean ] || mixed_condition=clean

held_out_sets=() # each view's dev and test
audio_sets=()    # the other data directories that need audio features
has_far_microphone=true
for view in "${views[@]}"; do
  held_out_sets+=("$data/dev_$view" "$data/test_$view")
  audio_sets+=("$data/train_$view")
  [ -d "$data/dev_${view}_far" ] && [ -d "$data/test_${view}_far" ] || has_far_microphone=false
done
video_sets=("${audio_sets[@]}" "${held_out_sets[@]}")
test_conditions=$conditions
if $has_far_microphone; then
  test_conditions="$conditions far"
  for directory in "${held_out_sets[@]}"; do
    audio_sets+=("${directory}_far")
    [ -L "${directory}_far/lips" ] || video_sets+=("${directory}_far")
  done
fi

# These arrays have one element for each experiment.
experiments=()
test_views=()
test_sets=()
train_views=()
topologies=()
has_early_fusion=()

# add_experiment TEST_VIEW TRAIN_VIEW TOPOLOGIES HAS_EARLY_FUSION
add_experiment() {
  experiments+=("test$1-train$2")
  test_views+=("$1")
  test_sets+=("$data/test_$1")
  train_views+=("$2")
  topologies+=("$3")
  has_early_fusion+=("$4")
}

add_experiment "$front" "$front" "sync product boundary" true   # the paper's figure 6: the topologies
add_experiment "$turned" "$front" "sync product boundary" true  # its figure 7: frontal models on a turned head,
add_experiment "$turned" "$turned" "sync product boundary" true # and models of that view
for view in "${views[@]}"; do                                   # its future work: other views, and one model for all
  [ "$view" = "$front" ] || [ "$view" = "$turned" ] || add_experiment "$view" "$view" boundary false
  add_experiment "$view" all boundary false
done
