"""GPD on stream weights: its gradients, its descent, and the tuner that uses it."""

import logging
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from generated_speech import (
    LANG,
    LEXICON,
    SERIAL_EXECUTOR,
    build_system,
    generate_shard,
    train_monophones,
    write_corpus,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import approx_fprime

from speechread.acoustic.topology import make_two_stream_topology
from speechread.data.examples import read_examples
from speechread.decode.decoder import Decoder
from speechread.lang.phone_graph import build_transcript_graphs
from speechread.model.fusion import StreamWeights, sigmoid
from speechread.search.beam_search import SearchSettings
from speechread.search.unit_graph import add_restart_arcs, expand_context
from speechread.train.gpd import GpdSchedule, MceLoss, NBestLists, StreamWeightFitter
from speechread.train.product_hmm import combine_stream_models
from speechread.train.stream_weights import HeldOutNBestLists
from speechread.train.tuning import DecodingTuner, TuningOptions, TuningSettings

SEARCH = SearchSettings(lm_weight=1)


def make_random_fitter(rng, weight_count):
    lists = NBestLists.from_errors([rng.permutation([0, 1, 1, 2]) for _ in range(30)])
    return StreamWeightFitter(lists, rng.normal(size=120), sparse.csr_array(rng.normal(size=(120, weight_count))))


def make_loss_function(fitter, features, slope):
    def compute_loss(parameters):
        scores, _ = fitter.compute_scores(parameters, features)
        return fitter.nbest_lists.compute_loss(scores, MceLoss(slope))[0]

    return compute_loss


@given(st.integers(0, 999), st.booleans())
def test_gpd_step_matches_equation_19_by_finite_differences(seed, has_features):
    rng = np.random.default_rng(seed)
    fitter = make_random_fitter(rng, 7 if has_features else 3)
    start = rng.normal(size=3)
    features = rng.normal(size=(7, 3)) if has_features else None
    updated = fitter.fit(start, features, 0.8, GpdSchedule(1e-4, 1, normalize=False))
    np.testing.assert_allclose(
        (start - updated) / 1e-4, approx_fprime(start, make_loss_function(fitter, features, 0.8)), atol=1e-5
    )


def test_gpd_weight_matches_grid_search():
    """The correct hypothesis leads by 1 in both streams, and the audio is twice as noisy as the video."""
    rng = np.random.default_rng(0)
    audio, video = (np.tile([1, 0, 0], 2000) + rng.normal(0, noise, 6000) for noise in (1.0, 0.5))
    fitter = StreamWeightFitter(NBestLists.from_errors([[0, 1, 1]] * 2000), video, (audio - video)[:, None])
    features = np.ones((1, 1))
    best = min(np.linspace(-5, 5, 201)[:, None], key=make_loss_function(fitter, features, 4))
    assert sigmoid(fitter.fit(np.zeros(1), features, 4, GpdSchedule(0.5, 60))) == pytest.approx(sigmoid(best), abs=0.01)
    assert 0.1 < sigmoid(best) < 0.35


@pytest.fixture(scope="module")
def decoder():
    shard, transcripts = generate_shard(80, noise=(1.5, 1.5))
    am = combine_stream_models(
        *(train_monophones(shard, transcripts, stream).am for stream in ("audio", "video")),
        make_two_stream_topology("sync", 3),
    )
    words = build_transcript_graphs(LANG, [[word] for word in LEXICON])
    source = np.where(np.isin(words.source, words.start_states), words.start_states[0], words.source)
    graph = add_restart_arcs(expand_context(replace(words, source=source, start_states=words.start_states[:1]), LANG))
    return Decoder(build_system(am, graph), "av")


def make_held_out_examples(directory, noise):
    return read_examples(write_corpus(directory, 60, seed=1, noise=noise), ["audio", "video"])


@pytest.mark.parametrize(
    "method",
    [
        "fit_global_weight",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("fit_phone_weights", "fit_policy")),
    ],
)
@pytest.mark.parametrize(("noise", "low", "high"), [((7, 3), 0.02, 0.35), ((3, 7), 0.65, 0.98)])
def test_gpd_moves_the_weight_to_the_reliable_stream_and_keeps_the_other(decoder, tmp_path, method, noise, low, high):
    examples = make_held_out_examples(tmp_path, noise)
    weights = getattr(HeldOutNBestLists.from_examples(decoder, examples, SEARCH, SERIAL_EXECUTOR, True), method)()
    assert low < weights.audio < high
    configs = [
        replace(decoder.system.get_decoding_config("av"), search=SEARCH, fusion=fusion)
        for fusion in (weights, StreamWeights())
    ]
    trained, equal = DecodingTuner(decoder, examples, SERIAL_EXECUTOR).count_errors(configs)
    assert trained < 0.85 * equal


def test_tuner_logs_and_records_fallback_to_single_stream(decoder, tmp_path, monkeypatch, caplog):
    tuner = DecodingTuner(decoder, make_held_out_examples(tmp_path, (9, 2)), SERIAL_EXECUTOR)
    options = TuningOptions(SEARCH, TuningSettings("gpd", tune_graph_weights=False))
    assert not tuner.tune(options).note
    monkeypatch.setattr(HeldOutNBestLists, "fit_global_weight", lambda _: StreamWeights(0.9))
    with caplog.at_level(logging.WARNING):
        config = tuner.tune(options)
    assert config.fusion.audio == 0 and "video stream alone" in config.note and config.note in caplog.text


def test_audio_weight_is_best_in_decoding_when_video_frames_are_missing(decoder, tmp_path):
    def hide_second_half(example):
        features = example.feature_entries["video"].read()
        confidence = features.confidence * (np.arange(len(features.frames)) < len(features.frames) / 2)
        return example.with_entry("video", Mock(read=Mock(return_value=features._replace(confidence=confidence))))

    examples = list(map(hide_second_half, make_held_out_examples(tmp_path, (4, 2))))
    tuner = DecodingTuner(decoder, examples, SERIAL_EXECUTOR)
    config, wer = tuner.tune_with_wer(TuningOptions(SEARCH, TuningSettings("search", tune_graph_weights=False)))
    tuned_wer, *grid_wers = tuner.compute_error_rates(
        [config, *(replace(config, fusion=StreamWeights(weight)) for weight in np.linspace(0, 1, 11))]
    )
    assert tuned_wer < min(grid_wers) + 3
    assert wer == pytest.approx(tuned_wer, abs=1)
