"""Transforms from a stream's raw features to the frames that a model scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.io.validation import require_valid
from speechread.plugins import Plugin
from speechread.settings import setting


class Features(NamedTuple):
    """One stream of one utterance, evenly spaced in time from its start."""

    frames: np.ndarray  # float32 [frames, dims]
    confidence: np.ndarray  # float32 [frames] up to 1; 0 where the stream is missing and the frame is only padding

    @staticmethod
    def concatenate(segments: Iterable[Features]) -> Features:
        """Concatenate `segments` in time."""
        return Features(*map(np.concatenate, zip(*segments, strict=True)))

    def select_frames(self, indexes: np.ndarray | slice) -> Features:
        """Return the frames at `indexes`: an index array, a mask or a slice."""
        return Features(self.frames[indexes], self.confidence[indexes])

    def pad_or_truncate(self, length: int, tolerance: int = 0) -> Features:
        """Return `length` frames. Padding repeats the last frame, with confidence 0 after `tolerance` frames."""
        if length == len(self.frames):
            return self
        resized = self.select_frames(np.minimum(np.arange(length), len(self.frames) - 1))
        resized.confidence[len(self.frames) + tolerance :] = 0
        return resized


class Transform(Plugin):
    plugin_type = "transforms"

    def fit(self, utterances: Iterable[Features]) -> Self:
        """Return a copy with its parameters estimated from some hundreds of training `utterances`."""
        return self

    def __call__(self, features: Features, /) -> Features:
        raise NotImplementedError


@dataclass(frozen=True)
class SubtractMean(Transform):
    """Mean normalisation over the frames of the utterance that are not missing."""

    share: float = setting(1.0, "Fraction to subtract: a short word's mean is discriminative.", minimum=0, maximum=1)

    def __call__(self, features: Features) -> Features:
        mask = (features.confidence > 0).astype(np.float32)
        mean = mask @ features.frames / max(float(mask.sum()), 1)
        return features._replace(frames=features.frames - self.share * mean)


def compute_cmvn_stats(features: Features) -> np.ndarray:
    """Return [3, dims]: the count, sum and sum of squares of the frames that are not missing."""
    frames = features.frames[features.confidence > 0].astype(float)
    return np.stack([np.full(frames.shape[1], len(frames)), frames.sum(axis=0), np.einsum("td,td->d", frames, frames)])


@dataclass(frozen=True)
class Cmvn(Transform):
    """Mean and variance normalisation: per speaker as a front end's first transform, and elsewhere per utterance.

    Frames are scaled to `typical_variance`, which is also the prior of the variance estimate.
    """

    prior_frames: float = setting(300.0, "Weight of the prior variance, in frames.", minimum=1)
    typical_variance: np.ndarray | None = None  # [dims]
    statistics: np.ndarray | None = None  # the speaker's `compute_cmvn_stats`, once available

    def fit(self, utterances: Iterable[Features]) -> Self:
        counts, sums, squares = np.array([compute_cmvn_stats(features) for features in utterances]).transpose(1, 0, 2)
        scatter = squares - sums**2 / np.maximum(counts, 1)
        variance = scatter.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        return replace(self, typical_variance=np.maximum(variance, 1e-12))

    def __call__(self, features: Features) -> Features:
        counts, sums, squares = compute_cmvn_stats(features) if self.statistics is None else self.statistics
        prior_variance = self.typical_variance
        assert prior_variance is not None
        mean = sums / np.maximum(counts, 1)
        scatter = np.maximum(squares - counts * mean**2, 0)
        scale = np.sqrt(prior_variance * (counts + self.prior_frames) / (scatter + self.prior_frames * prior_variance))
        return features._replace(frames=(features.frames - mean.astype(np.float32)) * scale.astype(np.float32))

    def validate(self) -> None:
        variance = self.typical_variance
        is_valid = variance is not None and variance.ndim == 1 and variance.min() > 0 and self.statistics is None
        require_valid(is_valid, "a stored Cmvn must have a positive vector as typical_variance, and no statistics")


@dataclass(frozen=True)
class Deltas(Transform):
    """Append regression coefficients over `window` frames on each side, recursively up to `order`."""

    order: int = setting(2, "Highest order of the deltas.", minimum=0, maximum=8)
    window: int = setting(2, "Context frames on each side.", minimum=1, maximum=256)

    def __call__(self, features: Features) -> Features:
        offsets = np.arange(-self.window, self.window + 1, dtype=np.float32)
        weights = offsets / (offsets @ offsets)
        derivatives = [features.frames]
        for _ in range(self.order):
            padded = pad_edges(derivatives[-1], self.window)
            terms = (weight * padded[start:][: len(features.frames)] for start, weight in enumerate(weights) if weight)
            derivatives.append(np.asarray(sum(terms)))
        return features._replace(frames=np.hstack(derivatives))


@dataclass(frozen=True)
class Splice(Transform):
    """Concatenate each frame with `context` frames on each side."""

    context: int = setting(1, "Context frames on each side.", minimum=0, maximum=256)

    def __call__(self, features: Features) -> Features:
        dims = features.frames.shape[1]
        windows = sliding_window_view(pad_edges(features.frames, self.context).ravel(), (2 * self.context + 1) * dims)
        return features._replace(frames=windows[::dims].copy())


@dataclass(frozen=True)
class Select(Transform):
    columns: np.ndarray

    def __call__(self, features: Features) -> Features:
        return features._replace(frames=features.frames[:, self.columns])


@dataclass(frozen=True)
class Project(Transform):
    matrix: np.ndarray  # float32 [input dims, output dims]

    def __call__(self, features: Features) -> Features:
        return features._replace(frames=features.frames @ self.matrix)


@dataclass(frozen=True)
class Shift(Transform):
    offset: np.ndarray  # float32 [dims]

    def __call__(self, features: Features) -> Features:
        return features._replace(frames=features.frames + self.offset)

    def validate(self) -> None:
        require_valid(self.offset.ndim == 1, f"Shift.offset has shape {self.offset.shape}; expected a vector")


@dataclass(frozen=True)
class Trim(Transform):
    """For frames that start with log energy: subtract its peak, and drop leading and trailing low-energy frames."""

    decibels: float = setting(40.0, "Threshold below the peak energy, in dB.", minimum=1e-6)

    def __call__(self, features: Features) -> Features:
        frames = features.frames.copy()
        frames[:, 0] -= frames[:, 0].max()
        loud_indexes = np.flatnonzero(frames[:, 0] > -self.decibels * np.log(10) / 10)
        return features._replace(frames=frames).select_frames(slice(loud_indexes[0], loud_indexes[-1] + 1))


@dataclass(frozen=True)
class Stretch(Transform):
    """Repeat frames evenly if there are fewer than the states of a word's HMM."""

    length: int = setting(1, "Minimum number of frames.", minimum=1, maximum=256)

    def __call__(self, features: Features) -> Features:
        if len(features.frames) >= self.length:
            return features
        return features.select_frames(np.arange(self.length) * len(features.frames) // self.length)


@dataclass(frozen=True)
class Interpolate(Transform):
    """Change the frame shift by linear interpolation."""

    from_shift: float
    to_shift: float

    def validate(self) -> None:
        require_frame_shift(self.to_shift, "Interpolate.to_shift")

    def __call__(self, features: Features) -> Features:
        input_times = np.arange(len(features.frames)) * self.from_shift
        output_length = max(round(len(features.frames) * self.from_shift / self.to_shift), 1)
        return interpolate_features(features, input_times, np.arange(output_length) * self.to_shift)


def require_frame_shift(frame_shift: float, name: str) -> None:
    require_valid(0.0005 <= frame_shift <= 10, f"{name} must be 0.0005 to 10 seconds, got {frame_shift}")


def interpolate_features(features: Features, input_times: np.ndarray, output_times: np.ndarray) -> Features:
    """Resample `features` from `input_times` to `output_times`: frames linearly, confidences by nearest neighbour."""
    positions = np.interp(output_times, input_times, np.arange(len(input_times)))
    left_indexes = positions.astype(np.intp)
    fractions = (positions - left_indexes).astype(np.float32)[:, None]
    frames = features.frames[left_indexes]
    frames += fractions * (features.frames[np.minimum(left_indexes + 1, len(input_times) - 1)] - frames)
    return Features(frames, features.confidence[np.rint(positions).astype(np.intp)])


def pad_edges(frames: np.ndarray, width: int) -> np.ndarray:
    """Repeat the first and the last of `frames` `width` times."""
    return frames.take(np.arange(-width, len(frames) + width), axis=0, mode="clip")
