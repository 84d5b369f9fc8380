"""Expectation-maximisation for every GMM-HMM: map over shards for statistics, reduce, and update."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, zip_longest
from typing import Literal

import numpy as np

from speechread.acoustic.linear_transforms import MLLT_FRAME_STRIDE, accumulate_mllt_stats, estimate_mllt
from speechread.acoustic.model import AcousticModel
from speechread.data.shards import Shard
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.fusion import StreamWeights
from speechread.parallel.executor import Executor, report_progress
from speechread.search.aligner import Aligner, UtteranceBatch
from speechread.search.alignment import Alignment
from speechread.settings import setting
from speechread.train.gmm_estimation import allocate_gaussians, reestimate_gmm, resize_gmm
from speechread.train.shards import TrainingShard

log = logging.getLogger(__name__)

TRANSITION_PRIOR = 1.0  # pseudo-count per state, distributed by the previous transition probabilities
MIN_TRANSITION_COUNT = 1e-3
MIXUP_ITERATION_FRACTION = 0.7
ANNEALING_ITERATION_FRACTION = 0.3
ANNEALING_VARIANCE_FLOOR = 0.5

EmAlgorithm = Literal["viterbi", "baum-welch"]


@dataclass(frozen=True)
class EmSettings:
    num_iters: int = setting(14, "Number of iterations.", minimum=0)
    realign_iters: str = setting("3 8", "Iterations, counted from 1, that realign the data, or 'all'.")
    algorithm: EmAlgorithm = setting("viterbi", "Use the best path, or weight all paths by forward-backward.")
    beam: float = setting(100.0, "Alignment beam, in log-likelihood. It is widened if no path survives.", minimum=1)
    power: float = setting(0.25, "Exponent of a state's occupancy in its Gaussian count; 0 is uniform.", minimum=0)
    min_frames: float = setting(20.0, "Minimum number of frames per Gaussian.", minimum=1)
    variance_floor: float = setting(0.01, "Minimum variance, as a fraction of the global variance.", minimum=1e-6)
    seed: int = setting(0, "Random seed for splitting Gaussians.", minimum=0)

    def __post_init__(self) -> None:
        self.should_realign(1)  # validates realign_iters

    def should_realign(self, iteration: int) -> bool:
        tokens = self.realign_iters.replace(",", " ").split()
        if tokens != ["all"] and not all(token.isdecimal() for token in tokens):
            raise InputError(f"realign_iters must be iteration numbers or 'all', got '{self.realign_iters}'")
        return tokens == ["all"] or iteration in map(int, tokens)


@dataclass(frozen=True)
class FramePosteriors:
    """Sparse state posteriors of a shard, with one entry per frame after Viterbi and several after forward-backward."""

    frame_indices: np.ndarray  # int32 [entries]
    densities: np.ndarray  # int32 [entries, streams]
    weights: np.ndarray  # float32 [entries]
    transition_counts: np.ndarray  # [base phones, transitions]
    search_score: float = np.nan  # summed over the utterances
    failed_ids: tuple[str, ...] = ()  # utterances without a complete path

    def select_stream(self, shard: Shard, stream: StreamName) -> list[np.ndarray]:
        """Return the frame indices, densities and weights [entries] of the frames where `stream` is present."""
        columns = [self.frame_indices, self.densities[:, STREAM_NAMES.index(stream)], self.weights]
        if shard.confidence[stream].all():
            return columns
        is_present = shard.confidence[stream][self.frame_indices] > 0
        return [column[is_present] for column in columns]


@dataclass
class EmStats:
    """Sufficient statistics, additive over shards."""

    gmm_stats: dict[StreamName, np.ndarray]  # [Gaussians, 1 + 2 * dims]: occupancy, sums, sums of squares
    mllt_stats: dict[StreamName, np.ndarray]
    transition_counts: np.ndarray
    frame_count: float
    log_likelihood: float  # of the frames, given the posteriors
    search_score: float  # includes transitions; NaN if the posteriors were reused

    def add(self, other: EmStats) -> None:
        for totals, increments in ((self.gmm_stats, other.gmm_stats), (self.mllt_stats, other.mllt_stats)):
            for stream in totals:
                totals[stream] += increments[stream]
        self.transition_counts = self.transition_counts + other.transition_counts  # not in place: posteriors own it
        self.frame_count += other.frame_count
        self.log_likelihood += other.log_likelihood
        self.search_score += other.search_score


@dataclass
class EmResult:
    am: AcousticModel
    history: list[dict[str, float]] = field(default_factory=list)
    mllt_transforms: dict[StreamName, np.ndarray] = field(default_factory=dict)  # to append to the front ends
    failed_ids: list[str] = field(default_factory=list)  # utterances that failed the last alignment


def alignment_to_posteriors(am: AcousticModel, shard: Shard, alignment: Alignment) -> FramePosteriors:
    """Convert the `alignment` of a whole `shard` for a single-stream, left-to-right `am`."""
    (stream,) = am.streams
    stream_index = STREAM_NAMES.index(stream)
    frame_count = len(alignment.labels)
    densities = np.zeros((frame_count, len(STREAM_NAMES)), np.int32)
    densities[:, stream_index] = alignment.get_densities(am.trees[stream], stream_index, shard.offsets)
    counts = alignment.count_chain_transitions(stream_index, am.topology, len(am.transition_log_probs))
    return FramePosteriors(np.arange(frame_count, dtype=np.int32), densities, np.ones(frame_count, np.float32), counts)


def run_em(
    am: AcousticModel,
    shards: Sequence[TrainingShard],
    initial_posteriors: Sequence[FramePosteriors] | None,
    settings: EmSettings,
    executor: Executor,
    *,
    num_gaussians: int = 0,
    stream_weights: StreamWeights | None = None,
    mllt_iterations: Sequence[int] = (),
    anneal: bool = False,
) -> EmResult:
    """Re-estimate `am`, from `initial_posteriors` (one per shard) or else from its own alignment of `shards`.

    Each stream grows to `num_gaussians` in total, or keeps its size if that is 0. `stream_weights` apply to the
    alignment of two streams. MLLT is updated in `mllt_iterations`, which count from 1. With `anneal`, the first
    iterations have a high variance floor, so that the model does not lock onto errors in `initial_posteriors`.
    """
    result = EmResult(am)
    rng = np.random.default_rng(settings.seed)
    mixup_iterations = max(int(MIXUP_ITERATION_FRACTION * settings.num_iters), 1)
    posteriors = initial_posteriors
    for iteration in report_progress(range(1, settings.num_iters + 1), settings.num_iters, "training"):
        if settings.should_realign(iteration) and iteration > 1:
            posteriors = None
        aligner = Aligner(result.am, settings.beam, stream_weights or StreamWeights())
        projected_shards = [replace(shard, projections=result.mllt_transforms) for shard in shards]
        with_mllt = iteration in mllt_iterations
        stats, posteriors = _run_e_step(aligner, settings.algorithm, projected_shards, posteriors, executor, with_mllt)
        result.failed_ids = [failed_id for shard_posteriors in posteriors for failed_id in shard_posteriors.failed_ids]
        _record_progress(result, iteration, stats)
        is_annealing = anneal and iteration <= ANNEALING_ITERATION_FRACTION * settings.num_iters
        result.am = _run_m_step(result.am, stats, max(settings.variance_floor, is_annealing * ANNEALING_VARIANCE_FLOOR))
        _update_mllt(result, stats)
        if num_gaussians and iteration <= mixup_iterations and iteration < settings.num_iters:
            result.am = _mix_up(result.am, am, stats, num_gaussians, iteration / mixup_iterations, settings, rng)
    return result


def _run_e_step(
    aligner: Aligner,
    algorithm: EmAlgorithm,
    shards: Sequence[TrainingShard],
    posteriors: Sequence[FramePosteriors] | None,
    executor: Executor,
    with_mllt: bool,
) -> tuple[EmStats, Sequence[FramePosteriors]]:
    """Return the summed statistics and each shard's posteriors. Without `posteriors`, the shards are aligned."""
    jobs = zip_longest(shards, posteriors or ())
    accumulate_shard = partial(_accumulate_shard, aligner, algorithm, with_mllt)
    total = None
    new_posteriors = []
    for stats, shard_posteriors in executor.map(accumulate_shard, jobs, holds_gil=not posteriors):
        if shard_posteriors:
            new_posteriors.append(shard_posteriors)
        if total is None:
            total = stats
        else:
            total.add(stats)
    if total is None or not total.frame_count:
        raise InputError("no utterance has enough frames for its transcript")
    return total, posteriors or new_posteriors


