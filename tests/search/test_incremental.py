"""Search in chunks, compared with the search of the whole utterance and with the enumeration of every path."""

from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search.brute_force import (
    EXACT,
    LANG,
    SEEDS,
    TOPOLOGIES,
    compute_hmm_score,
    get_path_key,
    group_path_scores,
    make_single_job,
    make_tied_problem,
)

from speechread.acoustic.scores import combine_stream_scores, make_stream_scores
from speechread.search import beam_search
from speechread.search.beam_search import BeamSearch
from speechread.search.forward import advance_forward_pass
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import build_transcript_unit_graph

PRUNING_LIMITS = st.sampled_from([(np.inf, 20, 5000), (4, 0, 5000), (1, 20, 5000), (50, 0, 12), (0.3, 0, 5000)])
CAPACITIES = st.integers(1, 60)


def draw_boundaries(frame_count):
    """Return a strategy for chunk boundaries; a repeated boundary gives an empty chunk."""
    return st.lists(st.integers(0, frame_count), max_size=frame_count).map(lambda cuts: [0, *sorted(cuts), frame_count])


def split_scores(scores, boundaries):
    """Yield chunks that share no table with `scores`."""
    tables = {"audio": scores.audio.compute_matrix(), "video": scores.video.compute_matrix()}
    for start, end in pairwise(boundaries):
        streams = {name: make_stream_scores(table[start:end]) for name, table in tables.items()}
        yield combine_stream_scores(streams, scores.frame_weights[start:end], scores.phone_weights)


def advance_in_chunks(hclg, scores, settings, boundaries, capacity=1000, keep_links=False):
    with patch.object(beam_search, "INITIAL_TRELLIS_CAPACITY", capacity):
        search = BeamSearch(hclg)
    search.init(settings, keep_links=keep_links)
    for chunk in split_scores(scores, boundaries):
        search.advance(chunk)
        search.get_partial_path()
    return search


def assert_paths_equal(actual, expected):
    np.testing.assert_equal(actual and vars(actual), expected and vars(expected))


@given(SEEDS, st.sampled_from(TOPOLOGIES), PRUNING_LIMITS, draw_boundaries(40), CAPACITIES)
def test_any_chunking_gives_whole_utterance_result(seed, topology, limits, boundaries, capacity):
    *_, scores, hclg = make_tied_problem(seed, topology, 40)
    settings = replace(EXACT, beam=limits[0], min_active=limits[1], max_active=limits[2])
    search = advance_in_chunks(hclg, scores, settings, boundaries, capacity)
    whole_search = advance_in_chunks(hclg, scores, settings, [0, 40])
    assert_paths_equal(search.get_partial_path(), whole_search.get_partial_path())
    assert_paths_equal(search.finalize(), whole_search.find_best_path(scores, settings))

    actual = advance_in_chunks(hclg, scores, settings, boundaries, capacity, True).finalize_phone_lattice(5, 60)
    expected = whole_search.generate_phone_lattice(scores, settings, 5, 60)
    np.testing.assert_equal(actual, expected)


@given(SEEDS, st.sampled_from(TOPOLOGIES), draw_boundaries(5), CAPACITIES, st.booleans())
def test_any_chunking_matches_brute_force(seed, topology, boundaries, capacity, has_look_ahead):
    with patch("speechread.search.search_graph.has_large_vocabulary", return_value=has_look_ahead):
        graph, am, scores, hclg = make_tied_problem(seed, topology, 5)
    settings = replace(EXACT, beam=1e6)
    path_scores = group_path_scores(graph, am, scores, settings)
    best_path = advance_in_chunks(hclg, scores, settings, boundaries, capacity).finalize()
    lattice = advance_in_chunks(hclg, scores, settings, boundaries, capacity, True).finalize_lattice(np.inf)
    n_best = lattice.find_n_best(settings.lattice_weights, 3)
    assert [best_path.score, n_best[0].score] == pytest.approx([max(map(max, path_scores.values()))] * 2, abs=1e-4)
    for path in (best_path, *n_best):
        assert np.abs(np.array(path_scores[get_path_key(path, hclg)]) - path.score).min() < 1e-4


@given(SEEDS, st.sampled_from(TOPOLOGIES), st.integers(1, 12))
def test_partial_path_is_best_prefix_of_any_path(seed, topology, frame_count):
    *_, scores, hclg = make_tied_problem(seed, topology, 12)
    settings = replace(EXACT, lm_weight=0, insertion_penalty=0)
    partial_path = advance_in_chunks(hclg, scores, settings, range(frame_count + 1)).get_partial_path()
    assert len(partial_path.units) == frame_count and not partial_path.reached_final
    (prefix_scores,) = split_scores(scores, [0, frame_count])
    assert partial_path.score == pytest.approx(compute_hmm_score(partial_path, hclg, prefix_scores), abs=1e-4)
    for path in BeamSearch(hclg).find_n_best(scores, settings, 5, np.inf):
        prefix = replace(path, **{name: vars(path)[name][:frame_count] for name in ("units", "states", "transitions")})
        assert compute_hmm_score(prefix, hclg, prefix_scores) <= partial_path.score + 1e-4


def test_partial_path_does_not_complete_the_sentence():
    _, am, scores, _ = make_tied_problem(0, TOPOLOGIES[1], 60)
    hclg = SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a", "b"] * 4]))
    assert advance_in_chunks(hclg, scores, EXACT, [0, 0]).get_partial_path() is None
    assert advance_in_chunks(hclg, scores, EXACT, [0, 3]).get_partial_path().word_ids in [(1,), (1, 2), (1, 2, 1)]
    assert advance_in_chunks(hclg, scores, EXACT, [0, 3, 60]).finalize().word_ids == (1, 2) * 4


@pytest.mark.parametrize("has_look_ahead", [False, True])
def test_trellis_growth_resumes_at_the_overflowing_frame(has_look_ahead):
    with patch("speechread.search.search_graph.has_large_vocabulary", return_value=has_look_ahead):
        *_, scores, hclg = make_tied_problem(7, TOPOLOGIES[3], 2000)
    settings = replace(EXACT, beam=10, min_active=150, retries=0)
    chunks = range(0, 2001, 100)
    expected = advance_in_chunks(hclg, scores, settings, chunks, 1 << 18).finalize()
    frame_counts = []

    def count_searched_frames(workspace, start_frame):
        end_frame = advance_forward_pass(workspace, start_frame)
        frame_counts.append(end_frame - start_frame)
        return end_frame

    with patch.object(beam_search, "advance_forward_pass", count_searched_frames):
        assert_paths_equal(advance_in_chunks(hclg, scores, settings, chunks, 6400).finalize(), expected)
    assert len(frame_counts) > 20
    assert sum(frame_counts) == 2000


def test_steps_out_of_order_raise():
    *_, scores, hclg = make_tied_problem(0, TOPOLOGIES[0], 5)
    search = advance_in_chunks(hclg, scores, EXACT, [0, 5])
    with pytest.raises(RuntimeError, match="keep_links=True"):
        search.finalize_lattice(5)
    search.run_viterbi(scores, EXACT, make_single_job(scores))
    with pytest.raises(RuntimeError, match="call init first"):
        search.advance(scores)
    search.find_best_path(scores, EXACT)
    with pytest.raises(RuntimeError, match="call init first"):
        search.finalize()
