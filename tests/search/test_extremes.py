"""Search over outlier frames, and with beams that prune some of a unit's ports."""

import numpy as np
import pytest

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import combine_stream_scores, make_stream_scores, score_stream
from speechread.acoustic.topology import make_two_stream_topology
from speechread.acoustic.tree import DecisionTree
from speechread.features.transforms import Features
from speechread.search.aligner import Aligner
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.isolated_words import build_whole_word_lang
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import build_transcript_unit_graph
from speechread.train.initialization import build_flat_start_model
from speechread.train.isolated.word_models import build_word_shard

LANG = build_whole_word_lang(["a", "b"])


def make_model_and_outlier_frames(value, frame_count):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(frame_count, 4)).astype(np.float32)
    am = build_flat_start_model(LANG, "audio", 3, frames)
    am = am.with_scorers(
        {"audio": DiagonalGmm.from_single_gaussians(rng.normal(size=(6, 4)), rng.uniform(0.5, 2, (6, 4)))}
    )
    frames[1] = value
    return am, frames


def make_sentence_search(value, phone_weights):
    am, frames = make_model_and_outlier_frames(value, 300)
    scores = combine_stream_scores({"audio": score_stream(am.scorers["audio"], frames)}, np.ones(2), phone_weights)
    return BeamSearch(SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a", "b"] * 3]))), scores


@pytest.mark.parametrize("value", [1e20, 1e38])
def test_outlier_frame_lowers_word_score(value):
    am, frames = make_model_and_outlier_frames(value, 12)
    batch = build_word_shard(LANG, "audio", [Features(frames, np.ones(12))], ["a"]).to_aligner_batch()
    search = BeamSearch(SearchGraph.build(am, batch.graph))
    scores = combine_stream_scores({"audio": am.score_frames("audio", frames)}, np.ones(2), np.ones((3, 2)))
    assert (search.run_viterbi(scores, SearchSettings(1e10), np.array([[0, 12, 0]])).scores < -1e5).all()
    states = Aligner(am, 1e10).compute_occupancy(batch).states
    assert (states[0], states[-1]) == (0, 2)
    assert set(np.diff(states)) == {0, 1}


@pytest.mark.parametrize("weight", [0, 1])
def test_best_path_exists_despite_outlier_frame(weight):
    search, scores = make_sentence_search(1e20, np.full((3, 2), weight))
    assert search.find_best_path(scores, SearchSettings()).word_ids == (1, 2) * 3


@pytest.mark.parametrize("value", [1e8, 1e10])
def test_occupancies_sum_to_one_after_outlier_frame(value):
    search, scores = make_sentence_search(value, np.ones((3, 2)))
    occupancy = search.run_forward_backward(scores, SearchSettings(lm_weight=1, min_active=0), np.array([[0, 300, 0]]))
    np.testing.assert_allclose(np.bincount(occupancy.frame_indices, occupancy.weights), np.ones(300), atol=0.01)


def test_pruned_path_score_equals_sum_over_its_states():
    topology = make_two_stream_topology("boundary", 3)
    tree = DecisionTree.make_monophone(3, 3)
    frames = np.arange(40)
    for seed in range(300):
        rng = np.random.default_rng(seed)
        transitions = topology.estimate_log_probs(rng.random((3, len(topology.sources))) + 0.1)
        am = AcousticModel(topology, transitions, {"audio": tree, "video": tree}, {})
        hclg = SearchGraph.build(am, build_transcript_unit_graph(LANG, [["a", "b"] * 3]))
        audio, video = rng.normal(size=(2, 40, 9))
        scores = combine_stream_scores(
            {"audio": make_stream_scores(audio), "video": make_stream_scores(video)}, np.ones(2), np.ones((3, 2))
        )
        if path := BeamSearch(hclg).find_best_path(scores, SearchSettings(3, lm_weight=0, min_active=0)):
            audio_densities, video_densities, phones = hclg.states[path.units, path.states].T
            frame_scores = (
                audio[frames, audio_densities] + video[frames, video_densities] + transitions[phones, path.transitions]
            )
            assert path.score == pytest.approx(frame_scores.sum(), abs=1e-3), seed
