"""An on-disk cache of a slow extractor's features, and of those of a fixed number of augmented copies.

Files are named by hashes of the audio, the extractor and its code. A missing or damaged one is recomputed.
"""

import hashlib
import logging
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.data.augmentation import PerturbedFeatures, perturb_audio_strongly
from speechread.errors import InputError
from speechread.features.extractors import Extractor
from speechread.features.signals import SignalEntry
from speechread.features.transforms import Features
from speechread.io.files import write_atomically
from speechread.io.serialization import compute_fingerprint
from speechread.pipeline.code_digest import compute_code_digest
from speechread.pipeline.digests import compute_value_digest, serialize_settings

log = logging.getLogger(__name__)

FEATURE_CACHE_DIRECTORY = "feature-cache"  # in a data directory


class CacheFile(NamedTuple):
    path: Path

    def is_intact(self) -> bool:
        """Return whether the file exists and has all its arrays, with correct checksums."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                return len(archive.namelist()) == 3 and archive.testzip() is None
        except Exception:  # zipfile raises many unrelated types for a damaged header
            return False

    def read(self, dims: int | None = None) -> Features:
        return self.read_perturbed().raw_features

    def read_perturbed(self) -> PerturbedFeatures:
        with np.load(self.path) as npz:
            return PerturbedFeatures(Features(npz["frames"].astype(np.float32), npz["confidence"]), *npz["timing"])

    def write(self, perturbed: PerturbedFeatures) -> None:
        (frames, confidence), *timing = perturbed
        with write_atomically(self.path, run_hook=False) as temporary_path:
            np.savez(temporary_path, frames=frames.astype(np.float16), confidence=confidence, timing=timing)


@dataclass(frozen=True)
class FeatureCache:
    extractor: Extractor
    directory: Path

    @cached_property
    def _extractor_directory(self) -> Path:
        _, modules = serialize_settings(self.extractor, self.directory)  # those of its transforms too
        return self.directory / compute_value_digest(
            (compute_fingerprint(self.extractor), compute_code_digest(modules))
        )

    def ensure_files(self, samples: np.ndarray, copy_count: int = 0) -> list[CacheFile]:
        """Return the files of `samples` and `copy_count` augmented copies, writing missing ones; [] for muted audio."""
        digest = hashlib.sha256(samples.tobytes()).hexdigest()[:32]
        directory = self._extractor_directory / digest[:2]
        files = [CacheFile(directory / f"{digest}-{index}.npz") for index in range(1 + copy_count)]
        for index, file in enumerate(files):
            if file.is_intact():
                continue
            rng = np.random.default_rng([int(digest, 16), index])
            if index and (perturbed := perturb_audio_strongly(samples, self.extractor, rng)):
                file.write(perturbed)
            elif features := self.extractor.extract_features(samples):
                file.write(PerturbedFeatures(features))
            else:
                return []
        return files


class CachedEntry(NamedTuple):
    """A `FeatureReader` that reads through the cache."""

    signal_entry: SignalEntry
    cache: FeatureCache
    utterance_id: str

    def read(self, dims: int | None = None) -> Features:
        """Muted or unreadable audio gives a single frame with zero confidence."""
        try:
            samples = np.asarray(self.signal_entry.read())
        except InputError as error:
            reason = str(error)
        else:
            if files := self.cache.ensure_files(samples):
                return files[0].read()
            reason = "the audio is muted, or shorter than a frame"
        log.warning("%s: has no audio features: %s", self.utterance_id, reason)
        return Features(np.zeros((1, dims or 1), np.float32), np.zeros(1, np.float32))
