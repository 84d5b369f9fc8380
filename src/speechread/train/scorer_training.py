"""Training any scorer for each stream on existing alignments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scorer import Scorer
from speechread.data.augmented_examples import warn_augmentation_unavailable
from speechread.data.examples import Example, FeatureReader
from speechread.data.feature_cache import FEATURE_CACHE_DIRECTORY, CacheFile, FeatureCache
from speechread.data.frame_dataset import AlignedUtterance, FrameDataset
from speechread.data.shards import TRAINING_SHARD_SIZE
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.signals import AudioEntry, SignalEntry
from speechread.features.storage import read_signal_entries
from speechread.features.transforms import SubtractMean
from speechread.io.archive import ArkWriter, read_array
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import System
from speechread.parallel.executor import Executor, map_shards
from speechread.train.shards import load_aligned_features
from speechread.train.trainer import AlignmentTable, Trainer

TARGET_AUGMENTED_HOURS = 5.0  # of audio in the cached copies of a slow extractor, as far as COPY_COUNT_RANGE allows
COPY_COUNT_RANGE = (1, 9)
ENCODER_SHARD_SIZE = 50  # utterances, for a slow extractor

ScorerFitJob = tuple[Callable[[FrameDataset], Scorer], FrameDataset]  # a scorer's `fit` or `adapt`, and its argument


class _StoredUtterance(NamedTuple):
    """An aligned utterance on disk, so that memory does not grow with the corpus."""

    raw_features: FeatureReader
    densities_entry: str
    signal: SignalEntry | str | None  # audio is decoded once, into an archive, and then this is its scp entry
    cache_files: Sequence[CacheFile] = ()

    def read(self) -> AlignedUtterance:
        signal = read_array(self.signal) if isinstance(self.signal, str) else self.signal and self.signal.read()
        return AlignedUtterance(self.raw_features.read(), read_array(self.densities_entry), signal, self.cache_files)


def train_scorers(
    trainer: Trainer,
    data_directory: Path,
    sources: Mapping[StreamName, FeatureSource],
    alignments: AlignmentTable,
    scorers: Mapping[StreamName, Scorer],
    copy_count: int | None = None,
) -> System:
    """Fit each of `scorers` to the features of its stream in `sources`, for the utterances of `trainer`.

    The HMMs and trees are those of the system that made `alignments`; a stream that it lacks takes the other's tree.
    `copy_count` is the number of augmented copies that a slow extractor caches in `data_directory`.
    """
    am = alignments.system.am
    frame_shift = alignments.system.frame_shift
    front_ends = {stream: build_scorer_front_end(scorers[stream], sources[stream], frame_shift) for stream in sources}
    trees = {stream: am.trees.get(stream, am.trees[am.streams[0]]) for stream in sources}
    system = System(trainer.lang, front_ends, (replace(am, trees=trees, scorers={}, sat_scorers={}),))
    datasets = [_build_dataset(trainer, data_directory, alignments, system, stream, copy_count) for stream in sources]
    system, curves = fit_scorers(system, [(scorers[data.stream].fit, data) for data in datasets], trainer.executor)
    trainer.history = _merge_curves({stream: curve for stream, curve in curves.items() if curve})
    return system


def build_scorer_front_end(scorer: Scorer, source: FeatureSource, frame_shift: float) -> FrontEnd:
    """Return the front end from the features of `source` to the input of `scorer`, at `frame_shift` seconds."""
    return FrontEnd(source, (SubtractMean(),) if scorer.wants_cmn else ()).with_frame_shift(frame_shift)


def fit_scorers(
    system: System, jobs: Sequence[ScorerFitJob], executor: Executor
) -> tuple[System, dict[StreamName, list[float]]]:
    """Run `jobs` in parallel. Return `system` with the resulting scorers, and each stream's objective by epoch."""
    scorers = {}
    curves = {}
    for (_, data), (scorer, curve) in zip(jobs, executor.map(_run_fit_job, jobs, holds_gil=True), strict=True):
        scorers[data.stream] = scorer
        curves[data.stream] = curve
    return system.with_am(system.am.with_scorers(scorers)), curves


def _run_fit_job(job: ScorerFitJob) -> tuple[Scorer, list[float]]:
    fit, data = job
    return fit(data), data.objectives


def _build_dataset(
    trainer: Trainer,
    data_directory: Path,
    alignments: AlignmentTable,
    system: System,
    stream: StreamName,
    copy_count: int | None,
) -> FrameDataset:
    extractor = system.front_ends[stream].source.extractor
    signals = read_signal_entries(data_directory, extractor) if extractor else {}
    if not signals:
        warn_augmentation_unavailable(data_directory, stream)
    jobs = [(example, alignments.get_entry(example) or "", signals.get(example.id)) for example in trainer.examples]
    cache = None
    if signals and stream == "audio" and extractor and extractor.is_slow:
        cache = FeatureCache(extractor, data_directory.absolute() / FEATURE_CACHE_DIRECTORY)
        if copy_count is None:
            hours = sum(len(read_array(entry)) for _, entry, _ in jobs) * system.frame_shift / 3600
            copy_count = int(np.clip(round(TARGET_AUGMENTED_HOURS / hours), *COPY_COUNT_RANGE))
    shard_size = ENCODER_SHARD_SIZE if cache else TRAINING_SHARD_SIZE
    store_shard = partial(_store_utterances, system, stream, trainer.scratch_directory, cache, copy_count or 0)
    utterances = list(map_shards(trainer.executor, store_shard, jobs, shard_size, f"{stream} for training"))
    return FrameDataset(stream, system.front_ends[stream], system.am.trees[stream].num_densities, utterances)


def _store_utterances(
    system: System,
    stream: StreamName,
    scratch_directory: Path,
    cache: FeatureCache | None,
    copy_count: int,
    jobs: Sequence[tuple[Example, str, SignalEntry | None]],
) -> list[_StoredUtterance]:
    """Write each job's aligned densities, and either its audio samples or, with a `cache`, its cached features."""
    front_ends = {stream: system.front_ends[stream]}
    tree = system.am.trees[stream]
    cached = {}
    with ArkWriter(scratch_directory, "densities") as densities, ArkWriter(scratch_directory, "samples") as samples:
        for example, alignment_entry, signal in jobs:
            if isinstance(signal, AudioEntry) and not cache:
                samples.write(example.id, signal.read())
            elif isinstance(signal, AudioEntry) and cache and (files := cache.ensure_files(signal.read(), copy_count)):
                cached[example.id] = files
                example = replace(example, feature_entries={stream: files[0]})
            _, alignment = load_aligned_features(example, front_ends, alignment_entry)
            densities.write(example.id, alignment.get_densities(tree, STREAM_NAMES.index(stream)))
    utterances = []
    for example, _, signal in jobs:
        densities_entry = densities.scp_entries[example.id]
        if files := cached.get(example.id, []):
            utterances.append(_StoredUtterance(files[0], densities_entry, None, files))
        else:
            stored_signal = samples.scp_entries.get(example.id, signal)
            utterances.append(_StoredUtterance(example.feature_entries[stream], densities_entry, stored_signal))
    return utterances


def _merge_curves(curves: Mapping[StreamName, Sequence[float]]) -> list[dict[str, float]]:
    """Return a history row for each epoch of the longest curve. A shorter curve is resampled to that length."""
    row_count = max(map(len, curves.values()), default=0)
    rows = []
    for index in range(row_count):
        values: dict[str, float] = {stream: curve[index * len(curve) // row_count] for stream, curve in curves.items()}
        rows.append({"iteration": index + 1, "objective": sum(values.values()) / len(values), **values})
    return rows
