"""Isolated words: each word is one unit, and each sentence of the grammar has one word."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.lang.lang import Lang
from speechread.lang.phone_graph import PhoneGraph
from speechread.search.beam_search import SearchSettings
from speechread.search.unit_graph import UnitGraph, expand_context

UNPRUNED_BEAM = 1e10
UNTRAINED_LOG_PROB = -1e11


def build_whole_word_lang(words: Sequence[str]) -> Lang:
    """Return a lang in which each of `words` is one phone: word w (from 0, in sorted order) is base phone w + 1."""
    return Lang.from_lexicon({word: [[word]] for word in words}, silence=None)


def build_isolated_word_graph(lang: Lang) -> UnitGraph:
    """Return the graph of any one word of the whole-word `lang`."""
    words = np.arange(1, len(lang.words), dtype=np.int32)
    phones = np.array([variants[0][0][0] for variants in lang.pronunciations[1:]], np.int32)
    zeros = np.zeros_like(words)
    final_log_prob = np.array([-np.inf, 0], np.float32)
    graph = PhoneGraph(zeros, zeros + 1, phones, words, zeros.astype(np.float32), final_log_prob, zeros[:1])
    return expand_context(graph, lang)


def build_isolated_word_settings(temperature: float = 1.0) -> SearchSettings:
    """Return settings without pruning. Words are equiprobable, so `temperature` only scales scores to posteriors."""
    return SearchSettings(UNPRUNED_BEAM, max_active=1 << 24, lm_weight=temperature, min_active=0, retries=0)


def expand_vocabulary(am: AcousticModel, trained_words: Sequence[str], words: Sequence[str]) -> AcousticModel:
    """Renumber the whole-word HMMs of `trained_words` in `am` as in `words`. No path passes through the other words."""
    phone_ids = {word: phone for phone, word in enumerate(trained_words, 1)}
    rows = np.array([0, *(phone_ids.get(word, 0) for word in words)])
    transitions = np.where(rows[:, None] > 0, am.transition_log_probs[rows], UNTRAINED_LOG_PROB)
    trees = {stream: replace(tree, roots=tree.roots[rows]) for stream, tree in am.trees.items()}
    return replace(am, transition_log_probs=transitions, trees=trees)
