from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from search.brute_force import EXACT, LANG, TOPOLOGIES, check_against_brute_force, make_tied_problem

from speechread.search.beam_search import BeamSearch
from speechread.search.look_ahead import PHONE_LOG_PROB
from speechread.search.search_graph import has_large_vocabulary
from speechread.search.unit_graph import build_transcript_unit_graph


def force_look_ahead(monkeypatch):
    monkeypatch.setattr("speechread.search.search_graph.has_large_vocabulary", lambda graph: True)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_look_ahead_changes_no_score(monkeypatch, topology):
    force_look_ahead(monkeypatch)
    graph, am, scores, hclg = make_tied_problem(3, topology, 5)
    assert len(hclg.look_ahead_densities)
    scores.frame_weights[1] = scores.frame_weights[2, 0] = 0
    check_against_brute_force(graph, am, scores, replace(EXACT, beam=1e6))


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_estimate_equals_backward_score_of_phone_loop(monkeypatch, topology):
    force_look_ahead(monkeypatch)
    frame_count = 20
    *_, scores, hclg = make_tied_problem(1, topology, frame_count)
    tables = scores.audio.compute_matrix(), scores.video.compute_matrix()
    phones = np.unique(hclg.states[:, 0, 2]).tolist()

    def score_from_frame(frame, phone, state):
        densities = hclg.states[hclg.states[:, 0, 2] == phone, state]
        best_scores = [table[frame, densities[:, column]].max() for column, table in enumerate(tables)]
        weights = scores.frame_weights[frame] * scores.phone_weights[phone]
        return weights @ best_scores + score_after_frame(frame, phone, state)

    @cache
    def score_after_frame(frame, phone, state):
        if frame == frame_count - 1:
            return 0
        entry_scores = (
            score_from_frame(frame + 1, next_phone, entry) for next_phone in phones for entry in topology.entry_states
        )
        exit_score = max(entry_scores) + EXACT.lm_weight * PHONE_LOG_PROB
        return max(
            hclg.transitions[phone, transition]
            + (score_from_frame(frame + 1, phone, target) if target < topology.num_states else exit_score)
            for transition, target in enumerate(topology.targets)
            if topology.sources[transition] == state
        )

    search = BeamSearch(hclg)
    search.find_best_path(scores, EXACT)
    states = range(topology.num_states)
    for frame in range(frame_count):
        expected = [[score_after_frame(frame, phone, state) for state in states] for phone in phones]
        actual = search._trellis.look_ahead[frame + 1, phones, :-1]
        np.testing.assert_allclose(actual - actual.max(), expected - np.max(expected), atol=1e-4)


def test_long_transcript_does_not_enable_look_ahead():
    words = np.random.default_rng(0).choice(["a", "b"], 5000).tolist()
    graph = build_transcript_unit_graph(LANG, [words])
    assert len(graph.arc_unit) > 20_000 and not has_large_vocabulary(graph)
