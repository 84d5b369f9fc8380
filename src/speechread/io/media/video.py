"""The frames of a video file, a still image, a directory of images or a .npy array."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from speechread.errors import InputError
from speechread.io.media import frame_sequences, image_processing, m2vts
from speechread.io.media.container import decode_timed_frames, get_file_size
from speechread.io.media.limits import MAX_OVERSHOOT_SECONDS, SegmentOutOfRangeError, check_frame_size

TIME_TOLERANCE_SECONDS = 1e-6
COMB_CHECK_FRAME_COUNT = 12
BATCH_PIXELS = 1 << 21  # small frames are decoded, then converted, in batches: the code stays in the CPU cache

LazyFrame = tuple[float, Callable[[], np.ndarray]]  # the time, and a function that loads or converts the image


class TimedFrame(NamedTuple):
    """An image that is upright and progressive, and has square pixels. Do not modify it."""

    time: float  # seconds
    image: np.ndarray  # uint8 [height, width], or RGB [height, width, 3]


def read_frames(
    path: str | Path, start: float = 0.0, end: float | None = None, colour: bool = False
) -> Iterator[TimedFrame]:
    """Yield the frames of `path` with `start` <= time < `end` seconds, in order: grey, or RGB if `colour` is true."""
    frames = _read_frames_between(Path(path), start, end, colour)
    batch_size = 1
    while batch := list(islice(frames, batch_size)):
        loaded_frames = [TimedFrame(time, load_image()) for time, load_image in batch]
        batch_size = 1 + BATCH_PIXELS // loaded_frames[0].image.size
        yield from loaded_frames


def _read_frames_between(path: Path, start: float, end: float | None, colour: bool) -> Iterator[LazyFrame]:
    read_source = _decode_frames
    if path.is_dir():
        read_source = _read_directory_frames
    elif frame_sequences.is_npy_file(path):
        read_source = _read_array_frames
    elif m2vts.is_video_file(path):
        read_source = _read_m2vts_frames
    latest_time = start - TIME_TOLERANCE_SECONDS
    last_time = frame_period = 0.0
    for time, load_image in read_source(path, start, colour):
        frame_period = time - last_time if last_time else 0.0
        last_time = time
        if end is not None and time >= end - TIME_TOLERANCE_SECONDS:
            return
        if time > latest_time:
            latest_time = time
            yield time, load_image
    if end is not None and end > last_time + frame_period + MAX_OVERSHOOT_SECONDS:
        raise SegmentOutOfRangeError(f"{path}: the video ends before the segment does, at {end:g} s")


def _decode_frames(path: Path, start: float, colour: bool) -> Iterator[LazyFrame]:
    convert = None
    for time, frame, stream in decode_timed_frames(path, "video", start):
        if convert is None:
            width = max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
            check_frame_size(path, width, frame.height)
            matrix = image_processing.get_display_matrix(frame)
            convert = partial(_convert_frame, colour=colour, size=(width, frame.height), matrix=matrix)
        yield time, partial(convert, frame)


def _convert_frame(frame: av.VideoFrame, colour: bool, size: tuple[int, int], matrix: np.ndarray | None) -> np.ndarray:
    image = frame.to_ndarray(format="rgb24") if colour else image_processing.extract_luma(frame)
    if frame.interlaced_frame:
        image = image_processing.deinterlace_image(image)
    return image_processing.apply_display_matrix(image_processing.resize_image(image, size), matrix)


def _read_m2vts_frames(path: Path, start: float, colour: bool) -> Iterator[LazyFrame]:
    for index in range(max(0, math.floor(start * m2vts.FRAME_RATE)), m2vts.count_frames(path)):
        yield index / m2vts.FRAME_RATE, partial(m2vts.read_rgb if colour else m2vts.read_luma, path, index)


def _read_array_frames(path: Path, start: float, colour: bool) -> Iterator[LazyFrame]:
    frames, rate = frame_sequences.open_frame_array(path)
    scale = frame_sequences.compute_intensity_scale(path, frames)

    def load_image(index: int) -> np.ndarray:
        image = np.rint(frames[index].astype(np.float32) * scale).astype(np.uint8)
        if colour:
            return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        return image_processing.to_video_range(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))

    for index in range(max(0, math.floor(start * rate)), len(frames)):
        yield index / rate, partial(load_image, index)


def _read_directory_frames(path: Path, start: float, colour: bool) -> Iterator[LazyFrame]:
    """Image files have no interlacing flag, so a sample of them is checked for comb artefacts."""
    files, rate = frame_sequences.list_frame_files(path)
    shape = _read_image(files[0]).shape
    sample_files = files[:: -(-len(files) // COMB_CHECK_FRAME_COUNT)]
    is_interlaced = any(image_processing.has_comb_artifacts(_read_image(file)) for file in sample_files)

    def load_image(file: Path) -> np.ndarray:
        image = _read_image(file, colour)
        if image.shape[:2] != shape:
            raise InputError(f"{file}: has shape {image.shape[:2]}; expected {shape}, as in {files[0].name}")
        return image_processing.deinterlace_image(image) if is_interlaced else image

    for index in range(max(0, math.floor(start * rate)), len(files)):
        yield index / rate, partial(load_image, files[index])


def _read_image(path: Path, colour: bool = False) -> np.ndarray:
    mode = cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8, get_file_size(path)), mode)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path}: not an image, or damaged")
    check_frame_size(path, *image.shape[1::-1])
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if colour else image_processing.to_video_range(image)
