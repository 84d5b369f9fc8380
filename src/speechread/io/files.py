"""File system helpers: reading UTF-8 text, atomic writes and directory traversal."""

import os
import pkgutil
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from speechread.errors import InputError

# Names a `module:function` that `write_atomically` calls with the temporary path and the target, and that may raise to
# prevent the write. It is an environment variable so that spawned worker processes inherit it.
WRITE_HOOK_ENV_VAR = "SPEECHREAD_WRITE_HOOK"


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, without a byte-order mark and with universal newlines."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line_number}: not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save the file as UTF-8")
    return text


def read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Return (line number from 1, stripped line) for each non-blank line of `path`."""
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [(line_number, line) for line_number, line in enumerate(lines, 1) if line]


@contextmanager
def write_atomically(path: Path, run_hook: bool = True) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    Caches and bookkeeping files pass `run_hook=False` to bypass the write hook, which guards a command's outputs.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield temporary_path
        if run_hook and (hook_name := os.environ.get(WRITE_HOOK_ENV_VAR)):
            pkgutil.resolve_name(hook_name)(temporary_path, path)
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` to `path` atomically, each followed by a newline."""
    write_text(path, "".join(f"{line}\n" for line in lines))


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the absolute path of each non-hidden file below `directory`, in a fixed order, following symlinks."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory.resolve(), followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(".") and name != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(file_names) if not name.startswith("."))


def path_exists(path: Path | str) -> bool:
    """Return whether `path` exists. Never raises, even if it is too long or its parent is unreadable."""
    return os.path.exists(path)  # noqa: PTH110


def check_output_outside_corpus(corpus: Path, output: Path) -> None:
    """Raise InputError if `output` is inside the directory `corpus`."""
    if output.resolve().is_relative_to(corpus.resolve()):
        raise InputError(
            f"{output}: is inside the corpus {corpus}, which is never written to; choose another directory"
        )
