"""The full contents of a data directory, features and mouths included: selecting, renaming and combining."""

import json
import logging
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from speechread.errors import InputError, raise_problems
from speechread.io.datadir import MEDIA_TABLES, DataDirTables, Utterance, build_spk2utt, read_data_dir
from speechread.io.files import write_atomically
from speechread.io.tables import read_table, write_table

log = logging.getLogger(__name__)

KeyType = Literal["utterance", "recording", "speaker"]

_FEATURE_TABLES = ("feats.scp", "confidence.scp", "skipped", "cmvn.scp")
_FEATURE_FILES = (*_FEATURE_TABLES, "frame_shift", "extractor.json", "extractor.mdl")
_MOUTH_FILES = ("boxes.scp", "crops.scp", "skipped", "utt2confidence", "utt2offset", "settings.json", "mouth-model.npz")
# Files that a step derives from the media. In each group, the first table lists every utterance.
DERIVED_FILE_GROUPS = (
    (*_FEATURE_FILES, "vad.scp", "utt2num_frames"),
    tuple(f"lips/{name}" for name in _FEATURE_FILES),
    tuple(f"mouths/{name}" for name in _MOUTH_FILES),
)
_SPARSE_TABLES = ("utt2noise", "utt2times", "reco2offset", "utt2offset", "skipped")  # in which keys may have no line


def list_content_files(path: Path) -> list[str]:
    """Return the names of the tables and settings files in `path`, except spk2utt, which follows from utt2spk."""
    mapping_tables = [file.name for file in path.glob("*2*") if re.fullmatch(r"(utt|reco|spk)2\w+", file.name)]
    derived_files = (name for files in DERIVED_FILE_GROUPS for name in files)
    names = {"text", "segments", *MEDIA_TABLES, *mapping_tables, *derived_files}
    return sorted(name for name in names - {"spk2utt"} if (path / name).is_file())


def is_table_file(name: str) -> bool:
    return not name.endswith((".json", ".npz", ".mdl", "frame_shift"))


def read_settings_files(path: Path) -> dict[str, bytes]:
    return {name: (path / name).read_bytes() for name in list_content_files(path) if not is_table_file(name)}


def back_up_data_dir(path: Path) -> Path:
    """Copy the tables and settings of `path` into the first unused of .backup, .backup.2, ..., and return it."""
    candidates = (path / (f".backup.{index}" if index > 1 else ".backup") for index in count(1))
    backup = next(directory for directory in candidates if not directory.exists())
    for name in [*list_content_files(path), "spk2utt"]:
        if (path / name).exists():
            (backup / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path / name, backup / name)
    return backup


def get_key_type(name: str) -> KeyType:
    if name in MEDIA_TABLES or name.startswith("reco2"):
        return "recording"
    return "speaker" if name.startswith("spk2") or name.endswith("cmvn.scp") else "utterance"


@dataclass(frozen=True)
class DataDirContents:
    """Tables, and the content of settings files, by their names in the directory, such as "lips/feats.scp"."""

    tables: DataDirTables
    settings_files: dict[str, bytes]

    @classmethod
    def read(cls, path: Path) -> DataDirContents:
        read_data_dir(path)
        names = list_content_files(path)
        tables = {name: read_table(path / name, allow_empty=name == "text") for name in names if is_table_file(name)}
        return cls(tables, read_settings_files(path))

    @property
    def utt2spk(self) -> dict[str, str]:
        return self.tables["utt2spk"]

    @property
    def file_names(self) -> list[str]:
        return sorted({*self.tables, *self.settings_files, "spk2utt"})

    def get_recording_id(self, key: str) -> str:
        return self.tables["segments"][key].split()[0] if key in self.tables.get("segments", ()) else key

    def write(self, path: Path) -> None:
        """Replace the directory's tables and settings with these. Archives stay where they are."""
        for directory in (path / "lips", path / "mouths"):
            if directory.is_symlink():  # its target belongs to another data directory
                directory.unlink()
        for name in set(list_content_files(path)) - set(self.file_names):
            (path / name).unlink()
        for name, content in self.settings_files.items():
            with write_atomically(path / name) as partial:
                partial.write_bytes(content)
        for name, table in {**self.tables, "spk2utt": build_spk2utt(self.utt2spk)}.items():
            write_table(path / name, table)

    def select_utterances(self, keys: Collection[str]) -> DataDirContents:
        """Return the contents for the utterance ids `keys`, with their recordings and speakers."""
        selected_keys = {
            "utterance": set(keys),
            "recording": {self.get_recording_id(key) for key in keys},
            "speaker": {self.utt2spk[key] for key in keys},
        }
        tables = {
            name: {key: table[key] for key in sorted(selected_keys[get_key_type(name)]) if key in table}
            for name, table in self._copy_video_rows().items()
        }
        return DataDirContents(tables, self.settings_files)

    def _copy_video_rows(self) -> DataDirTables:
        """Return the tables, in which each noisy copy has its original's rows of the video features and the mouths."""
        original_ids = self.tables.get("utt2uniq", {})
        tables = dict(self.tables)
        for name, table in self.tables.items():
            if name.startswith(("lips/", "mouths/")) and get_key_type(name) == "utterance":
                tables[name] = {
                    key: table[original] for key, original in original_ids.items() if original in table
                } | table
        return tables

    def rename_ids(self, utterance: Callable[[str], str], speaker: Callable[[str], str]) -> DataDirContents:
        """Apply `utterance` to utterance and recording ids, and `speaker` to speaker ids."""
        value_renamers = {
            "utt2spk": speaker,
            "segments": lambda line: re.sub(r"^\S+", lambda old: utterance(old[0]), line),
        }
        tables = {}
        for name, table in self.tables.items():
            rename_key = speaker if get_key_type(name) == "speaker" else utterance
            tables[name] = {rename_key(key): value_renamers.get(name, str)(value) for key, value in table.items()}
        return DataDirContents(tables, self.settings_files)


