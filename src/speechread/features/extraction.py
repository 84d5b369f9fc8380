"""Parallel extraction of raw features for whole data directories."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from speechread.errors import InputError
from speechread.features.audio.noise import add_noise
from speechread.features.extractors import Extractor, Signal, Transformed
from speechread.features.signals import AudioEntry, SignalEntry
from speechread.features.storage import read_optional_table, read_signal_entries, write_feature_source
from speechread.features.transforms import Features
from speechread.io.archive import ArkWriter, remove_unused_arks, write_scp
from speechread.io.datadir import Utterance, get_stream_dir, read_data_dir
from speechread.io.tables import write_table
from speechread.parallel.executor import Executor, report_progress, split_into_shards
from speechread.settings import get_setting_values

log = logging.getLogger(__name__)

EXTRACTION_SHARD_SIZE = 250
MAX_FIT_UTTERANCES = 500
ARCHIVE_STEMS = ("feats", "confidence")  # in the order of the fields of Features

_Result = tuple[Path, str, Features | str]  # feature directory, utterance id, and features or the reason for skipping
_Tables = defaultdict[tuple[Path, str], dict[str, str]]  # by feature directory and by archive stem or "skipped"


def fit_extractor(extractor: Extractor, data_directory: Path) -> Extractor:
    """Return `extractor` fitted to up to MAX_FIT_UTTERANCES training utterances of `data_directory`."""
    utt2set = read_optional_table(data_directory / "utt2set")
    all_entries = read_signal_entries(data_directory, extractor)
    entries = [entry for key, entry in all_entries.items() if utt2set.get(key, "train") == "train"]
    try:
        return extractor.fit(_TrainingSignals(entries))
    except _NoSignalsError:
        raise InputError(f"{data_directory}: has no audio or no mouths/ to fit the extractor to") from None


def refit_extractor(extractor: Extractor, entries: Sequence[SignalEntry]) -> Extractor:
    """Discard the parameters of the fitted `extractor`, and fit it to up to MAX_FIT_UTTERANCES of `entries`."""
    return _reset_parameters(extractor).fit(_TrainingSignals(entries))


def is_trainable(extractor: Extractor) -> bool:
    """Return whether fitting `extractor` reads the training signals."""
    try:
        refit_extractor(extractor, [])
    except _NoSignalsError:
        return True
    return False


def _reset_parameters(plugin: Any) -> Any:
    if isinstance(plugin, Transformed):
        return Transformed(_reset_parameters(plugin.extractor), tuple(map(_reset_parameters, plugin.transforms)))
    return type(plugin)(**get_setting_values(plugin))


class _NoSignalsError(Exception):
    """An extractor's `fit` requested a signal, and there is none."""


