"""Operations on the scores of all states, in units that are comparable across scorers and noise levels."""

import math
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import pack_simd_blocks
from speechread.acoustic.scores import MultiStreamScores, StreamScores

POSTERIOR_TEMPERATURE = 0.2  # in units of the contrast


class StatePosteriors(NamedTuple):
    """Frame-by-frame posteriors of the context-independent states, without a search."""

    probabilities: np.ndarray  # [frames, states]
    contrast: float  # the mean of the best state's score less the median state's

    @staticmethod
    def from_scores(table: np.ndarray, is_present: np.ndarray) -> StatePosteriors:
        """Normalise `table` [frames, states]. The contrast is that of the frames where `is_present` [frames]."""
        table = table - table.max(axis=1, keepdims=True)
        contrast = -float(np.median(table, axis=1) @ is_present) / max(is_present.sum(), 1) + 1e-6
        odds = np.exp(table / np.float32(POSTERIOR_TEMPERATURE * contrast))
        return StatePosteriors(odds / odds.sum(axis=1, keepdims=True), contrast)

    @property
    def sharpness(self) -> np.ndarray:
        """[frames]: the sum of the squared posteriors, whose inverse is the effective number of competing states."""
        return np.square(self.probabilities).sum(axis=1)

    def count_competing_states(self, weights: np.ndarray) -> float:
        """Return the geometric mean of the effective number of competing states, under `weights` [frames]."""
        return math.exp(-np.average(np.log(self.sharpness), weights=weights))


def boost_states(scores: MultiStreamScores, states: np.ndarray, bonus: np.ndarray) -> MultiStreamScores:
    """Return a copy of `scores` in which all `states` have the best of their scores plus `bonus` [frames].

    Both streams are boosted, as their weights sum to 1.
    """

    def boost_stream(stream: StreamScores, densities: np.ndarray) -> StreamScores:
        if not stream.num_frames:
            return stream
        best_scores = stream.compute_density_blocks(densities).max(axis=1, keepdims=True)
        table = stream.table.copy()
        table[:, densities] = best_scores + pack_simd_blocks(bonus[:, None])
        return stream._replace(table=table, is_scored=stream.is_scored.copy())

    return scores._replace(
        audio=boost_stream(scores.audio, np.unique(states[..., 0])),
        video=boost_stream(scores.video, np.unique(states[..., 1])),
    )
