"""Diagonal-covariance Gaussian mixtures: their likelihoods, posteriors and training statistics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from speechread.acoustic import simd
from speechread.acoustic.scorer import Scorer
from speechread.acoustic.simd import SIMD_WIDTH
from speechread.io.serialization import stored_as
from speechread.io.validation import require_offsets, require_shape, require_valid
from speechread.kernels import inlined, kernel, to_contiguous, to_intp, to_uint32

POSTERIOR_PRUNE_THRESHOLD = 1e-4
MIN_VARIANCE = 1e-12
MAX_ABS_LOG_LIKELIHOOD = 1e9  # per frame; after a larger value, later frames would be lost to rounding


class PackedGmm(NamedTuple):
    """A Gaussian's row is a constant, then a scale and a shift for each dimension, such that
    -log(weight * density(x)) = constant + sum((scale * x + shift) ** 2)."""

    parameters: np.ndarray  # float32 [gaussians, 1 + 2 * dims]
    gaussian_offsets: np.ndarray  # int64 [densities + 1]


@stored_as(gaussian_offsets="first")
@dataclass(frozen=True)
class DiagonalGmm(Scorer):
    """One mixture per density of a stream. Density d has the Gaussians from gaussian_offsets[d] to the next offset."""

    weights: np.ndarray  # [gaussians]
    means: np.ndarray  # [gaussians, dims]
    variances: np.ndarray  # [gaussians, dims]
    gaussian_offsets: np.ndarray  # int64 [densities + 1]

    @staticmethod
    def from_single_gaussians(means: np.ndarray, variances: np.ndarray) -> DiagonalGmm:
        """Return a model with one Gaussian per density, from `means` and `variances` [densities, dims]."""
        return DiagonalGmm(np.ones(len(means)), means, variances, np.arange(len(means) + 1))

    @property
    def num_densities(self) -> int:
        return len(self.gaussian_offsets) - 1

    @property
    def dims(self) -> int:
        return int(self.means.shape[1])

    @cached_property
    def gaussian_to_density(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_densities), np.diff(self.gaussian_offsets))

    @cached_property
    def packed(self) -> PackedGmm:
        variances = self.variances.astype(np.float32)
        rows = np.empty((len(variances), 1 + 2 * self.dims), np.float32)
        rows[:, 0] = 0.5 * np.log(2 * np.pi * variances).sum(axis=1) - np.log(self.weights)
        rows[:, 1::2] = scales = np.sqrt(0.5 / variances)
        rows[:, 2::2] = -self.means * scales
        return PackedGmm(rows, to_contiguous(self.gaussian_offsets, np.int64))

    @cached_property
    def max_mixture_size(self) -> int:
        return int(np.diff(self.gaussian_offsets).max())

    def shift_means(self, shifts: np.ndarray) -> DiagonalGmm:
        """Return a copy in which each density's Gaussians are moved by its row of `shifts` [densities, dims]."""
        return replace(self, means=self.means + shifts.astype(np.float32)[self.gaussian_to_density])

    def validate(self) -> None:
        require_shape(self.weights, (len(self.weights),), "weights")
        require_offsets(self.gaussian_offsets, self.num_densities, len(self.weights), "gaussian_offsets")
        require_valid(np.diff(self.gaussian_offsets).min() > 0, "a mixture has 0 Gaussians; expected >= 1")
        for name, array in ("means", self.means), ("variances", self.variances):
            require_shape(array, (len(self.weights), self.dims), name)
            require_valid(array.dtype.kind == "f", f"{name} has dtype {array.dtype}; expected floats")
        require_valid(self.weights.min() > 0, f"weights must be > 0, got {self.weights.min()}")
        min_variance = self.variances.min()
        require_valid(min_variance >= MIN_VARIANCE, f"variances must be >= {MIN_VARIANCE}, got {min_variance}")

    def is_compatible(self, frames: np.ndarray, num_densities: int) -> bool:
        return (self.dims, self.num_densities) == (frames.shape[1], num_densities)

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """Return the [frames, densities] log-likelihoods of `frames` [frames, dims]. Search scores lazily instead."""
        frame_blocks = pack_simd_blocks(self.prepare_frames(frames))
        table = np.empty((len(frame_blocks), self.num_densities, SIMD_WIDTH), np.float32)
        _score_all_blocks(self.packed, frame_blocks, self.allocate_posterior_buffer(), table)
        return table.transpose(0, 2, 1).reshape(-1, self.num_densities)[: len(frames)]

    def allocate_posterior_buffer(self) -> np.ndarray:
        """Return the `posterior_buffer` that `compute_block_log_likelihoods` needs."""
        return np.empty((self.max_mixture_size + 1, SIMD_WIDTH), np.float32)

    def prepare_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return `frames` [frames, dims] as contiguous float32, after checking their dimension."""
        require_valid(frames.shape[1] == self.dims, f"frames has {frames.shape[1]} dimensions; expected {self.dims}")
        return to_contiguous(frames, np.float32)

    def accumulate_stats(
        self, frames: np.ndarray, frame_indices: np.ndarray, densities: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Assign frames[frame_indices[i]], with weights[i], to the Gaussians of densities[i] by their posteriors.

        Returns each Gaussian's count, sum and sum of squares [gaussians, 1 + 2 * dims], and the total log-likelihood.
        """
        stats = np.zeros((len(self.weights), 1 + 2 * self.dims))
        pairs = self._sort_pairs(frames, frame_indices, densities)
        return stats, _accumulate_stats(pairs, to_contiguous(weights, np.float32), stats)

    def compute_posteriors(self, frames: np.ndarray, densities: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return parallel arrays of frame indices, Gaussians and pruned posteriors, for frames[i] in densities[i]."""
        posteriors = np.zeros((len(frames), self.max_mixture_size), np.float32)
        _fill_posteriors(self._sort_pairs(frames, np.arange(len(frames)), densities), posteriors)
        rows, components = np.nonzero(posteriors > POSTERIOR_PRUNE_THRESHOLD)
        return rows, self.gaussian_offsets[densities[rows]] + components, posteriors[rows, components]

    def _sort_pairs(self, frames: np.ndarray, frame_indices: np.ndarray, densities: np.ndarray) -> _FrameDensityPairs:
        sort_keys = densities.astype(np.min_scalar_type(self.num_densities))  # up to 16 bits, numpy uses radix sort
        return _FrameDensityPairs(
            gmm=self.packed,
            frames=self.prepare_frames(frames),
            frame_indices=to_contiguous(frame_indices, np.int32),
            densities=to_contiguous(densities, np.int32),
            order=np.argsort(sort_keys, kind="stable"),
            block=simd.allocate_aligned(self.dims),
            posterior_buffer=self.allocate_posterior_buffer(),
        )


class _FrameDensityPairs(NamedTuple):
    gmm: PackedGmm
    frames: np.ndarray
    frame_indices: np.ndarray  # [pairs]
    densities: np.ndarray  # [pairs]
    order: np.ndarray  # sorts the pairs by density
    block: np.ndarray  # scratch [dims, SIMD_WIDTH]
    posterior_buffer: np.ndarray


def pack_simd_blocks(table: np.ndarray) -> np.ndarray:
    """Return `table` [frames, columns] as float32 [blocks, columns, SIMD_WIDTH], with the last block zero-padded."""
    full_count, remainder = divmod(len(table), SIMD_WIDTH)
    full_rows, last_rows = np.split(table, [full_count * SIMD_WIDTH])
    blocks = simd.allocate_aligned(full_count + bool(remainder), table.shape[1])
    blocks[:full_count] = full_rows.reshape(full_count, SIMD_WIDTH, table.shape[1]).transpose(0, 2, 1)
    blocks[full_count:, :, :remainder] = last_rows.T
    return blocks


@inlined
def copy_frame_to_lane(frame: np.ndarray, block: np.ndarray, lane: int) -> None:
    """Copy `frame` [dims] into column `lane` of `block` [dims, SIMD_WIDTH]."""
    for dim in range(len(frame)):
        block[dim, to_uint32(lane)] = frame[dim]


@inlined
def _add_squared_deviation(total: Any, row: np.ndarray, block: np.ndarray, dim: int) -> Any:
    """Return the SIMD vector `total` plus the term of `dim` in the cost of the Gaussian `row` of a `PackedGmm`."""
    scale = simd.broadcast(row[1 + 2 * dim])
    shift = simd.broadcast(row[2 + 2 * dim])
    deviation = simd.multiply_add(simd.load(block, dim * SIMD_WIDTH), scale, shift)
    return simd.multiply_add(deviation, deviation, total)


@inlined
def compute_block_log_likelihoods(gmm: PackedGmm, density: int, block: np.ndarray, posterior_buffer: np.ndarray) -> Any:
    """Return the SIMD vector of log p(frame | `density`) for the frames in `block` [dims, SIMD_WIDTH].

    Afterwards, posterior_buffer[k] / posterior_buffer[-1] is the posterior of the mixture's component k.
    """
    first_gaussian = gmm.gaussian_offsets[density]
    component_count = gmm.gaussian_offsets[density + 1] - first_gaussian
    min_costs = simd.broadcast(np.inf)
    for component in range(component_count):
        row = gmm.parameters[first_gaussian + component]
        # With three accumulators, no addition depends on the previous one.
        sum_a = simd.broadcast(row[0])
        sum_b = sum_c = simd.broadcast(0)
        for index in range(len(block) // 3):
            sum_a = _add_squared_deviation(sum_a, row, block, 3 * index)
            sum_b = _add_squared_deviation(sum_b, row, block, 3 * index + 1)
            sum_c = _add_squared_deviation(sum_c, row, block, 3 * index + 2)
        for dim in range(len(block) // 3 * 3, len(block)):
            sum_a, sum_b, sum_c = sum_b, sum_c, _add_squared_deviation(sum_a, row, block, dim)
        costs = simd.minimum(simd.add(simd.add(sum_a, sum_b), sum_c), simd.broadcast(MAX_ABS_LOG_LIKELIHOOD))
        simd.store(posterior_buffer, component * SIMD_WIDTH, costs)
        min_costs = simd.minimum(min_costs, costs)
    total = simd.broadcast(0)
    for component in range(component_count):
        likelihoods = simd.exp(simd.subtract(min_costs, simd.load(posterior_buffer, component * SIMD_WIDTH)))
        simd.store(posterior_buffer, component * SIMD_WIDTH, likelihoods)
        total = simd.add(total, likelihoods)
    simd.store(posterior_buffer, posterior_buffer.size - SIMD_WIDTH, total)
    return simd.subtract(simd.log(total), min_costs)


@kernel
def _score_all_blocks(gmm: PackedGmm, blocks: np.ndarray, posterior_buffer: np.ndarray, table: np.ndarray) -> None:
    for density in range(table.shape[1]):
        for index in range(len(blocks)):
            values = compute_block_log_likelihoods(gmm, density, blocks[index], posterior_buffer)
            simd.store(table[index], density * SIMD_WIDTH, values)


@inlined
def _score_next_pairs(pairs: _FrameDensityPairs, start: int) -> tuple[int, int]:
    """Score up to one block of pairs with the same density, from order[`start`]. Return the density and their count.

    Row 0 of `pairs.block` receives their log-likelihoods.
    """
    order = pairs.order
    density = to_intp(pairs.densities[order[start]])
    count = to_intp(0)
    while count < min(SIMD_WIDTH, len(order) - start) and pairs.densities[order[start + count]] == density:
        copy_frame_to_lane(pairs.frames[pairs.frame_indices[order[start + count]]], pairs.block, count)
        count += 1
    simd.store(pairs.block, 0, compute_block_log_likelihoods(pairs.gmm, density, pairs.block, pairs.posterior_buffer))
    return density, count


@kernel
def _accumulate_stats(pairs: _FrameDensityPairs, weights: np.ndarray, stats: np.ndarray) -> float:
    offsets = pairs.gmm.gaussian_offsets
    likelihoods = pairs.posterior_buffer
    dims = pairs.frames.shape[1]
    start = to_intp(0)
    log_likelihood = 0.0
    while start < len(pairs.order):
        density, count = _score_next_pairs(pairs, start)
        for lane in range(count):
            pair = pairs.order[start + lane]
            total = likelihoods[-1, lane]
            log_likelihood += weights[pair] * pairs.block[0, lane]
            for component in range(offsets[density + 1] - offsets[density]):
                if likelihoods[component, lane] > POSTERIOR_PRUNE_THRESHOLD * total:
                    posterior = np.float64(weights[pair] * likelihoods[component, lane] / total)
                    frame = pairs.frames[pairs.frame_indices[pair]]
                    row = stats[offsets[density] + component]
                    sums = row[1:]
                    squares = row[1 + dims :]
                    row[0] += posterior
                    for dim in range(dims):
                        sums[dim] += posterior * frame[dim]
                        squares[dim] += posterior * frame[dim] * frame[dim]
        start += count
    return log_likelihood


@kernel
def _fill_posteriors(pairs: _FrameDensityPairs, posteriors: np.ndarray) -> None:
    offsets = pairs.gmm.gaussian_offsets
    likelihoods = pairs.posterior_buffer
    start = to_intp(0)
    while start < len(pairs.order):
        density, count = _score_next_pairs(pairs, start)
        for lane in range(count):
            for component in range(offsets[density + 1] - offsets[density]):
                posteriors[pairs.order[start + lane], component] = likelihoods[component, lane] / likelihoods[-1, lane]
        start += count
