"""Importing Kaldi data directories: a single one, one per split, or one per split and view (test_45_far)."""

import logging
import shlex
from pathlib import Path

from speechread.errors import raise_problems
from speechread.io.archive import parse_scp_entry
from speechread.io.datadir import (
    MEDIA_TABLES,
    DataDirTables,
    build_utterance,
    find_table_problems,
    format_word_times,
    get_media_file,
    get_stream_dir,
)
from speechread.io.datadir_contents import DataDirContents, combine_data_dirs
from speechread.io.files import path_exists
from speechread.io.importing.clips import filter_tolerated_problems
from speechread.io.importing.split_selection import SplitSettings, choose_splits, parse_split_name
from speechread.io.importing.utterance_ids import FRONTAL_VIEW_NAMES
from speechread.io.importing.word_times import attach_word_times
from speechread.io.splits import SPLIT_NAMES
from speechread.io.tables import read_table
from speechread.io.text import normalize_words

log = logging.getLogger(__name__)

FAR_FIELD_SUFFIX = "_far"


def find_data_dirs(directory: Path) -> dict[Path, str | None]:
    """Return `directory` if it is a data directory, or else its children named after a split, with the split."""

    def is_data_dir(path: Path) -> bool:
        return any((path / name).is_file() for name in ("utt2spk", *MEDIA_TABLES, "feats.scp"))

    if is_data_dir(directory):
        return {directory: None}
    names = {path: parse_split_name(path.name) for path in sorted(directory.iterdir())}
    return {path: name for path, name in names.items() if name and is_data_dir(path)}


def read_data_dirs(
    directory: Path, splits: dict[Path, str | None]
) -> tuple[DataDirContents, dict[str, str], list[str]]:
    """Return the combined contents (normalised words, absolute paths), the explicit splits, and the problems."""
    contents = combine_data_dirs(list(splits))
    explicit_splits: dict[str, str] = {}
    problems = []
    for path, name in splits.items():
        for key in read_table(path / "utt2spk") if name else ():
            if explicit_splits.setdefault(key, str(name)) != name:
                problems.append(f"{path / 'utt2spk'}: '{key}' is also in {explicit_splits[key]}")
    tables = contents.tables
    tables["text"] = {key: " ".join(normalize_words(text)) for key, text in tables["text"].items()}
    bases = [*(path.resolve() for path in splits), directory.resolve(), *directory.resolve().parents, Path.cwd()]
    for name in [name for name in tables if name.endswith(".scp")]:
        if name.endswith("cmvn.scp"):  # a speaker's statistics would cover all three sets
            del tables[name]
            continue
        missing = []
        for key, entry in tables[name].items():
            tables[name][key], exists = resolve_scp_entry(entry, bases, is_media=name in MEDIA_TABLES)
            missing += [] if exists else [f"{directory / name}: '{key}': {entry}: no such file"]
        features_table = {"wav.scp": "feats.scp", "video.scp": "lips/feats.scp"}.get(name)
        if features_table in tables and len(missing) == len(tables[name]):
            log.warning("%s: none of its files exists, so only %s is used", directory / name, features_table)
            del tables[name]
        else:
            problems += filter_tolerated_problems(missing, len(tables[name]))
    if "lips/feats.scp" in tables and "lips/frame_shift" not in contents.settings_files:
        problems.append(
            f"{directory / 'lips/frame_shift'}: not found; it holds the seconds between frames, such as 0.04"
        )
    return contents, explicit_splits, problems


def _add_word_times(directory: Path, tables: DataDirTables) -> None:
    """Extend utt2times in `tables` by the word times in the corpus `directory`."""
    raise_problems([problem for _, problem in find_table_problems(directory, tables)])  # normalisation can split words
    utterances = attach_word_times(directory, [build_utterance(key, tables) for key in tables["utt2spk"]])
    if word_times := {utt.id: format_word_times(utt.word_times) for utt in utterances if utt.word_times}:
        tables["utt2times"] = word_times


