"""Cross-validation folds, and stream weights for late integration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.decode.fusion_strategies import HypothesisScores, LateFusion, build_stream_weight_pairs
from speechread.train.isolated.folds import FINAL_MODEL_NAME, collect_token_indices, plan_cross_validation
from speechread.train.isolated.stream_weights import (
    EXHAUSTIVE_WEIGHT_GRID,
    LabelledWordScores,
    WordWeightSettings,
    find_min_error_weight,
    fit_softmax_temperature,
)

WORD_COUNT = 6


def generate_scores(rng, audio_noise, video_scale=1.0, token_count=1500):
    """The reference word leads by 2 in each stream, in noise. Scores are far below zero, as log-likelihoods are."""
    labels = rng.integers(WORD_COUNT, size=token_count)
    noise_stds = np.c_[np.broadcast_to(audio_noise, token_count), np.ones(token_count)]
    noise = noise_stds[..., None] * rng.normal(size=(token_count, 2, WORD_COUNT))
    scores = 2 * np.eye(WORD_COUNT)[labels, None] + noise - 100
    reliability = np.ones((token_count, 2, 2))
    reliability[:, 0, 0] = 1 / (1 + noise_stds[:, 0])
    return HypothesisScores(scores * [[1], [video_scale]], reliability), labels


def compute_error_rate(scores, labels, weights):
    return np.mean(scores.combine_streams(weights).argmax(axis=1) != labels)


def compute_tied_error_rate(scores, labels, audio_weight):
    return compute_error_rate(scores, labels, build_stream_weight_pairs(audio_weight))


@given(st.lists(st.integers(0, 8), min_size=12, max_size=60), st.booleans())
def test_folds_exclude_their_test_tokens_and_speaker_from_training_and_tuning(speakers, has_splits):
    indices = range(len(speakers))
    splits = [("train", "train", "dev", "test")[index % 4] for index in indices] if has_splits else None
    plan = plan_cross_validation(list(map(str, speakers)), ["ab"[index % 2] for index in indices], splits, True)
    test_indices = collect_token_indices([fold.test_trial for fold in plan.folds])
    assert sorted(test_indices) == [index for index in indices if not splits or splits[index] == "test"]
    for test_trial, held_out_trials in plan.folds:
        training_trials = [plan.get_training_trial(trial.model_name) for trial in (test_trial, *held_out_trials)]
        used_indices = set(collect_token_indices([*held_out_trials, *training_trials]))
        assert used_indices.isdisjoint(test_trial.token_indices)
        if not splits and len(set(speakers)) > 1:
            used_speakers = {speakers[index] for index in used_indices}
            assert used_speakers.isdisjoint(speakers[index] for index in test_trial.token_indices)
    fold_trials = [trial for fold in plan.folds for trial in fold.held_out_trials]
    for model_name, scored_indices in (*plan.final_held_out_trials, *fold_trials):
        training_indices = plan.training_indices[model_name]
        assert scored_indices and training_indices and set(scored_indices).isdisjoint(training_indices)
    assert FINAL_MODEL_NAME in plan.training_indices


@pytest.mark.parametrize("video_scale", [0.05, 1, 20])
@pytest.mark.parametrize("audio_noise", [0.7, 2.0])
def test_gpd_and_exhaustive_search_find_optimal_weight(audio_noise, video_scale):
    """With Gaussian noise, the optimal weights are inversely proportional to each stream's variance."""
    scores, labels = generate_scores(np.random.default_rng(0), audio_noise, video_scale)
    fitter = LabelledWordScores(scores, labels, WordWeightSettings())
    surfaces = fitter.compute_surfaces()
    odds = video_scale / audio_noise**2
    optimal_error_rate = compute_tied_error_rate(scores, labels, odds / (1 + odds))
    assert compute_tied_error_rate(scores, labels, fitter.global_weight) < optimal_error_rate + 0.01
    assert compute_tied_error_rate(scores, labels, find_min_error_weight(surfaces)) < optimal_error_rate + 0.005
    assert fitter.global_weight == pytest.approx(EXHAUSTIVE_WEIGHT_GRID[surfaces[0].argmin()], abs=0.01)


def test_explicit_slope_and_step_follow_equations_18_and_19():
    scores, labels = generate_scores(np.random.default_rng(0), 2.0, video_scale=3, token_count=100)
    is_reference = np.eye(WORD_COUNT, dtype=bool)[labels]

    def compute_loss(audio_weight):
        totals = audio_weight * scores.scores[:, 0] + (1 - audio_weight) * scores.scores[:, 1]
        measures = np.where(is_reference, -np.inf, totals).max(axis=1) - totals[is_reference]
        return np.mean(1 / (1 + np.exp(-0.4 * measures)))

    weight = 0.5
    for step in (0.8, 0.4):
        weight -= step * (compute_loss(weight + 1e-6) - compute_loss(weight - 1e-6)) / 2e-6
    fitter = LabelledWordScores(scores, labels, WordWeightSettings(global_epochs=2, global_slope=0.4, global_step=0.8))
    assert fitter.global_weight == pytest.approx(weight, abs=1e-5) and 0 < weight < 0.45
    np.testing.assert_allclose(fitter.compute_surfaces()[0], list(map(compute_loss, EXHAUSTIVE_WEIGHT_GRID)), atol=1e-6)


@pytest.mark.parametrize("settings", [WordWeightSettings(), WordWeightSettings(word_slope=3, word_step=3e-4)])
def test_word_weights_correct_bias_towards_one_word(settings):
    rng = np.random.default_rng(0)
    training_set = generate_scores(rng, 1.0)
    test_set = generate_scores(rng, 1.0)
    for scores, _ in (training_set, test_set):
        scores.scores[:, 0, 3] += 3
    fitter = LabelledWordScores(*training_set, settings)
    tied_error_rate = compute_tied_error_rate(*test_set, fitter.global_weight)
    assert compute_error_rate(*test_set, fitter.fit_word_weights()) < 0.8 * tied_error_rate


def test_automatic_weights_follow_reliability_features():
    rng = np.random.default_rng(0)
    fitter = LabelledWordScores(*generate_scores(rng, rng.choice([0.3, 5.0], 1500)), WordWeightSettings())
    scores, labels = generate_scores(rng, rng.choice([0.3, 5.0], 1500))
    weights = LateFusion(reliability_weights=fitter.fit_reliability_weights()).compute_stream_weights(scores)
    is_clean = scores.stream_reliability[:, 0, 0] > 0.5
    assert weights[is_clean, 0].min() > 0.6 and weights[~is_clean, 0].max() < 0.2
    tied_error_rate = compute_tied_error_rate(scores, labels, fitter.global_weight)
    assert compute_error_rate(scores, labels, weights) < 0.85 * tied_error_rate


def test_softmax_temperature_recovers_scale_of_log_probabilities():
    scores, labels = generate_scores(np.random.default_rng(0), 1.0, video_scale=30)
    assert fit_softmax_temperature(scores.scores[:, 1], labels) == pytest.approx(30 / 2, rel=0.2)
