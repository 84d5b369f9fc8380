"""Video stored as a directory of images, or as a .npy array [frames, height, width] (grey) or [..., 3] (RGB)."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.io.feature_files import open_npy
from speechread.io.files import read_text
from speechread.io.media.limits import check_duration, check_frame_size

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}
DEFAULT_FRAME_RATE = 25.0


def list_frame_files(directory: Path) -> tuple[list[Path], float]:
    """Return the images of `directory` in natural order (2.jpg before 10.jpg), and the frame rate."""
    files = [path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."]
    if not files:
        raise InputError(f"{directory}: the directory contains no images")
    rate = read_frame_rate(directory)
    check_duration(directory, len(files) / rate)
    return sorted(files, key=_get_natural_sort_key), rate


def _get_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
    tokens = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], path.name


def read_frame_rate(directory: Path) -> float:
    path = directory / "frame_rate"
    if not path.exists():
        return DEFAULT_FRAME_RATE
    match = re.fullmatch(r"(\d+/[1-9]\d*|\d+([.,]\d+)?)\s*(fps)?", read_text(path).strip(), re.IGNORECASE)
    rate = Fraction(match[1].replace(",", ".")) if match else 0
    if not 1 <= rate <= 1000:
        raise InputError(f"{path}: expected one frame rate from 1 to 1000, such as 25 or 30000/1001")
    return float(rate)


def is_npy_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def open_frame_array(path: Path) -> tuple[np.ndarray, float]:
    """Return the memory-mapped frames of a .npy file, and the frame rate."""
    frames = open_npy(path)
    rate = read_frame_rate(path.parent)
    frames = frames[..., 0] if frames.shape[3:] == (1,) else frames
    if frames.ndim < 3 or frames.shape[3:] not in ((), (3,)) or not len(frames) or min(frames.shape[1:3]) <= 4:
        raise InputError(f"{path}: expected [frames, height, width] or [frames, height, width, 3], got {frames.shape}")
    check_duration(path, len(frames) / rate)
    check_frame_size(path, frames.shape[2], frames.shape[1])
    return frames, rate


def compute_intensity_scale(path: Path, frames: np.ndarray) -> float:
    """Return the factor that scales `frames` to the range from 0 to 255."""
    if frames.dtype == np.uint8:
        return 1
    low = frames.min()
    high = frames.max()
    if not 0 <= low <= high <= 255:
        raise InputError(f"{path}: expected values from 0 to 255, or from 0 to 1, got {low:g} to {high:g}")
    return 255 if high <= 1 else 1
