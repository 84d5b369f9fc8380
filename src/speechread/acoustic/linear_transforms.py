"""Maximum-likelihood linear transforms of features for diagonal GMMs: MLLT (Gales 1999) and fMLLR (Gales 1998)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.group_sums import sum_rows_by_group
from speechread.kernels import inlined, kernel, to_contiguous

MLLT_FRAME_STRIDE = 7  # neighbouring frames are highly correlated
MLLT_MIN_POSTERIOR = 0.2
MLLT_MIN_FRAMES_PER_DIM = 20
FMLLR_MAX_FRAMES = 20_000  # more frames barely change the estimate
ROW_UPDATE_ITERATIONS = 8


class AlignedFrames(NamedTuple):
    frames: np.ndarray  # [frames, dims]
    densities: np.ndarray  # [frames]
    weights: np.ndarray  # [frames]


def accumulate_mllt_stats(
    gmm: DiagonalGmm, frames: np.ndarray, densities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the [dims + 1, dims, dims] statistics of `frames` [frames, dims] with `densities` and `weights` [frames].

    Matrix d is the scatter about the Gaussians' means, weighted by the precision of dimension d. The last is the count.
    """
    frame_indices, gaussians, posteriors = gmm.compute_posteriors(frames, densities)
    is_significant = posteriors >= MLLT_MIN_POSTERIOR
    frame_indices = frame_indices[is_significant]
    gaussians = gaussians[is_significant]
    posteriors = posteriors[is_significant] * weights[frame_indices]
    residuals = frames[frame_indices] - gmm.means[gaussians]
    scatters = _compute_weighted_scatters(residuals, posteriors[:, None] / gmm.variances[gaussians])
    return np.concatenate([scatters, np.full_like(scatters[:1], posteriors.sum())])


def estimate_mllt(stats: np.ndarray) -> np.ndarray:
    """Return the [dims, dims] matrix that multiplies row vectors, or the identity if `stats` cover too few frames."""
    count = stats[-1, 0, 0]
    identity = np.eye(stats.shape[1])
    if count < MLLT_MIN_FRAMES_PER_DIM * len(identity):
        return identity
    return _optimize_rows(stats[:-1] + 1e-6 * count * identity, np.zeros_like(identity), count, identity).T


def estimate_fmllr(
    gmm: DiagonalGmm,
    aligned: AlignedFrames,
    prior_weights: ArrayLike,
    num_iters: int,
    initial: np.ndarray | None = None,
) -> np.ndarray:
    """Return the float32 [dims + 1, dims] transform of unadapted `aligned`: a matrix for a frame, then the offset.

    The prior is the identity, with `prior_weights` frames: one weight, or one for each of [dims, dims + 1]. Each of
    `num_iters` EM iterations recomputes the Gaussian posteriors, at first under `initial`.
    """
    stride = len(aligned.frames) // FMLLR_MAX_FRAMES + 1
    frames, densities, weights = (column[::stride] for column in aligned)
    identity = np.eye(gmm.dims, gmm.dims + 1)
    prior = np.broadcast_to(prior_weights, identity.shape)
    rows = identity if initial is None else initial.T
    extended = np.column_stack([frames, np.ones(len(frames), np.float32)])
    for _ in range(num_iters if len(frames) else 0):
        frame_indices, gaussians, posteriors = gmm.compute_posteriors(extended @ rows.T.astype(np.float32), densities)
        posteriors = posteriors * weights[frame_indices] * stride
        precisions = posteriors[:, None] / gmm.variances[gaussians]
        weighted_means = sum_rows_by_group(frame_indices, precisions * gmm.means[gaussians], len(frames))
        scatters = _compute_weighted_scatters(extended, sum_rows_by_group(frame_indices, precisions, len(frames)))
        linear_terms = weighted_means.T @ extended + prior * identity
        rows = _optimize_rows(scatters + prior[:, :, None] * np.eye(gmm.dims + 1), linear_terms, posteriors.sum(), rows)
    return np.ascontiguousarray(rows.T, np.float32)


def _compute_weighted_scatters(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [columns, dims, dims]: the outer products of `vectors`, summed with each column of `weights`."""
    coordinates = np.ascontiguousarray(vectors.T, np.float32)  # numpy is fastest along a long last axis
    weights = weights.astype(np.float32)
    dims = len(coordinates)
    scatters = np.empty((weights.shape[1], dims, dims))
    products = np.empty_like(coordinates)
    for row in range(dims):  # symmetric, so only the lower triangle is computed
        np.multiply(coordinates[row], coordinates[: row + 1], out=products[: row + 1])
        scatters[:, row, : row + 1] = scatters[:, : row + 1, row] = weights.T @ products[: row + 1].T
    return scatters


def _optimize_rows(scatters: np.ndarray, linear_terms: np.ndarray, count: float, initial: np.ndarray) -> np.ndarray:
    """Maximise count * log|det| + the sum over rows w of (w . linear_term - w . scatter . w / 2), row by row."""
    rows = initial.astype(float, order="C")
    inverse_scatters = np.linalg.inv(scatters)
    unconstrained = np.einsum("rij,rj->ri", inverse_scatters, linear_terms)
    cofactors = np.linalg.inv(rows[:, : len(rows)]).T
    arrays = (to_contiguous(array, np.float64) for array in (inverse_scatters, unconstrained, cofactors))
    _update_rows(rows, *arrays, float(count), np.empty(rows.shape[1]))
    return rows


@inlined
def _sum_products(left: np.ndarray, right: np.ndarray) -> float:
    """`right` may be the shorter, as it lacks fMLLR's offset column."""
    total = 0.0
    for index in range(len(right)):
        total += left[index] * right[index]
    return total


@kernel
def _update_rows(
    rows: np.ndarray,
    inverse_scatters: np.ndarray,
    unconstrained: np.ndarray,
    cofactors: np.ndarray,
    count: float,
    delta: np.ndarray,
) -> None:
    """Move each row from its `unconstrained` optimum by the positive root s of a s^2 + b s = `count`.

    `cofactors` [dims, dims] is the transposed inverse of `rows`, and is updated by the Sherman-Morrison formula.
    """
    for iteration in range(ROW_UPDATE_ITERATIONS * len(rows)):
        row = iteration % len(rows)
        for column in range(len(delta)):
            delta[column] = _sum_products(inverse_scatters[row, column], cofactors[row])
        a = _sum_products(delta, cofactors[row])
        b = _sum_products(unconstrained[row], cofactors[row])
        root = (math.sqrt(b * b + 4 * a * count) - b) / (2 * a)
        for column in range(len(delta)):
            delta[column] = unconstrained[row, column] + root * delta[column] - rows[row, column]
            rows[row, column] += delta[column]
        determinant_ratio = 1 + _sum_products(delta, cofactors[row])
        for offset in range(1, len(rows) + 1):  # ends with `row`, which the others need unchanged
            other = (row + offset) % len(rows)
            scale = _sum_products(delta, cofactors[other]) / determinant_ratio
            for column in range(len(rows)):
                cofactors[other, column] -= scale * cofactors[row, column]
