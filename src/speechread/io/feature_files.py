"""Features stored as one file per utterance: HTK's parameter files, and numpy's .npy."""

import struct
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.io.archive import MAX_ARRAY_SIZE

FEATURE_FILE_SUFFIXES = (".htk", ".mfc", ".mfcc", ".fbk", ".plp", ".fea", ".usr", ".npy")
HTK_HEADER_BYTES = 12
HTK_CHECKSUM_BYTES = 2
HTK_BASE_KIND_MASK = 0o77  # this and the two flags are bits of the parameter kind
HTK_COMPRESSED_FLAG = 0o2000
HTK_CHECKSUM_FLAG = 0o10000
HTK_INTEGER_KINDS = (0, 5, 10)  # WAVEFORM, IREFC and DISCRETE
HTK_SCALE_ROWS = 4  # a compressed file starts with two float vectors, which count as four rows


def open_npy(path: Path) -> np.ndarray:
    """Return a read-only memory map of the real-valued array in `path`. Nothing is unpickled."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError, OverflowError:
        raise InputError(f"{path}: not an array of numbers from numpy.save, or truncated") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{path}: expected real numbers, got {array.dtype}")
    return array


def read_feature_file(path: Path) -> tuple[np.ndarray, float | None]:
    """Return the float32 [frames, dims] features in `path`, and the frame shift in seconds if the file has one."""
    if path.stat().st_size > 4 * MAX_ARRAY_SIZE:
        raise InputError(f"{path}: exceeds the limit of {4 * MAX_ARRAY_SIZE >> 30} GB for one utterance's features")
    frames, frame_shift = (open_npy(path), None) if path.suffix.lower() == ".npy" else _read_htk(path)
    if frames.ndim != 2 or not frames.size:
        raise InputError(f"{path}: expected features as [frames, dims], got shape {frames.shape}")
    frames = np.array(frames, np.float32, order="C")
    if not np.isfinite(frames).all():
        raise InputError(f"{path}: contains a value that is not finite")
    return frames, frame_shift


def _read_htk(path: Path) -> tuple[np.ndarray, float]:
    """HTK writes big-endian files unless NATURALWRITEORDER is set; the header matches the size in only one order."""
    content = path.read_bytes()
    for byte_order in "><":
        row_count, sample_period, row_bytes, parameter_kind = struct.unpack_from(
            f"{byte_order}IIHH", content.ljust(HTK_HEADER_BYTES)
        )
        checksum_bytes = HTK_CHECKSUM_BYTES if parameter_kind & HTK_CHECKSUM_FLAG else 0
        if len(content) == HTK_HEADER_BYTES + row_count * row_bytes + checksum_bytes:
            break
    else:
        raise InputError(f"{path}: not an HTK parameter file, or truncated")
    value_bytes, header_row_count = (2, HTK_SCALE_ROWS) if parameter_kind & HTK_COMPRESSED_FLAG else (4, 0)
    is_integer = parameter_kind & HTK_BASE_KIND_MASK in HTK_INTEGER_KINDS
    if is_integer or row_bytes % value_bytes or not row_bytes or row_count <= header_row_count:
        raise InputError(f"{path}: contains no feature vectors; it may be a waveform or a list of codes")
    body = content[HTK_HEADER_BYTES:][: row_count * row_bytes]
    if not parameter_kind & HTK_COMPRESSED_FLAG:
        return np.frombuffer(body, f"{byte_order}f4").reshape(row_count, -1), sample_period / 1e7
    scales, offsets = np.frombuffer(body[: HTK_SCALE_ROWS * row_bytes], f"{byte_order}f4").reshape(2, -1)
    quantized = np.frombuffer(body, f"{byte_order}i2").reshape(row_count, -1)[HTK_SCALE_ROWS:]
    return (quantized + offsets) / scales, sample_period / 1e7
