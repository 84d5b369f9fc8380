"""A scorer's training data: one stream's frames and their aligned densities, augmented anew in every epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from speechread.data.augmentation import PerturbedFeatures, jitter_crops, perturb_audio, perturb_video_features
from speechread.data.feature_cache import CacheFile
from speechread.features.extractors import Signal
from speechread.features.front_end import FrontEnd
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName

UNLABELLED = -1
CMN_ERROR_STD = 0.5  # of the multiple of one video frame that is added to all, to simulate an error in the mean


class AlignedUtterance(NamedTuple):
    """One stream of one utterance."""

    raw_features: Features
    densities: np.ndarray  # [frames], at the front end's frame rate
    signal: Signal = None  # the audio samples or the crops; None for precomputed features
    cache_files: Sequence[CacheFile] = ()  # replace `signal` for a slow extractor; each epoch draws one

    def read(self) -> AlignedUtterance:
        return self


class AlignedUtteranceReader(Protocol):
    """An aligned utterance, in memory or on disk."""

    def read(self) -> AlignedUtterance: ...


@dataclass(frozen=True)
class FrameDataset:
    stream: StreamName
    front_end: FrontEnd
    num_densities: int
    utterances: Sequence[AlignedUtteranceReader]
    objectives: list[float] = field(default_factory=list)  # a scorer may append one per epoch, for the report

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each utterance, shuffled and augmented: float32 [frames, dims], densities [frames] or UNLABELLED."""
        for index in rng.permutation(len(self.utterances)):
            yield self._augment_utterance(self.utterances[index].read(), rng)

    def sample(self, max_count: int = 200) -> list[np.ndarray]:
        """Return the unaugmented frames [frames, dims] of up to `max_count` evenly spaced utterances."""
        utterances = self.utterances[:: len(self.utterances) // max_count + 1]
        return [self.front_end(utterance.read().raw_features).frames for utterance in utterances]

    def log_priors(self) -> np.ndarray:
        """Return the float32 [densities] log priors, which convert log-posteriors to scaled log-likelihoods."""
        counts = np.ones(self.num_densities)
        for utterance in self.utterances:
            counts += np.bincount(utterance.read().densities, minlength=self.num_densities)
        return np.log(counts / counts.sum()).astype(np.float32)

    def _augment_utterance(
        self, utterance: AlignedUtterance, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        raw_features, densities, signal, cache_files = utterance
        extractor = None if signal is None else self.front_end.source.extractor
        perturbed = None
        if self.stream == "video":
            jittered = extractor.extract_features(jitter_crops(signal, rng)) if extractor else None
            perturbed = perturb_video_features(jittered or raw_features, self.front_end.source.frame_shift, rng)
        elif cache_files:
            perturbed = cache_files[int(rng.integers(len(cache_files)))].read_perturbed()
        elif extractor:
            perturbed = perturb_audio(signal, extractor, rng)
        raw_features, start_time, speed = perturbed or PerturbedFeatures(raw_features)
        frames, confidence = self.front_end(raw_features)
        if self.stream == "video":
            frames = frames + rng.normal(0, CMN_ERROR_STD) * frames[rng.integers(len(frames))]
        indices = np.rint(start_time / self.front_end.frame_shift + speed * np.arange(len(frames))).astype(np.intp)
        has_label = (confidence > 0) & (indices < len(densities))
        return frames, np.where(has_label, densities.take(indices, mode="clip"), UNLABELLED).astype(np.int64)
