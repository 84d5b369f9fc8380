"""Search, compared with the enumeration of every path of a phone graph."""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search.brute_force import (
    EXACT,
    LANG,
    SEEDS,
    TOPOLOGIES,
    check_against_brute_force,
    compute_hmm_score,
    get_path_key,
    group_path_scores,
    iter_all_paths,
    make_problem,
    make_tied_problem,
    run_forward_backward,
)

from speechread.acoustic.topology import make_left_to_right_topology, make_two_stream_topology
from speechread.errors import InputError
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import add_restart_arcs, build_transcript_unit_graph, expand_context


@given(SEEDS, st.sampled_from(TOPOLOGIES), st.integers(3, 5))
def test_every_search_matches_brute_force(seed, topology, frame_count):
    check_against_brute_force(*make_problem(seed, topology, frame_count), EXACT)


@given(SEEDS, st.sampled_from(TOPOLOGIES), st.sampled_from([0, 1.5]), st.sampled_from([-4, 0, 2]))
def test_tied_arcs_match_brute_force(seed, topology, lm_weight, penalty):
    graph, am, scores, _ = make_tied_problem(seed, topology, 3 + min(topology.num_stream_states, 2))
    scores.frame_weights[1] = scores.frame_weights[2, 0] = 0
    check_against_brute_force(graph, am, scores, replace(EXACT, lm_weight=lm_weight, insertion_penalty=penalty))


@given(SEEDS, st.sampled_from(TOPOLOGIES), st.sampled_from([-4, 0, 2]))
def test_n_best_with_tied_arcs_returns_valid_paths_with_distinct_words(seed, topology, penalty):
    graph, am, scores, hclg = make_tied_problem(seed, topology, 3 + min(topology.num_stream_states, 2))
    settings = replace(EXACT, insertion_penalty=penalty)
    path_scores = group_path_scores(graph, am, scores, settings)
    n_best = BeamSearch(hclg).find_n_best(scores, settings, 4, np.inf)
    assert len({path.word_ids for path in n_best}) == len(n_best) > 1
    assert n_best[0].score == pytest.approx(max(map(max, path_scores.values())), abs=1e-4)
    for path in n_best:
        assert np.abs(np.array(path_scores[get_path_key(path, hclg)]) - path.score).min() < 1e-4


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("beam", "min_active", "max_active"), [(4, 0, 5000), (1, 20, 5000), (50, 0, 12)])
def test_pruned_occupancies_sum_to_one_at_each_frame(topology, beam, min_active, max_active):
    *_, scores, hclg = make_tied_problem(5, topology, 70)
    search = BeamSearch(hclg)
    settings = replace(EXACT, beam=beam, min_active=min_active, max_active=max_active)
    pruned = run_forward_backward(search, scores, settings)
    assert pruned.scores[0] <= run_forward_backward(search, scores, EXACT).scores[0] + 1e-6
    np.testing.assert_allclose(np.bincount(pruned.frame_indices, pruned.weights), np.ones(70), atol=1e-3)
    assert pruned.transition_counts.sum() == pytest.approx(70, abs=1e-3)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("beam", [4, np.inf])
def test_results_do_not_depend_on_initial_trellis_capacity(monkeypatch, topology, beam):
    *_, scores, hclg = make_tied_problem(7, topology, 20)
    settings = replace(EXACT, beam=beam)

    def run_searches():
        best_path = BeamSearch(hclg).find_best_path(scores, settings)
        n_best = BeamSearch(hclg).find_n_best(scores, settings, 3, 20)
        occupancy = run_forward_backward(BeamSearch(hclg), scores, settings)
        return [vars(path) for path in (best_path, *n_best)], tuple(occupancy)

    expected = run_searches()
    for capacity in range(1, 40):
        monkeypatch.setattr("speechread.search.beam_search.INITIAL_TRELLIS_CAPACITY", capacity)
        np.testing.assert_equal(run_searches(), expected)


def test_search_fails_beyond_max_trellis_capacity(monkeypatch):
    *_, scores, hclg = make_tied_problem(7, make_left_to_right_topology(2), 200)
    monkeypatch.setattr("speechread.search.beam_search.INITIAL_TRELLIS_CAPACITY", 10)
    monkeypatch.setattr("speechread.search.beam_search.MAX_TRELLIS_CAPACITY", 100)
    with pytest.raises(InputError, match="use shorter utterances"):
        BeamSearch(hclg).find_best_path(scores, EXACT)


