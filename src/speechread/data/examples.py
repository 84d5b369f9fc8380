"""Examples: the utterances of a data directory, each with readers of its raw features."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from speechread.data.feature_cache import FEATURE_CACHE_DIRECTORY, CachedEntry, FeatureCache
from speechread.data.on_the_fly_features import OnTheFlyEntry, needs_video_extraction
from speechread.errors import InputError
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource, FrontEnd, apply_front_ends
from speechread.features.speaker_stats import UNKNOWN_SPEAKER, SpeakerStats
from speechread.features.storage import (
    list_feature_files,
    read_feature_entries,
    read_feature_source,
    read_signal_entries,
    read_utt2uniq,
)
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName, WordTimes, get_stream_dir, list_table_paths, read_data_dir

OPTIONAL_AUDIO_TABLES = ("segments", "utt2noise")


class FeatureReader(Protocol):
    """Reads the raw features [frames, dims] of one stream of one utterance."""

    def read(self, dims: int | None = None) -> Features: ...


@dataclass(frozen=True)
class Example:
    id: str
    original_id: str  # of the utterance that this is an augmented copy of; otherwise equal to `id`
    speaker: str
    words: tuple[str, ...]
    feature_entries: Mapping[StreamName, FeatureReader]  # omits streams without features
    data_directory: Path
    speaker_stats: SpeakerStats = UNKNOWN_SPEAKER
    word_times: WordTimes = ()

    def read_raw_features(self, front_ends: Mapping[StreamName, FrontEnd]) -> dict[StreamName, Features]:
        """Return the raw features [frames, dims] of each stream of `front_ends` that the example has."""
        entries = self.feature_entries
        return {name: entries[name].read(front_ends[name].source.dims) for name in front_ends if name in entries}

    def compute_features(self, front_ends: Mapping[StreamName, FrontEnd]) -> dict[StreamName, Features]:
        """Return the output [frames, dims] of `front_ends`, adapted to the example's speaker."""
        return apply_front_ends(self.speaker_stats.adapt_front_ends(front_ends), self.read_raw_features(front_ends))

    def with_entry(self, stream: StreamName, entry: FeatureReader) -> Example:
        return replace(self, feature_entries={**self.feature_entries, stream: entry})


def list_example_files(directories: Sequence[Path], streams: Collection[StreamName]) -> tuple[list[Path], list[Path]]:
    """Return the required and the optional input files for reading `streams` of the data `directories`.

    For `read_examples_for_front_ends`, pass the mapping of front ends as `streams`.
    """
    is_audio_cached = isinstance(streams, Mapping) and _get_slow_extractor(streams) is not None
    stored_streams = [stream for stream in streams if stream != "audio" or not is_audio_cached]
    stream_directories = [get_stream_dir(directory, stream) for directory in directories for stream in stored_streams]
    required = [directory / name for directory in directories for name in ("text", "utt2spk")]
    optional = [directory / name for directory in directories for name in ("utt2uniq", "utt2times")]
    optional += [path for directory in stream_directories for path in list_feature_files(directory)]
    for directory in directories if is_audio_cached else ():
        required.append(directory / "wav.scp")
        optional += [path for path in list_table_paths(directory) if path.name in OPTIONAL_AUDIO_TABLES]
    return required + [directory / "feats.scp" for directory in stream_directories], optional


def read_examples(data_directory: Path, streams: Iterable[StreamName]) -> list[Example]:
    """Return every utterance of `data_directory`. A noisy copy without video features shares those of its original."""
    tables = {stream: read_feature_entries(get_stream_dir(data_directory, stream)) for stream in streams}
    original_ids = read_utt2uniq(data_directory)
    absolute_path = data_directory.absolute()
    examples = []
    for utterance in read_data_dir(data_directory):
        original_id = original_ids.get(utterance.id, utterance.id)
        entries = {}
        for stream, table in tables.items():
            if entry := table.get(utterance.id) or (table.get(original_id) if stream == "video" else None):
                entries[stream] = entry
        fields = utterance.id, original_id, utterance.speaker, utterance.words, entries, absolute_path
        examples.append(Example(*fields, word_times=utterance.word_times))
    return examples


def read_examples_for_front_ends(data_directory: Path, front_ends: Mapping[StreamName, FrontEnd]) -> list[Example]:
    """Return every utterance of `data_directory`, with the raw features and CMVN statistics that `front_ends` need.

    A slow audio extractor's features are not read from feats.scp, but extracted on first use and cached.
    """
    slow_extractor = _get_slow_extractor(front_ends)
    stored = {stream: front_ends[stream] for stream in front_ends if stream != "audio" or not slow_extractor}
    check_feature_compatibility(data_directory, stored)
    examples = read_examples(data_directory, stored)
    if "video" in stored:
        examples = attach_video_features(stored["video"].source, examples, data_directory)
    examples = attach_cmvn_stats(examples, get_cmvn_sources(stored))
    return attach_cached_audio(examples, data_directory, slow_extractor) if slow_extractor else examples


