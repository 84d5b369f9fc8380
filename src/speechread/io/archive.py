"""Kaldi archives (ark) and their indexes (scp).

An archive is named after its content, so an scp file can never point into an archive that has since been rewritten.
"""

import filecmp
import hashlib
import math
import os
import re
import secrets
import struct
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, Self

import numpy as np
from kaldi_native_io import FloatMatrix, FloatVector

from speechread.errors import InputError
from speechread.io.tables import read_table as read_scp
from speechread.io.tables import write_table as write_scp

__all__ = ["ArkWriter", "read_array", "read_scp", "remove_unused_arks", "write_ark", "write_scp"]

MAX_ARRAY_SIZE = 2**28  # 1 GB as float32
INT_ELEMENT_DTYPE = np.dtype([("size", "u1"), ("value", "<i4")])

_HASH_DIGITS = 16
_import_lock = threading.Lock()
_ENTRY = re.compile(r"(.+?)(?::(\d{1,18}))?(?:\[([\d:, ]+)\])?")
_BINARY_TOKEN = re.compile(rb"\0B([FD][MV] |CM[23]? |\x04)")
# For each binary type token, the layout of the shape that follows it, and the bytes of one value.
_LAYOUTS = {
    b"FM ": ("<xixi", 4),
    b"DM ": ("<xixi", 8),
    b"FV ": ("<xi", 4),
    b"DV ": ("<xi", 8),
    b"CM ": ("<8xii", 1),
    b"CM2 ": ("<8xii", 2),
    b"CM3 ": ("<8xii", 1),
    b"\4": ("<i", INT_ELEMENT_DTYPE.itemsize),
}
_RANGE_TOLERANCE_ROWS = 3  # Kaldi lets a range end this many rows late, since segment times are rounded


def parse_scp_entry(entry: str) -> tuple[str, int, str]:
    """Parse "/a/b.ark:123[0:9]" into ("/a/b.ark", 123, "0:9")."""
    match = _ENTRY.fullmatch(entry)
    if not match or match[1].endswith("|"):
        raise InputError(f"'{entry}': expected FILE:OFFSET; store a command's output with Kaldi's copy-feats first")
    return match[1], int(match[2] or 0), match[3] or ""


def read_array(entry: str) -> np.ndarray:
    """Return the float32 matrix or vector, or the int32 vector, at an scp `entry`. Ranges are inclusive."""
    name, offset, ranges = parse_scp_entry(entry)
    try:
        with open(name, "rb") as file:  # noqa: PTH123 (a Path would take a third of the call's time)
            array = _read_object(file, offset, bool(ranges))
        dtype = np.int32 if array.dtype.kind == "i" else np.float32
        return np.array(array[_parse_ranges(ranges, array.shape)], dtype, order="C")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    except RuntimeError, UnicodeError, OverflowError, struct.error:
        raise InputError(f"{entry}: no matrix or vector starts here: the archive is damaged or truncated") from None
    except ValueError as error:
        raise InputError(f"{entry}: {error}") from None


def _read_object(file: BinaryIO, offset: int, is_partial: bool) -> np.ndarray:
    file.seek(offset)
    header = file.read(8)
    if not header:
        raise ValueError("the file ends before this offset")
    if token := _BINARY_TOKEN.match(header):
        file.seek(offset + token.end())
        layout, value_bytes = _LAYOUTS[token[1]]
        shape = _read_shape(file, layout, value_bytes)
        is_matrix = len(shape) == 2
        if token[1] == b"\4":  # kaldi_native_io reads a damaged integer vector as an empty one
            return np.fromfile(file, INT_ELEMENT_DTYPE, shape[0])["value"]
        if token[1] in (b"FM ", b"DM ") and is_partial:
            # The libraries read a whole matrix for any range: 10 to 27 ms for 3 s of an hour's MFCCs, against 0.04 ms.
            return np.memmap(file, f"<f{value_bytes}", "r", file.tell(), shape)
    else:
        file.seek(offset)
        line = file.readline(MAX_ARRAY_SIZE)
        if re.fullmatch(rb"[-\d\s]*\n", line):
            return np.array(line.split(), np.int32)
        is_matrix = line.strip() == b"["  # in text, a vector's values follow on the same line
    stored = (FloatMatrix if is_matrix else FloatVector).read(f"{os.path.abspath(file.name)}:{offset}")  # noqa: PTH100
    return stored.numpy()


def _read_shape(file: BinaryIO, layout: str, value_bytes: int) -> tuple[int, ...]:
    """Read and check the shape, since the library would allocate whatever size a damaged header states."""
    shape = struct.unpack(layout, file.read(struct.calcsize(layout)))
    size = " x ".join(map(str, shape))
    if min(shape) < 0 or max(*shape, math.prod(shape)) > MAX_ARRAY_SIZE:
        raise ValueError(f"a size of {size} is damaged, or exceeds the limit of {MAX_ARRAY_SIZE:,} values")
    if file.tell() + math.prod(shape) * value_bytes > os.fstat(file.fileno()).st_size:
        raise ValueError(f"the archive is truncated: it ends inside these {size} values")
    return shape


