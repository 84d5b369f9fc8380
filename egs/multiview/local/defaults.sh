# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by run.sh before stage 1, to set the defaults that depend on the kind of corpus.

is_synthetic=false
generate_corpus=false
title_suffix=
if $lombard; then
  lexicon=${lexicon:-$SPEECHREAD_ROOT/local/corpora/grid_lang/lexicon.txt}
  [ -n "$lm$lm_text$grammar" ] || grammar=$SPEECHREAD_ROOT/local/corpora/grid_lang/grammar.txt
elif [ -z "$corpus" ] || [ -f "$corpus/SYNTHETIC-sentences.txt" ]; then
  [ -n "$corpus" ] || generate_corpus=true
  corpus=${corpus:-$work/corpus}
  is_synthetic=true
  title_suffix=" (synthetic data)"
  sizes=${sizes:-conf/demo.conf}
  lexicon=${lexicon:-$corpus/lexicon.txt}
  [ -n "$lm$lm_text$grammar" ] || lm_text=$corpus/lm_text.txt
fi

# _read_config sets only variables that exist.
states=
audio_gaussians=
video_gaussians=
concat_gaussians=
beam=
max_active=
retries=
_read_config conf/paper.conf
[ -z "$sizes" ] || _read_config "$sizes"