def _get_slow_extractor(front_ends: Mapping[StreamName, FrontEnd]) -> Extractor | None:
    extractor = front_ends["audio"].source.extractor if "audio" in front_ends else None
    return extractor if extractor and extractor.is_slow else None


def sample_examples(examples: Sequence[Example], max_count: int) -> list[Example]:
    """Return up to `max_count` of `examples` in order. They are drawn at random, as a stride may match the copies'."""
    indices = np.random.default_rng(0).permutation(len(examples))[:max_count]
    return [examples[index] for index in np.sort(indices)]


def replace_feature_entries(
    examples: Sequence[Example], stream: StreamName, entries: Mapping[str, FeatureReader]
) -> list[Example]:
    """Return `examples`, where those whose id is in `entries` read `stream` from there."""
    return [
        example.with_entry(stream, entries[example.id]) if example.id in entries else example for example in examples
    ]


def attach_video_features(source: FeatureSource, examples: Sequence[Example], data_directory: Path) -> list[Example]:
    """Make `examples` extract the features of `source` from the crops, if `data_directory` stores other ones."""
    if not needs_video_extraction(data_directory, source):
        return list(examples)
    assert source.extractor is not None
    signals = read_signal_entries(data_directory, source.extractor)
    entries = {key: OnTheFlyEntry(signal, source.extractor) for key, signal in signals.items()}
    return replace_feature_entries(examples, "video", entries)


def attach_cached_audio(examples: Sequence[Example], data_directory: Path, extractor: Extractor) -> list[Example]:
    """Make `examples` read the audio features of `extractor` through the feature cache of `data_directory`."""
    extractor.check_available()
    if not (signals := read_signal_entries(data_directory, extractor)):
        raise InputError(f"{data_directory}: has no wav.scp, from which the model extracts its audio features")
    cache = FeatureCache(extractor, data_directory.absolute() / FEATURE_CACHE_DIRECTORY)
    return replace_feature_entries(examples, "audio", {key: CachedEntry(signals[key], cache, key) for key in signals})


def get_cmvn_sources(front_ends: Mapping[StreamName, FrontEnd]) -> dict[StreamName, FeatureSource]:
    """Return the sources of those `front_ends` that apply per-speaker CMVN."""
    return {stream: front_end.source for stream, front_end in front_ends.items() if front_end.has_speaker_cmvn}


def group_examples_by_speaker(examples: Iterable[Example]) -> list[list[Example]]:
    """Group `examples` by speaker. Each augmented copy, and each data directory, counts as a separate speaker."""
    groups: dict[tuple, list[Example]] = {}
    for example in examples:
        copy_suffix = example.id.replace(example.original_id, "")
        groups.setdefault((example.data_directory, example.speaker, copy_suffix), []).append(example)
    return list(groups.values())


def attach_speaker_stats(
    examples: Sequence[Example], groups: Iterable[Sequence[Example]], speakers: Iterable[SpeakerStats]
) -> list[Example]:
    """Return `examples` in order, where the members of each of `groups` get the matching item of `speakers`."""
    pairs = zip(groups, speakers, strict=True)
    stats = {(example.data_directory, example.id): speaker for group, speaker in pairs for example in group}
    return [
        replace(example, speaker_stats=stats.get((example.data_directory, example.id), example.speaker_stats))
        for example in examples
    ]


def attach_cmvn_stats(examples: Sequence[Example], sources: Mapping[StreamName, FeatureSource]) -> list[Example]:
    """Return `examples` with their speakers' CMVN statistics for the streams of `sources`."""
    front_ends = {stream: FrontEnd(source) for stream, source in sources.items()}
    groups = group_examples_by_speaker(examples) if sources else []
    group_features = ((example.read_raw_features(front_ends) for example in group) for group in groups)
    return attach_speaker_stats(examples, groups, map(SpeakerStats.from_features, group_features))


def check_feature_compatibility(data_directory: Path, front_ends: Mapping[StreamName, FrontEnd]) -> None:
    """Raise unless `data_directory` has the features that `front_ends` expect, or crops to extract them from."""
    for stream, front_end in front_ends.items():
        if stream == "video" and needs_video_extraction(data_directory, front_end.source):
            continue
        directory = get_stream_dir(data_directory, stream)
        if mismatch := front_end.source.describe_mismatch(read_feature_source(directory)):
            raise InputError(f"{directory / 'feats.scp'}: not the features that the model was trained on: {mismatch}")


def check_features_not_constant(examples: Sequence[Example], streams: Iterable[StreamName], directory: Path) -> None:
    """Raise if one of `streams` is constant within all `examples` of the data `directory`. Stops reading early."""
    for stream in streams:
        if not any(np.ptp(example.feature_entries[stream].read().frames, axis=0).any() for example in examples):
            path = get_stream_dir(directory, stream) / "feats.scp"
            raise InputError(f"{path}: within each utterance all frames are the same; they cannot be used for training")