def _parse_ranges(ranges: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
    slices = [slice(0, size) for size in shape]
    for axis, axis_range in enumerate(ranges.replace(" ", "").split(",")):
        if axis_range in ("", ":") and axis < len(shape):
            continue
        bounds = [int(end) for end in axis_range.split(":") if end]
        if axis >= len(shape) or len(bounds) != 2:
            raise ValueError("expected a range such as [0:9] or [0:9,0:12]")
        first_index, last_index = bounds
        tolerance = _RANGE_TOLERANCE_ROWS if axis == 0 else 0
        if first_index > last_index or first_index >= shape[axis] or last_index >= shape[axis] + tolerance:
            raise ValueError(f"the range is outside the size of {' x '.join(map(str, shape))}")
        slices[axis] = slice(first_index, min(last_index + 1, shape[axis]))
    return tuple(slices)


class ArkWriter:
    """Fills `directory/<stem>.<content hash>.ark`, which appears, as do `scp_entries`, when the block succeeds."""

    def __init__(self, directory: Path, stem: str) -> None:
        self.scp_entries: dict[str, str] = {}
        self._directory = directory.resolve()
        self._stem = stem
        self._offsets: dict[str, int] = {}
        self._partial = self._directory / f".{stem}.{secrets.token_hex(_HASH_DIGITS // 2)}.partial"

    def __enter__(self) -> Self:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._file = self._partial.open("wb")
        return self

    def write(self, key: str, array: np.ndarray) -> None:
        """Append a float matrix or vector, an integer vector, or a uint8 matrix (losslessly, a byte a value)."""
        if array.size > MAX_ARRAY_SIZE:
            raise InputError(f"{key}: {array.size:,} values exceed the limit of {MAX_ARRAY_SIZE:,} for one matrix")
        self._file.write(f"{key} ".encode())
        self._offsets[key] = self._file.tell()
        if array.ndim == 2 and not array.size:
            array = np.empty((0, 0), np.float32)  # the only empty matrix that Kaldi reads
        if array.ndim == 2 and array.dtype == np.uint8:
            self._file.write(b"\0BCM3 " + struct.pack("<ffii", 0, 255, *array.shape) + array.tobytes())
        elif array.ndim == 1 and array.dtype.kind in "iu":
            elements = np.empty(len(array) + 1, INT_ELEMENT_DTYPE)  # kaldi_io would loop over the frames in Python
            elements["size"] = 4
            elements["value"] = np.append(len(array), array)
            self._file.write(b"\0B" + elements.tobytes())
        elif array.ndim == 1:
            _import_kaldi_io().write_vec_flt(self._file, array)
        else:
            _import_kaldi_io().write_mat(self._file, array)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._file.close()
            if error is None and self._offsets:
                self._publish()
        except OSError as closing_error:
            error = closing_error
            raise
        finally:
            self._partial.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno and error.filename is None:
                error.filename = str(self._directory)  # a full disk names no file

    def _publish(self) -> None:
        with self._partial.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_DIGITS]
        ark = self._directory / f"{self._stem}.{digest}.ark"
        # An equal archive keeps its mtime, so the steps that read it stay up to date. A damaged one is replaced.
        if not (ark.exists() and filecmp.cmp(ark, self._partial, shallow=False)):
            self._partial.replace(ark)
        self.scp_entries.update({key: f"{ark}:{offset}" for key, offset in self._offsets.items()})


def write_ark(directory: Path, stem: str, items: Iterable[tuple[str, np.ndarray]]) -> dict[str, str]:
    """Write (key, array) `items` to one archive in `directory`; return the scp entries. Safe to call concurrently."""
    with ArkWriter(directory, stem) as writer:
        for key, array in items:
            writer.write(key, array)
    return writer.scp_entries


def remove_unused_arks(directory: Path, stem: str, entries: Mapping[str, str] | Iterable[str]) -> None:
    """Delete the archives of `stem` in `directory` that `entries` do not name, and killed writers' temporary files."""
    entries = entries.values() if isinstance(entries, Mapping) else entries
    used_names = {Path(parse_scp_entry(entry)[0]).name for entry in entries}
    name = rf"{re.escape(stem)}\.[0-9a-f]{{{_HASH_DIGITS}}}"
    for path in directory.glob("*"):
        if path.name not in used_names and re.fullmatch(rf"{name}\.ark|\.{name}\.partial", path.name):
            path.unlink(missing_ok=True)


@cache
def _import_kaldi_io() -> ModuleType:
    """Import kaldi_io without its warning about KALDI_ROOT, and undo its changes to the environment."""
    with _import_lock:
        saved_environment = {name: os.environ.get(name) for name in ("KALDI_ROOT", "PATH")}
        os.environ["KALDI_ROOT"] = os.devnull
        try:
            import kaldi_io
        finally:
            for name, value in saved_environment.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
    return kaldi_io
