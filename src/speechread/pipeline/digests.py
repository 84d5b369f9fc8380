"""Digests of a step's files and settings, which stay the same when a work directory is moved or copied."""

import dataclasses
import hashlib
import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from speechread.pipeline import ownership
from speechread.pipeline.ownership import compute_file_digest
from speechread.pipeline.relocation import HASHED_ARCHIVE_PATTERN, TABLE_PATH_PATTERN, is_path_table, relocate_table

_FILES_MISSING = "gone"  # in the digest of a table, if none of the files that it names exists


def compute_path_digest(path: Path) -> str | None:
    """Return the digest of a file's content, or of a directory's sizes and mtimes; None if `path` does not exist.

    Hashing the content means that a step which reproduces its output invalidates nothing downstream.
    """
    if path.is_file():
        return _compute_table_digest(path.resolve()) if is_path_table(path) else compute_file_digest(path)
    return compute_value_digest(_read_size_and_mtime(path)) if path.is_dir() else None


def is_digest_changed(old_digest: str | None, new_digest: str) -> bool:
    """Return whether the digests differ. For a table whose files were all deleted, only its lines are compared."""
    old_fields = str(old_digest).split()
    new_fields = new_digest.split()
    return old_fields[0] != new_fields[0] if _FILES_MISSING in old_fields + new_fields else old_fields != new_fields


def compute_value_digest(value: object) -> str:
    """Return a hash of the repr of `value`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def find_work_directory(directory: Path) -> Path:
    """Return the parent of the data/ or exp/ that contains `directory`, or else the parent of `directory`."""
    directory = directory.resolve()
    candidates = (path.parent for path in (directory, *directory.parents[:-2]) if path.name in ("data", "exp"))
    return next(candidates, directory.parent)


def serialize_settings(settings: Any, directory: Path) -> tuple[Any, set[str]]:
    """Return `settings` as JSON values, with paths relative to the work directory, and its dataclasses' modules."""
    modules = set()

    def convert_value(value: Any) -> Any:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            modules.add(type(value).__module__)
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(value, "tobytes"):  # str() would abbreviate a long numpy array
            return value.tolist() if value.size <= 16 else compute_value_digest((value.shape, value.tobytes()))
        if isinstance(value, set | frozenset):
            return sorted(value)
        return str(value.resolve() if isinstance(value, Path) else value)

    quoted_prefix = json.dumps(f"{find_work_directory(directory)}/").removesuffix('"')
    return json.loads(json.dumps(settings, default=convert_value).replace(quoted_prefix, '"')), modules


def _compute_table_digest(table: Path) -> str:
    """Return "<digest of the lines> <digest of the files that they name>".

    If speechread wrote the table, archives and recordings inside the work directory count by content, since a copy has
    new mtimes. They are read again only when a size or mtime changes. All other files count by path, size and mtime.
    """
    relocate_table(table)
    text = table.read_text(encoding="utf-8", errors="surrogateescape")
    file_names = _parse_scp_file_names(text) if table.suffix == ".scp" else []
    file_stats = {name: _read_size_and_mtime(Path(name)) for name in file_names}
    work_prefix = f"{find_work_directory(table.parent)}/"
    has_record = ownership.has_ownership_record(table)
    cache_path = ownership.get_record_path(table).with_suffix(".digest")
    cache_key = compute_value_digest((text, file_stats, work_prefix))
    if has_record and (cached_digest := ownership.read_json_or_empty(cache_path).get(cache_key)):
        return str(cached_digest)

    @cache
    def make_portable(name: str) -> str:
        return name.rpartition("/")[2] if HASHED_ARCHIVE_PATTERN.fullmatch(name) else name.removeprefix(work_prefix)

    lines_digest = compute_value_digest(TABLE_PATH_PATTERN.sub(lambda match: make_portable(match[1]), text))
    file_states = [
        _compute_content_digest(Path(name)) if has_record and make_portable(name) != name else stats
        for name, stats in file_stats.items()
    ]
    are_files_missing = file_stats and not any(file_stats.values())
    digest = f"{lines_digest} {_FILES_MISSING if are_files_missing else compute_value_digest(file_states)}"
    if has_record:
        with suppress(OSError):
            ownership.write_json(cache_path, {cache_key: digest})
    return digest


def _parse_scp_file_names(text: str) -> list[str]:
    """Return the distinct files that an scp file's entries name, including the arguments of pipe commands."""
    names: list[str] = []
    for entry in re.findall(r"^\s*\S+[ \t]+(.*\S)", text, re.MULTILINE):
        if entry.endswith("|"):
            arguments = ("".join(groups) for groups in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s|<]+)""", entry))
            names += filter(os.path.isfile, arguments)
        else:
            names.append(re.sub(r":\d+(\[.*\])?$", "", entry))
    return list(dict.fromkeys(names))


def _compute_content_digest(path: Path) -> str:
    if path.is_file():
        return compute_file_digest(path)
    files = filter(Path.is_file, sorted(path.glob("[!.]*")))
    return compute_value_digest([(file.name, compute_file_digest(file)) for file in files])


def _read_size_and_mtime(path: Path, ancestor_inodes: tuple[int, ...] = ()) -> Any:
    """For a directory, recurse into all but log/ and hidden entries. Return None if `path` is unreadable."""
    try:
        status = path.stat()
        if not path.is_dir():
            return status.st_size, status.st_mtime_ns
        if status.st_ino in ancestor_inodes:  # a symlink loop
            return []
        children = sorted(child for child in path.iterdir() if child.name != "log" and child.name[0] != ".")
    except OSError, ValueError:
        return None
    return [(child.name, _read_size_and_mtime(child, (*ancestor_inodes, status.st_ino))) for child in children]
