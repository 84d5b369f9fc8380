"""The tokens of one stream, whose features are computed once for all the models that have the same front end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from speechread.data.examples import FeatureReader
from speechread.data.on_the_fly_features import OnTheFlyEntry
from speechread.errors import InputError
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.io.serialization import compute_fingerprint

MAX_FEATURE_VALUES = 1 << 27  # segmental GPD visits the tokens in any order, so one model's tokens are held in memory
MAX_CACHED_VALUES = 1 << 25


@dataclass(frozen=True)
class Tokens:
    """A selection of the tokens of a corpus. Within a process, all selections share one feature cache."""

    entries: Sequence[FeatureReader | Features | None]  # of the whole corpus; None where a token lacks the stream
    words: np.ndarray  # the reference word of each entry
    indices: np.ndarray  # of the selected entries
    name: str  # for error messages
    cache_fraction: float = 1.0  # of MAX_CACHED_VALUES, if the process holds several corpora
    _cache: dict[str, dict[int, Features]] = field(default_factory=dict)  # by front-end fingerprint and entry index

    @staticmethod
    def from_entries(
        entries: Sequence[FeatureReader | Features | None], words: Sequence[str], name: str = ""
    ) -> Tokens:
        """Select all of `entries` that are not None. Each is the raw features of a token, or their reader."""
        return Tokens(entries, np.array(words), np.flatnonzero([entry is not None for entry in entries]), name)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, selection: np.ndarray | slice) -> Tokens:
        return replace(self, indices=self.indices[selection])

    @property
    def references(self) -> list[str]:
        return self.words[self.indices].tolist()

    def compute_features(self, front_end: FrontEnd) -> list[Features]:
        """Return the output of `front_end` for each token. Callers must not modify it."""
        cached_count = sum(token.frames.size for tokens in self._cache.values() for token in tokens.values())
        if cached_count > self.cache_fraction * MAX_CACHED_VALUES:
            self._cache.clear()
        raw_front_end = FrontEnd(front_end.source)
        inputs, outputs = (self._cache.setdefault(compute_fingerprint(key), {}) for key in (raw_front_end, front_end))
        value_count = 0
        for index in self.indices.tolist():
            if index not in inputs:
                inputs[index] = self._read_entry(index, front_end.source)
            if (value_count := value_count + inputs[index].frames.size) > MAX_FEATURE_VALUES:
                limit = f"{4 * MAX_FEATURE_VALUES >> 20} MB of features for one set of word models"
                raise InputError(f"{self.name}: past the limit of {limit}; use fewer tokens, or train phone models")
            if index not in outputs:
                outputs[index] = front_end(inputs[index])
        return [outputs[index] for index in self.indices.tolist()]

    def _read_entry(self, index: int, source: FeatureSource) -> Features:
        """Return the raw features of an entry. Unless they are stored, the model's own `source` extracts them."""
        entry = self.entries[index]
        assert entry is not None
        if isinstance(entry, OnTheFlyEntry) and source.extractor:
            entry = entry._replace(extractor=source.extractor)
        return entry if isinstance(entry, Features) else entry.read()
