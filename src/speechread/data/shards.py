"""Shards, the unit of work in training: consecutive utterances with their front-end output concatenated."""

import io
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from speechread.features.transforms import Features
from speechread.io.datadir import StreamName

TRAINING_SHARD_SIZE = 200  # utterances


@dataclass(frozen=True, kw_only=True)
class Shard:
    utterance_ids: tuple[str, ...]
    speakers: tuple[str, ...]  # of each utterance
    offsets: np.ndarray  # [utterances + 1]: utterance i has the frames offsets[i] to offsets[i + 1]
    frame_storage: dict[StreamName, np.ndarray | Path]  # float32 [frames, dims], in memory or in an .npy file
    confidence: dict[StreamName, np.ndarray]  # float16 [frames]
    projections: dict[StreamName, np.ndarray] = field(default_factory=dict)  # applied when the frames are loaded

    @classmethod
    def from_utterances(
        cls,
        ids: Sequence[str],
        speakers: Sequence[str],
        utterances: Sequence[Mapping[StreamName, Features]],
        **fields: Any,
    ) -> Self:
        """Return an in-memory shard of `utterances`, which all have the same streams. `fields` are a subclass's."""
        streams = {name: Features.concatenate(utterance[name] for utterance in utterances) for name in utterances[0]}
        first_stream = next(iter(streams))
        return cls(
            utterance_ids=tuple(ids),
            speakers=tuple(speakers),
            offsets=np.cumsum([0, *(len(utterance[first_stream].frames) for utterance in utterances)]),
            frame_storage={name: features.frames for name, features in streams.items()},
            confidence={name: features.confidence.astype(np.float16) for name, features in streams.items()},
            **fields,
        )

    def write_frames(self, directory: Path) -> Self:
        """Move the frames into `directory`, so that any worker can read them and memory use stays bounded."""
        paths = {stream: directory / f"{secrets.token_hex(8)}.npy" for stream in self.frame_storage}
        for stream, path in paths.items():
            np.save(buffer := io.BytesIO(), self.load_frames(stream))  # np.save to a path may not report a full disk
            path.write_bytes(buffer.getbuffer())
        return replace(self, frame_storage={**paths})

    def load_frames(self, stream: StreamName) -> np.ndarray:
        """Return the float32 [frames, dims] of `stream`, after its projection."""
        storage = self.frame_storage[stream]
        frames = np.asarray(np.load(storage, mmap_mode="c")) if isinstance(storage, Path) else storage
        return frames @ self.projections[stream] if stream in self.projections else frames

    def load_features(self, streams: Iterable[StreamName] = ()) -> dict[StreamName, Features]:
        """Return the concatenated features of `streams`, by default of all."""
        return {name: Features(self.load_frames(name), self.confidence[name]) for name in streams or self.frame_storage}

    def iter_utterances(self) -> Iterator[dict[StreamName, Features]]:
        """Yield each utterance's features [frames, dims], by stream."""
        streams = self.load_features()
        for start, end in pairwise(self.offsets.tolist()):
            yield {stream: features.select_frames(slice(start, end)) for stream, features in streams.items()}
