"""From a decoded frame to a grey, progressive, upright image with square pixels.

Grey levels are those of video, 16 for black and 235 for white, so that most frames need no conversion at all.
"""

import re
from typing import Any

import av
import cv2
import numpy as np

PLANAR_LUMA_PATTERN = re.compile(r"(?:yuv[aj]?4\d\dp|nv\d\d|gray)(?:(\d+)le)?")
FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG
LIMITED_RANGE = 1
MIN_COMB_CONTRAST = 4  # grey levels; below this, JPEG artefacts look the same


def to_video_range(image: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=219 / 255, beta=16)


def extract_luma(frame: av.VideoFrame) -> np.ndarray:
    """Return the uint8 [height, width] luma of `frame`. For 8-bit video it is a view of the frame's memory."""
    format_name = frame.format.name
    planar_match = PLANAR_LUMA_PATTERN.fullmatch(format_name)
    if not planar_match:
        return to_video_range(cv2.cvtColor(frame.to_ndarray(format="rgb24"), cv2.COLOR_RGB2GRAY))
    plane: Any = frame.planes[0]
    if plane.line_size < 0:  # stored bottom up
        return extract_luma(frame.reformat(format="rgb24"))
    dtype = np.dtype("<u2" if planar_match[1] else np.uint8)
    image = np.ndarray((frame.height, frame.width), dtype, memoryview(plane), strides=(plane.line_size, dtype.itemsize))
    if planar_match[1]:
        image = cv2.convertScaleAbs(image, alpha=2.0 ** (8 - int(planar_match[1])))
    is_full_range_by_default = format_name.startswith(("yuvj", "gray")) and frame.color_range != LIMITED_RANGE
    return to_video_range(image) if frame.color_range == FULL_RANGE or is_full_range_by_default else image


def deinterlace_image(image: np.ndarray) -> np.ndarray:
    """Blend the two fields, which is right whichever of them came first."""
    return cv2.GaussianBlur(image, (1, 3), 0)


def has_comb_artifacts(image: np.ndarray) -> bool:
    """Whether some patch alternates in brightness from row to row, as moving regions of interlaced video do."""
    row_differences = np.diff(image.astype(np.int16), axis=0)
    row_differences[::2] *= -1
    kernel = np.ones((6, 5), np.uint8)
    masks = ((sign * row_differences > MIN_COMB_CONTRAST).astype(np.uint8) for sign in (1, -1))
    return any(cv2.erode(mask, kernel, borderValue=0).any() for mask in masks)


def resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `image` to `size`, which is (width, height)."""
    return image if image.shape[1::-1] == size else cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def get_display_matrix(frame: Any) -> np.ndarray | None:
    """Return the [2, 2] part of a rotation tag or EXIF orientation: a stored (x, y) is shown at (x, y) @ matrix."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return None if data is None else np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2].astype(float)


def apply_display_matrix(image: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
    """Rotate and mirror `image` by its display `matrix`, to the nearest quarter turn."""
    if matrix is None:
        return image
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image = cv2.transpose(image)
        matrix = matrix[::-1]
    flip = {(True, False): 1, (False, True): 0, (True, True): -1}.get((matrix[0, 0] < 0, matrix[1, 1] < 0))
    return image if flip is None else cv2.flip(image, flip)
