"""Maximum-likelihood updates of diagonal GMMs, including splitting Gaussians.

`stats` are [..., 1 + 2 * dims]: the occupancy, the sum of the frames and the sum of their squares.
"""

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm

MIN_OCCUPANCY = 1e-3  # below this, a Gaussian keeps its mean and variance
MIN_MIXTURE_WEIGHT = 1e-5
# A state with very few frames gets a high variance floor, because narrow Gaussians would not match new speech.
RARE_STATE_FRAME_COUNT = 20
RARE_STATE_VARIANCE_FLOOR = 0.3
SPLIT_PERTURBATION = 0.2  # standard deviations


def compute_moments(stats: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the occupancies [..., 1], means and variances [..., dims], which are zero where there is no data."""
    dims = stats.shape[-1] // 2
    averages = stats[..., 1:] / np.maximum(stats[..., :1], MIN_OCCUPANCY)
    means = averages[..., :dims]
    return stats[..., :1], means, averages[..., dims:] - means**2


def compute_global_variance(stats: np.ndarray) -> np.ndarray:
    """Return the variance [dims] of all data, floored so that a constant dimension's is positive."""
    _, mean, variance = compute_moments(stats.sum(axis=0))
    return np.maximum(variance, 1e-8 * (1 + mean**2))


def reestimate_gmm(gmm: DiagonalGmm, stats: np.ndarray, variance_floor: float) -> DiagonalGmm:
    """Return the maximum-likelihood update of `gmm`, with variances >= `variance_floor` times the global variance."""
    occupancies, means, variances = compute_moments(stats)
    state_occupancies = np.add.reduceat(occupancies, gmm.gaussian_offsets[:-1])[gmm.gaussian_to_density]
    floors = np.maximum(variance_floor, RARE_STATE_VARIANCE_FLOOR * (state_occupancies < RARE_STATE_FRAME_COUNT))
    np.maximum(variances, floors * compute_global_variance(stats), out=variances)
    is_unused = occupancies[:, 0] < MIN_OCCUPANCY
    means[is_unused] = gmm.means[is_unused]
    variances[is_unused] = gmm.variances[is_unused]
    weights = (occupancies / np.maximum(state_occupancies, MIN_OCCUPANCY))[:, 0]
    weights = np.maximum(np.where(state_occupancies[:, 0] < MIN_OCCUPANCY, gmm.weights, weights), MIN_MIXTURE_WEIGHT)
    return DiagonalGmm(_normalize_weights(weights, gmm.gaussian_offsets), means, variances, gmm.gaussian_offsets)


def allocate_gaussians(gaussian_count: int, occupancies: np.ndarray, power: float, min_frames: float) -> np.ndarray:
    """Divide `gaussian_count` among densities in proportion to `occupancies ** power`, with `min_frames` for each."""
    max_sizes = np.maximum(occupancies // min_frames, 1)
    if not power:
        max_sizes = np.minimum(max_sizes, max(gaussian_count // len(occupancies), 1))
    proportions = np.maximum(occupancies, 1) ** power
    low_scale = 0.0
    high_scale = float(gaussian_count + 1)
    for _ in range(30):  # bisect for the largest scale that stays within gaussian_count
        scale = (low_scale + high_scale) / 2
        if np.clip(scale * proportions // 1, 1, max_sizes).sum() > gaussian_count:
            high_scale = scale
        else:
            low_scale = scale
    return np.clip(low_scale * proportions // 1, 1, max_sizes).astype(np.int64)


def resize_gmm(
    gmm: DiagonalGmm, occupancies: np.ndarray, sizes: np.ndarray, min_frames: float, rng: np.random.Generator
) -> DiagonalGmm:
    """Drop Gaussians whose `occupancies` are below `min_frames`, and split the heaviest of each mixture in two.

    A mixture grows to its entry in `sizes` [densities], but at most doubles.
    """
    order = np.lexsort((-occupancies, gmm.gaussian_to_density))
    ranks = np.empty_like(order)  # within each mixture, by descending occupancy
    ranks[order] = np.arange(len(order)) - gmm.gaussian_offsets[gmm.gaussian_to_density]
    is_retained = (occupancies >= min_frames) | (ranks == 0)
    split_counts = sizes - np.add.reduceat(is_retained, gmm.gaussian_offsets[:-1], dtype=np.int64)
    copy_counts = is_retained * (1 + (ranks < split_counts[gmm.gaussian_to_density]))
    parents = np.repeat(np.arange(len(copy_counts)), copy_counts)
    means = gmm.means[parents]
    variances = gmm.variances[parents]
    duplicates = np.flatnonzero(np.diff(parents) == 0) + 1
    shifts = SPLIT_PERTURBATION * np.sqrt(variances[duplicates]) * rng.choice([-1, 1], (len(duplicates), gmm.dims))
    means[duplicates] += shifts
    means[duplicates - 1] -= shifts
    offsets = np.concatenate([[0], np.cumsum(np.add.reduceat(copy_counts, gmm.gaussian_offsets[:-1]))])
    weights = _normalize_weights(gmm.weights[parents] / copy_counts[parents], offsets)
    return DiagonalGmm(weights, means, variances, offsets)


def _normalize_weights(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return weights / np.repeat(np.add.reduceat(weights, offsets[:-1]), np.diff(offsets))
