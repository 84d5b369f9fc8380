#!/usr/bin/env bash
# Drives Kaldi's programs, which must be on PATH, at their usual settings.
#
#   kaldi.sh DIR train                                mono/, tri/, lda/ and perhaps sat/, in two jobs
#   kaldi.sh DIR graph                                HCLG.fst of the last model
#   kaldi.sh DIR compile SET                          SET/fsts, the transcripts' graphs
#   kaldi.sh DIR align SET [compiled]                 SET/ali, in one job
#   kaldi.sh DIR decode SET SCALE BEAM MAX_ACTIVE     SET/hyp, as word ids, in one job; after SAT in two passes
#   kaldi.sh DIR lattices SET SCALE BEAM MAX_ACTIVE   the same by way of lattices, as decode_fmllr.sh does
#
# kaldi.py writes DIR/lang, DIR/sizes and each DIR/SET.
# shellcheck disable=SC2154
set -euo pipefail
cd "$1"
# shellcheck source=/dev/null
. ./sizes
job='' subset=train final_model=lda
[ "$sat" = 0 ] || final_model=sat

apply_cmvn() { apply-cmvn "--utt2spk=ark:$1/utt2spk" "ark:$1/cmvn.ark" "scp:$1/feats.scp" ark:-; }
splice_features() { apply_cmvn "$1" | splice-feats "--left-context=$context" "--right-context=$context" ark:- ark:-; }

# get_features MODEL SET: frames with deltas, or with LDA, or also with the speaker's transform in SET/trans.
get_features() {
  case $1 in
    lda) splice_features "$2" | transform-feats lda/transform ark:- ark:- ;;
    sat) get_features lda "$2" | transform-feats "--utt2spk=ark:$2/utt2spk" "ark:$2/trans" ark:- ark:- ;;
    *) apply_cmvn "$2" | add-deltas ark:- ark:- ;;
  esac
}

# run_jobs FUNCTION ARGUMENT...: run it on both halves of the training data at once, as $job.
run_jobs() {
  job=1 "$@" &
  local first_job_pid=$! # a process substitution in the second job would overwrite $!
  job=2 "$@"
  wait "$first_job_pid"
}

compile_graphs() { # MODEL SET GRAPHS [LEXICON]
  compile-train-graphs --read-disambig-syms=lang/disambig "$1/tree" "$1/mdl" "lang/${4:-L}.fst" "ark:$2/text" "$3"
}

align_compiled() { # MODEL SET BEAM GRAPHS ALIGNMENTS
  local model=$1/mdl
  [[ $1 == lda || $1 == sat ]] || model="gmm-boost-silence --boost=1.25 1 $model - |"
  get_features "$1" "$2" | gmm-align-compiled --transition-scale=1 --acoustic-scale=0.1 --self-loop-scale=0.1 \
    "--beam=$3" "--retry-beam=$(($3 * 4))" "$model" "$4" ark,s,cs:- "ark:$5"
}

compile_and_align() { align_compiled "$1" "$2" 10 "ark:"<(compile_graphs "$1" "$2" ark:-) "$3"; }

job_compile_graphs() { compile_graphs "$1" "$subset$job" "ark:$1/fsts$job"; }
job_realign() { align_compiled "$1" "$subset$job" "$2" "ark:$1/fsts$job" "$1/ali$job"; }
job_align() { compile_and_align "$1" "train$job" "$1/final_ali$job"; }
job_convert() { convert-ali "$1/mdl" "$2/mdl" "$2/tree" "ark:$1/final_ali$job" "ark:$2/ali$job"; }
get_speech_posteriors() { ali-to-post "ark:$2" ark:- | weight-silence-post 0 1 "$1/mdl" ark:- ark:-; }

job_accumulate() {
  get_features "$1" "$subset$job" | gmm-acc-stats-ali "$1/mdl" ark,s,cs:- "ark,s,cs:$1/ali$job" "$1/acc$job"
}

job_align_equal() {
  get_features mono "$subset$job" |
    align-equal-compiled "ark:"<(compile_graphs mono "$subset$job" ark:- L_flat) ark:- "ark:mono/ali$job"
}

job_accumulate_tree() {
  get_features "$2" "train$job" | acc-tree-stats --ci-phones=1 "$1/mdl" ark,s,cs:- "ark:$1/final_ali$job" "$2/acc$job"
}

