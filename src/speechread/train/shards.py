"""Building the shards of a training step: the front ends are applied once, and the transcripts are compiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from speechread.data.examples import Example
from speechread.data.shards import TRAINING_SHARD_SIZE, Shard
from speechread.errors import InputError
from speechread.features.extractors import STREAM_LENGTH_TOLERANCE
from speechread.features.front_end import FrontEnd
from speechread.features.storage import KALDI_FRAME_SHIFT
from speechread.features.transforms import Features
from speechread.io.archive import read_array
from speechread.io.datadir import StreamName
from speechread.lang.lang import Lang
from speechread.parallel.executor import Executor, split_into_shards
from speechread.search.aligner import Aligner, UtteranceBatch
from speechread.search.alignment import Alignment
from speechread.search.unit_graph import UnitGraph, build_transcript_unit_graph
from speechread.train.initialization import get_first_pronunciations

SECONDS_PER_PHONE = 0.1  # in fluent speech
LONG_PAUSE_SECONDS = 2.0  # per utterance; single sentences have less
MAX_BEAM_SCALE = 10.0


@dataclass(frozen=True, kw_only=True)
class TrainingShard(Shard):
    graph: UnitGraph  # the disjoint graphs of all transcripts
    phone_counts: tuple[int, ...] = ()  # of each transcript, if known

    @staticmethod
    def from_examples(
        lang: Lang, examples: Sequence[Example], utterances: Sequence[Mapping[StreamName, Features]]
    ) -> TrainingShard:
        """Return an in-memory shard of `examples`, whose front-end outputs are `utterances`."""
        ids = [example.id for example in examples]
        graph = build_transcript_unit_graph(lang, [example.words for example in examples])
        phone_counts = tuple(sum(map(len, get_first_pronunciations(lang, example.words))) for example in examples)
        fields = {"graph": graph, "phone_counts": phone_counts}
        return TrainingShard.from_utterances(ids, [example.speaker for example in examples], utterances, **fields)

    @property
    def pause_seconds(self) -> np.ndarray:
        """[utterances]: the time that the phones do not account for, at Kaldi's frame shift; 0 if it is unknown."""
        if not self.phone_counts:
            return np.zeros(len(self.utterance_ids))
        return np.diff(self.offsets) * KALDI_FRAME_SHIFT - np.array(self.phone_counts) * SECONDS_PER_PHONE

    def widen_beam(self, aligner: Aligner) -> Aligner:
        """Return `aligner` with its beam scaled for long pauses.

        While the correct path waits in a pause, a path that matches the next words to a noise can gain on it.
        """
        scale = np.clip(self.pause_seconds.mean() / LONG_PAUSE_SECONDS, 1, MAX_BEAM_SCALE)
        return replace(aligner, beam=aligner.beam * float(scale))

    def to_aligner_batch(self) -> UtteranceBatch:
        return UtteranceBatch(self.load_features(), self.offsets, self.graph)


def load_aligned_features(
    example: Example, front_ends: Mapping[StreamName, FrontEnd], scp_entry: str
) -> tuple[dict[StreamName, Features], Alignment]:
    """Return the features of `example` and the alignment at `scp_entry`, which may come from the other stream.

    The features are padded or truncated to the alignment's length.
    """
    alignment = Alignment(read_array(scp_entry))
    frame_count = len(alignment.labels)
    streams = example.compute_features(front_ends)
    tolerance = round(STREAM_LENGTH_TOLERANCE / next(iter(front_ends.values())).frame_shift)
    if list(streams) == ["audio"] and len(streams["audio"].frames) > frame_count + tolerance:
        mismatch = f"the alignment has {frame_count} frames but '{example.id}' has {len(streams['audio'].frames)}"
        raise InputError(f"{scp_entry}: {mismatch}; align this data again")
    return {name: features.pad_or_truncate(frame_count, tolerance) for name, features in streams.items()}, alignment


def build_training_shards(
    lang: Lang,
    examples: Sequence[Example],
    front_ends: Mapping[StreamName, FrontEnd],
    alignment_entries: Mapping[str, str] | None,
    scratch_directory: Path,
    executor: Executor,
) -> tuple[list[TrainingShard], list[Alignment]]:
    """Apply `front_ends` to `examples`, and return shards whose frames are stored in `scratch_directory`.

    With `alignment_entries`, which maps example ids to scp entries, also return each shard's alignment.
    """
    jobs = [
        (chunk, [alignment_entries[example.id] for example in chunk] if alignment_entries else None)
        for chunk in split_into_shards(examples, TRAINING_SHARD_SIZE)
    ]
    results = list(executor.map(partial(_build_shard, lang, front_ends, scratch_directory), jobs, holds_gil=True))
    return [shard for shard, _ in results], [alignment for _, alignment in results if alignment]


def _build_shard(
    lang: Lang,
    front_ends: Mapping[StreamName, FrontEnd],
    scratch_directory: Path,
    job: tuple[Sequence[Example], list[str] | None],
) -> tuple[TrainingShard, Alignment | None]:
    examples, scp_entries = job
    shard_alignment = None
    if scp_entries:
        pairs = zip(examples, scp_entries, strict=True)
        aligned = [load_aligned_features(example, front_ends, scp_entry) for example, scp_entry in pairs]
        utterances = [features for features, _ in aligned]
        shard_alignment = Alignment(np.concatenate([alignment.labels for _, alignment in aligned]))
    else:
        utterances = [example.compute_features(front_ends) for example in examples]
    return TrainingShard.from_examples(lang, examples, utterances).write_frames(scratch_directory), shard_alignment
