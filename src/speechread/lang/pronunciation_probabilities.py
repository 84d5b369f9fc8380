"""Estimation of pronunciation probabilities and of the probability of silence after a word (Chen et al., 2015)."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from speechread.lang.lang import Lang

SILENCE_PRIOR_COUNT = 20  # the weight of the lang's existing silence probability, in words


class PronunciationObservation(NamedTuple):
    word: str
    phones: tuple[str, ...]
    is_followed_by_silence: bool


def estimate_pronunciation_probs(lang: Lang, observations: Iterable[PronunciationObservation]) -> Lang:
    """Re-estimate `lang` from `observations`. Each word's most frequent pronunciation gets the probability 1, as in
    Kaldi's dict_dir_add_pronprobs.sh. The existing probabilities are added to the counts, so an unobserved word
    keeps them."""
    counts = Counter[tuple[str, tuple[str, ...]]]()
    silence_count = 0
    for word, phones, is_followed_by_silence in observations:
        counts[word, phones] += 1
        silence_count += is_followed_by_silence
    smoothed = [entry._replace(probability=entry.probability + counts[entry[:2]]) for entry in lang.lexicon]
    max_counts: dict[str, float] = {}
    for word, _, count in smoothed:
        max_counts[word] = max(count, max_counts.get(word, 1.0))
    lexicon = (entry._replace(probability=entry.probability / max_counts[entry.word]) for entry in smoothed)
    silence_prob = (silence_count + SILENCE_PRIOR_COUNT * lang.silence_prob) / (counts.total() + SILENCE_PRIOR_COUNT)
    return lang.with_lexicon(lexicon, silence_prob)
