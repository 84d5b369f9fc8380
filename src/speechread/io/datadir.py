"""Data directories: Kaldi's tables, plus video.scp, reco2offset, utt2noise and utt2times."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise
from pathlib import Path
from typing import Literal, get_args

from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.io.files import path_exists
from speechread.io.tables import parse_table, read_table, write_table
from speechread.io.text import remove_sentence_markers

StreamName = Literal["audio", "video"]
STREAM_NAMES: tuple[StreamName, ...] = get_args(StreamName)
DataDirTables = dict[str, dict[str, str]]
WordTimes = tuple[tuple[float, float], ...]  # each word's start and end, in seconds from the start of its utterance

UTTERANCE_TABLES = ("utt2spk", "text", "segments", "utt2noise", "utt2times")
MEDIA_TABLES = ("wav.scp", "video.scp")
DATA_DIR_TABLES = (*UTTERANCE_TABLES, *MEDIA_TABLES, "reco2offset")
_REQUIRED_TABLES = ("utt2spk", "text")


@dataclass(frozen=True)
class Utterance:
    """A segment of a recording, from `start` to `end` seconds on the audio clock."""

    id: str
    speaker: str
    words: tuple[str, ...]
    recording: str
    audio: str | None = None  # a wav.scp entry, and then " [channel N]" if the segment names one
    video: str | None = None  # a media file or a directory of frames
    start: float = 0.0
    end: float | None = None
    video_offset: float = 0.0  # seconds by which the video starts after the audio
    noise: str | None = None
    word_times: WordTimes = ()  # empty if they are unknown

    @property
    def video_span(self) -> tuple[float, float | None]:
        """The start and end on the video's own clock. The start is negative if the video begins after it."""
        return self.start - self.video_offset, None if self.end is None else self.end - self.video_offset


def split_channel(audio: str) -> tuple[str, int | None]:
    """Split an utterance's `audio` into its wav.scp entry and its channel, if any."""
    match = re.fullmatch(r"(.*) \[channel (\d+)\]", audio)
    return (match[1], int(match[2])) if match else (audio, None)


def get_media_file(entry: str) -> str | None:
    """Return the file that a wav.scp `entry` reads (wav.ark for wav.ark:3), or None for a command."""
    entry = split_channel(entry)[0]
    if entry.rstrip().endswith("|"):
        return None
    return entry if path_exists(entry) else re.sub(r":\d{1,18}$", "", entry)


def list_table_paths(path: Path) -> list[Path]:
    """Return every table of the data directory `path` that `read_data_dir` may read."""
    return [path / name for name in DATA_DIR_TABLES]


def get_stream_dir(path: Path, stream: StreamName) -> Path:
    """Return the directory that holds the features of `stream` in the data directory `path`."""
    return path if stream == "audio" else path / "lips"


def link_video_features(source: Path, target: Path) -> None:
    """Link lips/ and mouths/ of `target`, unless it has its own, to those of its sibling directory `source`."""
    for name in ("lips", "mouths"):
        if not os.path.lexists(target / name):
            (target / name).symlink_to(Path("..", source.name, name))


def read_data_dir(path: Path) -> list[Utterance]:
    """Return the utterances of the data directory `path`, sorted by id. One error lists every problem."""
    tables = _read_tables(path)
    raise_problems([problem for _, problem in find_table_problems(path, tables)])
    return [build_utterance(key, tables) for key in tables["utt2spk"]]


def write_data_dir(path: Path, utterances: Iterable[Utterance]) -> None:
    """Write the tables that `utterances` need into `path`, and remove the other tables."""
    utterances = sorted(utterances, key=lambda utterance: utterance.id)
    tables: DataDirTables = {name: {} for name in DATA_DIR_TABLES}
    has_segments = any(_format_segment(utterance) != f"{utterance.id} 0 -1" for utterance in utterances)
    for utterance in utterances:
        if utterance.id in tables["utt2spk"]:
            raise InputError(f"{path}: two utterances have the id '{utterance.id}'")
        offset = _format_seconds(utterance.video_offset) if utterance.video_offset else None
        for name, key, value in (
            ("utt2spk", utterance.id, utterance.speaker),
            ("text", utterance.id, " ".join(utterance.words)),
            ("segments", utterance.id, _format_segment(utterance) if has_segments else None),
            ("utt2noise", utterance.id, utterance.noise),
            ("utt2times", utterance.id, format_word_times(utterance.word_times) or None),
            ("wav.scp", utterance.recording, utterance.audio and split_channel(utterance.audio)[0]),
            ("video.scp", utterance.recording, utterance.video),
            ("reco2offset", utterance.recording, offset),
        ):
            if value is not None and tables[name].setdefault(key, value) != value:
                raise InputError(f"{path / name}: '{key}' has two values: '{tables[name][key]}' and '{value}'")
    tables["spk2utt"] = build_spk2utt(tables["utt2spk"])
    for name, table in tables.items():
        if table or name in _REQUIRED_TABLES:
            write_table(path / name, table)
        else:
            (path / name).unlink(missing_ok=True)


def build_spk2utt(utt2spk: Mapping[str, str]) -> dict[str, str]:
    """Invert `utt2spk`: each speaker maps to their sorted utterance ids, joined by spaces."""
    groups: dict[str, list[str]] = {}
    for key, speaker in sorted(utt2spk.items()):
        groups.setdefault(speaker, []).append(key)
    return {speaker: " ".join(keys) for speaker, keys in groups.items()}


