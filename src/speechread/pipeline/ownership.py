"""Records of the files that speechread wrote, so that a command replaces no others.

A step or a recipe records the digest of each file that it writes in the hidden directory `.speechread` beside the file,
which moves with it. Files in the user's own directories, such as transcripts, are recorded in XDG_STATE_HOME instead.
A file without a record, or changed since, is the user's. Programs that call the library are not guarded.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from speechread.errors import InputError, OverwriteError, raise_problems
from speechread.io.files import WRITE_HOOK_ENV_VAR, path_exists, write_atomically

RECORD_DIRECTORY_NAME = ".speechread"
OVERWRITE_ENV_VAR = "SPEECHREAD_OVERWRITE"  # "true" or "false" while a command runs; its workers inherit it
WRITER_ENV_VAR = "SPEECHREAD_WRITER"  # the name of the running command
STAGE_FILE_ENV_VAR = "SPEECHREAD_STAGE_FILE"  # set while a stage of a recipe runs

_running_stamps: dict[Path, Path] = {}  # output of a running step -> stamp of that step


@contextmanager
def enable_write_guard(
    overwrite: bool = False, stamps: Mapping[Path, Path] | None = None, writer: str = ""
) -> Iterator[None]:
    """Make `write_atomically` record what it writes, and replace a user's file only if `overwrite` is true.

    `stamps` maps each output of a running step to the path of that step's stamp. `writer` names the command.
    """
    output_stamps = {resolve_parent(path): stamp for path, stamp in (stamps or {}).items()}
    _running_stamps.update(output_stamps)
    overwrite_value = "true" if overwrite or is_overwrite_allowed() else "false"
    hook_name = f"{__name__}:{check_and_record_write.__name__}"
    values = {
        OVERWRITE_ENV_VAR: overwrite_value,
        WRITE_HOOK_ENV_VAR: hook_name,
        WRITER_ENV_VAR: writer or _get_writer(),
    }
    try:
        with _override_environment(values):
            yield
    finally:
        for path in output_stamps:
            del _running_stamps[path]


def disable_write_guard() -> AbstractContextManager[None]:
    """Suspend the guard: for scratch files, and for commands whose job is to edit the user's files."""
    return _override_environment({OVERWRITE_ENV_VAR: "", WRITE_HOOK_ENV_VAR: ""})