def _accumulate_shard(
    aligner: Aligner, algorithm: EmAlgorithm, with_mllt: bool, job: tuple[TrainingShard, FramePosteriors | None]
) -> tuple[EmStats, FramePosteriors | None]:
    """Return the shard's statistics, and its posteriors only if they are new, which saves sending them back."""
    shard, reused_posteriors = job
    features = shard.load_features(aligner.am.streams)
    batch = UtteranceBatch(features, shard.offsets, shard.graph)
    posteriors = reused_posteriors or _compute_posteriors(aligner, algorithm, shard, batch)
    search_score = np.nan if reused_posteriors else posteriors.search_score
    stats = EmStats({}, {}, posteriors.transition_counts, float(posteriors.weights.sum()), 0.0, search_score)
    for stream, (frames, _) in features.items():
        gmm = aligner.am.get_gmm(stream)
        columns = posteriors.select_stream(shard, stream)
        stats.gmm_stats[stream], log_likelihood = gmm.accumulate_stats(frames, *columns)
        stats.log_likelihood += log_likelihood
        if with_mllt:
            frame_indices, densities, weights = (column[::MLLT_FRAME_STRIDE] for column in columns)
            stats.mllt_stats[stream] = accumulate_mllt_stats(gmm, frames[frame_indices], densities, weights)
    return stats, None if reused_posteriors else posteriors


