"""Plug-ins of a third-party package, which counts as installed when this directory is on sys.path."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import dctn

from speechread import AudioExtractor, Fusion, Transform, VideoExtractor, setting


@dataclass(frozen=True)
class Bands(AudioExtractor):
    """Log energies in even bands, at a sample rate and frame shift that no built-in extractor uses."""

    sample_rate = 8000
    frame_shift = 0.016
    count: int = setting(16, "Number of bands.", minimum=1)

    def compute(self, samples):
        frames = np.lib.stride_tricks.sliding_window_view(samples, 256)[::128] * np.hanning(256)
        power = np.abs(np.fft.rfft(frames)[:, 1:]) ** 2
        return np.log(power.reshape(len(frames), self.count, -1).sum(axis=2) + 1e-8)


@dataclass(frozen=True)
class OwnDct(VideoExtractor):
    def compute(self, crops):
        return dctn(crops.images.astype(float), axes=(1, 2), norm="ortho")[:, :16, :16].reshape(len(crops.images), -1)


@dataclass(frozen=True)
class Redness(VideoExtractor):
    """The mean of red minus blue, followed by the DCT of the green channel."""

    colour = True

    def compute(self, crops):
        red, green, blue = np.moveaxis(crops.images.astype(float), 3, 0)
        shapes = dctn(green, axes=(1, 2), norm="ortho")[:, :8, :8].reshape(len(green), -1)
        return np.c_[(red - blue).mean(axis=(1, 2)), shapes]


@dataclass(frozen=True)
class Standardize(Transform):
    deviations: np.ndarray | None = None

    def fit(self, utterances):
        return replace(self, deviations=np.concatenate([features.frames for features in utterances]).std(axis=0))

    def __call__(self, features):
        return features._replace(frames=features.frames / self.deviations)


@dataclass(frozen=True)
class BySnr(Fusion):
    floor: float = setting(0.0, "Minimum audio weight.", minimum=0, maximum=1)

    def candidates(self):
        return [BySnr(floor) for floor in (0.1, 0.3, 0.5)]

    def audio_weights(self, utterance):
        return np.clip(2 * utterance.features["audio"].confidence, self.floor, 0.9)
