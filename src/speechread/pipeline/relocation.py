"""Updating the absolute paths in tables, which Kaldi's programs need, after their directory is moved or copied."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from speechread.io.files import path_exists, write_atomically
from speechread.pipeline import ownership

HASHED_ARCHIVE_PATTERN = re.compile(r".*\.[0-9a-f]{16}\.ark")  # an archive that is named after its content
TABLE_PATH_PATTERN = re.compile(r"(?<=[ \t])(/.*?)(?=(?::\d+(?:\[.*\])?)?$)", re.MULTILINE)


def is_path_table(path: Path) -> bool:
    return path.suffix == ".scp" or path.name == "utt2noise"


def find_path_tables(directory: Path) -> Iterator[Path]:
    """Yield the tables of paths in `directory` and in its lips/ and mouths/, where these exist."""
    for table_directory in (directory, directory / "lips", directory / "mouths"):
        with suppress(OSError):
            yield from filter(is_path_table, table_directory.iterdir())


def relocate_table(table: Path) -> None:
    """If speechread wrote `table` in another directory, point its entries to the files that moved with it."""
    table = table.resolve()
    old_directory = ownership.read_ownership_record(table).get("folder")
    if old_directory == str(table.parent) or not table.is_file():
        return
    # Data directories of format version 1 have no ownership records, but have log/ beside their archives.
    if not (ownership.is_owned_file(table) if old_directory else (table.parent / "log").is_dir()):
        return
    old_root, new_root = _strip_common_suffix(Path(old_directory or table.parent), table.parent)

    @cache
    def find_new_path(name: str) -> str:
        path = Path(name)
        candidates = []
        if old_directory and path.is_relative_to(old_root):
            candidates = [new_root / path.relative_to(old_root)]
        elif not old_directory and HASHED_ARCHIVE_PATTERN.fullmatch(path.name):
            candidates = [table.parent / path.name, table.parent / "ark" / path.name]
        return next((str(candidate) for candidate in candidates if _is_moved_file(candidate, path)), name)

    old_text = table.read_bytes().decode(errors="surrogateescape")
    new_text = TABLE_PATH_PATTERN.sub(lambda match: find_new_path(match[1]), old_text)
    if new_text == old_text and not old_directory:
        return
    with suppress(PermissionError), write_atomically(table, run_hook=False) as temporary_path:
        temporary_path.write_bytes(new_text.encode(errors="surrogateescape"))
        os.utime(temporary_path, ns=(table.stat().st_atime_ns, table.stat().st_mtime_ns))
        if ownership.has_ownership_record(table):
            ownership.record_ownership(table, ownership.get_stamp_path(table), temporary_path)


def _strip_common_suffix(old_path: Path, new_path: Path) -> tuple[Path, Path]:
    """Return the old and the new path of the directory that was moved."""
    while old_path.name and old_path.name == new_path.name:
        old_path = old_path.parent
        new_path = new_path.parent
    return old_path, new_path


def _is_moved_file(new_path: Path, old_path: Path) -> bool:
    """A recording that exists at both paths must be identical: `new_path` may be in another corpus of the same name."""
    if not path_exists(new_path):  # the entry may be a pipe command, too long for a file name
        return False
    if HASHED_ARCHIVE_PATTERN.fullmatch(old_path.name) or not old_path.exists():
        return True
    if old_path.is_dir():
        return new_path.is_dir()
    return new_path.is_file() and ownership.compute_file_digest(new_path) == ownership.compute_file_digest(old_path)