@contextmanager
def _override_environment(values: Mapping[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ.get(name, "") for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.update(previous_values)


def is_overwrite_allowed() -> bool:
    """Return whether the running command may replace the user's files."""
    return os.environ.get(OVERWRITE_ENV_VAR) == "true"


def _get_writer() -> str:
    return os.environ.get(WRITER_ENV_VAR, "")


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise an OverwriteError that lists the user's non-empty files among `paths`, unless overwriting is allowed."""
    if is_overwrite_allowed():
        return
    problems = []
    for path in dict.fromkeys(paths):
        if not path.is_file() or not path.stat().st_size or is_owned_file(path):
            continue
        if has_ownership_record(path):
            problems.append(f"{path}: has changed since speechread wrote it")
        else:
            problems.append(f"{path}: speechread did not write it, or it has changed since")
    raise_problems(problems, OverwriteError)


def check_output_path(path: Path, *other_writers: str, is_step_output: bool = False) -> None:
    """Raise OverwriteError if `path`, which the user named, is the user's file or another command's output.

    The commands `other_writers` count as the running one. If `is_step_output`, the step checks for other stamps.
    """
    check_replaceable([path])
    if is_overwrite_allowed() or not is_owned_file(path):
        return
    record_path = get_record_path(path) if has_ownership_record(path) else _get_state_path(path.name, path)
    writer = read_json_or_empty(record_path).get("writer")  # absent from the records of earlier releases
    if (stamp := get_stamp_path(path)) and stamp.exists():
        writer = None if is_step_output else stamp.name.partition(".")[0]
    if writer and writer not in (_get_writer(), *other_writers):
        raise OverwriteError(f"{path}: exists, and {_get_writer()} did not write it but {writer}")


def check_and_record_write(new_file: Path, path: Path) -> None:
    """The write hook: check that `new_file` may replace `path`, and record its ownership. Step logs are exempt."""
    if path.parent.name == "log" and _running_stamps:
        return
    if path.is_dir():
        raise InputError(f"{path}: is a directory")
    is_identical = path.is_file() and compute_file_digest(path) == compute_file_digest(new_file)
    if not is_identical:
        check_replaceable([path])
    if _running_stamps or os.environ.get(STAGE_FILE_ENV_VAR) or has_ownership_record(path):
        record_ownership(path, _running_stamps.get(resolve_parent(path)), new_file)
    elif not is_identical or is_owned_file(path):  # identical output does not take a file over from the user
        try:
            write_json(_get_state_path(path.name, new_file), {"writer": _get_writer()})
        except OSError:  # no writable home directory
            record_ownership(path, None, new_file)


def _get_state_path(name: str, file: Path) -> Path:
    """Return the record's path in XDG_STATE_HOME. Its key is name, mtime and content, so `file` may be moved."""
    key = hashlib.sha256(ascii((name, file.stat().st_mtime_ns, compute_file_digest(file))).encode()).hexdigest()
    return get_user_directory("XDG_STATE_HOME", "~/.local/state") / "written" / key[:2] / key[2:24]


def get_user_directory(variable: str, default: str) -> Path:
    """Return speechread's subdirectory of the directory in the environment `variable`, or else of `default`."""
    return Path(os.environ.get(variable) or os.path.expanduser(default), "speechread")  # noqa: PTH111 (never raises)


def record_ownership(path: Path, stamp: Path | None = None, new_file: Path | None = None) -> None:
    """Record that speechread wrote `path`, in the step with this `stamp`.

    If `new_file` is about to replace `path`, both contents are recorded: the process may be killed before the rename.
    """
    directory = path.parent.resolve()
    record = {
        "digests": [compute_file_digest(file) for file in (new_file, path) if file and file.is_file()],
        "folder": str(directory),
        "stamp": stamp and os.path.relpath(stamp.resolve(), directory),
        "writer": _get_writer(),
    }
    if record != read_ownership_record(path):
        write_json(get_record_path(path), record)


def is_owned_file(path: Path) -> bool:
    """Return whether speechread wrote `path` and it has not changed since."""
    if not path.is_file():
        return False
    if has_ownership_record(path):
        return compute_file_digest(path) in read_ownership_record(path).get("digests", ())
    return path_exists(_get_state_path(path.name, path))


def get_stamp_path(path: Path) -> Path | None:
    """Return the stamp of the step that wrote `path`, or None if there is none or the file has changed since."""
    stamp = read_ownership_record(path).get("stamp")
    return (path.parent.resolve() / stamp).resolve() if stamp and is_owned_file(path) else None


def has_ownership_record(path: Path) -> bool:
    return get_record_path(path).is_file()


def read_ownership_record(path: Path) -> dict[str, Any]:
    return read_json_or_empty(get_record_path(path))


def get_record_path(path: Path) -> Path:
    """Return the path of the record of `path`. The name is hashed so that `find -name` does not match records."""
    return path.parent / RECORD_DIRECTORY_NAME / hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]


def resolve_parent(path: Path) -> Path:
    """Return `path` with the symlinks in its directory resolved. The file itself may remain a symlink."""
    return path.parent.resolve() / path.name


def compute_file_digest(path: Path) -> str:
    """Return a hash of the content of `path`, memoized until its inode, size or ctime changes."""
    status = path.stat()
    return _hash_file(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1 << 14)
def _hash_file(path: Path, *_cache_key: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def read_json_or_empty(path: Path) -> dict[str, Any]:
    """Return the content of a bookkeeping file, or {} if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    """Write a bookkeeping file, bypassing the write guard."""
    with write_atomically(path, run_hook=False) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1), encoding="ascii")
