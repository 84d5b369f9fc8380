"""Listing a corpus's clips, from a CSV or TSV manifest or from a directory of clips with transcript files."""

import logging
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from speechread.errors import InputError
from speechread.io.files import read_text, walk_files
from speechread.io.importing.clips import (
    AUDIO_SUFFIXES,
    MEDIA_SUFFIXES,
    VIDEO_SUFFIXES,
    CorpusClip,
    FileLocator,
    filter_tolerated_problems,
    fold_file_name,
    slugify_name,
)
from speechread.io.importing.label_files import is_label_file
from speechread.io.importing.split_selection import parse_split_name
from speechread.io.media.frame_sequences import is_npy_file, open_frame_array
from speechread.io.spreadsheet import UNCLOSED_QUOTE_MESSAGE, Spreadsheet, SpreadsheetRow, normalize_column_name
from speechread.io.text import fold_case, normalize_words
from speechread.io.transcripts import PLAIN_SUFFIXES, SUBTITLE_SUFFIXES, TRANSCRIPT_SUFFIXES, read_transcript

log = logging.getLogger(__name__)

MAX_MANIFEST_BYTES = 200_000_000
# Each column's names, best first, without case, spaces or punctuation.
MANIFEST_COLUMNS = {
    "video": ("video", "videofile", "videopath", "videofilename", "file", "filename", "filepath", "path", "clip"),
    "audio": ("audio", "audiofile", "audiopath", "audiofilename", "wav", "sound"),
    "text": ("text", "transcript", "transcription", "sentence", "words"),
    "speaker": ("speaker", "speakerid", "speakername", "spk", "talker", "subject", "participant"),
    "view": ("view", "camera", "angle"),
    "set": ("set", "split", "subset", "partition"),
    "id": ("id", "uttid", "utteranceid"),
    "start": ("start", "starttime", "begin", "begintime"),
    "end": ("end", "endtime", "stop", "stoptime"),
    "offset": ("offset",),
}
_NON_EMPTY_COLUMNS = ("text", "speaker", "view", "id")
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?((?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?0?\d)?)\s*s?")
_VIEW_NAME = re.compile(r"front(al)?|side|profile|left|right|(cam|camera|view)_?\d+|\d+_?deg(rees)?")
_MEDIA_NAME = re.compile("|".join(rf"\{suffix}\b" for suffix in sorted(MEDIA_SUFFIXES)), re.IGNORECASE)


