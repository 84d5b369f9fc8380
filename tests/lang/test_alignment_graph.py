"""The graph of a transcript with fillers and skips, against enumeration and shortest paths."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lang.graph_paths import enumerate_graph_paths, enumerate_sentence_paths

from speechread.lang.alignment_graph import MismatchCosts, build_alignment_graph
from speechread.lang.lang import Lang

LEXICON = {"a": [["EY"], ["AH"]], "ate": [["EY", "T"]], "tea": [["T", "IY"]]}
COSTS = MismatchCosts(filler=5.0, skip=10.0, distance=0.01)
READINGS = st.lists(st.lists(st.sampled_from(list(LEXICON)), min_size=1, max_size=2).map(tuple), min_size=1, max_size=2)


@given(st.lists(READINGS, min_size=1, max_size=2), st.sampled_from(["SIL", None]))
def test_paths_without_mismatch_are_the_readings(tokens, silence):
    lang = Lang.from_lexicon(LEXICON, silence, 0.3)
    graph, labels = build_alignment_graph(lang, tokens, COSTS)
    actual = {
        (phones, tuple(lang.get_word_id(labels[label - 1].word) for label in path_labels)): score
        for (phones, path_labels), score in enumerate_graph_paths(graph, 99).items()
        if lang.boundary_phone not in phones
        and len({labels[label - 1].token_index for label in path_labels}) == len(tokens)
    }
    expected = {}
    for readings in product(*tokens):
        expected |= enumerate_sentence_paths(lang, sum(readings, ()))
    assert actual == pytest.approx(expected, abs=1e-5)


def compute_path_cost(graph, spoken_labels):
    """Return the least cost of a complete path with the word labels `spoken_labels`, by Bellman-Ford."""
    costs = np.full((len(spoken_labels) + 1, len(graph.final_log_prob)), math.inf)
    costs[0, graph.start_states[0]] = 0
    for row, next_label in enumerate([*spoken_labels, -1]):
        for label in 0, 0, 0, 0, next_label:
            arcs = np.flatnonzero(graph.word == label)
            if len(arcs):
                np.minimum.at(
                    costs[row + (label > 0)], graph.target[arcs], costs[row, graph.source[arcs]] - graph.log_prob[arcs]
                )
    return (costs[-1] - graph.final_log_prob).min()


@given(st.sets(st.integers(0, 69), max_size=6), st.booleans())
def test_any_subsequence_has_a_path_that_pays_once_for_each_run(spoken_indexes, may_end_early):
    graph, _ = build_alignment_graph(Lang.from_lexicon(LEXICON, None), [[("ate",)]] * 70, COSTS, may_end_early)
    indexes = sorted(spoken_indexes)
    *run_lengths, last_length = np.diff([-1, *indexes, 70]) - 1
    expected = sum(10 + 0.01 * length + 5 * (length > 3) for length in run_lengths if length)
    expected += 10 + 0.01 * last_length if last_length and not may_end_early else 0
    assert compute_path_cost(graph, [index + 1 for index in indexes]) == pytest.approx(expected, abs=1e-3)
