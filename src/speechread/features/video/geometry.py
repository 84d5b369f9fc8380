"""Similarity transforms, and images resampled under them. A point is the complex number x + iy, with y down."""

import cmath
from collections.abc import Collection, Sequence
from statistics import median_low
from typing import NamedTuple

import cv2
import numpy as np

from speechread.kernels import kernel, to_uint32

cv2.setNumThreads(1)  # jobs are the unit of parallelism

_FRACTION_BITS = 16  # of a fixed-point pixel coordinate
_ONE = 1 << _FRACTION_BITS


class Pose(NamedTuple):
    """A map from mouth coordinates, in which the corners of a resting mouth are -0.5 and 0.5, to image pixels."""

    centre: complex
    axis: complex  # the modulus is the mouth's width, and the argument its roll

    @staticmethod
    def from_box(x: float, y: float, width: float, roll: float) -> Pose:
        return Pose(complex(x, y), cmath.rect(width, roll))

    @property
    def width(self) -> float:
        return abs(self.axis)

    def is_inside(self, image: np.ndarray) -> bool:
        return 0 <= self.centre.real < image.shape[1] and 0 <= self.centre.imag < image.shape[0]

    def compose(self, inner: Pose) -> Pose:
        """Convert `inner` from this pose's coordinates to image coordinates."""
        return Pose(self.centre + self.axis * inner.centre, self.axis * inner.axis)

    def translate(self, offset: complex) -> Pose:
        return Pose(self.centre + self.axis * offset, self.axis)

    def interpolate(self, other: Pose, weight: float) -> Pose:
        return Pose(self.centre + weight * (other.centre - self.centre), self.axis + weight * (other.axis - self.axis))

    def relative_to(self, outer: Pose) -> Pose:
        """Convert this pose to the coordinates of `outer`: the inverse of `outer.compose`."""
        return Pose((self.centre - outer.centre) / outer.axis, self.axis / outer.axis)


IDENTITY_POSE = Pose(0j, 1 + 0j)


def compute_median_point(points: Collection[complex]) -> complex:
    """Return the coordinate-wise low median of `points`."""
    return complex(median_low([point.real for point in points]), median_low([point.imag for point in points]))


def compute_median_pose(poses: Sequence[Pose]) -> Pose:
    return Pose(*map(compute_median_point, zip(*poses, strict=True)))


class SamplingWindow(NamedTuple):
    """A grid of pixels in mouth coordinates."""

    num_columns: int
    num_rows: int
    resolution: float  # pixels per mouth width
    centre: complex = 0j

    def compute_grid_points(self) -> np.ndarray:
        """Return the position of each pixel, complex [rows, columns]."""
        x = np.arange(self.num_columns) - (self.num_columns - 1) / 2
        y = np.arange(self.num_rows) - (self.num_rows - 1) / 2
        return self.centre + (x + 1j * y[:, None]) / self.resolution

    def expand(self, margin_x: int, margin_y: int) -> SamplingWindow:
        return SamplingWindow(
            self.num_columns + 2 * margin_x, self.num_rows + 2 * margin_y, self.resolution, self.centre
        )


class ImagePatch:
    """A copy of the image region around a pose, as a pyramid, so that it can be resampled without aliasing."""

    def __init__(self, image: np.ndarray, pose: Pose, radius: float, resolution: float) -> None:
        """Keep `radius` mouth widths on every side, with enough detail for windows of `resolution`."""
        self._base_level = _select_pyramid_level(pose.width / resolution)
        alignment = 4 << self._base_level  # an aligned origin keeps coarse levels from flickering between frames
        margin = radius * pose.width
        height, width = image.shape
        left = int(min(max(pose.centre.real - margin, 0), width - 1)) // alignment * alignment
        top = int(min(max(pose.centre.imag - margin, 0), height - 1)) // alignment * alignment
        right = max(int(pose.centre.real + margin), left)
        bottom = max(int(pose.centre.imag + margin), top)
        pixels = image[top : bottom + 1, left : right + 1]
        for _ in range(self._base_level):
            pixels = cv2.pyrDown(pixels)
        self._origin = complex(left, top)
        self._levels = [pixels.copy()]

    def sample(self, pose: Pose, window: SamplingWindow) -> np.ndarray:
        """Return uint8 [rows, columns]: `window` at `pose`. Pixels outside the patch replicate its border."""
        step = pose.axis / window.resolution
        level = max(_select_pyramid_level(abs(step)) - self._base_level, 0)
        while len(self._levels) <= level:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        downscale = 1 << (level + self._base_level)
        centre = pose.centre + pose.axis * window.centre - self._origin
        image = np.empty((window.num_rows, window.num_columns), np.uint8)
        _interpolate_grid(self._levels[level], centre / downscale, complex(step / downscale), image)
        return image


@kernel
def _interpolate_grid(pixels: np.ndarray, centre: complex, step: complex, image: np.ndarray) -> None:
    """Fill `image` from `pixels` by bilinear interpolation, on a grid around `centre` whose columns are `step` apart.

    For windows as small as ours, cv2.warpAffine spends most of its time on set-up.
    """
    row_count, column_count = image.shape
    max_x = (pixels.shape[1] - 1) * _ONE
    max_y = (pixels.shape[0] - 1) * _ONE
    corner = (centre - step * complex(column_count - 1, row_count - 1) / 2) * _ONE
    step_x = round(step.real * _ONE)
    step_y = round(step.imag * _ONE)
    for row in range(row_count):
        start_x = int(corner.real) - row * step_y
        start_y = int(corner.imag) + row * step_x
        end_x = start_x + column_count * step_x
        end_y = start_y + column_count * step_y
        is_inside = 0 <= start_x < max_x and 0 <= end_x < max_x and 0 <= start_y < max_y and 0 <= end_y < max_y
        for column in range(column_count):
            x = start_x + column * step_x
            y = start_y + column * step_y
            if not is_inside:
                x = min(max(x, 0), max_x)
                y = min(max(y, 0), max_y)
            left, x_weight = to_uint32(x >> _FRACTION_BITS), x & (_ONE - 1)
            top, y_weight = to_uint32(y >> _FRACTION_BITS), y & (_ONE - 1)
            right = left + to_uint32(is_inside or x < max_x)
            bottom = top + to_uint32(is_inside or y < max_y)
            upper = pixels[top, left] * (_ONE - x_weight) + pixels[top, right] * x_weight
            lower = pixels[bottom, left] * (_ONE - x_weight) + pixels[bottom, right] * x_weight
            value = upper * (_ONE - y_weight) + lower * y_weight
            image[row, column] = (value + _ONE * _ONE // 2) >> (2 * _FRACTION_BITS)


def _select_pyramid_level(step: float) -> int:
    """Return the first level on which `step` image pixels span less than 1.6 pixels."""
    return int(step / 1.6).bit_length()
