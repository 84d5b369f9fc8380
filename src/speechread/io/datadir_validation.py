"""Validating and fixing data directories."""

import logging
import math
from collections import Counter, deque
from pathlib import Path

import numpy as np

from speechread.errors import InputError, raise_problems
from speechread.io.archive import read_array
from speechread.io.datadir import (
    MEDIA_TABLES,
    STREAM_NAMES,
    build_spk2utt,
    build_utterance,
    check_is_data_dir,
    find_table_problems,
    get_media_file,
    get_stream_dir,
)
from speechread.io.datadir_contents import (
    DERIVED_FILE_GROUPS,
    DataDirContents,
    back_up_data_dir,
    get_key_type,
    is_table_file,
    list_content_files,
    read_settings_files,
)
from speechread.io.files import path_exists, read_text, write_lines
from speechread.io.tables import parse_table, read_table_rows

log = logging.getLogger(__name__)

UtteranceProblems = list[tuple[str, str]]  # (utterance id, message)


def validate_data_dir(path: Path, check_features: bool = True, check_media: bool = True) -> DataDirContents:
    """Return the contents of `path`, or raise one error that lists every problem for speechread or Kaldi."""
    contents, problems = _inspect_data_dir(path, check_features, check_media)
    messages = [message for _, message in problems] + _find_order_problems(path, contents)
    if check_features:
        for stream in STREAM_NAMES:
            messages += _find_frame_shift_problems(get_stream_dir(path, stream), required=stream == "video")
    raise_problems(list(dict.fromkeys(messages)))
    speakers = list(contents.utt2spk.values())
    if speakers != sorted(speakers):
        log.warning("%s: Kaldi's scripts would need ids that start with the speaker and a hyphen; ours do not", path)
    return contents


def fix_data_dir(path: Path) -> None:
    """Sort the tables of `path` and drop its invalid utterances, after backing up the old tables."""
    contents, problems = _inspect_data_dir(path, check_features=True, check_media=True)
    reasons = dict(reversed(problems))
    valid_ids = contents.utt2spk.keys() - reasons.keys()
    if not valid_ids:
        raise_problems([f"{path}: not changed, since no utterance would remain", *reasons.values()])
    fixed = contents.select_utterances(valid_ids)
    if not problems and not _find_order_problems(path, contents) and (path / "spk2utt").exists():
        log.info("%s: nothing to fix in its %d utterances", path, len(valid_ids))
        return
    backup = back_up_data_dir(path)
    dropped_lines = [f"{key} {reason}" for key, reason in sorted(reasons.items()) if key and key not in valid_ids]
    write_lines(backup / "dropped", dropped_lines)
    fixed.write(path)
    for line in dropped_lines[:10]:
        log.warning("Dropped %s", line)
    message = "%s: kept %d utterances and dropped %d, listed in %s"
    log.info(message, path, len(valid_ids), len(dropped_lines), backup / "dropped")


def _inspect_data_dir(path: Path, check_features: bool, check_media: bool) -> tuple[DataDirContents, UtteranceProblems]:
    """Return the readable contents and the problems. A problem that concerns no single utterance has the key ""."""
    check_is_data_dir(path)
    contents = DataDirContents({}, read_settings_files(path))
    problems: UtteranceProblems = []
    for name in filter(is_table_file, list_content_files(path)):
        contents.tables[name], table_problems = parse_table(path / name, allow_empty=name == "text")
        problems += [("", message) for message in table_problems]
    problems += find_table_problems(path, contents.tables)
    if check_media:
        problems += _find_media_problems(path, contents)
        if "segments" in contents.tables:
            problems += _find_segment_problems(path, contents, contents.utt2spk.keys() - dict(problems).keys())
    if check_features:
        problems += _find_feature_problems(path, contents)
    return contents, problems