job_accumulate_lda() {
  splice_features "train$job" |
    acc-lda --rand-prune=4 tri/mdl ark,s,cs:- "ark,s,cs:"<(get_speech_posteriors tri "tri/final_ali$job") "lda/acc$job"
}

job_accumulate_mllt() {
  get_features lda "train$job" |
    gmm-acc-mllt --rand-prune=4 lda/mdl ark,s,cs:- "ark:"<(get_speech_posteriors lda "lda/ali$job") "lda/acc$job"
}

# estimate_fmllr MODEL SET POSTERIORS: estimate SET/trans, or with the model sat, improve it.
estimate_fmllr() {
  get_features "$1" "$2" | gmm-est-fmllr "--spk2utt=ark:$2/spk2utt" "$1/mdl" ark,s,cs:- "ark,s,cs:$3" "ark:$2/increment"
  [ "$1" = lda ] || compose-transforms --b-is-affine=true "ark:$2/increment" "ark:$2/trans" "ark:$2/composed"
  if [ "$1" = lda ]; then mv "$2/increment" "$2/trans"; else mv "$2/composed" "$2/trans"; fi
}

job_estimate_fmllr() { estimate_fmllr "$1" "train$job" <(get_speech_posteriors "$1" "$1/$2$job"); }

job_accumulate_unadapted() {
  ali-to-post "ark:sat/ali$job" ark:- | gmm-acc-stats-twofeats sat/mdl "ark,s,cs:"<(get_features sat "train$job") \
    "ark,s,cs:"<(get_features lda "train$job") ark,s,cs:- "sat/acc$job"
}

update_model() { # MODEL GAUSSIANS [OPTION]
  run_jobs job_accumulate "$1"
  gmm-est "--mix-up=$2" --power=0.25 "${@:3}" "$1/mdl" "gmm-sum-accs - $1/acc1 $1/acc2 |" "$1/next"
  mv "$1/next" "$1/mdl"
}

update_mllt() {
  run_jobs job_accumulate_mllt
  est-mllt lda/rotation lda/acc1 lda/acc2
  gmm-transform-means lda/rotation lda/mdl lda/mdl
  compose-transforms lda/rotation lda/transform lda/transform
}

run_em() { # MODEL ITERATIONS GAUSSIANS GROWING_ITERATIONS REALIGNMENTS
  local initial_gaussians iteration beam
  initial_gaussians=$(gmm-info "$1/mdl" | awk '/gaussians/ { print $NF }')
  for ((iteration = 1; iteration < $2; iteration++)); do
    beam=10
    [ "$1$iteration" != mono1 ] || beam=6
    [[ " $5 " != *" $iteration "* ]] || run_jobs job_realign "$1" $beam
    [[ $1 != lda || " 2 4 6 12 " != *" $iteration "* ]] || update_mllt
    [[ $1 != sat || " 2 4 6 12 " != *" $iteration "* ]] || run_jobs job_estimate_fmllr sat ali
    update_model "$1" $((initial_gaussians + ($3 - initial_gaussians) * (iteration > $4 ? $4 : iteration - 1) / $4))
  done
}

train_triphones() { # PREVIOUS MODEL ITERATIONS GAUSSIANS LEAVES
  run_jobs job_accumulate_tree "$1" "$2"
  sum-tree-stats "$2/stats" "$2/acc1" "$2/acc2"
  cluster-phones "$2/stats" lang/sets "$2/questions"
  cat lang/questions >>"$2/questions"
  compile-questions lang/topo "$2/questions" "$2/questions.qst"
  build-tree "--max-leaves=$5" --cluster-thresh=-1 "$2/stats" lang/roots "$2/questions.qst" lang/topo "$2/tree"
  gmm-init-model "$2/tree" "$2/stats" lang/topo "$2/mdl"
  run_jobs job_convert "$1" "$2"
  run_jobs job_compile_graphs "$2"
  run_em "$2" "$3" "$4" 25 "10 20 30"
}

