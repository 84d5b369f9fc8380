"""Estimation of an n-gram model from text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from speechread.lang.arpa import ARPA_LOG_ZERO, NgramModel
from speechread.lang.lang import SENTENCE_END, SENTENCE_START

Ngram = tuple[str, ...]
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


def estimate_kneser_ney(sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = ()) -> NgramModel:
    """Return an interpolated modified Kneser-Ney model (Chen and Goodman, 1998) of `order`, in back-off form.

    The lowest order is interpolated with a uniform distribution, which is the only mass for words of `vocabulary`
    that are not in `sentences`. There must be at least one sentence.
    """
    counts = _count_ngrams(sentences, order)
    for word in vocabulary:
        counts[0].setdefault((word,), 0)
    model: NgramModel = []
    probs: dict[Ngram, float] = {(): 1 / len(counts[0])}  # of the latest order
    for ngram_counts in filter(None, counts):  # no sentence may be long enough for the highest orders
        discounts = (0.0, *_estimate_discounts(ngram_counts.values()))
        totals: dict[Ngram, int] = defaultdict(int)
        backoff_mass: dict[Ngram, float] = defaultdict(float)
        for ngram, count in ngram_counts.items():
            totals[ngram[:-1]] += count
            backoff_mass[ngram[:-1]] += discounts[min(count, 3)]
        probs = {
            ngram: (count - discounts[min(count, 3)] + backoff_mass[ngram[:-1]] * probs[ngram[1:]]) / totals[ngram[:-1]]
            for ngram, count in ngram_counts.items()
        }
        if model:
            for history, total in totals.items():
                log_prob, _ = model[-1][history]
                model[-1][history] = log_prob, math.log10(backoff_mass[history] / total)
        model.append({ngram: (math.log10(probability), 0.0) for ngram, probability in probs.items()})
        model[0].setdefault((SENTENCE_START,), (ARPA_LOG_ZERO, 0.0))
    return model


def _count_ngrams(sentences: Iterable[Sequence[str]], order: int) -> list[Counter[Ngram]]:
    """Return each order's continuation counts; the highest order, and n-grams that start with <s>, have raw counts."""
    counts: list[Counter[Ngram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = (SENTENCE_START, *sentence, SENTENCE_END)
        for end in range(2, len(words) + 1):
            ngram = words[max(end - order, 0) : end]
            counts[len(ngram) - 1][ngram] += 1
    for index in range(order - 1, 0, -1):
        counts[index - 1].update(ngram[1:] for ngram in counts[index])
    return counts


def _estimate_discounts(counts: Iterable[int]) -> tuple[float, ...]:
    """Return D1, D2 and D3+, from n[c], the number of n-grams with count c, and y = n[1] / (n[1] + 2 n[2]).

    Tiny or very regular text gives no usable estimate, and gets FALLBACK_DISCOUNTS.
    """
    n = Counter(counts)
    if not all(n[count] for count in (1, 2, 3, 4)):
        return FALLBACK_DISCOUNTS
    y = n[1] / (n[1] + 2 * n[2])
    discounts = tuple(count - (count + 1) * y * n[count + 1] / n[count] for count in (1, 2, 3))
    return discounts if min(discounts) > 0.05 else FALLBACK_DISCOUNTS
