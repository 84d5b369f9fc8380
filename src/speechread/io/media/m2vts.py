"""M2VTS's headerless files: `*_v.lcc` video and `*_v.raw` audio."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.io.media.container import get_file_size
from speechread.io.media.limits import check_duration

FRAME_SHAPE = (286, 350)
FRAME_PIXELS = 286 * 350
FRAME_BYTES = 2 * FRAME_PIXELS  # planar 4:2:2
FRAME_RATE = 25
SAMPLE_RATE = 48000


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() == ".lcc"


def is_audio_file(path: Path) -> bool:
    return path.name.lower().endswith("_v.raw")


def find_audio_file(path: Path) -> Path | None:
    """Return `path` if it is M2VTS audio, or the audio file next to it if it is M2VTS video."""
    if is_audio_file(path):
        return path
    audio_path = path.with_suffix(".RAW" if path.suffix.isupper() else ".raw") if is_video_file(path) else None
    return audio_path if audio_path and audio_path.is_file() else None


def count_frames(path: Path) -> int:
    count, remainder = divmod(get_file_size(path), FRAME_BYTES)
    if remainder:
        raise InputError(f"{path}: not a whole number of M2VTS frames of {FRAME_BYTES} bytes; it may be truncated")
    check_duration(path, count / FRAME_RATE)
    return count


def read_luma(path: Path, index: int) -> np.ndarray:
    return np.fromfile(path, np.uint8, FRAME_PIXELS, offset=index * FRAME_BYTES).reshape(FRAME_SHAPE)


def read_rgb(path: Path, index: int) -> np.ndarray:
    import cv2

    chroma = np.fromfile(path, np.uint8, FRAME_PIXELS, offset=index * FRAME_BYTES + FRAME_PIXELS)
    interleaved = chroma.reshape(2, -1).T.reshape(FRAME_SHAPE)
    return cv2.cvtColor(np.dstack([read_luma(path, index), interleaved]), cv2.COLOR_YUV2RGB_YUY2)


def count_samples(path: Path) -> int:
    count = get_file_size(path) // 2
    check_duration(path, count / SAMPLE_RATE)
    return count


def read_audio_block(path: Path, start: float, end: float | None) -> tuple[float, int, np.ndarray]:
    """Return the start time, the sample rate and the float32 [samples] between `start` and `end` seconds."""
    if not (count := count_samples(path)):
        raise InputError(f"{path}: truncated")
    dtype = _detect_sample_dtype(path.absolute(), count, path.stat().st_mtime_ns)
    start_index = max(0, round(start * SAMPLE_RATE))
    samples = np.memmap(path, dtype, "r", shape=count)[start_index : round(end * SAMPLE_RATE) if end else None]
    return start_index / SAMPLE_RATE, SAMPLE_RATE, np.asarray(samples, np.float32) / 32768 - 1


@lru_cache(256)
def _detect_sample_dtype(path: Path, count: int, _mtime_ns: int) -> str:
    """The file holds unsigned 16-bit samples in an unknown byte order. Return the one with the smoother signal."""

    def compute_roughness(dtype: str) -> tuple[float, float]:
        values = np.fromfile(path, dtype, min(count, 60 * SAMPLE_RATE)).astype(np.float32)
        return float(np.abs(np.diff(values)).sum()), abs(float(values[0]) - 32768)

    return min(("<u2", ">u2"), key=compute_roughness)