@dataclass
class _TrainingSignals:
    """A re-iterable, even sample of the readable signals of `entries`, which are decoded on every pass."""

    entries: Sequence[SignalEntry]

    def __iter__(self) -> Iterator[Signal]:
        if not self.entries:
            raise _NoSignalsError
        for entry in self.entries[:: len(self.entries) // MAX_FIT_UTTERANCES + 1]:
            with suppress(InputError):  # extraction reports it
                yield entry.read()


def extract_audio_features(data_directories: Sequence[Path], extractor: Extractor, executor: Executor) -> None:
    """Write DATA/feats.scp. Each audio segment is decoded once, however many directories are noisy copies of it."""
    jobs_by_segment = defaultdict(list)
    for directory in data_directories:
        for utterance in read_data_dir(directory):
            jobs_by_segment[utterance.audio, utterance.start, utterance.end].append((directory, utterance))
    shards = split_into_shards(list(jobs_by_segment.values()), EXTRACTION_SHARD_SIZE)
    tables = _run_shards(partial(_extract_audio_segment, extractor), shards, executor, "audio features")
    for directory in data_directories:
        _write_tables(directory, tables, extractor)


def extract_video_features(data_directory: Path, extractor: Extractor, executor: Executor) -> None:
    """Write DATA/lips/feats.scp from the crops in DATA/mouths."""
    skip_reasons = read_optional_table(data_directory / "mouths" / "skipped")
    sources = skip_reasons | read_signal_entries(data_directory, extractor)
    directory = get_stream_dir(data_directory, "video")
    jobs = [(directory, utt.id, sources.get(utt.id, "has no crops")) for utt in read_data_dir(data_directory)]
    shards = split_into_shards(jobs, EXTRACTION_SHARD_SIZE)
    tables = _run_shards(partial(_extract_video_utterance, extractor), shards, executor, "video features")
    _write_tables(directory, tables, extractor, data_directory / "mouths")


def _extract_audio_segment(extractor: Extractor, copies: list[tuple[Path, Utterance]]) -> list[_Result]:
    entry = AudioEntry(copies[0][1], extractor.sample_rate)
    try:
        samples = entry.read_clean()
    except InputError as error:
        return [(directory, utterance.id, str(error)) for directory, utterance in copies]
    features_by_noise = {
        noise: extractor.extract_features(add_noise(samples, entry.sample_rate, noise) if noise else samples)
        for noise in {utterance.noise for _, utterance in copies}  # the camera views of an utterance share their noise
    }
    reason = f"{entry.utterance.audio}: the audio is muted, or shorter than a frame"
    return [(directory, utterance.id, features_by_noise[utterance.noise] or reason) for directory, utterance in copies]


def _extract_video_utterance(extractor: Extractor, job: tuple[Path, str, SignalEntry | str]) -> list[_Result]:
    directory, key, source = job
    result = source if isinstance(source, str) else extractor.extract_features(source.read())
    return [(directory, key, result or "no frame shows a mouth")]


def _run_shards(extract: Callable[..., list[_Result]], shards: Sequence, executor: Executor, label: str) -> _Tables:
    tables: _Tables = defaultdict(dict)
    results = executor.map(partial(_write_shard, extract), shards, holds_gil=True)
    for shard_tables in report_progress(results, len(shards), label):
        for table_key, table in shard_tables.items():
            tables[table_key].update(table)
    return tables


def _write_shard(extract: Callable[..., list[_Result]], jobs: Iterable) -> _Tables:
    """Write the features of `jobs` into one archive per feature directory and stem."""
    writers: dict[tuple[Path, str], ArkWriter] = {}
    tables: _Tables = defaultdict(dict)
    with ExitStack() as stack:
        for directory, key, result in (result for job in jobs for result in extract(job)):
            if isinstance(result, str):
                tables[directory, "skipped"][key] = " ".join(result.split())
                continue
            for stem, array in zip(ARCHIVE_STEMS, result, strict=True):
                if (directory, stem) not in writers:
                    writers[directory, stem] = stack.enter_context(ArkWriter(directory / "ark", stem))
                writers[directory, stem].write(key, array)
    return tables | {table_key: writer.scp_entries for table_key, writer in writers.items()}


def _write_tables(directory: Path, tables: _Tables, extractor: Extractor, mouths_directory: Path | None = None) -> None:
    skip_reasons = tables[directory, "skipped"]
    if not tables[directory, "feats"]:
        raise InputError(f"{directory}: no utterance gave features; first error: {next(iter(skip_reasons.values()))}")
    if not (directory / "utt2noise").exists():  # a noisy copy would only repeat the warnings of its original
        for key, reason in skip_reasons.items():
            log.warning("%s: skipped %s: %s", directory, key, reason)
    (directory / "feats.scp").unlink(missing_ok=True)  # written last, so that its presence marks a complete directory
    write_feature_source(directory, extractor, mouths_directory)
    write_table(directory / "skipped", skip_reasons)
    write_scp(directory / "confidence.scp", tables[directory, "confidence"])
    write_scp(directory / "feats.scp", tables[directory, "feats"])
    for stem in ARCHIVE_STEMS:
        remove_unused_arks(directory / "ark", stem, tables[directory, stem])