def read_manifest(path: Path) -> tuple[list[CorpusClip], list[str]]:
    """Return the clips of the valid rows of `path`, and the problems of the other rows."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: is a workbook; save its sheet as CSV UTF-8")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path}: exceeds the limit of {MAX_MANIFEST_BYTES // 10**6} MB for a manifest")
    sheet = Spreadsheet(path, read_text(path).split("\n"), MANIFEST_COLUMNS, [("video", "audio"), ("text",)])
    _check_unused_columns(sheet)
    parsers = _create_cell_parsers(path.parent, sheet.delimiter)
    clips = []
    problems = []
    for row in sheet.iter_rows():
        if row.cells[0].startswith("#") and not _MEDIA_NAME.search(row.cells[0]):
            continue
        if any(_MEDIA_NAME.search(cell.partition("\n")[2]) for cell in row.cells):
            row.problem = UNCLOSED_QUOTE_MESSAGE
        clip, reasons = _parse_row(row, parsers)
        problems += [f"{row.location}: {reason}" for reason in ([row.problem] if row.problem else reasons)]
        clips += [] if row.problem or reasons else [clip]
    return clips, problems


def parse_seconds(text: str, delimiter: str = ";") -> float:
    """Parse seconds, m:ss or h:mm:ss, with a decimal point or comma."""
    match = _TIME.fullmatch(text.lower())
    if match:
        hours, minutes, seconds = (float((field or "0").replace(",", ".")) for field in match.groups())
    if not match or (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        raise ValueError("is not a time; write seconds, such as 75.5, or h:mm:ss, such as 0:01:15.5")
    if delimiter == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError("could be thousands or a fraction; write it without the comma, or with a point")
    return round(3600 * hours + 60 * minutes + seconds, 6)


def _check_unused_columns(sheet: Spreadsheet) -> None:
    unused_columns = [
        name for index, name in enumerate(sheet.header) if name and index not in sheet.column_indexes.values()
    ]
    for name in unused_columns:
        if (match := re.match("start|end", normalize_column_name(name))) and match[0] not in sheet.column_indexes:
            reason = f"times must be in seconds or h:mm:ss, in a column named '{match[0]}'"
            raise InputError(f"{sheet.header_location}: '{name}': {reason}")
    if unused_columns:
        log.info("%s: columns not used: %s", sheet.header_location, ", ".join(unused_columns))


def _create_cell_parsers(directory: Path, delimiter: str) -> dict[str, Callable[[str], Any]]:
    parse_time = partial(parse_seconds, delimiter=delimiter)
    return {
        "video": FileLocator(directory, VIDEO_SUFFIXES).find_file,
        "audio": FileLocator(directory, AUDIO_SUFFIXES).find_file,
        "text": lambda text: tuple(normalize_words(text)),
        "speaker": _parse_name,
        "view": lambda text: _parse_name(re.sub(r"^-(?=\d)", "minus", text)),
        "id": _parse_name,
        "set": _parse_set,
        "start": parse_time,
        "end": parse_time,
        "offset": lambda text: -parse_time(text[1:]) if text[0] in "-\u2212" else parse_time(text.removeprefix("+")),
    }


def _parse_name(text: str) -> str:
    return text if slugify_name(text) else ""


def _parse_set(text: str) -> str:
    if name := parse_split_name(text):
        return name
    raise ValueError("is not train, dev or test")


def _parse_row(cells: SpreadsheetRow, parsers: dict[str, Callable[[str], Any]]) -> tuple[CorpusClip, list[str]]:
    values = {}
    reasons = []
    for name, cell in cells.items():
        try:
            if cell:
                values[name] = parsers[name](cell)
        except ValueError as error:
            reasons.append(f"{name} '{cell}' {error}")
        if name in _NON_EMPTY_COLUMNS and not values.get(name):
            reasons.append(f"{name} '{cell}' has no letter or digit" if cell else f"{name} is empty")
    words = values.pop("text", ())
    clip = CorpusClip(cells.location, words, values.pop("video", None), values.pop("audio", None), **values)
    if not clip.files:
        reasons.append("names no file")
    if clip.end is not None and clip.end <= clip.start:
        reasons.append(f"end '{cells['end']}' is not after start '{cells.get('start') or 0}'")
    return clip, reasons


def read_clip_directory(directory: Path) -> tuple[list[CorpusClip], list[str]]:
    """Return the clips (a.mp4 with a.txt, and optionally a.wav) and the problems, or read the one manifest."""
    groups = _group_files_by_stem(directory)
    paths = [path for files in groups for path in files]
    if not any(map(_is_plain_transcript, paths)):
        manifests = [path for path in directory.glob("[!.]*") if path.suffix.lower() in (".csv", ".tsv")]
        if len(manifests) == 1:
            log.info("Reading %s", manifests[0])
            return read_manifest(manifests[0])
        if not any(map(_is_timed_transcript, paths)):
            raise InputError(
                f"{directory}: has no clips with transcript files (such as a.mp4 and a.txt), no single CSV or TSV "
                "manifest, and is not a Kaldi data directory"
            )
    clips = []
    problems = []
    untranscribed = []
    for files in groups:
        try:
            video, audio = (_find_unique_file(files, suffixes) for suffixes in (VIDEO_SUFFIXES, AUDIO_SUFFIXES))
            transcript = _find_unique_file([*filter(_is_plain_transcript, files)], PLAIN_SUFFIXES)
            transcript = transcript or next(filter(_is_timed_transcript, files), None)
            video = video or next(filter(_is_frame_array, files), None)
            if transcript and (words := tuple(normalize_words(read_transcript(transcript)))):
                clips.append(CorpusClip(str(video or audio), words, video, audio))
            else:
                reason = f"{transcript.name} has no words" if transcript else "has no .txt file beside it"
                untranscribed.append(f"{video or audio}: {reason}, so it cannot be used")
        except InputError as error:
            problems.append(str(error))
    problems += filter_tolerated_problems(untranscribed, len(groups))
    return _infer_metadata_from_paths(directory, clips), problems


def _group_files_by_stem(directory: Path) -> list[list[Path]]:
    groups: dict[tuple[Path, str], list[Path]] = {}
    for path in walk_files(directory):
        stem = Path(path.stem)  # a.mp4.txt and a.txt.txt go with a.mp4 as well
        has_double_suffix = path.suffix.lower() in map(str.lower, TRANSCRIPT_SUFFIXES) and (
            stem.suffix.lower() in MEDIA_SUFFIXES.union(PLAIN_SUFFIXES)
        )
        groups.setdefault((path.parent, fold_file_name(stem.stem if has_double_suffix else path.stem)), []).append(path)
    return [files for files in groups.values() if any(map(_is_media, files))]


def _is_plain_transcript(path: Path) -> bool:
    return path.suffix.lower() in PLAIN_SUFFIXES and not is_label_file(path)


def _is_timed_transcript(path: Path) -> bool:
    return path.suffix.lower() in SUBTITLE_SUFFIXES or is_label_file(path)


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in MEDIA_SUFFIXES or _is_frame_array(path)


def _is_frame_array(path: Path) -> bool:
    """Other arrays, such as features and landmarks, are often stored next to clips."""
    try:
        return is_npy_file(path) and bool(open_frame_array(path))
    except InputError:
        return False


def _find_unique_file(files: list[Path], suffixes: Collection[str]) -> Path | None:
    matches = [path for path in files if path.suffix.lower() in suffixes]
    if len(matches) > 1:
        raise InputError(f"{matches[0]}: {matches[1].name} has the same name; keep one, or use a manifest")
    return matches[0] if matches else None


def _parse_view_name(name: str) -> str:
    slug = slugify_name(name)
    return slug if _VIEW_NAME.fullmatch(slug) else ""


def _infer_metadata_from_paths(directory: Path, clips: list[CorpusClip]) -> list[CorpusClip]:
    """Directories such as train or front give the split and the view. The first other that varies is the speaker."""
    root = directory.resolve()
    directory_names = [clip.files[0].parent.relative_to(root).parts for clip in clips]
    splits = [next(filter(None, map(parse_split_name, parts)), None) for parts in directory_names]
    views = [next(filter(None, map(_parse_view_name, parts)), "") for parts in directory_names]
    views = [view or "other" for view in views] if any(views) else views
    clips = [replace(clip, set=split, view=view) for clip, split, view in zip(clips, splits, views, strict=True)]
    other_names = [
        [name for name in parts if not parse_split_name(name) and not _parse_view_name(name)]
        for parts in directory_names
    ]
    for depth in range(max(map(len, other_names), default=0)):
        names = [fold_case(parts[depth]) if depth < len(parts) else "" for parts in other_names]
        named_transcripts = {(name, clip.words) for name, clip in zip(names, clips, strict=True)}
        if 1 < len(set(names)) < len(named_transcripts):  # with one transcript each, they are named after the words
            return [replace(clip, speaker=name or clip.speaker) for name, clip in zip(names, clips, strict=True)]
    return clips
