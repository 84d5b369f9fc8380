"""The scorer plug-in: from a stream's frames to a log-likelihood for each density (tied state) of its tree."""

from typing import ClassVar, Self

import numpy as np

from speechread.data.frame_dataset import FrameDataset
from speechread.errors import InputError
from speechread.io.validation import MAX_STORED_MAGNITUDE
from speechread.plugins import Plugin


class Scorer(Plugin):
    plugin_type = "scorers"
    wants_cmn: ClassVar[bool] = True  # whether the front end subtracts each utterance's mean

    def fit(self, data: FrameDataset) -> Self:
        """Return a copy that is trained on `data`."""
        raise InputError(f"the scorer {type(self).__name__} does not implement fit, so train-scorer cannot train it")

    def adapt(self, data: FrameDataset) -> Self:
        """Return a copy that is adapted to `data`, a few utterances of a new speaker."""
        raise InputError(f"a model with the scorer {type(self).__name__} cannot be adapted; train it again")

    def log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """Return [frames, densities] for one utterance's float32 `frames` [frames, dims], up to a constant a frame."""
        raise NotImplementedError

    def is_compatible(self, frames: np.ndarray, num_densities: int) -> bool:
        """Whether `frames` [frames, dims] get finite scores for `num_densities`. Checked when a model is loaded."""
        scores = np.asarray(self.log_likelihoods(frames))
        return scores.shape == (len(frames), num_densities) and bool(np.abs(scores).max() < MAX_STORED_MAGNITUDE)
