import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm

from speechread.acoustic.gmm import POSTERIOR_PRUNE_THRESHOLD, DiagonalGmm
from speechread.acoustic.scores import score_stream


def make_gmm(rng, mixture_sizes, dims, mean_offset=0):
    weights = np.concatenate([rng.dirichlet(np.ones(size)) for size in mixture_sizes])
    means = mean_offset + rng.normal(size=(len(weights), dims))
    variances = rng.uniform(0.5, 2, (len(weights), dims))
    return DiagonalGmm(weights, means, variances, np.cumsum([0, *mixture_sizes]))


def make_frames(rng, frame_count, dims):
    return (rng.normal(size=(frame_count, dims)) * rng.choice([1, 5], (frame_count, 1))).astype(np.float32)


def score_with_scipy(gmm, frames):
    """Return the [frames, densities] log-likelihoods, and the [frames, gaussians] posteriors within each mixture."""
    gaussian_scores = norm.logpdf(frames[:, None], gmm.means, np.sqrt(gmm.variances)).sum(axis=2) + np.log(gmm.weights)
    mixtures = np.split(gaussian_scores, gmm.gaussian_offsets[1:-1], axis=1)
    log_likelihoods = np.stack([logsumexp(mixture, axis=1) for mixture in mixtures], axis=1)
    return log_likelihoods, np.exp(gaussian_scores - log_likelihoods[:, gmm.gaussian_to_density])


@given(st.integers(0, 1000), st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(1, 50))
def test_likelihoods_and_statistics_match_scipy(seed, mixture_sizes, dims):
    rng = np.random.default_rng(seed)
    gmm = make_gmm(rng, mixture_sizes, dims, mean_offset=100)
    frames = 100 + rng.normal(size=(9, dims)).astype(np.float32)
    expected_scores, expected_posteriors = score_with_scipy(gmm, frames)
    np.testing.assert_allclose(score_stream(gmm, frames).compute_matrix(), expected_scores, atol=2e-3)

    densities = rng.integers(len(mixture_sizes), size=9)
    expected_posteriors *= gmm.gaussian_to_density == densities[:, None]
    stats, _ = gmm.accumulate_stats(frames, np.arange(9), densities, np.ones(9))
    np.testing.assert_allclose(stats[:, 0], expected_posteriors.sum(axis=0), atol=2e-3)
    np.testing.assert_allclose(stats[:, 1 : 1 + dims], expected_posteriors.T @ frames, atol=0.2)
    np.testing.assert_allclose(stats[:, 1 + dims :], expected_posteriors.T @ frames**2, atol=20)
    rows, gaussians, posteriors = gmm.compute_posteriors(frames, densities)
    np.testing.assert_allclose(posteriors, expected_posteriors[rows, gaussians], atol=1e-3)


@pytest.mark.parametrize("frame_count", [1, 15, 16, 17, 32, 75])
@pytest.mark.parametrize("dims", [1, 2, 39])
def test_scores_match_scipy_across_blocks(frame_count, dims):
    rng = np.random.default_rng(frame_count)
    gmm = make_gmm(rng, [3, 1, 33, 16], dims)
    frames = make_frames(rng, frame_count, dims)
    expected, _ = score_with_scipy(gmm, frames)
    stream = score_stream(gmm, frames)
    densities = rng.integers(4, size=frame_count)
    expected_aligned = expected[np.arange(frame_count), densities]
    np.testing.assert_allclose(stream.score_alignment(densities), expected_aligned, rtol=1e-5, atol=1e-5)
    for stride in (20, 3, 1):
        np.testing.assert_allclose(stream.compute_matrix(stride), expected[::stride], rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(gmm.log_likelihoods(frames), stream.compute_matrix())


@pytest.mark.parametrize("pair_counts", [[0, 0, 0, 0], [16, 0, 17, 1], [50, 32, 15, 100]])
@pytest.mark.parametrize("dims", [1, 13])
def test_statistics_match_scipy_with_many_frames_per_density(pair_counts, dims):
    rng = np.random.default_rng(dims)
    gmm = make_gmm(rng, [3, 1, 33, 16], dims)
    frames = make_frames(rng, 60, dims)
    expected_scores, all_posteriors = score_with_scipy(gmm, frames)
    densities = rng.permutation(np.repeat(np.arange(4), pair_counts))
    frame_indices = rng.integers(60, size=len(densities))
    weights = rng.random(len(densities))
    expected_posteriors = all_posteriors[frame_indices] * (gmm.gaussian_to_density == densities[:, None])
    expected_posteriors[expected_posteriors < POSTERIOR_PRUNE_THRESHOLD] = 0

    stats, log_likelihood = gmm.accumulate_stats(frames, frame_indices, densities, weights)
    powers = np.c_[np.ones(60), frames, frames**2][frame_indices]
    np.testing.assert_allclose(stats, (expected_posteriors * weights[:, None]).T @ powers, rtol=1e-3, atol=1e-3)
    assert log_likelihood == pytest.approx(weights @ expected_scores[frame_indices, densities], rel=1e-5)

    actual_posteriors = np.zeros_like(expected_posteriors)
    rows, gaussians, posteriors = gmm.compute_posteriors(frames[frame_indices], densities)
    actual_posteriors[rows, gaussians] = posteriors
    np.testing.assert_allclose(actual_posteriors, expected_posteriors, atol=2e-4)


@pytest.mark.parametrize("value", [1e20, -3e38])
def test_outlier_frame_does_not_affect_rest_of_block(value):
    rng = np.random.default_rng(0)
    gmm = make_gmm(rng, [3, 1], 5)
    frames = make_frames(rng, 20, 5)
    expected, _ = score_with_scipy(gmm, frames)
    frames[7] = value
    actual = score_stream(gmm, frames).compute_matrix()
    np.testing.assert_allclose(np.delete(actual, 7, 0), np.delete(expected, 7, 0), rtol=1e-5)
    assert (actual[7] < -1e6).all()
