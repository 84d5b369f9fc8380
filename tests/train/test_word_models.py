"""Whole-word search, training and segmental GPD, against brute force and finite differences."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp
from scipy.stats import norm

from speechread.acoustic.gmm import DiagonalGmm
from speechread.decode.decoder import Decoder
from speechread.decode.fusion_strategies import LateFusion
from speechread.errors import InputError
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Deltas, Features
from speechread.model.system import DecodingConfig, System
from speechread.search.aligner import Aligner
from speechread.search.isolated_words import (
    build_isolated_word_graph,
    build_isolated_word_settings,
    build_whole_word_lang,
    expand_vocabulary,
)
from speechread.train.initialization import build_flat_start_model
from speechread.train.isolated import segmental_gpd
from speechread.train.isolated.segmental_gpd import (
    GpdGradient,
    GpdParameters,
    GpdSettings,
    compute_score_gradient,
    train_segmental_gpd,
)
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_models import (
    WordModelSettings,
    build_word_shard,
    classify_tokens,
    train_word_models,
)
from speechread.train.isolated.word_search import WordSearch
from speechread.train.lda import LdaSettings

WORDS = ("a", "b", "c")
STATE_COUNT = 3
DIMS = 2
SOURCE = FeatureSource(0.01, DIMS)


def make_token(frames):
    return Features(np.asarray(frames, np.float32), np.ones(len(frames), np.float32))


def make_random_system(rng, gaussians_per_state=2):
    lang = build_whole_word_lang(WORDS)
    am = build_flat_start_model(lang, "audio", STATE_COUNT, np.eye(DIMS))
    num_densities = len(WORDS) * STATE_COUNT
    shape = (num_densities * gaussians_per_state, DIMS)
    weights = rng.dirichlet([5] * gaussians_per_state, num_densities).ravel()
    offsets = np.arange(num_densities + 1) * gaussians_per_state
    gmm = DiagonalGmm(weights, rng.normal(size=shape), rng.uniform(0.5, 2, shape), offsets)
    transitions = am.topology.estimate_log_probs(rng.uniform(1, 3, am.transition_log_probs.shape))
    am = replace(am, transition_log_probs=transitions, scorers={"audio": gmm})
    return System(lang, {"audio": FrontEnd(SOURCE)}, (am,))


def enumerate_paths(system, frames, word):
    """Return every state sequence [paths, frames] and its score [paths], in float64."""
    gmm = system.am.get_gmm("audio")
    times = np.arange(len(frames))
    gaussian_scores = norm.logpdf(frames[:, None], gmm.means, np.sqrt(gmm.variances)).sum(axis=2)
    density_scores = np.logaddexp.reduceat(gaussian_scores + np.log(gmm.weights), gmm.gaussian_offsets[:-1], axis=1)
    segmentations = combinations(times[1:], STATE_COUNT - 1)
    paths = np.array([np.searchsorted(boundaries, times, side="right") for boundaries in segmentations])
    transitions = 2 * paths + (np.diff(paths, append=STATE_COUNT) > 0)
    transition_scores = system.am.transition_log_probs[word + 1, transitions]
    return paths, (density_scores[times, word * STATE_COUNT + paths] + transition_scores).sum(axis=1)


def compute_brute_force_scores(system, frames):
    return [enumerate_paths(system, frames, word)[1].max() for word in range(len(WORDS))]


def generate_tokens(rng, count, noise_std, min_length=4, scale=1, words=WORDS):
    """Return tokens whose frames follow a line that depends on the word."""
    endpoints = np.random.default_rng(7).normal(size=(len(words), 2, DIMS))
    labels = rng.permutation(count) % len(words)
    lines = [np.linspace(*endpoints[word], rng.integers(min_length, 12)) for word in labels]
    noisy_lines = [line + rng.normal(0, noise_std, DIMS) + rng.normal(0, noise_std, line.shape) for line in lines]
    return Tokens.from_entries([make_token(scale * line) for line in noisy_lines], [words[word] for word in labels])


def compute_error_rate(system, tokens):
    return np.mean(classify_tokens(system, tokens) != tokens.references)


@given(st.integers(0, 999), st.lists(st.integers(STATE_COUNT, 8), min_size=1, max_size=3))
def test_scores_and_occupancies_match_brute_force(seed, lengths):
    rng = np.random.default_rng(seed)
    system = make_random_system(rng)
    tokens = [make_token(rng.normal(size=(length, DIMS))) for length in lengths]
    labels = rng.integers(len(WORDS), size=len(tokens))
    expected_scores = [compute_brute_force_scores(system, token.frames) for token in tokens]
    np.testing.assert_allclose(WordSearch.from_tokens(system, tokens).compute_scores(), expected_scores, atol=1e-3)
    shard = build_word_shard(system.lang, "audio", tokens, [WORDS[word] for word in labels])
    for viterbi in (True, False):
        actual, expected = np.zeros((2, sum(lengths), len(WORDS) * STATE_COUNT))
        occupancy = Aligner(system.am, 1e6).compute_occupancy(shard.to_aligner_batch(), viterbi)
        densities = system.am.get_state_densities(shard.graph.contexts)[occupancy.units, occupancy.states, 0]
        actual[occupancy.frame_indices, densities] = occupancy.weights
        for start, token, word in zip(shard.offsets, tokens, labels, strict=False):
            paths, scores = enumerate_paths(system, token.frames, word)
            posteriors = scores == scores.max() if viterbi else np.exp(scores - logsumexp(scores))
            np.add.at(expected, (start + np.arange(paths.shape[1]), word * STATE_COUNT + paths), posteriors[:, None])
        np.testing.assert_allclose(actual, expected, atol=1e-3)
        assert occupancy.transition_counts.sum() == pytest.approx(sum(lengths), abs=1e-3)


def test_word_search_matches_decoder_on_long_tokens_with_missing_frames():
    rng = np.random.default_rng(0)
    system = make_random_system(rng)
    system = replace(system, graph=build_isolated_word_graph(system.lang))
    system = replace(system, decoding_configs={"audio": DecodingConfig(build_isolated_word_settings())})
    tokens = [make_token(rng.normal(size=(length, DIMS))) for length in (50, 16, 17, 33)]
    for token in tokens:
        token.confidence[rng.random(len(token.frames)) < 0.2] = 0
    for token, scores in zip(tokens, WordSearch.from_tokens(system, tokens).compute_scores(), strict=True):
        expected = decode_word_scores(system, {"audio": token}, "audio")
        assert dict(zip(WORDS, scores, strict=True)) == pytest.approx(expected, abs=1e-3)


def test_tokens_apply_each_front_end_once_within_cache_limit(monkeypatch):
    tokens = generate_tokens(np.random.default_rng(0), 6, 0.5)
    first, second = (FrontEnd(SOURCE, (Deltas(order),)) for order in (1, 2))
    features = tokens[2:].compute_features(first)
    np.testing.assert_array_equal(tokens.compute_features(second)[2].frames, second(tokens.entries[2]).frames)
    assert tokens[:3].compute_features(replace(first))[2] is features[0]
    monkeypatch.setattr("speechread.train.isolated.tokens.MAX_CACHED_VALUES", 10)
    assert tokens[:3].compute_features(first)[2] is not features[0]
    monkeypatch.setattr("speechread.train.isolated.tokens.MAX_FEATURE_VALUES", 10)
    with pytest.raises(InputError, match="past the limit"):
        tokens.compute_features(first)


@pytest.mark.parametrize("parameter_name", ["means", "log_stds", "weights", "transitions"])
def test_gradient_matches_finite_differences(parameter_name):
    rng = np.random.default_rng(1)
    word = 1
    system = make_random_system(rng)
    frames = rng.normal(size=(19, DIMS)).astype(np.float32)
    search = WordSearch.from_tokens(system, [make_token(frames[:5]), make_token(frames)])
    parameters = GpdParameters.from_gmm(system.am.get_gmm("audio"))
    gradient = GpdGradient.allocate(parameters, search)
    search.compute_scores()  # the last token's paths remain
    compute_score_gradient(search, parameters, 1, word, gradient)

    def compute_perturbed_score(delta):
        gmm = system.am.get_gmm("audio")
        transitions = system.am.transition_log_probs.copy()
        if parameter_name == "means":
            gmm = replace(gmm, means=gmm.means + delta * np.sqrt(gmm.variances))
        elif parameter_name == "log_stds":
            gmm = replace(gmm, variances=gmm.variances * np.exp(2 * delta))
        elif parameter_name == "weights":
            logits = (np.log(gmm.weights) + delta).reshape(-1, 2)
            gmm = replace(gmm, weights=np.exp(log_softmax(logits, axis=1)).ravel())
        else:
            transitions[word + 1] = log_softmax(transitions[word + 1].reshape(-1, 2) + delta, axis=1).ravel()
        am = replace(system.am, transition_log_probs=transitions, scorers={"audio": gmm})
        return enumerate_paths(system.with_am(am), frames, word)[1].max()

    actual = getattr(gradient, parameter_name)
    deltas = 1e-5 * np.eye(actual.size).reshape(-1, *actual.shape)
    expected = np.array([(compute_perturbed_score(delta) - compute_perturbed_score(-delta)) / 2e-5 for delta in deltas])
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(actual.ravel(), expected, atol=2e-3)


def test_one_gpd_step_follows_equation_11():
    rng = np.random.default_rng(2)
    system = make_random_system(rng)
    frames = rng.normal(size=(7, DIMS)).astype(np.float32)
    settings = GpdSettings(epochs=1, slope=0.1, step=0.01)

    def compute_loss(gmm):
        modified_system = system.with_am(system.am.with_scorers({"audio": gmm}))
        reference_score, *competitor_scores = compute_brute_force_scores(modified_system, frames)
        return 1 / (1 + np.exp(-settings.slope * (max(competitor_scores) - reference_score)))

    refined, (loss,) = train_segmental_gpd(system, Tokens.from_entries([make_token(frames)], ["a"]), settings)
    initial_gmm = system.am.get_gmm("audio")
    updates = refined.am.get_gmm("audio").means - initial_gmm.means
    assert loss == pytest.approx(compute_loss(initial_gmm), abs=1e-4)
    for index in np.ndindex(updates.shape):
        std = np.sqrt(initial_gmm.variances[index])
        means = initial_gmm.means.copy()
        means[index] += 1e-5 * std
        expected = -settings.step * (compute_loss(replace(initial_gmm, means=means)) - compute_loss(initial_gmm)) / 1e-5
        assert updates[index] / std == pytest.approx(expected, abs=3e-6)


@pytest.mark.parametrize("gaussians_per_state", [2, 11])
def test_search_during_gpd_uses_updated_parameters(gaussians_per_state):
    """The loss of the second epoch is that of the models after the first."""
    rng = np.random.default_rng(3)
    system = make_random_system(rng, gaussians_per_state)
    tokens = Tokens.from_entries([make_token(rng.normal(size=(7, DIMS)))], ["a"])
    one_epoch = GpdSettings(epochs=1, slope=0.2, step=1.0)
    refined, _ = train_segmental_gpd(system, tokens, one_epoch)
    _, (refined_loss,) = train_segmental_gpd(refined, tokens, one_epoch)
    _, losses = train_segmental_gpd(system, tokens, replace(one_epoch, epochs=2))
    assert losses[1] == pytest.approx(refined_loss, abs=1e-4)
    assert losses[1] < losses[0] - 0.01


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_gpd_reduces_loss_at_any_feature_scale_and_keeps_models_valid(scale):
    tokens = generate_tokens(np.random.default_rng(0), 150, 0.8, scale=scale)
    system, _ = train_word_models("audio", SOURCE, tokens, WordModelSettings(STATE_COUNT, 2), LdaSettings())
    refined, losses = train_segmental_gpd(system, tokens, GpdSettings())
    assert losses[-1] < 0.8 * losses[0]
    assert compute_error_rate(refined, tokens) < compute_error_rate(system, tokens)
    gmm = refined.am.get_gmm("audio")
    for name in ("weights", "means", "variances"):
        assert not np.allclose(getattr(system.am.get_gmm("audio"), name), getattr(gmm, name), atol=0)
    assert not np.allclose(refined.am.transition_log_probs, system.am.transition_log_probs)
    np.testing.assert_allclose(np.add.reduceat(gmm.weights, gmm.gaussian_offsets[:-1]), 1)
    np.testing.assert_allclose(np.exp(refined.am.transition_log_probs).reshape(-1, 2).sum(axis=1), 1, atol=1e-5)
    repeated, _ = train_segmental_gpd(system, tokens, GpdSettings())
    assert np.array_equal(repeated.am.get_gmm("audio").means, gmm.means)


@pytest.mark.parametrize("seed", range(3))
def test_pruned_gpd_agrees_with_exact_update(seed, monkeypatch):
    """The exact update searches every word for every token. Its change with the token order sets the tolerance."""
    tokens = generate_tokens(np.random.default_rng(seed), 240, 0.2, words="abcdefghijkl")
    system, _ = train_word_models("audio", SOURCE, tokens, WordModelSettings(STATE_COUNT, 2), LdaSettings())
    searched_fractions = []
    run_epoch = segmental_gpd._run_epoch

    def record_searched_fraction(search, epoch, *arguments):
        searched_fractions.append(np.mean(epoch.is_searched[epoch.is_competitor]))
        run_epoch(search, epoch, *arguments)

    def compute_update(settings):
        searched_fractions.clear()
        refined, losses = train_segmental_gpd(system, tokens, settings)
        return refined.am.get_gmm("audio").means - system.am.get_gmm("audio").means, losses[-1]

    monkeypatch.setattr(segmental_gpd, "_run_epoch", record_searched_fraction)
    exact_settings = GpdSettings(beam=0)
    exact, exact_loss = compute_update(exact_settings)
    assert np.mean(searched_fractions) == 1
    reordered, _ = compute_update(replace(exact_settings, seed=1))
    pruned, pruned_loss = compute_update(GpdSettings())
    assert np.mean(searched_fractions[2:]) < 0.3  # the scale estimation and the first epoch search every word
    assert np.linalg.norm(pruned - exact) < np.linalg.norm(reordered - exact)
    assert pruned_loss == pytest.approx(exact_loss, abs=0.005)
    with_wide_beam, _ = compute_update(replace(exact_settings, beam=4))
    assert np.mean(searched_fractions[2:]) < 0.75
    assert np.linalg.norm(with_wide_beam - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("front_end", ["deltas", "lda"])
def test_training_handles_tokens_with_fewer_frames_than_states(front_end):
    rng = np.random.default_rng(0)
    training_set = generate_tokens(rng, 150, 0.05, min_length=2)
    test_set = generate_tokens(rng, 60, 0.05, min_length=2)
    settings = WordModelSettings(states=5, front_end=front_end)
    system, history = train_word_models("audio", SOURCE, training_set, settings, LdaSettings(dim=4, audio_context=1))
    assert compute_error_rate(system, test_set) < 0.05 and history[-1] > history[0]
    assert np.diff(system.am.get_gmm("audio").gaussian_offsets).max() == settings.gaussians


def decode_word_scores(system, raw_features, mode="av"):
    decoder = Decoder(system, mode)
    utterance = decoder.score_raw_features(raw_features, decoder.create_searches())
    paths = decoder.find_n_best(utterance, decoder.select_config(utterance), 9, 1e9)
    return {decoder.get_words(path)[0]: path.score for path in paths}


@given(st.integers(0, 999), st.floats(0, 1))
def test_late_integration_weights_word_scores_of_each_stream(seed, audio_weight):
    """The streams differ in length. The audio model lacks the word "c", and the video model lacks "ab"."""
    rng = np.random.default_rng(seed)
    words = ["a", "ab", "b", "c"]
    audio_system, video_system = (make_random_system(rng) for _ in range(2))
    audio, video = (make_token(rng.normal(size=(length, DIMS))) for length in (8, 4))
    video_am = video_system.am
    video_am = replace(video_am, trees={"video": video_am.trees["audio"]}, scorers={"video": video_am.scorers["audio"]})
    ams = expand_vocabulary(audio_system.am, ["a", "ab", "b"], words), expand_vocabulary(video_am, WORDS, words)
    config = DecodingConfig(build_isolated_word_settings(), LateFusion(audio_weight))
    configs = dict.fromkeys(["av", "audio", "video"], config)
    front_ends = dict.fromkeys(["audio", "video"], FrontEnd(SOURCE))
    lang = build_whole_word_lang(words)
    system = System(lang, front_ends, ams, build_isolated_word_graph(lang), configs)

    audio_scores = compute_brute_force_scores(audio_system, audio.frames)
    video_scores = compute_brute_force_scores(video_system, video.frames)
    expected = dict(zip(WORDS, video_scores, strict=True))
    assert decode_word_scores(system, {"video": video}) == pytest.approx(expected, abs=1e-3)
    totals = audio_weight * np.append(audio_scores, min(audio_scores) - 1)
    totals += (1 - audio_weight) * np.insert(video_scores, 1, min(video_scores) - 1)
    expected = dict(zip(words, totals, strict=True))
    assert decode_word_scores(system, {"audio": audio, "video": video}) == pytest.approx(expected, abs=1e-3)
