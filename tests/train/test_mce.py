"""The MCE loss, the Gaussian update and the competitor posteriors, against their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from scipy.stats import norm

from speechread.acoustic.gmm import DiagonalGmm
from speechread.train.competitor_lattices import CompetitorLattices
from speechread.train.gpd import MceLoss, NBestLists
from speechread.train.mce import apply_mce_update


@given(st.integers(0, 1000), st.sampled_from([MceLoss(0.7), MceLoss(0.7, use_soft_max=True, error_margin=0.5)]))
def test_loss_matches_formula_and_gradient_matches_finite_differences(seed, loss):
    rng = np.random.default_rng(seed)
    errors = rng.integers(3, size=(4, 5))
    scores = rng.normal(size=(4, 5))
    lists = NBestLists.from_errors(errors)
    expected = []
    for extra_errors, row in zip(errors - errors.min(axis=1, keepdims=True), scores, strict=True):
        logits = (loss.slope * (row - row[extra_errors == 0].max()) + loss.error_margin * extra_errors)[
            extra_errors > 0
        ]
        expected.append(expit(np.logaddexp.reduce(logits) if loss.use_soft_max else logits.max(initial=-np.inf)))
    value, gradient = lists.compute_loss(scores.ravel(), loss)
    assert value == pytest.approx(np.mean(expected))
    np.testing.assert_allclose(
        gradient, approx_fprime(scores.ravel(), lambda x: lists.compute_loss(x, loss)[0]), atol=1e-6
    )


def test_small_update_follows_margin_gradient():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(20, 3)).astype(np.float32)
    damping = 1e6
    gmm = DiagonalGmm.from_single_gaussians(rng.normal(size=(2, 3)), rng.uniform(0.5, 2, (2, 3)))
    stats = [gmm.accumulate_stats(frames, np.arange(20), np.full(20, density), np.ones(20))[0] for density in (0, 1)]
    updated = apply_mce_update(gmm, *stats, damping)

    def compute_margin(parameters):
        means, log_variances = parameters.reshape(2, 2, 3)
        return norm.logpdf(frames[:, None], means, np.exp(log_variances / 2)).sum(axis=(0, 2)) @ [1, -1]

    mean_gradient, variance_gradient = approx_fprime(
        np.ravel([gmm.means, np.log(gmm.variances)]), compute_margin
    ).reshape(2, 2, 3)
    assert damping * (updated.means - gmm.means) == pytest.approx(gmm.variances * mean_gradient, rel=1e-3)
    assert damping * np.log(updated.variances / gmm.variances) == pytest.approx(variance_gradient, rel=1e-3)


def test_candidate_posteriors_equal_arc_posteriors():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(600, 2)).astype(np.float32)
    gmm = DiagonalGmm.from_single_gaussians(rng.normal(size=(2, 2)), np.ones((2, 2)))
    # Two segments of 300 frames, each with an arc for either density.
    frame_indices, densities = np.divmod(np.arange(1200, dtype=np.int32), 2)
    candidates = np.arange(1200).reshape(2, 300, 2).transpose(0, 2, 1).ravel()
    is_wrong = densities == 1
    arcs = np.array([0, 0, 1, 1], np.int32), np.array([1, 1, 2, 2], np.int32), rng.normal(size=4), np.full(4, 300)
    posteriors = CompetitorLattices(*arcs, candidates, frame_indices, densities, is_wrong, is_wrong).compute_posteriors(
        gmm, frames, 0.002, 0.001
    )
    frame_scores = 0.002 * norm.logpdf(frames[:, None], gmm.means).sum(axis=2) + [0, 0.001]
    arc_scores = frame_scores.reshape(2, 300, 2).sum(axis=1) + 0.002 * arcs[2].reshape(2, 2)
    np.testing.assert_allclose(posteriors.reshape(600, 2), softmax(arc_scores, axis=1).repeat(300, axis=0), atol=1e-5)
