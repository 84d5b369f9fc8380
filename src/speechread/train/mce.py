"""MCE training of a continuous model's Gaussians by batch GPD, against the competing paths of lattices.

The loss is that of the MCE paper's equations 6 to 9. A long utterance nearly always has some error, so each frame is
a token: its classes are the states that the lattice has there, and their discriminants are their log posteriors.
A frame's loss is differentiated by that frame's own scores. The gradient is then a difference of ordinary statistics.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.parallel.executor import Executor, report_progress
from speechread.settings import setting
from speechread.train.competitor_lattices import CompetitorLattices
from speechread.train.gpd import MceLoss, NBestLists
from speechread.train.shards import TrainingShard

log = logging.getLogger(__name__)

# The margin moves the steepest part of the sigmoid from the decision boundary to frames that are clearly wrong.
FRAME_LOSS = MceLoss(slope=0.7, use_soft_max=True, error_margin=-1.5)
LOG_VARIANCE_STEP = 0.5
MAX_LOG_VARIANCE_CHANGE = 0.3
MAX_ADDED_FRAME_ERROR = 0.12  # the fraction of frames that scaling and boosting may move to wrong phones
_MIN_FRAME_WEIGHT = 2e-3


@dataclass(frozen=True)
class MceSettings:
    num_iters: int = setting(4, "Number of passes over the lattices for each stream.", minimum=1)
    slope: float = setting(
        0.04, "Scale of the scores: the lower, the more paths compete. Raised if too many do.", minimum=1e-6
    )
    boost: float = setting(0.1, "Added to a path's scaled score for each frame of a wrong phone.", minimum=0)
    damping: float = setting(50.0, "Smoothing of each Gaussian's update, as a count of frames.", minimum=0.1)
    max_copies: int = setting(0, "Number of each utterance's copies, noisy or clean, to use. 0 is all.", minimum=0)


class MceShard(NamedTuple):
    """A single-stream training shard, and its file from `write_competitor_lattices`."""

    shard: TrainingShard
    lattice_path: Path

    def load(self) -> tuple[np.ndarray, CompetitorLattices]:
        (stream,) = self.shard.frame_storage
        return self.shard.load_frames(stream), CompetitorLattices.load(self.lattice_path)


def run_mce(
    gmm: DiagonalGmm, shards: Sequence[MceShard], settings: MceSettings, executor: Executor
) -> tuple[DiagonalGmm, list[float]]:
    """Return `gmm` after MCE training on `shards`, and the mean loss per frame before each update."""
    if not shards:
        return gmm, []
    slope = _select_slope(gmm, shards[len(shards) // 2], settings)
    if slope != settings.slope:
        log.info("Competing paths have similar scores, so slope is raised from %g to %.3g", settings.slope, slope)
    frame_count = sum(int(shard.offsets[-1]) for shard, _ in shards)
    losses = []
    for _ in report_progress(range(settings.num_iters), settings.num_iters, "MCE"):
        loss = 0.0
        stats = np.zeros(())
        for shard_loss, shard_stats in executor.map(partial(_accumulate_stats, gmm, slope, settings.boost), shards):
            loss += shard_loss
            stats = stats + shard_stats
        gmm = apply_mce_update(gmm, stats[0], stats[1], settings.damping)
        losses.append(loss / frame_count)
    return gmm, losses


def _select_slope(gmm: DiagonalGmm, shard: MceShard, settings: MceSettings) -> float:
    """Raise `settings.slope` until scaling and boosting add at most MAX_ADDED_FRAME_ERROR on `shard`.

    Low-dimensional features give small score differences. At the usual scale, paths that the model never confuses with
    the reference would then dominate, and training against those degrades the model.
    """
    frames, competitors = shard.load()

    def compute_frame_error(slope: float, boost: float) -> float:
        return competitors.compute_posteriors(gmm, frames, slope, boost) @ competitors.is_wrong_phone / len(frames)

    max_frame_error = compute_frame_error(1.0, 0.0) + MAX_ADDED_FRAME_ERROR
    slope = settings.slope
    while slope < 1 and compute_frame_error(slope, settings.boost) > max_frame_error:
        slope *= 1.5
    return slope


def _accumulate_stats(gmm: DiagonalGmm, slope: float, boost: float, shard: MceShard) -> tuple[float, np.ndarray]:
    """Return the total loss, and statistics [2, gaussians, 1 + 2 * dims] of the correct and the competing states."""
    frames, competitors = shard.load()
    frame_indices = competitors.frame_indices
    posteriors = competitors.compute_posteriors(gmm, frames, slope, boost)
    offsets = np.searchsorted(frame_indices, np.arange(len(frames) + 1))
    lists = NBestLists(competitors.is_competitor.astype(np.int64), offsets)
    loss, gradient = lists.compute_loss(np.log(posteriors + 1e-30), FRAME_LOSS)
    weights = -4 * len(frames) * gradient / FRAME_LOSS.slope  # at most 1, a frame's weight in maximum likelihood
    stats = [
        gmm.accumulate_stats(frames, frame_indices[mask], competitors.densities[mask], np.abs(weights[mask]))[0]
        for mask in (weights > _MIN_FRAME_WEIGHT, weights < -_MIN_FRAME_WEIGHT)
    ]
    return loss * len(frames), np.array(stats)


def apply_mce_update(
    gmm: DiagonalGmm, correct_stats: np.ndarray, competitor_stats: np.ndarray, damping: float
) -> DiagonalGmm:
    """Equation 11 for means and log variances, from statistics [gaussians, 1 + 2 * dims].

    The learning matrix is diagonal, and inversely proportional to a Gaussian's occupancy plus `damping`.
    """
    counts, sums, squares = np.split(correct_stats - competitor_stats, [1, 1 + gmm.dims], axis=1)
    step_sizes = 1 / (correct_stats[:, :1] + competitor_stats[:, :1] + damping)
    means = gmm.means + step_sizes * (sums - counts * gmm.means)
    scatter = squares - 2 * gmm.means * sums + counts * gmm.means**2
    log_variance_change = LOG_VARIANCE_STEP * step_sizes * (scatter / gmm.variances - counts)
    variance_factors = np.exp(np.clip(log_variance_change, -MAX_LOG_VARIANCE_CHANGE, MAX_LOG_VARIANCE_CHANGE))
    return replace(gmm, means=means, variances=gmm.variances * variance_factors)