def _compute_posteriors(
    aligner: Aligner, algorithm: EmAlgorithm, shard: TrainingShard, batch: UtteranceBatch
) -> FramePosteriors:
    occupancy = shard.widen_beam(aligner).compute_occupancy(batch, viterbi=algorithm == "viterbi")
    state_densities = aligner.am.get_state_densities(shard.graph.contexts)
    rows = occupancy.units * state_densities.shape[1] + occupancy.states
    densities = state_densities.reshape(-1, len(STREAM_NAMES)).take(rows, axis=0)
    has_path = np.isfinite(occupancy.scores)
    failed_ids = tuple(compress(shard.utterance_ids, ~has_path))
    score = float(occupancy.scores[has_path].sum())
    frame_indices = occupancy.frame_indices.astype(np.int32)
    return FramePosteriors(frame_indices, densities, occupancy.weights, occupancy.transition_counts, score, failed_ids)


def _run_m_step(am: AcousticModel, stats: EmStats, variance_floor: float) -> AcousticModel:
    """Return the updated model. States and transitions without occupancy keep their parameters."""
    scorers = {
        stream: reestimate_gmm(am.get_gmm(stream), gmm_stats, variance_floor)
        for stream, gmm_stats in stats.gmm_stats.items()
    }
    counts = stats.transition_counts + TRANSITION_PRIOR * np.exp(am.transition_log_probs)
    log_probs = am.topology.estimate_log_probs(np.maximum(counts, MIN_TRANSITION_COUNT))
    return replace(am.with_scorers(scorers), transition_log_probs=log_probs)


def _update_mllt(result: EmResult, stats: EmStats) -> None:
    for stream, mllt_stats in stats.mllt_stats.items():
        transform = estimate_mllt(mllt_stats)
        gmm = result.am.get_gmm(stream)
        result.am = result.am.with_scorers({stream: replace(gmm, means=gmm.means @ transform)})
        previous = result.mllt_transforms.get(stream, np.eye(len(transform)))
        result.mllt_transforms = {**result.mllt_transforms, stream: (previous @ transform).astype(np.float32)}


def _mix_up(
    am: AcousticModel,
    initial_am: AcousticModel,
    stats: EmStats,
    gaussian_count: int,
    progress: float,
    settings: EmSettings,
    rng: np.random.Generator,
) -> AcousticModel:
    """Split Gaussians. Growth is geometric in `progress` (0 to 1), so most iterations have few Gaussians to score."""
    for stream, gmm_stats in stats.gmm_stats.items():
        gmm = am.get_gmm(stream)
        occupancies = gmm_stats[:, 0]
        density_occupancies = np.add.reduceat(occupancies, gmm.gaussian_offsets[:-1])
        final_sizes = allocate_gaussians(gaussian_count, density_occupancies, settings.power, settings.min_frames)
        initial_sizes = np.diff(initial_am.get_gmm(stream).gaussian_offsets)
        sizes = np.rint(initial_sizes * (final_sizes / initial_sizes) ** progress).astype(np.int64)
        am = am.with_scorers({stream: resize_gmm(gmm, occupancies, sizes, settings.min_frames / 4, rng)})
    return am


def _record_progress(result: EmResult, iteration: int, stats: EmStats) -> None:
    log_jacobian = sum(float(np.linalg.slogdet(matrix)[1]) for matrix in result.mllt_transforms.values())
    objective = stats.log_likelihood / stats.frame_count + log_jacobian
    score = stats.search_score / stats.frame_count + log_jacobian
    size = sum(map(len, stats.gmm_stats.values()))
    result.history.append({"iteration": iteration, "objective": objective, "search": score, "gaussians": size})
    log.debug("iteration %d: log-likelihood %.3f per frame, %d Gaussians", iteration, objective, size)