def combine_data_dirs(sources: Sequence[Path]) -> DataDirContents:
    """Return the union of the data directories `sources`. An id that is in several must be identical in each."""
    all_contents = [DataDirContents.read(source) for source in sources]
    if any("segments" in contents.tables for contents in all_contents):
        for contents in all_contents:
            contents.tables.setdefault("segments", {key: f"{key} 0 -1" for key in contents.utt2spk})
    _check_shared_ids(sources)
    tables: DataDirTables = {}
    settings: dict[str, bytes] = {}
    names = _select_files_to_combine(sources, all_contents)
    for source, contents in zip(sources, all_contents, strict=True):
        for name in names & contents.settings_files.keys():
            content = contents.settings_files[name]
            if _parse_settings(settings.setdefault(name, content)) != _parse_settings(content):
                remedy = "compute both with the same settings"
                raise InputError(f"{source / name}: differs from {sources[0] / name}; {remedy}")
        for name in names & contents.tables.keys():
            merged = tables.setdefault(name, {})
            conflicts = (key for key, value in contents.tables[name].items() if merged.setdefault(key, value) != value)
            conflict = next(conflicts, None)
            if conflict and get_key_type(name) == "recording":
                raise InputError(f"{source / name}: {_format_conflict_message(conflict)}")
    return DataDirContents(tables, settings)


def _parse_settings(settings: bytes) -> object:
    """Return a settings file in a form that compares between directories: without the path of the crops."""
    try:
        value = json.loads(settings)
    except ValueError:
        return settings
    return {**value, "mouths": None} if isinstance(value, dict) else value


def _check_shared_ids(sources: Sequence[Path]) -> None:
    utterances: dict[str, Utterance] = {}
    for source in sources:
        for utterance in read_data_dir(source):
            if utterances.setdefault(utterance.id, utterance) != utterance:
                raise InputError(f"{source}: {_format_conflict_message(utterance.id)}")


def _format_conflict_message(key: str) -> str:
    return f"'{key}' has other content in an earlier directory; add a suffix to its ids with utils/copy_data_dir.sh"


def _select_files_to_combine(sources: Sequence[Path], all_contents: Sequence[DataDirContents]) -> set[str]:
    """A file that only some sources have is omitted if it can be recomputed, and is an error otherwise."""
    file_sets = [set(contents.file_names) for contents in all_contents]
    common_names = set.intersection(*file_sets)
    all_names = set.union(*file_sets)

    def find_source_without(name: str) -> Path:
        return next(source for source, names in zip(sources, file_sets, strict=True) if name not in names)

    problems = []
    for media, features in zip(MEDIA_TABLES, ("feats.scp", "lips/feats.scp"), strict=True):
        if (stream_files := {media, features} & all_names) and not stream_files & common_names:
            name = max(stream_files)
            problems.append(f"{find_source_without(name)}: has no {name}, but another directory has")
    raise_problems(problems)
    names = common_names | {name for name in all_names if Path(name).name in _SPARSE_TABLES}
    for files in DERIVED_FILE_GROUPS:
        if files[0] not in common_names:
            names -= set(files)
            continue
        for name in files:
            if name in all_names - common_names and not is_table_file(name):
                source = find_source_without(name)
                raise InputError(f"{source}: has no {name}, but another directory has; compute both alike")
    for name in sorted(all_names - names):
        if name not in common_names and is_table_file(name):
            log.warning("%s is omitted, since %s has none", name, find_source_without(name))
    speakers = [speaker for contents in all_contents for speaker in set(contents.utt2spk.values())]
    if len(set(speakers)) < len(speakers):  # each directory's statistics cover only part of such a speaker
        names = {name for name in names if not name.endswith("cmvn.scp")}
    return names
