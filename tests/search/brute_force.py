"""Random search problems, and a reference that enumerates every path of a phone graph."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import logsumexp

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import combine_stream_scores, make_stream_scores
from speechread.acoustic.topology import make_left_to_right_topology, make_two_stream_topology
from speechread.acoustic.tree import LEFT_PHONE, RIGHT_PHONE, WORD_POSITION, DecisionTree
from speechread.lang.lang import Lang
from speechread.lang.phone_graph import PhoneGraph
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.search_graph import TIE_NEXT_ARC, SearchGraph
from speechread.search.unit_graph import expand_context

LANG = Lang.from_lexicon({"a": [["x"]], "b": [["x", "y"], ["y"]]})
BASE_PHONE_COUNT = len(LANG.base_phones)
EXACT = SearchSettings(beam=np.inf, lm_weight=1.5, insertion_penalty=0.7)
SEEDS = st.integers(0, 10_000)
TOPOLOGIES = [
    make_left_to_right_topology(1),
    make_left_to_right_topology(2),
    make_two_stream_topology("product", 2),
    make_two_stream_topology("boundary", 3),
]


def make_phone_graph(arcs, final_log_probs, rng, max_cost):
    rows = [(source, target, LANG.phones.index(phone), word) for source, target, phone, word in arcs]
    log_probs = -max_cost * rng.random(len(arcs), np.float32)
    return PhoneGraph(*np.array(rows, np.int32).T, log_probs, np.float32(final_log_probs), np.zeros(1, np.int32))


def make_word_loop(rng):
    """Two histories with a back-off arc; one word's label is on an epsilon arc, as a homophone's would be."""
    arcs = [(0, 1, "x_S", 1), (0, 2, "x_B", 0), (2, 3, "y_E", 0), (3, 1, "<eps>", 2)]
    arcs += [(1, 0, "<eps>", 0), (1, 1, "y_S", 2), (1, 4, "SIL", 0)]
    return make_phone_graph(arcs, [-np.inf, -0.4, -np.inf, -np.inf, -0.1], rng, max_cost=1)


def make_branching_loop(rng):
    """Each word-final phone may be followed by several words, with labels on phone arcs and on epsilon arcs."""
    arcs = [(0, 1, "x_S", 1), (0, 2, "x_B", 0), (2, 3, "y_E", 0), (3, 1, "<eps>", 2)]
    arcs += [(1, 0, "y_S", 2), (1, 4, "y_S", 0), (4, 0, "<eps>", 1), (1, 2, "x_B", 0)]
    return make_phone_graph(arcs, [-0.7, -0.4, -np.inf, -np.inf, -np.inf], rng, max_cost=3)


def make_random_tree(rng, state_count):
    split_count = BASE_PHONE_COUNT * state_count
    roots = ~np.arange(split_count, dtype=np.int32).reshape(BASE_PHONE_COUNT, state_count)
    children = np.arange(2 * split_count, dtype=np.int32).reshape(split_count, 2)
    columns = rng.choice([LEFT_PHONE, RIGHT_PHONE, WORD_POSITION], split_count).astype(np.int32)
    return DecisionTree(roots, columns, rng.random((split_count, 4)) < 0.5, children)


def make_problem(seed, topology, frame_count):
    """Return a phone graph, an acoustic model and scores."""
    rng = np.random.default_rng(seed)
    trees = {stream: make_random_tree(rng, topology.num_stream_states) for stream in ("audio", "video")}
    transition_log_probs = topology.estimate_log_probs(rng.random((BASE_PHONE_COUNT, len(topology.sources))) + 0.1)
    streams = {
        stream: make_stream_scores(rng.normal(size=(frame_count, tree.num_densities))) for stream, tree in trees.items()
    }
    graph = make_word_loop(rng)
    scores = combine_stream_scores(streams, rng.random((frame_count, 2)), rng.random((BASE_PHONE_COUNT, 2)))
    return graph, AcousticModel(topology, transition_log_probs, trees, {}), scores


def make_tied_problem(seed, topology, frame_count):
    """Like `make_problem`, with arc groups that mix different words. Also returns the search graph."""
    _, am, scores = make_problem(seed, topology, frame_count)
    graph = make_branching_loop(np.random.default_rng(seed))
    hclg = SearchGraph.build(am, expand_context(graph, LANG))
    tied_arcs = np.flatnonzero(hclg.ties[:, TIE_NEXT_ARC] >= 0)
    assert (hclg.graph.arc_word[tied_arcs] != hclg.graph.arc_word[hclg.ties[tied_arcs, TIE_NEXT_ARC]]).any()
    assert hclg.graph.epsilon_word.any()
    return graph, am, scores, hclg


def make_single_job(scores):
    return np.array([[0, len(scores.frame_weights), 0]])


def run_forward_backward(search, scores, settings):
    return search.run_forward_backward(scores, settings, make_single_job(scores))


def iter_phone_strings(graph, node, max_phones):
    if np.isfinite(graph.final_log_prob[node]):
        yield (), (), graph.final_log_prob[node]
    for arc in np.flatnonzero(graph.source == node):
        phone = graph.phone[arc]
        word = graph.word[arc]
        if max_phones or not phone:
            for phones, words, log_prob in iter_phone_strings(graph, graph.target[arc], max_phones - bool(phone)):
                yield (phone,) * bool(phone) + phones, (word,) * bool(word) + words, log_prob + graph.log_prob[arc]


def iter_state_sequences(topology, unit_count, frame_count, unit=0, state=0):
    for transition in np.flatnonzero(topology.sources == state):
        port = topology.targets[transition] - topology.num_states
        successor = (unit, topology.targets[transition]) if port < 0 else (unit + 1, topology.entry_states[port])
        if frame_count == 1 and port == 0 and unit == unit_count - 1:
            yield [(unit, state, transition)]
        elif frame_count > 1 and successor[0] < unit_count:
            for suffix in iter_state_sequences(topology, unit_count, frame_count - 1, *successor):
                yield [(unit, state, transition), *suffix]


def iter_all_paths(graph, am, scores, settings=EXACT):
    """Yield (score, words, alignment), where the alignment has (base phone, state, transition) for each frame."""
    frame_count = len(scores.frame_weights)
    tables = scores.audio.compute_matrix(), scores.video.compute_matrix()
    for phones, words, log_prob in iter_phone_strings(graph, 0, frame_count):
        if not phones:
            continue
        bases = [0, *LANG.phone_to_base[list(phones)], 0]
        positions = [LANG.is_word_start[phone] + 2 * LANG.is_word_end[phone] for phone in phones]
        contexts = np.array([[*bases[index : index + 3], position] for index, position in enumerate(positions)])
        densities = [tree.get_densities(contexts) for tree in am.trees.values()]
        for sequence in iter_state_sequences(am.topology, len(phones), frame_count):
            score = settings.lm_weight * log_prob - settings.insertion_penalty * len(words)
            for frame, (unit, state, transition) in enumerate(sequence):
                score += am.transition_log_probs[bases[unit + 1], transition]
                for column, table in enumerate(tables):
                    weight = scores.frame_weights[frame, column] * scores.phone_weights[bases[unit + 1], column]
                    score += weight * table[frame, densities[column][unit, am.topology.stream_states[state, column]]]
            yield score, words, tuple((bases[unit + 1], state, transition) for unit, state, transition in sequence)


def group_path_scores(graph, am, scores, settings):
    """Return the scores of all paths, keyed by (words, alignment)."""
    path_scores = defaultdict(list)
    for score, words, alignment in iter_all_paths(graph, am, scores, settings):
        path_scores[words, alignment].append(score)
    return dict(path_scores)


def compute_hmm_score(path, hclg, scores):
    """Return the emission and transition scores of `path`, without its graph scores."""
    frames = np.arange(len(path.units))
    audio_densities, video_densities, phones = hclg.states[path.units, path.states].T
    audio_scores = scores.audio.compute_matrix()[frames, audio_densities]
    video_scores = scores.video.compute_matrix()[frames, video_densities]
    emissions = np.c_[audio_scores, video_scores] * scores.frame_weights * scores.phone_weights[phones]
    return emissions.sum(dtype=float) + hclg.transitions[phones, path.transitions].sum(dtype=float)


def get_path_key(path, hclg):
    return path.word_ids, tuple(zip(hclg.states[path.units, 0, 2], path.states, path.transitions, strict=True))


def check_against_brute_force(graph, am, scores, settings):
    paths = list(iter_all_paths(graph, am, scores, settings))
    best_score = max(score for score, _, _ in paths)
    hclg = SearchGraph.build(am, expand_context(graph, LANG))
    search = BeamSearch(hclg)

    best_path = search.find_best_path(scores, settings)
    assert best_path.reached_final
    assert best_path.score == pytest.approx(best_score, abs=1e-4)
    assert get_path_key(best_path, hclg) in [path[1:] for path in paths if path[0] > best_score - 1e-5]  # ties
    viterbi = search.run_viterbi(scores, settings, make_single_job(scores))
    assert viterbi.scores[0] == pytest.approx(best_score, abs=1e-4)

    total_score = logsumexp([score for score, _, _ in paths])
    expected = np.zeros((len(scores.frame_weights), BASE_PHONE_COUNT, am.topology.num_states))
    expected_counts = np.zeros_like(am.transition_log_probs)
    for score, _, alignment in paths:
        for frame, (phone, state, transition) in enumerate(alignment):
            expected[frame, phone, state] += np.exp(score - total_score)
            expected_counts[phone, transition] += np.exp(score - total_score)
    occupancy = run_forward_backward(search, scores, settings)
    actual = np.zeros_like(expected)
    phones = hclg.states[occupancy.units, 0, 2]
    np.add.at(actual, (occupancy.frame_indices, phones, occupancy.states), occupancy.weights)
    assert occupancy.scores[0] == pytest.approx(total_score, abs=1e-4)
    np.testing.assert_allclose(actual, expected, atol=2e-4)
    np.testing.assert_allclose(occupancy.transition_counts, expected_counts, atol=1e-4)