train() {
  mkdir -p mono tri lda sat
  subset=short
  gmm-init-mono --shared-phones=lang/sets \
    "--train-feats=ark:"<(get_features mono short1 | subset-feats --n=10 ark:- ark:-) lang/topo 39 mono/mdl mono/tree
  run_jobs job_compile_graphs mono
  run_jobs job_align_equal
  update_model mono 0 --min-gaussian-occupancy=3
  run_em mono 40 "$mono_gaussians" 30 "1 2 3 4 5 6 7 8 9 10 12 14 16 18 20 23 26 29 32 35 38"
  subset=train
  run_jobs job_align mono
  train_triphones mono tri $((sat ? 35 : 25)) "$tri_gaussians" "$tri_leaves"
  run_jobs job_align tri
  run_jobs job_accumulate_lda
  est-lda --dim=40 lda/transform lda/acc1 lda/acc2
  train_triphones tri lda 35 "$gaussians" "$leaves"
  [ "$final_model" = sat ] || return 0
  run_jobs job_align lda
  run_jobs job_estimate_fmllr lda final_ali
  train_triphones lda sat 35 "$gaussians" "$leaves"
  run_jobs job_accumulate_unadapted
  gmm-est --remove-low-count-gaussians=false sat/mdl "gmm-sum-accs - sat/acc1 sat/acc2 |" sat/alimdl
}

# estimate_initial_fmllr SET: SET/trans from the first pass's posteriors on standard input.
estimate_initial_fmllr() {
  weight-silence-post 0.01 1 sat/alimdl ark:- ark:- |
    gmm-post-to-gpost sat/alimdl "ark,s,cs:"<(get_features lda "$1") ark:- ark:- |
    gmm-est-fmllr-gpost "--spk2utt=ark:$1/spk2utt" sat/mdl "ark,s,cs:"<(get_features lda "$1") ark,s,cs:- "ark:$1/trans"
}

decode() { # SET SCALE BEAM MAX_ACTIVE
  if [ "$final_model" = sat ]; then
    get_features lda "$1" |
      gmm-decode-faster "--acoustic-scale=$2" --beam=10 "--max-active=$(($4 < 2000 ? $4 : 2000))" sat/alimdl HCLG.fst \
        ark:- ark:/dev/null ark:- | ali-to-post ark:- ark:- | estimate_initial_fmllr "$1"
  fi
  get_features "$final_model" "$1" |
    gmm-decode-faster "--acoustic-scale=$2" "--beam=$3" "--max-active=$4" "$final_model/mdl" HCLG.fst \
      ark:- "ark,t:$1/hyp"
}

lattices() { # SET SCALE BEAM MAX_ACTIVE
  local scale=--acoustic-scale=$2
  local search=(gmm-latgen-faster "$scale" --lattice-beam=6 --allow-partial=true)
  get_features lda "$1" | "${search[@]}" --beam=10 --max-active=2000 sat/alimdl HCLG.fst ark:- ark:- |
    lattice-to-post "$scale" ark:- ark:- | estimate_initial_fmllr "$1"
  get_features sat "$1" |
    "${search[@]}" "--beam=$3" "--max-active=$4" --determinize-lattice=false sat/mdl HCLG.fst ark:- "ark:$1/lat"
  lattice-determinize-pruned "$scale" --beam=4 "ark:$1/lat" ark:- | lattice-to-post "$scale" ark:- ark:- |
    weight-silence-post 0.01 1 sat/mdl ark:- "ark:$1/post"
  estimate_fmllr sat "$1" "$1/post"
  get_features sat "$1" | gmm-rescore-lattice sat/mdl "ark:$1/lat" ark,s,cs:- ark:- |
    lattice-determinize-pruned "$scale" --beam=6 ark:- ark:- | lattice-best-path "$scale" ark:- "ark,t:$1/hyp"
}

case $2 in
  train) train ;;
  graph)
    compile-graph --read-disambig-syms=lang/disambig --self-loop-scale=0.1 "$final_model/tree" "$final_model/mdl" \
      lang/L_disambig.fst lang/G.fst vector.fst
    fstconvert --fst_type=const vector.fst HCLG.fst
    rm vector.fst
    ;;
  compile) compile_graphs lda "$3" "ark:$3/fsts" ;;
  align)
    if [ -n "${4:-}" ]; then
      align_compiled lda "$3" 10 "ark:$3/fsts" "$3/ali"
    else
      compile_and_align lda "$3" "$3/ali"
    fi
    ;;
  decode | lattices) "${@:2}" ;;
esac
