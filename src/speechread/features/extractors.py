"""The extractor interface: from audio samples or mouth crops to a stream's raw features and their confidences."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.errors import InputError
from speechread.features.audio.spectra import Framing
from speechread.features.transforms import Features, Transform, interpolate_features, pad_edges
from speechread.features.video.crops import MouthCrops
from speechread.io.datadir import StreamName
from speechread.plugins import Plugin

STREAM_LENGTH_TOLERANCE = 0.1  # seconds by which the streams of a clip commonly differ in length
ENERGY_SMOOTHING_SECONDS = 0.01  # this and the two contexts are on each side of a frame
NOISE_FLOOR_CONTEXT_SECONDS = 0.3
PEAK_CONTEXT_SECONDS = 1.5
FULL_CONFIDENCE_SNR_DB = 50.0
MIN_AUDIO_CONFIDENCE = 0.01

Signal = Any  # float32 samples at an AudioExtractor's sample_rate, or a VideoExtractor's MouthCrops


class Extractor(Plugin):
    """Subclass AudioExtractor or VideoExtractor. Any of the attributes here may be made a `setting`."""

    plugin_type = "extractors"
    stream: ClassVar[StreamName]
    frame_shift: float  # seconds between the frames of `extract_features`
    sample_rate: int = 16000  # of the input of an AudioExtractor
    colour: bool = False  # whether a VideoExtractor receives RGB crops
    is_slow: bool = False  # if so, an AudioExtractor's features are cached, as are a few augmented copies
    is_encoder: bool = False  # a pretrained speech encoder, which is robust to new speakers and has its own calibration

    def fit(self, signals: Iterable[Signal]) -> Self:
        """Return a copy with its parameters estimated from `signals`, some hundreds of training utterances."""
        return self

    def compute(self, signal: Signal, /) -> np.ndarray:
        """Return [frames, dims]: one row per `frame_shift` seconds of audio, or one row per crop."""
        raise NotImplementedError

    def extract_features(self, signal: Signal) -> Features | None:
        """Return one frame per `frame_shift` seconds from time zero, or None if `signal` has no usable content."""
        raise NotImplementedError

    def has_output_dims(self, signal: Signal, dims: int) -> bool:
        """Return whether the test input `signal` gives frames of `dims` values. Called when a model is loaded."""
        features = self.extract_features(signal)
        return features is not None and features.frames.shape[1] == dims

    def check_available(self) -> None:
        """Fetch resources that the model file does not hold, or raise InputError. Called before jobs are started."""

    def _compute_checked(self, signal: Signal) -> np.ndarray:
        frames = np.asarray(self.compute(signal), np.float32)
        if frames.ndim != 2 or not np.isfinite(frames).all():
            raise InputError(f"{type(self).__name__}.compute must return finite [frames, dims]; got {frames.shape}")
        return frames


class AudioExtractor(Extractor):
    stream = "audio"
    frame_shift = 0.01

    def extract_features(self, signal: np.ndarray) -> Features | None:
        """Return None if `signal` is shorter than a frame, or only digital silence."""
        framing = self if isinstance(self, Framing) else Framing(self.sample_rate, frame_shift=self.frame_shift)
        energies = framing.compute_energies(signal)
        is_silent = framing.find_digital_silence(energies)
        if is_silent.all() or not len(frames := self._compute_checked(signal)):
            return None
        if abs(len(frames) - len(energies)) > 2 + STREAM_LENGTH_TOLERANCE / self.frame_shift:
            actual = f"{len(frames)} rows for {len(signal) / self.sample_rate:.2f} s of audio"
            raise InputError(f"{type(self).__name__}.compute returned {actual}; expected one per {self.frame_shift} s")
        confidence = _compute_audio_confidence(energies, is_silent, self.frame_shift)
        return Features(frames, confidence.take(np.arange(len(frames)), mode="clip"))


def _compute_audio_confidence(energies: np.ndarray, is_silent: np.ndarray, frame_shift: float) -> np.ndarray:
    """Return float32 [frames]: the local peak level over the local noise floor, relative to FULL_CONFIDENCE_SNR_DB.

    This SNR estimate follows non-stationary noise. Digital silence may be a pause or a dropout, and gets the minimum.
    """

    def stack_context(values: np.ndarray, seconds: float) -> np.ndarray:
        return sliding_window_view(pad_edges(values, round(seconds / frame_shift)), len(values))  # [context, frames]

    indexes = np.arange(len(energies))
    energies = np.interp(indexes, indexes[~is_silent], energies[~is_silent])
    level_db = 10 * np.log10(stack_context(energies, ENERGY_SMOOTHING_SECONDS).mean(axis=0))
    peak_db = stack_context(level_db, PEAK_CONTEXT_SECONDS).max(axis=0)
    snr_db = peak_db - stack_context(level_db, NOISE_FLOOR_CONTEXT_SECONDS).min(axis=0)
    return np.clip(snr_db * ~is_silent / FULL_CONFIDENCE_SNR_DB, MIN_AUDIO_CONFIDENCE, 1).astype(np.float32)


class VideoExtractor(Extractor):
    stream = "video"
    frame_shift = 0.04

    def extract_features(self, signal: MouthCrops) -> Features | None:
        """Return None if no frame of `signal` shows a mouth."""
        times = signal.times
        has_mouth = signal.confidence > 0
        if not has_mouth.any():
            return None
        if len(frames := self._compute_checked(signal)) != len(times):
            raise InputError(f"{type(self).__name__}.compute returned {len(frames)} rows for {len(times)} crops")
        crop_interval = float(np.median(np.diff(times))) if len(times) > 1 else self.frame_shift
        output_times = np.arange(max(round((times[-1] + crop_interval) / self.frame_shift), 1)) * self.frame_shift
        visible_features = Features(frames, signal.confidence).select_frames(has_mouth)
        frames = interpolate_features(visible_features, times[has_mouth], output_times).frames
        nearest_indexes = np.rint(np.interp(output_times, times, np.arange(len(times)))).astype(np.intp)
        has_crop = np.abs(times[nearest_indexes] - output_times) <= max(crop_interval, STREAM_LENGTH_TOLERANCE)
        return Features(frames, signal.confidence[nearest_indexes] * has_crop)


@dataclass(frozen=True)
class Transformed(Extractor):
    """An extractor followed by transforms that keep its frame rate."""

    extractor: Extractor
    transforms: tuple[Transform, ...]

    def __post_init__(self) -> None:
        for name in ("stream", "frame_shift", "sample_rate", "colour", "is_slow", "is_encoder"):
            object.__setattr__(self, name, getattr(self.extractor, name))

    def describe(self) -> str:
        return " + ".join(plugin.describe() for plugin in (self.extractor, *self.transforms))

    def check_available(self) -> None:
        self.extractor.check_available()

    def fit(self, signals: Iterable[Signal]) -> Self:
        """Fit the components in order. `signals` is iterated once for each one that has parameters."""
        fitted = replace(self, extractor=self.extractor.fit(signals), transforms=())
        for transform in self.transforms:
            inputs = filter(None, map(fitted.extract_features, signals))
            fitted = replace(fitted, transforms=(*fitted.transforms, transform.fit(inputs)))
        return fitted

    def extract_features(self, signal: Signal) -> Features | None:
        features = self.extractor.extract_features(signal)
        for transform in self.transforms:
            features = features and transform(features)
        return features