@pytest.mark.parametrize("frame_count", [0, 1])
def test_input_shorter_than_one_unit_has_no_path(frame_count):
    *_, scores, hclg = make_tied_problem(0, make_left_to_right_topology(2), frame_count)
    search = BeamSearch(hclg)
    assert search.find_best_path(scores, EXACT) is None
    assert search.find_n_best(scores, EXACT, 3, np.inf) == []
    assert run_forward_backward(search, scores, EXACT).scores[0] == -np.inf


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_restart_arcs_repeat_the_graph(topology):
    _, am, scores = make_problem(4, topology, 4 * topology.num_stream_states)
    hclg = SearchGraph.build(am, add_restart_arcs(build_transcript_unit_graph(LANG, [["a"]]), 1000))
    path = BeamSearch(hclg).find_best_path(scores, EXACT)
    assert path.reached_final
    assert len(path.word_ids) >= 4
    assert set(path.word_ids) == {1}
    path = BeamSearch(hclg).find_best_path(scores, replace(EXACT, lm_weight=0, insertion_penalty=-3))
    assert path.score == pytest.approx(compute_hmm_score(path, hclg, scores) + 3 * len(path.word_ids), abs=1e-4)


@given(SEEDS)
def test_n_best_returns_distinct_strings_in_score_order(seed):
    # The lattice keeps only each unit's best start time, so a string's score may be that of any of its paths.
    graph, am, scores = make_problem(seed, make_left_to_right_topology(1), 4)
    string_scores = defaultdict(list)
    for score, words, _ in iter_all_paths(graph, am, scores):
        string_scores[words].append(score)
    search = BeamSearch(SearchGraph.build(am, expand_context(graph, LANG)))
    n_best = search.find_n_best(scores, EXACT, 5, np.inf)
    assert len({path.word_ids for path in n_best}) == 5
    assert n_best[0].score == pytest.approx(max(map(max, string_scores.values())), abs=1e-4)
    assert all(better.score >= worse.score for better, worse in itertools.pairwise(n_best))
    for path in n_best:
        assert np.abs(np.array(string_scores[path.word_ids]) - path.score).min() < 1e-4
    assert [path.word_ids for path in search.find_n_best(scores, EXACT, 5, 0.0)] == [n_best[0].word_ids]


def test_boundary_topology_has_expected_transitions_between_phones():
    topology = make_two_stream_topology("boundary", 3)
    state_pairs = [tuple(states + 1) for states in topology.stream_states]
    is_exit = topology.targets >= topology.num_states
    transitions = {
        (state_pairs[source], state_pairs[topology.entry_states[target - topology.num_states]])
        for source, target in zip(topology.sources[is_exit], topology.targets[is_exit], strict=True)
    }
    lag_preserving = {((3, 3), (1, 1)), ((3, 2), (2, 1)), ((2, 3), (1, 2))}
    lag_changing = {((3, 3), (2, 1)), ((3, 3), (1, 2)), ((3, 2), (1, 1)), ((2, 3), (1, 1))}
    assert transitions == lag_preserving | lag_changing
    np.testing.assert_array_equal(topology.stream_states, make_two_stream_topology("product", 3).stream_states)


def test_alignment_preserves_words_and_densities():
    _, am, scores = make_problem(1, make_two_stream_topology("boundary", 3), 30)
    hclg = SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a"], ["a", "a", "b"]]))
    path = BeamSearch(hclg).find_best_path(scores, EXACT, graph=1)
    alignment = Alignment.from_path(path, hclg.graph, am.topology)
    assert path.word_ids == (1, 1, 2)
    assert len(alignment.get_word_spans()) == 3
    for column, tree in enumerate(am.trees.values()):
        expected = hclg.states[path.units, path.states, column]
        np.testing.assert_array_equal(alignment.get_densities(tree, column, np.zeros(1)), expected)


def test_input_shorter_than_transcript_has_no_complete_path():
    _, am, scores = make_problem(0, make_left_to_right_topology(2), 3)
    search = BeamSearch(SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a", "a", "a"]])))
    assert not search.find_best_path(scores, EXACT).reached_final
    assert run_forward_backward(search, scores, EXACT).scores[0] == -np.inf


def test_long_utterance_completes_and_pruning_lowers_its_score():
    graph, am, scores = make_problem(2, make_two_stream_topology("boundary", 3), 4000)
    search = BeamSearch(SearchGraph.build(am, expand_context(graph, LANG)))
    exact = search.find_best_path(scores, EXACT)
    pruned = search.find_best_path(scores, replace(EXACT, beam=50, max_active=8))
    assert exact.reached_final
    assert pruned.score < exact.score


def test_min_active_keeps_best_path_through_outlier_frame():
    graph, am, scores = make_problem(3, make_left_to_right_topology(1), 12)
    hclg = SearchGraph.build(am, expand_context(graph, LANG))
    silence_densities = hclg.states[hclg.states[:, 0, 2] == LANG.silence_id, 0, 0]  # no arc follows silence here
    scores.audio.table[0, silence_densities] = -1000
    scores.audio.table[0, silence_densities, 4] = 1000
    scores.frame_weights[:] = scores.phone_weights[:] = 1
    search = BeamSearch(hclg)
    exact_score = search.find_best_path(scores, SearchSettings(np.inf, min_active=50)).score
    assert search.find_best_path(scores, SearchSettings(100, min_active=50)).score == pytest.approx(exact_score)
    assert search.find_best_path(scores, SearchSettings(100, min_active=0)).score < exact_score - 1000
