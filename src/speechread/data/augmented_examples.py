"""Augmented copies of examples, computed from their audio or their mouth crops."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path

from speechread.data.augmentation import DistortedEntry, Distortion
from speechread.data.examples import Example, replace_feature_entries
from speechread.data.on_the_fly_features import OnTheFlyEntry
from speechread.features.front_end import FeatureSource
from speechread.features.storage import FeatureEntry, read_signal_entries
from speechread.io.archive import ArkWriter
from speechread.io.datadir import StreamName
from speechread.parallel.executor import Executor, split_into_shards

log = logging.getLogger(__name__)

UTTERANCES_PER_TASK = 250


def warn_augmentation_unavailable(data_directory: Path, stream: StreamName) -> None:
    """Warn that `data_directory` has no extractor for `stream`, so its features cannot be augmented."""
    augmentation = "added noise" if stream == "audio" else "crop jitter"
    log.warning(
        f"%s: the {stream} features are precomputed, so they get no {augmentation}, which makes a model robust; "
        "register their extractor as a plug-in to enable it (docs/plug-ins.md)",
        data_directory,
    )


def distort_examples(
    examples: Sequence[Example], stream: StreamName, source: FeatureSource, distortion: Distortion
) -> list[Example]:
    """Return those of `examples` that have a signal for `stream`, with `distortion` applied before extraction."""
    if not (extractor := source.extractor):
        return []
    read_signals = cache(partial(read_signal_entries, extractor=extractor))
    distorted = []
    for example in (example for example in examples if stream in example.feature_entries):
        signals = read_signals(example.data_directory)
        if signal := signals.get(example.id) or (signals.get(example.original_id) if stream == "video" else None):
            distorted.append(example.with_entry(stream, DistortedEntry(signal, extractor, distortion, example.id)))
    return distorted


def make_jitter_copies(examples: Sequence[Example], copy_count: int) -> list[Example]:
    """Return `copy_count` copies of `examples` under new ids, for `jitter_video_of_copies` to augment."""
    suffixes = [f"-jitter{index}" for index in range(1, copy_count + 1)]
    return [replace(example, id=example.id + suffix) for suffix in suffixes for example in examples]


def limit_copies(examples: Sequence[Example], max_count: int) -> list[Example]:
    """Return the first `max_count` of the `examples` with each original id."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [example for example in examples if next(counters[example.original_id]) < max_count]


def jitter_video_of_copies(
    examples: Sequence[Example], source: FeatureSource, scratch_directory: Path, executor: Executor
) -> list[Example]:
    """Return `examples` with each copy's crops jittered independently. The features go into `scratch_directory`."""
    copies = [example for example in examples if example.original_id != example.id]
    jittered = {example.id: example for example in distort_examples(copies, "video", source, "jitter")}
    if copies and not jittered:
        warn_augmentation_unavailable(copies[0].data_directory, "video")
    examples = [jittered.get(example.id, example) for example in examples]
    return precompute_video_features(examples, scratch_directory, executor)


def precompute_video_features(examples: Sequence[Example], directory: Path, executor: Executor) -> list[Example]:
    """Return `examples` with video features that would be extracted on every read stored in `directory` instead."""
    lazy_types = OnTheFlyEntry, DistortedEntry
    pending = [example for example in examples if isinstance(example.feature_entries.get("video"), lazy_types)]
    shards = split_into_shards(pending, UTTERANCES_PER_TASK)
    results = executor.map(partial(_write_video_features, directory), shards, holds_gil=True)
    return replace_feature_entries(examples, "video", dict(item for entries in results for item in entries.items()))


def _write_video_features(directory: Path, examples: Sequence[Example]) -> dict[str, FeatureEntry]:
    with ArkWriter(directory, "feats") as frame_ark, ArkWriter(directory, "confidence") as confidence_ark:
        for example in examples:
            features = example.feature_entries["video"].read()
            frame_ark.write(example.id, features.frames)
            confidence_ark.write(example.id, features.confidence)
    return {key: FeatureEntry(entry, confidence_ark.scp_entries[key]) for key, entry in frame_ark.scp_entries.items()}