def get_ctm_channels(data_directory: Path, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Return the first two CTM columns by utterance id. CTM counts channels from 1, and `segments` from 0."""
    path = data_directory / "reco2file_and_channel"
    if not path.exists():
        channels = {utterance.id: split_channel(utterance.audio or "")[1] or 0 for utterance in utterances}
        return {utterance.id: f"{utterance.recording} {1 + channels[utterance.id]}" for utterance in utterances}
    table = {recording: value.split() for recording, value in read_table(path).items()}
    recordings = sorted({utterance.recording for utterance in utterances})
    if invalid_ids := [recording for recording in recordings if len(table.get(recording, ())) != 2]:
        raise InputError(f"{path}: expected a line RECORDING FILE CHANNEL for {format_truncated_list(invalid_ids)}")
    return {utterance.id: " ".join(table[utterance.recording]) for utterance in utterances}


def check_is_data_dir(path: Path) -> None:
    if not path.is_dir():
        raise InputError(f"{path}: no such data directory")
    problems = [f"{path / name}: required table not found" for name in _REQUIRED_TABLES if not (path / name).exists()]
    if not problems and not (path / "utt2spk").stat().st_size:
        raise InputError(f"{path}: has no utterances")
    if not any((path / name).exists() for name in (*MEDIA_TABLES, "feats.scp", "lips/feats.scp")):
        problems.append(f"{path}: has none of wav.scp, video.scp, feats.scp and lips/feats.scp")
    raise_problems(problems)


def find_table_problems(path: Path, tables: DataDirTables) -> list[tuple[str, str]]:
    """Return (utterance id, message) for each malformed or inconsistent entry of `tables`."""
    problems = [] if tables["utt2spk"] else [("", f"{path / 'utt2spk'}: has no utterances")]
    keys = {key for name in UTTERANCE_TABLES for key in tables.get(name, ())}
    if "segments" not in tables:  # each recording is an utterance
        keys |= {key for name in MEDIA_TABLES for key in tables.get(name, ())}
    return problems + [(key, problem) for key in sorted(keys) for problem in _check_utterance(path, tables, key)]


def _check_utterance(path: Path, tables: DataDirTables, key: str) -> Iterator[str]:
    required_rows = [(name, key) for name in ("utt2spk", "text", "segments")]
    recording = key
    if segment := tables.get("segments", {}).get(key):
        recording = segment.split()[0]
        if _parse_segment(segment) is None:
            expected = "RECORDING START END [CHANNEL], with 0 <= START < END in seconds"
            yield f"{path / 'segments'}: '{key}': expected {expected}, got '{segment}'"
    if segment or "segments" not in tables:
        required_rows += [(name, recording) for name in MEDIA_TABLES]
    for name, row_key in required_rows:
        if name in tables and row_key not in tables[name]:
            yield f"{path / name}: has no line for '{row_key}'"
    if len((speaker := tables["utt2spk"].get(key, "")).split()) > 1:
        yield f"{path / 'utt2spk'}: '{key}': a speaker id must be one word, got '{speaker}'"
    if times := [*map(_parse_float, tables.get("utt2times", {}).get(key, "").split())]:
        word_count = len(remove_sentence_markers(tables["text"].get(key, "")).split())
        if len(times) != 2 * word_count or not all(0 <= a <= b < math.inf for a, b in pairwise(times)):
            expected = f"ascending START END in seconds for each of the {word_count} words in text"
            yield f"{path / 'utt2times'}: '{key}': expected {expected}; correct or remove the line"
    if not math.isfinite(_parse_float(offset := tables.get("reco2offset", {}).get(recording, "0"))):
        yield f"{path / 'reco2offset'}: '{recording}': expected seconds, got '{offset}'"


def _read_tables(path: Path) -> DataDirTables:
    check_is_data_dir(path)
    tables = {}
    problems = []
    for file in filter(Path.exists, list_table_paths(path)):
        tables[file.name], table_problems = parse_table(file, allow_empty=file.name == "text")
        problems += table_problems
    raise_problems(problems)
    return tables


def build_utterance(key: str, tables: DataDirTables) -> Utterance:
    segment = _parse_segment(tables["segments"][key]) if "segments" in tables else None
    recording, start, end, channel = segment or (key, 0.0, None, "")
    audio = tables.get("wav.scp", {}).get(recording)
    return Utterance(
        id=key,
        speaker=tables["utt2spk"][key],
        words=tuple(remove_sentence_markers(tables["text"][key]).split()),
        recording=recording,
        audio=f"{audio} [channel {channel}]" if audio and channel else audio,
        video=tables.get("video.scp", {}).get(recording),
        start=start,
        end=end,
        video_offset=float(tables.get("reco2offset", {}).get(recording, 0)),
        noise=tables.get("utt2noise", {}).get(key),
        word_times=tuple(batched(map(float, tables.get("utt2times", {}).get(key, "").split()), 2, strict=True)),
    )


def _parse_segment(value: str) -> tuple[str, float, float | None, str] | None:
    """Return the recording, start, end and channel (or ""). As in Kaldi, an end of -1 is the end of the recording."""
    match = re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d{1,4}))?", value)
    if not match:
        return None
    start, end = map(_parse_float, match.group(2, 3))
    is_valid = 0 <= start < math.inf and (end == -1 or start < end < math.inf)
    return (match[1], start, None if end == -1 else end, match[4] or "") if is_valid else None


def _format_segment(utterance: Utterance) -> str:
    end = -1 if utterance.end is None else utterance.end
    line = f"{utterance.recording} {_format_seconds(utterance.start)} {_format_seconds(end)}"
    _, channel = split_channel(utterance.audio or "")
    return line if channel is None else f"{line} {channel}"


def format_word_times(word_times: WordTimes) -> str:
    """Return the value of a line of utt2times."""
    return " ".join(_format_seconds(seconds) for span in word_times for seconds in span)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".")


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