def _find_media_problems(path: Path, contents: DataDirContents) -> UtteranceProblems:
    """An utterance that has its features, or is listed as skipped, no longer needs its file."""
    problems = []
    for name, prefix in zip(MEDIA_TABLES, ("", "lips/"), strict=True):
        processed_ids = {key for table in ("feats.scp", "skipped") for key in contents.tables.get(prefix + table, ())}
        for key in sorted(contents.utt2spk.keys() - processed_ids):
            source = contents.tables.get(name, {}).get(contents.get_recording_id(key))
            if source and (file := get_media_file(source)) and not path_exists(file):
                problems.append((key, f"{path / name}: {source}: no such file"))
    return problems


def _find_segment_problems(path: Path, contents: DataDirContents, keys: set[str]) -> UtteranceProblems:
    """Find segments that end after their recording. Each recording is checked from its last segment until one fits."""
    from speechread.io.media.audio import read_audio
    from speechread.io.media.limits import SegmentOutOfRangeError
    from speechread.io.media.video import read_frames

    problems = []
    checked_recordings = set()
    utterances = [build_utterance(key, contents.tables) for key in sorted(keys)]
    for utterance in sorted(utterances, key=lambda utterance: utterance.end or utterance.start, reverse=True):
        if utterance.recording in checked_recordings:
            continue
        try:
            if utterance.audio and get_media_file(utterance.audio):
                read_audio(utterance.audio, 8000, utterance.start, utterance.end or utterance.start + 0.01)
            elif utterance.video and not utterance.audio:
                deque(read_frames(utterance.video, *utterance.video_span), maxlen=0)
        except InputError as error:  # a file that cannot be read at all is listed by the step that needs it
            if isinstance(error, SegmentOutOfRangeError):
                problems.append((utterance.id, f"{path / 'segments'}: '{utterance.id}': {error}"))
                continue
        checked_recordings.add(utterance.recording)
    return problems


def _find_feature_problems(path: Path, contents: DataDirContents) -> UtteranceProblems:
    problems = []
    for name, *_ in DERIVED_FILE_GROUPS:
        if name not in contents.tables:
            continue
        entries = contents.tables[name]
        skipped = contents.tables.get(str(Path(name).with_name("skipped")), {})
        widths = {}
        for key in sorted(contents.utt2spk.keys() - skipped.keys()):
            try:
                if key not in entries:
                    raise InputError("has no line")
                matrix = read_array(entries[key])
                if name.endswith("feats.scp"):
                    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
                        raise InputError("expected a matrix of finite numbers")
                    widths[key] = matrix.shape[1]
            except InputError as error:
                problems.append((key, f"{path / name}: '{key}': {error}"))
        for usual_width, _ in Counter(widths.values()).most_common(1):
            for key, width in widths.items():
                if width != usual_width:
                    problems.append((key, f"{path / name}: '{key}': has {width} columns; most have {usual_width}"))
    return problems


def _find_order_problems(path: Path, contents: DataDirContents) -> list[str]:
    """Find the problems that `fix_data_dir` repairs without dropping an utterance."""
    problems = []
    for name in contents.tables:
        keys = [key for _, key, _ in read_table_rows(path / name)]
        if keys != sorted(keys):
            problems.append(f"{path / name}: is not sorted in the C locale")
        is_linked = (path / name).parent != path and (path / name).parent.is_symlink()
        if get_key_type(name) == "utterance" and not is_linked and (extra_ids := set(keys) - contents.utt2spk.keys()):
            problems.append(f"{path / name}: has ids that are not in utt2spk, such as '{min(extra_ids)}'")
    if (path / "spk2utt").exists():
        spk2utt_rows = [(key, " ".join(value.split())) for _, key, value in read_table_rows(path / "spk2utt")]
        if spk2utt_rows != sorted(build_spk2utt(contents.utt2spk).items()):
            problems.append(f"{path / 'spk2utt'}: does not agree with utt2spk")
    return problems


def _find_frame_shift_problems(directory: Path, required: bool) -> list[str]:
    """Audio features without the file have Kaldi's default shift; video features have no default."""
    file = directory / "frame_shift"
    if not (directory / "feats.scp").exists() or not (required or file.exists()):
        return []
    try:
        is_valid = 0 < float(read_text(file)) < math.inf
    except InputError, ValueError:
        is_valid = False
    return [] if is_valid else [f"{file}: expected the frame shift in seconds, such as 0.01"]
