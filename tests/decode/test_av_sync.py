"""Decisions on the audio-visual offset, and on whether to use the video."""

from types import SimpleNamespace

import numpy as np
import pytest

from speechread.acoustic.scores import make_stream_scores
from speechread.decode.av_sync import AvSyncDecision, AvSyncStats, _multiply_at_lags, delay_features
from speechread.decode.state_scores import StatePosteriors
from speechread.features.transforms import Features
from speechread.model.thresholds import Thresholds
from speechread.search.scored_utterance import ScoredUtterance

OFFSETS = np.arange(-60, 61) / 100


def make_sync_stats(peak, offset=0.0, seconds=1.5):
    agreements = peak * np.exp(-np.square((OFFSETS - offset) / 0.06))
    return AvSyncStats(OFFSETS, seconds * agreements, seconds, seconds, seconds, seconds, 0.0)


def test_posteriors_are_invariant_to_score_scale():
    table = np.random.default_rng(0).normal(size=(20, 30))
    is_present = np.ones(20, bool)
    expected = StatePosteriors.from_scores(table, is_present)
    actual = StatePosteriors.from_scores(7 * table - np.arange(20)[:, None], is_present)
    assert actual.probabilities == pytest.approx(expected.probabilities, rel=1e-4)
    assert actual.contrast == pytest.approx(7 * expected.contrast, rel=1e-4)


@pytest.mark.parametrize(("frame_count", "max_lag"), [(1, 0), (3, 5), (256, 2), (600, 4)])
def test_lagged_products_match_brute_force(frame_count, max_lag):
    audio, video = np.random.default_rng(0).random((2, frame_count, 3))
    expected = [
        [
            audio[frame] @ video[frame - lag] if 0 <= frame - lag < frame_count else 0
            for lag in range(-max_lag, max_lag + 1)
        ]
        for frame in range(frame_count)
    ]
    np.testing.assert_allclose(_multiply_at_lags(audio, video, max_lag), expected)


def test_weak_offset_is_detected_after_merging_sentences():
    weak = make_sync_stats(0.42, 0.3)
    assert weak.find_offset() == 0
    assert AvSyncStats.merge([weak, None] * 4).decide_sync(Thresholds()) == AvSyncDecision(0.3)
    decision = make_sync_stats(0.9, 0.3).decide_sync(Thresholds(), detect_offset=False)
    assert decision == AvSyncDecision(is_video_accepted=False)


def test_video_is_rejected_by_the_stored_threshold_given_enough_speech():
    assert not make_sync_stats(0.3).decide_sync(Thresholds(0.4)).is_video_accepted
    assert make_sync_stats(0.3).decide_sync(Thresholds(0.2)).is_video_accepted
    assert make_sync_stats(0.3, seconds=0.3).decide_sync(Thresholds(0.4)).is_video_accepted


@pytest.mark.parametrize(("agreement", "expected_scale"), [(0.42, 0.1), (0.5, 0.5), (0.6, 1), (0.9, 1)])
def test_video_weight_rises_linearly_above_the_threshold(agreement, expected_scale):
    decision = make_sync_stats(agreement).decide_sync(Thresholds(0.4))
    assert decision.is_video_accepted and decision.video_scale == pytest.approx(expected_scale)


def test_video_scale_moves_weight_to_the_audio_where_both_streams_are_present():
    frames = np.zeros((2, 1), np.float32)
    features = {"audio": Features(frames, np.array([1, 0])), "video": Features(frames, np.array([1, 1]))}
    scores = dict.fromkeys(features, make_stream_scores(frames))
    search = SimpleNamespace(hclg=SimpleNamespace(transitions=frames))
    utterance = ScoredUtterance(features, scores, dict.fromkeys(features, search), video_scale=0.25)
    np.testing.assert_allclose(utterance.combine_scores(0.2).frame_weights, [[0.8, 0.2], [0, 1]], rtol=1e-6)


@pytest.mark.parametrize("delay", [-20, 20])
def test_delay_features_shifts_frames_and_zeroes_confidence_outside(delay):
    ramp = Features(np.arange(100, dtype=np.float32)[:, None], np.ones(100, np.float32))
    delayed = delay_features(ramp, delay / 50, 0.02, 110)
    source_indices = np.arange(110) - delay
    assert delayed.frames[:, 0] == pytest.approx(source_indices.clip(0, 99), abs=1e-3)
    assert delayed.confidence[(source_indices >= 0) & (source_indices < 100)].all()
    assert not delayed.confidence[(source_indices < -6) | (source_indices > 105)].any()
