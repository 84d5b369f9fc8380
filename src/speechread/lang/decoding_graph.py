"""The decoding graph: the lexicon composed with a grammar or an n-gram model, as in Kaldi's mkgraph.sh."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import kaldifst
import numpy as np

from speechread.errors import InputError
from speechread.lang.fst import WEIGHT_DELTA, Fst, FstArc, convert_fst_to_arrays, make_fst, read_grammar_fst
from speechread.lang.lang import GRAMMAR_FILE, Lang
from speechread.lang.phone_graph import PhoneGraph


def compile_decoding_graph(lang_directory: Path) -> PhoneGraph:
    """Return the composition of the lexicon and the G.fst of `lang_directory`."""
    return _compose_lexicon(Lang.read(lang_directory), read_grammar_fst(lang_directory), lang_directory / GRAMMAR_FILE)


def compile_unigram_graph(lang: Lang, transcripts: Sequence[Sequence[str]], text_path: Path) -> PhoneGraph:
    """Return a loop over the words of `transcripts`, with their relative frequencies. Errors name `text_path`."""
    counts = Counter(word for words in transcripts for word in lang.get_word_ids(words))
    total = counts.total() + len(transcripts)
    arcs = [(0, 0, word, word, math.log(count / total)) for word, count in sorted(counts.items())]
    return _compose_lexicon(lang, make_fst(1, 0, arcs, {0: math.log(len(transcripts) / total)}), text_path)


def _compose_lexicon(lang: Lang, grammar: Fst, path: Path) -> PhoneGraph:
    """Return min(det(L o G)), with the disambiguation symbols replaced by epsilon. Arcs are sorted by source.

    Words with a common prefix have their first arcs in common, and each arc carries the summed probability of the
    words that it leads to, so beam search applies the language model before the word is identified.
    """
    words = np.unique(convert_fst_to_arrays(grammar)[1]["input"])
    if words.max(initial=0) > len(lang.words):
        raise InputError(f"{path}: has the word id {words.max()}, but words.txt allows at most {len(lang.words)}")
    graph = kaldifst.compose(_build_lexicon_fst(lang, words[words < len(lang.words)].tolist()), grammar)
    del grammar
    if not graph.num_states:
        raise InputError(f"{path}: allows no sentence")
    kaldifst.determinize_star(graph, delta=WEIGHT_DELTA, use_log=True)
    kaldifst.minimize_encoded(graph, delta=WEIGHT_DELTA)
    states, arcs = convert_fst_to_arrays(graph)
    return PhoneGraph(
        source=np.repeat(np.arange(len(states), dtype=np.int32), states["arcs"]),
        target=arcs["target"].copy(),
        phone=np.where(arcs["input"] < len(lang.phones), arcs["input"], 0),
        word=arcs["output"].copy(),
        log_prob=-arcs["cost"],
        final_log_prob=-states["final_cost"],
        start_states=np.array([graph.start], np.int32),
    )


def _build_lexicon_fst(lang: Lang, words: list[int]) -> Fst:
    """Return L for `words`. Labels after the last phone are disambiguation symbols: back-off, then homophones'.

    A word that is a prefix of another needs no such symbol, because its last phone has a position suffix.
    """
    word_end_state, loop_state = range(2)  # before and after the optional silence
    backoff_label = len(lang.phones)
    arcs: list[FstArc] = [(word_end_state, loop_state, 0, 0, math.log1p(-lang.silence_prob))]
    if lang.silence_prob:
        arcs.append((word_end_state, loop_state, lang.silence_id, 0, math.log(lang.silence_prob)))
    arcs.append((loop_state, loop_state, backoff_label, len(lang.words), 0.0))
    homophone_counts = Counter(phones for word in words for phones, _ in lang.get_pronunciations(word))
    homophone_indices: Counter[tuple[int, ...]] = Counter()
    state_count = 2
    for word in words:
        for phones, log_prob in lang.get_pronunciations(word):
            homophone_indices[phones] += 1
            labels = (*phones, backoff_label + homophone_indices[phones]) if homophone_counts[phones] > 1 else phones
            targets = [*range(state_count, state_count + len(labels) - 1), word_end_state]
            state_count += len(labels) - 1
            arcs.append((loop_state, targets[0], labels[0], word, log_prob))
            arcs += [(targets[index - 1], targets[index], labels[index], 0, 0.0) for index in range(1, len(labels))]
    lexicon = make_fst(state_count, word_end_state, arcs, {loop_state: 0.0})
    kaldifst.arcsort(lexicon, "olabel")
    return lexicon
