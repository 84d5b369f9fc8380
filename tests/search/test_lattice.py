"""Lattices, compared with the enumeration of their paths and of every path of the graph."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lang.test_ngrams import compute_probability
from scipy.special import logsumexp, softmax
from search.brute_force import (
    EXACT,
    LANG,
    SEEDS,
    TOPOLOGIES,
    get_path_key,
    group_path_scores,
    make_problem,
    make_tied_problem,
)

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import combine_stream_scores, make_stream_scores
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import DecisionTree
from speechread.decode.lattice.formats import format_kaldi_lattice, lattice_to_matrix, read_lattice
from speechread.decode.lattice.nbest import best_strings
from speechread.decode.lattice.oracle import oracle_arcs
from speechread.decode.lattice.posteriors import find_mbr_arcs, word_posteriors
from speechread.decode.lattice.rescoring import rescored
from speechread.errors import InputError
from speechread.evaluate.wer import count_errors
from speechread.io.archive import write_ark
from speechread.lang.arpa import read_arpa, write_arpa
from speechread.lang.backoff_model import build_backoff_model
from speechread.lang.decoding_graph import compile_decoding_graph
from speechread.lang.fst import write_lang_with_grammar
from speechread.lang.grammar_fst import compile_arpa_fst
from speechread.lang.kneser_ney import estimate_kneser_ney
from speechread.lang.lang import Lang, Pronunciation
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch
from speechread.search.lattice.lattice import AUDIO_SCORE, LEXICON_SCORE, LM_SCORE, VIDEO_SCORE, Lattice, LatticeWeights
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import expand_context

WEIGHTS = LatticeWeights(EXACT.lm_weight, EXACT.insertion_penalty)


def iter_paths(lattice, node=0):
    if node == len(lattice.times) - 1:
        yield []
    for arc in np.flatnonzero(lattice.sources == node):
        for suffix in iter_paths(lattice, lattice.targets[arc]):
            yield [arc, *suffix]


def compute_best_string_scores(lattice, scores):
    best = defaultdict(lambda: -np.inf)
    for arcs in iter_paths(lattice):
        best[lattice.get_word_ids(arcs)] = max(best[lattice.get_word_ids(arcs)], scores[arcs].sum())
    return dict(best)


def make_random_lattice(seed, node_count=8):
    rng = np.random.default_rng(seed)
    pairs = [
        (source, target)
        for source in range(node_count)
        for target in range(source + 1, min(source + 4, node_count))
        for _ in range(2)
    ]
    pairs = [pair for index, pair in enumerate(pairs) if (pair[1] == pair[0] + 1 and index % 2) or rng.random() < 0.3]
    sources, targets = np.ascontiguousarray(np.array(pairs, np.int32).T)
    words = rng.integers(0, 4, len(pairs), np.int32)
    scores = -3 * rng.random((len(pairs), 6), np.float32)
    return Lattice(
        5 * np.arange(node_count, dtype=np.int32), np.zeros(node_count, np.int32), sources, targets, words, scores
    )


def make_lattice(*arcs):
    """Each of `arcs` is (source, target, word, probability)."""
    *columns, probabilities = zip(*arcs, strict=True)
    scores = np.zeros((len(arcs), 6), np.float32)
    times = np.arange(max(columns[1]) + 1, dtype=np.int32)
    scores[:, LM_SCORE] = np.log(probabilities)
    return Lattice(times, 0 * times, *np.array(columns, np.int32), scores)


@pytest.mark.full
@given(SEEDS, st.sampled_from(TOPOLOGIES), st.sampled_from([-4, 0.7]))
def test_lattice_paths_match_graph_paths_in_scores_and_times(seed, topology, penalty):
    graph, am, scores, hclg = make_tied_problem(seed, topology, 3 + min(topology.num_stream_states, 2))
    settings = replace(EXACT, insertion_penalty=penalty)
    path_scores = group_path_scores(graph, am, scores, settings)
    best_score = max(map(max, path_scores.values()))
    aligned = BeamSearch(hclg).generate_lattice(scores, settings, np.inf)
    lattice = aligned.lattice
    arc_scores = lattice.compute_arc_scores(settings.lattice_weights)
    assert arc_scores[lattice.find_best_arcs(arc_scores)].sum() == pytest.approx(best_score, abs=1e-4)
    for arcs in map(np.array, iter_paths(lattice)):
        path = aligned.trace_path(arcs, arc_scores[arcs].sum())
        states = hclg.states[path.units, path.states]
        assert np.abs(np.array(path_scores[get_path_key(path, hclg)]) - path.score).min() < 1e-4
        spans = zip(lattice.times[lattice.sources[arcs]], lattice.times[lattice.targets[arcs]], strict=True)
        assert list(spans) == Alignment.from_path(path, hclg.graph, topology).get_word_spans()
        streams = scores.audio.score_alignment(states[:, 0]).sum(), scores.video.score_alignment(states[:, 1]).sum()
        np.testing.assert_allclose(lattice.scores[arcs][:, [AUDIO_SCORE, VIDEO_SCORE]].sum(axis=0), streams, atol=1e-4)


@given(SEEDS, st.sampled_from([0.5, 2, 5]))
def test_pruning_keeps_exactly_the_paths_within_beam(seed, margin):
    graph, am, scores = make_problem(seed, make_left_to_right_topology(1), 6)
    search = BeamSearch(SearchGraph.build(am, expand_context(graph, LANG)))
    unpruned, pruned = (search.generate_lattice(scores, EXACT, beam).lattice for beam in (np.inf, margin))
    expected = compute_best_string_scores(unpruned, unpruned.compute_arc_scores(WEIGHTS))
    cutoff = max(expected.values()) - margin
    for lattice in pruned, unpruned.prune(WEIGHTS, margin / WEIGHTS.lm_weight):
        arc_scores = lattice.compute_arc_scores(WEIGHTS)
        paths_in_beam = [arcs for arcs in iter_paths(lattice) if arc_scores[arcs].sum() > cutoff - 1e-3]
        assert set(map(lattice.get_word_ids, paths_in_beam)) == {
            words for words, score in expected.items() if score > cutoff - 1e-3
        }
        assert set(itertools.chain(*paths_in_beam)) == set(range(len(arc_scores)))


@pytest.mark.parametrize(("stream_weight", "arcs_per_frame"), [(0, 0), (1, 2)])
def test_buffer_overflow_reduces_beam_and_keeps_best_path(monkeypatch, stream_weight, arcs_per_frame):
    *_, scores, hclg = make_tied_problem(0, make_left_to_right_topology(1), 50)
    scores.frame_weights[:] = stream_weight
    settings = replace(EXACT, lm_weight=stream_weight, insertion_penalty=0)
    hclg.transitions[:] *= stream_weight  # without any scores, all paths tie
    full_lattice = BeamSearch(hclg).generate_lattice(scores, settings, np.inf).lattice
    monkeypatch.setattr("speechread.search.lattice.phone_lattice.MIN_BUFFER_FRAMES", 0)
    monkeypatch.setattr("speechread.search.beam_search.MAX_ARCS_PER_FRAME", arcs_per_frame)
    reduced_lattice = BeamSearch(hclg).generate_lattice(scores, settings, np.inf).lattice
    assert len(reduced_lattice.words) < len(full_lattice.words)
    best = next(best_strings(reduced_lattice, reduced_lattice.compute_arc_scores(settings.lattice_weights)))[0]
    assert best == pytest.approx(BeamSearch(hclg).find_best_path(scores, settings).score, abs=1e-3)


@given(SEEDS)
def test_best_strings_and_posteriors_match_brute_force(seed):
    lattice = make_random_lattice(seed)
    scores = lattice.compute_arc_scores(WEIGHTS)
    paths = list(iter_paths(lattice))
    actual = [(lattice.get_word_ids(arcs), score) for score, arcs in best_strings(lattice, scores)]
    expected = sorted(compute_best_string_scores(lattice, scores).items(), key=lambda item: -item[1])
    assert dict(actual) == pytest.approx(dict(expected))
    assert [score for _, score in actual] == pytest.approx([score for _, score in expected], abs=1e-5)
    assert lattice.get_word_ids(lattice.find_best_arcs(scores)) == expected[0][0]
    totals = [scores[arcs].sum() for arcs in paths]
    posteriors = np.zeros(len(scores))
    for arcs, posterior in zip(paths, softmax(totals), strict=True):
        posteriors[arcs] += posterior
    np.testing.assert_allclose(lattice.compute_arc_posteriors(scores), posteriors, atol=1e-9)
    assert lattice.run_forward_backward(scores, sum_paths=True)[1][0] == pytest.approx(logsumexp(totals))


@given(SEEDS, st.lists(st.sampled_from([-1, 1, 2, 3]), max_size=9))
def test_oracle_path_has_fewest_errors(seed, reference):
    lattice = make_random_lattice(seed)
    paths = list(iter_paths(lattice))
    arcs = oracle_arcs(lattice, reference)
    errors = [count_errors(reference, lattice.get_word_ids(path)).errors for path in paths]
    assert errors[paths.index(arcs.tolist())] == min(errors)


def test_mbr_prefers_words_with_highest_posteriors():
    # The strings 1 2 (0.4), 3 4 (0.25), 3 2 (0.2) and 3 (0.15).
    lattice = make_lattice(
        (0, 1, 1, 0.4), (0, 2, 3, 0.6), (1, 3, 2, 1), (2, 3, 4, 5 / 12), (2, 3, 2, 4 / 12), (2, 3, 0, 0.25)
    )
    weights = LatticeWeights(1, 0)
    assert lattice.get_word_ids(lattice.find_best_arcs(lattice.compute_arc_scores(weights))) == (1, 2)
    arcs, posteriors = find_mbr_arcs(lattice, weights)
    assert lattice.get_word_ids(arcs) == (3, 2)
    assert posteriors == pytest.approx([0.6, 0.6])


def test_mbr_does_not_duplicate_word_of_alternative_arcs():
    lattice = make_lattice((0, 1, 1, 0.55), (0, 2, 0, 0.45), (1, 3, 0, 0.99), (1, 2, 0, 0.01), (2, 3, 1, 1))
    assert lattice.get_word_ids(find_mbr_arcs(lattice, LatticeWeights(1, 0))[0]) == (1,)


def write_kaldi_archive(directory, lattices):
    lines = (line for index, lattice in enumerate(lattices) for line in format_kaldi_lattice(f"u{index}", lattice))
    (directory / "lat").write_text("".join(f"{line}\n" for line in lines))
    return f"ark:{directory / 'lat'}"


def test_kaldi_finds_same_paths_and_times(kaldi, tmp_path):
    lattices = [make_random_lattice(seed) for seed in range(20)]
    kaldi("lattice-1best", "--lm-scale=3", write_kaldi_archive(tmp_path, lattices), f"ark:{tmp_path}/best")
    ctm_lines = kaldi("nbest-to-ctm", f"ark:{tmp_path}/best", "-").decode().splitlines()
    expected = []
    for index, lattice in enumerate(lattices):
        for arc in lattice.find_best_arcs(lattice.compute_arc_scores(LatticeWeights(3, 0))):
            start, end = lattice.times[[lattice.sources[arc], lattice.targets[arc]]] / 100
            expected += [(f"u{index}", start, round(end - start, 2), lattice.words[arc])] * bool(lattice.words[arc])
    assert [
        (key, float(start), float(duration), int(word)) for key, _, start, duration, word in map(str.split, ctm_lines)
    ] == expected


def test_word_posteriors_match_kaldi(kaldi, tmp_path):
    rng = np.random.default_rng(0)
    arcs = []
    for node in range(0, 120, 2):  # two words, or one that spans both, or a pause and one word
        first_word, second_word, other_word = (
            np.arange(3) + 2 * node + 1
        )  # Kaldi would split a repeated word's posterior over slots
        arcs += [(node, node + 1, first_word, 0.6), (node, node + 1, 0, rng.uniform(0, 0.3))]
        arcs += [(node, node + 2, second_word, rng.uniform(0, 0.2)), (node + 1, node + 2, second_word, 0.7)]
        arcs += [(node + 1, node + 2, other_word, rng.uniform(0, 0.4))]
    lattice = make_lattice(*arcs)
    weights = LatticeWeights(1, 0)
    ctm = kaldi(
        "lattice-to-ctm-conf",
        "--decode-mbr=false",
        "--confidence-digits=4",
        write_kaldi_archive(tmp_path, [lattice]),
        "-",
    )
    actual = word_posteriors(lattice, weights).word_probs[lattice.find_best_arcs(lattice.compute_arc_scores(weights))]
    np.testing.assert_allclose(actual, [float(line.split()[-1]) for line in ctm.splitlines()], atol=0.01)


def test_stored_lattice_round_trips_and_corrupt_matrix_is_rejected(tmp_path):
    lattice = make_random_lattice(0)._replace(contexts=np.arange(8, dtype=np.int32))
    matrices = {"valid": lattice_to_matrix(lattice), "features": np.ones((9, 13), np.float32)}
    for column, value in itertools.product(range(5), (-1, 900, np.nan)):
        matrices[f"{column}{value}"] = damaged = lattice_to_matrix(lattice)
        damaged[3, column] = value
    entries = write_ark(tmp_path, "lat", matrices.items())
    np.testing.assert_equal(read_lattice(entries.pop("valid"), {0, 1, 2, 3}), lattice)
    for entry in entries.values():
        with pytest.raises(InputError, match="not a lattice"):
            read_lattice(entry, {0, 1, 2, 3})


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_rescoring_replaces_only_lm_scores(tmp_path, order):
    entries = [("a", "x", 1), ("b", "xy", 1), ("b", "yx", 0.3), ("c", "y", 0.8), ("d", "y", 1)]
    lang = Lang(
        [Pronunciation(word, tuple(phones), pronunciation_prob) for word, phones, pronunciation_prob in entries],
        silence_prob=0.2,
    )
    write_arpa(tmp_path / "old", estimate_kneser_ney(["abc", "cab", "dd"], 2))
    write_arpa(tmp_path / "new", new := estimate_kneser_ney(["abcd", "abab", "ccb", "a", "dbca"], order))
    write_lang_with_grammar(tmp_path, lang, compile_arpa_fst(tmp_path / "old", lang))
    phone_count = len(lang.base_phones)
    topology = make_left_to_right_topology(1)
    am = AcousticModel(
        topology, np.full((phone_count, 2), math.log(0.5)), {"audio": DecisionTree.make_monophone(phone_count, 1)}, {}
    )
    table = make_stream_scores(np.random.default_rng(order).normal(size=(5, phone_count - 1)))
    search = BeamSearch(SearchGraph.build(am, expand_context(compile_decoding_graph(tmp_path), lang)), lang)
    aligned = search.generate_lattice(
        combine_stream_scores({"audio": table}, np.ones(2), np.ones((phone_count, 2))), EXACT, 9
    )
    old = aligned.lattice

    for arcs in map(np.array, iter_paths(old)):
        pause_count = (old.words[arcs] == 0).sum()
        words = old.get_word_ids(arcs)
        alignment = Alignment.from_path(aligned.trace_path(arcs, 0), search.hclg.graph, topology)
        first_phones = [lang.base_phones[alignment.phones[start]] for start, _ in alignment.get_word_spans()]
        pronunciation_probs = {
            (lang.get_word_id(word), phones[0]): pronunciation_prob for word, phones, pronunciation_prob in entries
        }
        expected = (
            0.2**pause_count
            * 0.8 ** (len(words) + 1 - pause_count)
            * math.prod(map(pronunciation_probs.get, zip(words, first_phones, strict=True)))
        )
        assert old.scores[arcs, LEXICON_SCORE].sum() == pytest.approx(math.log(expected), abs=1e-4)

    lattice = rescored(old, build_backoff_model(read_arpa(tmp_path / "new"), lang.get_word_id, tmp_path), WEIGHTS)
    for arcs in iter_paths(lattice):
        words = ("<s>", *(lang.words[word] for word in lattice.get_word_ids(arcs)), "</s>")
        expected = sum(math.log(compute_probability(new, words[: end + 1])) for end in range(1, len(words)))
        assert lattice.scores[arcs, LM_SCORE].sum() == pytest.approx(expected, abs=1e-4)
    old_scores, new_scores = (
        compute_best_string_scores(
            scored_lattice,
            scored_lattice.compute_arc_scores(WEIGHTS) - WEIGHTS.lm_weight * scored_lattice.scores[:, LM_SCORE],
        )
        for scored_lattice in (old, lattice)
    )
    assert len(old_scores) > 10
    assert all(new_scores[words] > score - 1e-4 for words, score in old_scores.items())