def resolve_scp_entry(entry: str, bases: list[Path], is_media: bool) -> tuple[str, bool]:
    """Kaldi's relative paths start at its recipe directory, an ancestor of the data directory."""
    if is_media and entry.endswith("|"):
        names = [name for word in entry.split() if "." in (name := word.strip("'\"<|")) and not name.startswith("/")]
        base = next((base for base in bases if any(path_exists(base / name) for name in names)), None)
        return f"cd {shlex.quote(str(base))} && {entry}" if base else entry, True
    name = str(get_media_file(entry)) if is_media else parse_scp_entry(entry)[0]
    base = next((base for base in bases if path_exists(base / name)), None)
    return (str(base / name) + entry.removeprefix(name), True) if base else (entry, False)


def find_views(directory: Path) -> list[str]:
    """Return the views that have a directory train_<view> with video, the frontal one first.

    A single view counts only if there is no plain `train`, since Kaldi's recipes name their copies in the same way.
    """
    views = [
        path.name.removeprefix("train_")
        for path in directory.glob("train_*")
        if ((path / "video.scp").exists() or (get_stream_dir(path, "video") / "feats.scp").exists())
        and not (path.name.endswith(FAR_FIELD_SUFFIX) or (path / "utt2uniq").exists() or (path / "utt2noise").exists())
    ]
    if len(views) < 2 and find_data_dirs(directory).keys() & {directory, directory / "train"}:
        return []
    return sorted(views, key=lambda view: (view.lower() not in FRONTAL_VIEW_NAMES, view))


def import_data_dirs(directory: Path, views: list[str], settings: SplitSettings) -> dict[str, DataDirContents]:
    """Return the contents of each directory to write. If all have a view, the first view gives train, dev and test."""
    groups = {"": find_data_dirs(directory)}
    for suffix in (f"_{view}{microphone}" for view in views for microphone in ("", FAR_FIELD_SUFFIX)):
        groups[suffix] = {path: name for name in SPLIT_NAMES if (path := directory / f"{name}{suffix}").is_dir()}
    imported = {suffix: read_data_dirs(directory, sources) for suffix, sources in groups.items() if sources}
    problems = [problem for _, _, view_problems in imported.values() for problem in view_problems]
    explicit_splits: dict[str, str] = {}
    for suffix, (_, view_splits, _) in imported.items():
        conflicts = [key for key, name in view_splits.items() if explicit_splits.setdefault(key, name) != name]
        problems += [
            f"{directory / view_splits[key]}{suffix}: '{key}' is in {explicit_splits[key]} in another view"
            for key in conflicts
        ]
    raise_problems(list(dict.fromkeys(problems)))
    for contents, _, _ in imported.values():
        _add_word_times(directory, contents.tables)
    speakers = {key: speaker for contents, _, _ in imported.values() for key, speaker in contents.utt2spk.items()}
    splits = choose_splits(directory, speakers, explicit_splits, settings)
    directories = {}
    for suffix, (contents, _, _) in {"": next(iter(imported.values())), **imported}.items():
        for name in SPLIT_NAMES:
            keys = [key for key in contents.utt2spk if splits[key] == name]
            if keys or not suffix.endswith(FAR_FIELD_SUFFIX):
                directories[name + suffix] = contents.select_utterances(keys)
    return directories


def find_shared_video_source(name: str, directories: dict[str, DataDirContents]) -> str | None:
    """For the far microphone's directory `name`, return the close one's if it has the same video on the same clock."""
    owner = name.removesuffix(FAR_FIELD_SUFFIX)
    tables = ("utt2spk", "video.scp", "segments", "reco2offset")
    has_same_video = all(
        directories[name].tables.get(table) == directories[owner].tables.get(table) for table in tables
    )
    return owner if owner != name and has_same_video else None
