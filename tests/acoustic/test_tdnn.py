"""The TDNN: its numpy forward pass against the torch module, its schedule, and the labels of augmented batches."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.acoustic.tdnn.network import TdnnBatch, TdnnNetwork, TdnnSchedule
from speechread.acoustic.tdnn.scorer import Tdnn
from speechread.data.frame_dataset import UNLABELLED, AlignedUtterance, FrameDataset
from speechread.features.audio.mfcc import Mfcc
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features, Interpolate

DIMS = 4
WIDTH = 6
NUM_DENSITIES = 5
UNLIMITED_STEPS = 10_000


def make_random_arrays(rng, shapes):
    return tuple(rng.normal(0, 0.4, shape).astype(np.float32) for shape in shapes)


def make_random_scorer(rng, stride, spacing, dilations, dims=DIMS):
    input_shape = (3 * len(range(0, stride, spacing)) * dims, WIDTH)
    shapes = [input_shape, *[(3 * WIDTH, WIDTH)] * len(dilations), (WIDTH, stride * NUM_DENSITIES)]
    weights = make_random_arrays(rng, shapes)
    biases = make_random_arrays(rng, [output_size for _, output_size in shapes])
    scales = rng.uniform(0.5, 2, dims).astype(np.float32)
    log_priors = rng.normal(size=NUM_DENSITIES).astype(np.float32)
    return Tdnn(stride, spacing, scales, tuple(dilations), weights, biases, log_priors)


def make_bottleneck_network(rng):
    """Return a network with dilations (1, 2), stride 2 and a bottleneck of 3."""
    shapes = [(WIDTH, DIMS), (WIDTH, 3 * WIDTH), (WIDTH, 3 * WIDTH), (2 * 3, WIDTH), (NUM_DENSITIES, 3)]
    biases = make_random_arrays(rng, [output_size for output_size, _ in shapes])
    return TdnnNetwork(make_random_arrays(rng, shapes), biases, (1, 2), 2, NUM_DENSITIES)


def compute_module_log_posteriors(network, inputs, frame_indices=None):
    torch = pytest.importorskip("torch")
    from speechread.acoustic.tdnn.training import TdnnModule

    return TdnnModule(network)(torch.from_numpy(inputs), frame_indices).log_softmax(1).numpy(force=True)


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    stride_and_spacing=st.sampled_from([(1, 1), (4, 1), (4, 4), (5, 2)]),
    dilations=st.lists(st.integers(1, 3), max_size=3),
)
def test_numpy_scores_of_each_utterance_match_torch_scores_of_batch(lengths, stride_and_spacing, dilations):
    rng = np.random.default_rng(0)
    scorer = make_random_scorer(rng, *stride_and_spacing, dilations)
    utterances = [rng.normal(size=(length, DIMS)).astype(np.float32) for length in lengths]
    frame_ids = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])  # as labels, to locate each frame
    aligned_utterances = [
        AlignedUtterance(Features(frames, np.ones(len(frames))), labels)
        for frames, labels in zip(utterances, frame_ids, strict=True)
    ]
    data = FrameDataset("audio", FrontEnd(FeatureSource(0.01, DIMS)), NUM_DENSITIES, aligned_utterances)
    (batch,) = scorer.generate_batches(data, 1, UNLIMITED_STEPS)
    labelled_rows = np.argsort(batch.labels)[-sum(lengths) :]
    expected = compute_module_log_posteriors(scorer.network, batch.inputs)[labelled_rows] - scorer.log_priors
    actual = np.concatenate([scorer.log_likelihoods(frames) for frames in utterances])
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_numpy_matches_torch_with_bottleneck():
    rng = np.random.default_rng(0)
    network = make_bottleneck_network(rng)
    chunks = rng.normal(size=(2, 20, DIMS)).astype(np.float32)
    first, second = map(network.compute_log_posteriors, chunks)
    np.testing.assert_allclose(compute_module_log_posteriors(network, chunks), np.vstack([first, second]), atol=1e-5)
    selected = compute_module_log_posteriors(network, chunks, np.array([1, 0]))
    np.testing.assert_allclose(selected, np.vstack([first[1::2], second[::2]]), atol=1e-5)


def test_scores_do_not_depend_on_block_size(monkeypatch):
    rng = np.random.default_rng(0)
    scorer = make_random_scorer(rng, 4, 1, [1, 2])
    frames = rng.normal(size=(101, DIMS)).astype(np.float32)
    expected = scorer.log_likelihoods(frames)
    monkeypatch.setattr("speechread.acoustic.tdnn.network.BLOCK_STEPS", 5)
    np.testing.assert_allclose(scorer.log_likelihoods(frames), expected, atol=1e-4)


@pytest.mark.full  # torch's optimizers take seconds to import
def test_each_batch_uses_learning_rates_of_its_epoch():
    """Without labels the gradient is zero, so each update only multiplies a weight by 1 - rate * weight_decay."""
    pytest.importorskip("torch")
    from speechread.acoustic.tdnn.training import train_network

    network = make_bottleneck_network(np.random.default_rng(0))
    batches = [TdnnBatch(np.ones((1, 7, DIMS), np.float32), np.full(2, UNLABELLED), epoch, 1) for epoch in (0.1, 1.1)]
    schedule = TdnnSchedule(epochs=2, input_learning_rate=0.4, learning_rate=0.2, weight_decay=1.0)
    trained, _ = train_network(network, iter(batches), schedule)
    # Both batches are at half the peak rate: one in the warm-up, and one in the decay.
    for before, after, factor in zip(network.weights, trained.weights, [0.8**2, *[0.9**2] * 4], strict=True):
        np.testing.assert_allclose(after, factor * before, rtol=1e-5)


def collect_labelled_frames(data, dims, epochs):
    """Return (frames, labels) of the labelled frames of a single utterance, for each epoch."""
    scorer = replace(make_random_scorer(np.random.default_rng(0), 1, 1, [], dims), scales=np.ones(dims, np.float32))
    return [
        (batch.inputs[0, batch.labels != UNLABELLED], batch.labels[batch.labels != UNLABELLED])
        for batch in scorer.generate_batches(data, epochs, UNLIMITED_STEPS)
    ]


def test_labels_follow_augmented_video_and_exclude_occluded_frames(monkeypatch):
    monkeypatch.setattr("speechread.data.augmentation.FEATURE_MIXING_STD", 0)  # it would rescale the timestamps
    timestamps = Features(4 * np.arange(75, dtype=np.float32)[:, None], np.ones(75, np.float32))
    timestamps.confidence[30:40] = 0
    front_end = FrontEnd(FeatureSource(0.04, 1), (Interpolate(0.04, 0.01),))
    data = FrameDataset("video", front_end, 290, [AlignedUtterance(timestamps, np.arange(290))])
    epochs = collect_labelled_frames(data, 1, 30)
    for frames, labels in epochs:
        assert np.ptp((frames[:, 0] - labels)[:-5]) <= 1.01
        assert not np.isin(labels, range(122, 155)).any()
    assert len({len(labels) for _, labels in epochs}) > 15


def test_labels_follow_augmented_audio():
    extractor = Mfcc()
    times = np.arange(48000) / 16000
    samples = (np.sin(2 * np.pi * 3000 * times) * (1e-3 + (np.abs(times - 2.5) < 0.05))).astype(np.float32)
    utterance = AlignedUtterance(extractor.extract_features(samples), np.arange(298), samples)
    data = FrameDataset("audio", FrontEnd(FeatureSource(0.01, 13, extractor)), 298, [utterance])
    epochs = collect_labelled_frames(data, 13, 30)
    peak_labels = [labels[np.convolve(np.exp(frames[:, 0]), np.ones(9), "same").argmax()] for frames, labels in epochs]
    assert np.mean(np.abs(np.array(peak_labels) - 249) <= 2) > 0.8  # noise or a dropout masks the tone in a few
    assert np.ptp([np.median(frames[:, 0]) for frames, _ in epochs]) > 5
