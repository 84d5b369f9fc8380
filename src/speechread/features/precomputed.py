"""Precomputed features from an external front end, matched to data directories by utterance id or by file name."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechread.errors import InputError, format_truncated_list, raise_problems
from speechread.features.storage import FeatureEntry, list_feature_files, read_frame_shift
from speechread.io.archive import parse_scp_entry, read_scp, remove_unused_arks, write_ark, write_scp
from speechread.io.datadir import StreamName, Utterance, get_media_file, read_data_dir
from speechread.io.feature_files import FEATURE_FILE_SUFFIXES, read_feature_file
from speechread.io.files import walk_files, write_text
from speechread.io.importing.clips import fold_file_name
from speechread.io.importing.kaldi import resolve_scp_entry
from speechread.io.tables import write_table

log = logging.getLogger(__name__)

HEADER_FRAME_SHIFT_RANGE = (0.002, 0.5)  # seconds; Kaldi's copy-feats-to-htk writes 0.001 by default


class PrecomputedFeatures(NamedTuple):
    """The features that a source directory holds for one data directory."""

    directory: Path  # the source
    frame_shift: float
    entries: dict[str, str]  # by utterance id: entries of feats.scp, or else paths of HTK or .npy files
    missing_ids: list[str]

    def compute_digest(self) -> str:
        archives = sorted({Path(parse_scp_entry(entry)[0]) for entry in self.entries.values()})
        modification_times = [path.stat().st_mtime_ns for path in archives if path.exists()]
        return hashlib.sha256(repr((self, modification_times)).encode()).hexdigest()[:16]


def find_precomputed_features(
    root: Path, data_directories: Sequence[Path], stream: StreamName
) -> dict[Path, PrecomputedFeatures]:
    """Match the features under `root` to each of `data_directories`.

    Camera views share their utterance ids, so it is an error if one matrix matches two recordings.
    """
    root = root.parent if root.name == "feats.scp" else root
    matches = {}
    problems = []
    first_uses: dict[str, tuple[tuple, Path]] = {}  # by entry: the media and the data directory
    for directory in data_directories:
        utterances = read_data_dir(directory)
        subdirectory = root / directory.name
        source = subdirectory if _has_scp(subdirectory) or (subdirectory.is_dir() and not _has_scp(root)) else root
        entries = _match_scp(source, utterances) if _has_scp(source) else _match_files(source, utterances, stream)
        if not entries:
            problems.append(f"{_get_origin(source)}: has none of the ids of {directory}, such as '{utterances[0].id}'")
            continue
        for utterance in (utterance for utterance in utterances if utterance.id in entries):
            media = (utterance.audio, utterance.noise) if stream == "audio" else (utterance.video,)
            first_media, first_directory = first_uses.setdefault(entries[utterance.id], (media, directory))
            if first_media != media:
                problems.append(
                    f"{subdirectory}/feats.scp: is needed, as {directory} has other recordings than {first_directory}"
                    if _has_scp(source)
                    else f"{entries[utterance.id]}: fits two recordings; "
                    f"name the files after the ids, such as '{utterance.id}', in {subdirectory}"
                )
                break
        missing_ids = [utterance.id for utterance in utterances if utterance.id not in entries]
        frame_shift = _resolve_frame_shift(root, source, Path(next(iter(entries.values()))), stream)
        matches[directory] = PrecomputedFeatures(source, frame_shift, entries, missing_ids)
    raise_problems(problems)
    return matches


def _has_scp(source: Path) -> bool:
    return (source / "feats.scp").exists()


def _get_origin(source: Path) -> Path:
    return source / "feats.scp" if _has_scp(source) else source


def _match_scp(source: Path, utterances: Sequence[Utterance]) -> dict[str, str]:
    table = read_scp(source / "feats.scp")
    search_path = [source.resolve(), *source.resolve().parents, Path.cwd()]
    keys = [utterance.id for utterance in utterances if utterance.id in table]
    return {key: resolve_scp_entry(table[key], search_path, is_media=False)[0] for key in keys}


def _match_files(source: Path, utterances: Sequence[Utterance], stream: StreamName) -> dict[str, str]:
    """Match file stems to utterance ids, or else to unsegmented media files. The parent directory breaks ties."""
    paths_by_stem = defaultdict(list)
    for path in walk_files(source):
        if path.suffix.lower() in FEATURE_FILE_SUFFIXES:
            paths_by_stem[fold_file_name(path.stem)].append(path)
    if not paths_by_stem:
        raise InputError(f"{source}: expected a directory with feats.scp or {' '.join(FEATURE_FILE_SUFFIXES)} files")
    entries = {}
    for utterance in utterances:
        media = (utterance.audio if stream == "audio" else utterance.video) or ""
        is_unsegmented = not utterance.start and utterance.end is None
        media_path = Path(get_media_file(media) or "") if is_unsegmented else Path()
        paths = paths_by_stem[fold_file_name(utterance.id)] or paths_by_stem[fold_file_name(media_path.stem)]
        parent_name = fold_file_name(media_path.parent.name)
        paths = [path for path in paths if fold_file_name(path.parent.name) == parent_name] or paths
        if len(paths) > 1:
            raise InputError(f"{paths[0]}: {paths[1]} also matches '{utterance.id}'; keep one, or name files by id")
        if paths:
            entries[utterance.id] = str(paths[0])
    return entries


def _resolve_frame_shift(root: Path, source: Path, first_file: Path, stream: StreamName) -> float:
    """Return the frame shift in seconds. A file named frame_shift takes precedence over the HTK header."""
    if _has_scp(source) or (source / "frame_shift").exists():
        return read_frame_shift(source, stream == "audio")
    if (root / "frame_shift").exists() or (header_shift := read_feature_file(first_file)[1]) is None:
        return read_frame_shift(root, stream == "audio")
    if not HEADER_FRAME_SHIFT_RANGE[0] <= header_shift <= HEADER_FRAME_SHIFT_RANGE[1]:
        raise InputError(f"{first_file}: implausible frame shift {header_shift:g} s; set it in {root / 'frame_shift'}")
    return header_shift


def write_precomputed_features(directory: Path, features: PrecomputedFeatures) -> None:
    """Validate `features`, then replace the tables of `directory`. Archives are referenced; other files are copied."""
    is_scp = _has_scp(features.directory)
    origin = _get_origin(features.directory)
    entries = features.entries if is_scp else write_ark(directory / "ark", "feats", _read_files(features.entries))
    raise_problems([f"{origin}: {problem}" for problem in _find_invalid_matrices(entries)])
    if features.missing_ids:
        log.warning("%s: no precomputed features for %s", directory, format_truncated_list(features.missing_ids))
    for path in list_feature_files(directory):
        path.unlink(missing_ok=True)
    write_text(directory / "frame_shift", f"{features.frame_shift!r}\n")
    write_table(directory / "skipped", dict.fromkeys(features.missing_ids, f"not in {origin}"))
    write_scp(directory / "feats.scp", entries)
    if not is_scp:
        remove_unused_arks(directory / "ark", "feats", entries)


def _read_files(paths: dict[str, str]) -> Iterator[tuple[str, np.ndarray]]:
    path_by_shift: dict[float | None, str] = {}
    for key, path in paths.items():
        frames, frame_shift = read_feature_file(Path(path))
        path_by_shift.setdefault(frame_shift, path)
        if len(path_by_shift) > 1:
            raise InputError(f"{path}: states another frame shift than {next(iter(paths.values()))}: {frame_shift}")
        yield key, frames


def _find_invalid_matrices(entries: dict[str, str]) -> Iterator[str]:
    key_by_dims: dict[int, str] = {}
    for key, entry in entries.items():
        try:
            key_by_dims.setdefault(FeatureEntry(entry).read().frames.shape[1], key)
        except InputError as error:
            yield f"'{key}': {error}"
    if len(key_by_dims) > 1:
        yield "inconsistent dimensions: " + ", ".join(f"{dims} in '{key}'" for dims, key in key_by_dims.items())
