"""The input of search: each stream's log-likelihoods by frame and density, and the weights that combine them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from speechread.acoustic import simd
from speechread.acoustic.gmm import (
    MAX_ABS_LOG_LIKELIHOOD,
    DiagonalGmm,
    PackedGmm,
    compute_block_log_likelihoods,
    pack_simd_blocks,
)
from speechread.acoustic.scorer import Scorer
from speechread.acoustic.simd import SIMD_WIDTH
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.kernels import inlined, kernel, prevent_inlining, subroutine, to_contiguous, to_intp, to_uint32


class StreamScores(NamedTuple):
    """One utterance's log-likelihoods in one stream. A GMM fills `table` on demand, one block of frames at a time."""

    num_frames: int
    table: np.ndarray  # float32 [blocks, densities, SIMD_WIDTH]
    is_scored: np.ndarray  # bool [blocks, densities]
    frame_blocks: np.ndarray  # float32 [blocks, dims, SIMD_WIDTH]
    gmm: PackedGmm
    posterior_buffer: np.ndarray

    def compute_matrix(self, stride: int = 1) -> np.ndarray:
        """Return the [frames, densities] log-likelihoods of every `stride`-th frame."""
        fill_score_table(self)
        blocks, lanes = np.divmod(np.arange(0, self.num_frames, stride), SIMD_WIDTH)
        return self.table[blocks, :, lanes]

    def score_alignment(self, densities: np.ndarray) -> np.ndarray:
        """Return the [frames] log-likelihoods of each frame under its entry in `densities` [frames]."""
        log_likelihoods = np.empty(len(densities))
        _gather_scores(self, to_contiguous(densities, np.int32), log_likelihoods)
        return log_likelihoods

    def compute_density_blocks(self, densities: np.ndarray) -> np.ndarray:
        """Score `densities` at every frame, and return table[:, densities]."""
        for density in densities:
            self.score_alignment(np.full(self.num_frames, density))
        return self.table[:, densities]


class MultiStreamScores(NamedTuple):
    """A state's score is the sum over streams of frame weight * phone weight * log-likelihood."""

    audio: StreamScores
    video: StreamScores
    frame_weights: np.ndarray  # float32 [frames, 2]; a stream is never read where its weight is 0
    phone_weights: np.ndarray  # float32 [base phones, 2]
    start_frame: int = 0  # the frame of the streams at which frame_weights begins


_EMPTY_TABLE = np.zeros((0, 0), np.float32)
_EMPTY_GMM_FIELDS = pack_simd_blocks(_EMPTY_TABLE), PackedGmm(_EMPTY_TABLE, np.zeros(1, np.int64)), _EMPTY_TABLE


def make_stream_scores(table: np.ndarray) -> StreamScores:
    """Wrap the precomputed log-likelihoods `table` [frames, densities]."""
    blocks = np.nan_to_num(pack_simd_blocks(table), copy=False)
    blocks.clip(-MAX_ABS_LOG_LIKELIHOOD, MAX_ABS_LOG_LIKELIHOOD, out=blocks)
    return StreamScores(len(table), blocks, np.ones(blocks.shape[:2], bool), *_EMPTY_GMM_FIELDS)


_ABSENT_STREAM = make_stream_scores(_EMPTY_TABLE)


def score_stream(scorer: Scorer, frames: np.ndarray, offsets: np.ndarray | None = None) -> StreamScores:
    """Score `frames` [frames, dims]: one utterance, or several that are concatenated at `offsets` [utterances + 1]."""
    if not isinstance(scorer, DiagonalGmm):
        utterances = [frames] if offsets is None else np.split(frames, offsets[1:-1])
        tables = [np.asarray(scorer.log_likelihoods(utterance)) for utterance in utterances]
        return make_stream_scores(np.concatenate(tables) if len(tables) > 1 else tables[0])
    blocks = pack_simd_blocks(scorer.prepare_frames(frames))
    table = np.empty((len(blocks), scorer.num_densities, SIMD_WIDTH), np.float32)
    is_scored = np.zeros(table.shape[:2], bool)
    return StreamScores(len(frames), table, is_scored, blocks, scorer.packed, scorer.allocate_posterior_buffer())


def combine_stream_scores(
    streams: Mapping[StreamName, StreamScores], frame_weights: np.ndarray, phone_weights: np.ndarray
) -> MultiStreamScores:
    """Combine `streams` under `frame_weights`, [2] or [frames, 2], and `phone_weights` [base phones, 2]."""
    (frame_count,) = {stream.num_frames for stream in streams.values()}
    weights = np.empty((frame_count, 2), np.float32)
    weights[:] = frame_weights * np.array([name in streams for name in STREAM_NAMES])
    audio, video = (streams.get(name, _ABSENT_STREAM) for name in STREAM_NAMES)
    return MultiStreamScores(audio, video, weights, to_contiguous(phone_weights, np.float32))


@subroutine
def _score_block(stream: StreamScores, block: int, density: int) -> None:
    prevent_inlining()
    values = compute_block_log_likelihoods(stream.gmm, density, stream.frame_blocks[block], stream.posterior_buffer)
    simd.store(stream.table[block], density * SIMD_WIDTH, values)
    stream.is_scored[block, density] = True


@inlined
def get_log_likelihood(stream: StreamScores, frame: int, density: int) -> float:
    """Return log p(`frame` | `density`), after scoring the frame's block if necessary."""
    block = to_uint32(frame // SIMD_WIDTH)
    if not stream.is_scored[block, to_uint32(density)]:
        _score_block(stream, to_intp(block), density)
    return stream.table[block, to_uint32(density), to_uint32(frame % SIMD_WIDTH)]


@inlined
def compute_state_score(scores: MultiStreamScores, frame: int, state: np.ndarray) -> np.float32:
    """Return the weighted score at `frame` of `state` [3]: its audio density, video density and base phone."""
    total = np.float32(0)
    phone = to_uint32(state[2])
    if scores.frame_weights[frame, 0] != 0:
        weight = scores.frame_weights[frame, 0] * scores.phone_weights[phone, 0]
        total += weight * get_log_likelihood(scores.audio, scores.start_frame + frame, to_intp(state[0]))
    if scores.frame_weights[frame, 1] != 0:
        weight = scores.frame_weights[frame, 1] * scores.phone_weights[phone, 1]
        total += weight * get_log_likelihood(scores.video, scores.start_frame + frame, to_intp(state[1]))
    return total


@kernel
def fill_score_table(stream: StreamScores) -> None:
    """Score every density at every frame of `stream`."""
    for density in range(stream.table.shape[1]):
        for frame in range(0, stream.num_frames, SIMD_WIDTH):
            get_log_likelihood(stream, frame, density)


@kernel
def _gather_scores(stream: StreamScores, densities: np.ndarray, log_likelihoods: np.ndarray) -> None:
    for frame in range(len(densities)):
        log_likelihoods[frame] = get_log_likelihood(stream, frame, to_intp(densities[frame]))
