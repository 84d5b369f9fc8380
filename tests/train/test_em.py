from dataclasses import replace

import numpy as np
import pytest
from generated_speech import LANG, MEANS, SERIAL_EXECUTOR, build_shard, generate_shard, train_monophones
from hypothesis import given, settings
from hypothesis import strategies as st

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.model import AcousticModel
from speechread.acoustic.topology import make_left_to_right_topology, make_two_stream_topology
from speechread.acoustic.tree import DecisionTree
from speechread.io.datadir import STREAM_NAMES
from speechread.search.aligner import Aligner
from speechread.search.alignment import Alignment
from speechread.train.em import EmSettings, run_em
from speechread.train.gmm_estimation import allocate_gaussians, resize_gmm
from speechread.train.initialization import build_flat_start_model
from speechread.train.product_hmm import combine_stream_models


def build_true_model(stream):
    topology = make_left_to_right_topology(3)
    log_probs = topology.estimate_log_probs(np.tile([3.0, 1.0], (len(LANG.base_phones), 3)))
    tree = DecisionTree.make_monophone(len(LANG.base_phones), 3)
    means = MEANS[STREAM_NAMES.index(stream), 1:].reshape(-1, MEANS.shape[-1])
    gmm = DiagonalGmm.from_single_gaussians(means, np.full_like(means, 0.25))
    return AcousticModel(topology, log_probs, {stream: tree}, {stream: gmm})


def retrain_model(am, shard, em_settings):
    return run_em(am, [shard], None, em_settings, SERIAL_EXECUTOR)


def compute_mixture_means(gmm):
    return np.add.reduceat(gmm.weights[:, None] * gmm.means, gmm.gaussian_offsets[:-1])


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from(["viterbi", "baum-welch"]))
def test_em_never_decreases_likelihood(seed, algorithm):
    shard, transcripts = generate_shard(12, seed, noise=(1.5, 1.5))
    am = train_monophones(shard, transcripts, "audio", gaussians=40, num_iters=3, min_frames=5).am
    em_settings = EmSettings(num_iters=6, realign_iters="all", algorithm=algorithm, beam=1e4)
    scores = [row["search"] for row in retrain_model(am, shard, em_settings).history]
    assert np.all(np.diff(scores) > -1e-4)
    assert scores[-1] > scores[0]


def test_baum_welch_converges_from_flat_start_without_alignment():
    shard, _ = generate_shard(60)
    em_settings = EmSettings(num_iters=15, realign_iters="all", algorithm="baum-welch", beam=1e3)
    flat_am = build_flat_start_model(LANG, "audio", 3, shard.load_frames("audio"))
    scores = [row["search"] for row in retrain_model(flat_am, shard, em_settings).history]
    (true_row,) = retrain_model(build_true_model("audio"), shard, replace(em_settings, num_iters=1)).history
    assert scores[-1] - scores[0] > 0.75 * (true_row["search"] - scores[0])


def test_em_preserves_true_parameters():
    shard, _ = generate_shard(150)
    true_am = build_true_model("audio")
    em_settings = EmSettings(num_iters=3, realign_iters="all", algorithm="baum-welch")
    gmm = retrain_model(true_am, shard, em_settings).am.get_gmm("audio")
    np.testing.assert_allclose(gmm.means, build_true_model("audio").get_gmm("audio").means, atol=0.1)
    np.testing.assert_allclose(gmm.variances, 0.25, atol=0.06)


@pytest.mark.parametrize("algorithm", ["viterbi", "baum-welch"])
def test_unvisited_states_and_constant_dimension_give_finite_parameters(algorithm):
    shard, transcripts = generate_shard(5)
    shard.load_frames("audio")[:, 0] = 7
    am = train_monophones(shard, transcripts, "audio", gaussians=200, algorithm=algorithm, min_frames=1).am
    gmm = am.get_gmm("audio")
    assert all(np.isfinite(array).all() for array in (gmm.means, am.transition_log_probs, gmm.packed.parameters))
    assert (gmm.variances > 0).all()
    np.testing.assert_allclose(np.add.reduceat(gmm.weights, gmm.gaussian_offsets[:-1]), 1)


def test_utterance_too_short_for_transcript_is_reported():
    shard, transcripts = generate_shard(6)
    utterances = list(shard.iter_utterances())
    utterances[2] = {stream: features.pad_or_truncate(4) for stream, features in utterances[2].items()}
    assert train_monophones(build_shard(transcripts, utterances), transcripts, "audio").failed_ids == ["u2"]


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=30), st.integers(1, 500))
def test_gaussian_allocation_respects_total_and_occupancy(frame_counts, gaussian_count):
    occupancies = np.array(frame_counts, float)
    sizes = allocate_gaussians(gaussian_count, occupancies, 0.25, 20)
    assert sizes.min() >= 1
    assert sizes.sum() <= max(gaussian_count, len(occupancies))
    assert np.all(sizes <= np.maximum(occupancies // 20, 1))


def test_splitting_preserves_mixture_means():
    rng = np.random.default_rng(0)
    gmm = DiagonalGmm(np.array([0.7, 0.3, 1.0]), rng.normal(size=(3, 2)), np.ones((3, 2)), np.array([0, 2, 3]))
    resized_gmm = resize_gmm(gmm, np.array([70.0, 30, 100]), np.array([3, 2]), 5, rng)
    assert resized_gmm.gaussian_offsets.tolist() == [0, 3, 5]
    np.testing.assert_allclose(compute_mixture_means(resized_gmm), compute_mixture_means(gmm))


def test_boundary_topology_recovers_known_lag_and_outscores_product():
    train_shard, _ = generate_shard(60, 1, video_leads=True)
    test_shard, _ = generate_shard(20, 2, video_leads=True)
    em_settings = EmSettings(num_iters=4, realign_iters="all", algorithm="baum-welch")
    # No state pairs two phones, so a lead is observable only while the audio is in a phone's first two states.
    distances = np.linalg.norm(test_shard.load_frames("audio")[:, None, None] - MEANS[0, 1:], axis=3)
    is_observable = distances.min(axis=1).argmin(axis=1) < 2
    scores = {}
    lead_fractions = {}
    for name in ("sync", "product", "boundary"):
        am = combine_stream_models(*map(build_true_model, STREAM_NAMES), make_two_stream_topology(name, 3))
        am = retrain_model(am, train_shard, em_settings).am
        occupancy = Aligner(am, 500).compute_occupancy(test_shard.to_aligner_batch())
        alignment = Alignment.from_path(occupancy, test_shard.graph, am.topology)
        scores[name] = occupancy.scores.sum()
        lead_fractions[name] = (alignment.video_lead[(alignment.phones != LANG.silence_id) & is_observable] == 1).mean()
    assert scores["boundary"] > max(scores["product"], scores["sync"]) + 200
    assert lead_fractions["boundary"] > 0.8
    assert lead_fractions["boundary"] > lead_fractions["product"] + 0.1
