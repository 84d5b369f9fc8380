"""The inputs of the mouth model: normalised pixel windows, and histograms of oriented gradients."""

import math
from functools import cache

import cv2
import numpy as np

from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow
from speechread.kernels import compute_dot_product, inlined, kernel, to_uint32

ANALYSIS_WINDOW = SamplingWindow(16, 12, 8)  # the input of the GMM, and the size of a template
CELL_SIZE = 6  # pixels on a side of a histogram's cell
GRADIENT_FLOOR = 4.0  # normalisation does not amplify weaker gradients
ORIENTATION_COUNT = 8

_WINDOW_COLUMNS, _WINDOW_ROWS = ANALYSIS_WINDOW[:2]
_WINDOW_PIXELS = _WINDOW_ROWS * _WINDOW_COLUMNS
_MEAN_WEIGHTS = np.full(_WINDOW_PIXELS, 1 / _WINDOW_PIXELS, np.float32)
_DIRECTIONS = np.exp(2j * np.pi * np.arange(ORIENTATION_COUNT) / ORIENTATION_COUNT).astype(np.complex64)
_MIN_COSINE = np.float32(0.6)  # an orientation responds to gradients within 53 degrees of its direction


def extract_analysis_windows(regions: np.ndarray) -> np.ndarray:
    """Return every analysis window of `regions` [..., rows, columns] in row-major order, float32 [windows, pixels].

    Each has zero mean and unit norm. A nearly constant window has a smaller norm, so it correlates with nothing.
    """
    height, width = regions.shape[-2:]
    regions = regions.reshape(-1, height, width)
    shape = len(regions), height - _WINDOW_ROWS + 1, width - _WINDOW_COLUMNS + 1, _WINDOW_PIXELS
    windows = np.empty(shape, np.float32)
    _fill_windows(regions, windows)
    return windows.reshape(-1, _WINDOW_PIXELS)


@kernel
def _fill_windows(regions: np.ndarray, windows: np.ndarray) -> None:
    for index in range(windows.shape[0]):
        for top in range(windows.shape[1]):
            for left in range(windows.shape[2]):
                window = windows[index, top, left]
                for row in range(_WINDOW_ROWS):
                    pixels = regions[index, top + row]
                    for column in range(_WINDOW_COLUMNS):
                        window[row * _WINDOW_COLUMNS + column] = pixels[to_uint32(left + column)]
                _normalize_window(window)


@inlined
def _normalize_window(window: np.ndarray) -> None:
    mean = compute_dot_product(window, _MEAN_WEIGHTS)
    for index in range(_WINDOW_PIXELS):
        window[index] -= mean
    scale = np.float32(1 / math.sqrt(compute_dot_product(window, window) + _WINDOW_PIXELS))
    for index in range(_WINDOW_PIXELS):
        window[index] *= scale


def compute_descriptor(patch: ImagePatch, pose: Pose, window: SamplingWindow) -> np.ndarray:
    """Return locally normalised histograms of oriented gradients of `window` at `pose`, float32 [8 * cells]."""
    dx, dy = cv2.spatialGradient(patch.sample(pose, window))
    cell_counts = window.num_rows // CELL_SIZE, window.num_columns // CELL_SIZE
    gradients = np.empty((3, window.num_columns), np.float32)
    bands = np.zeros((cell_counts[0] + 2, ORIENTATION_COUNT, window.num_columns), np.float32)
    cells = np.zeros((ORIENTATION_COUNT + 1, *cell_counts), np.float32)
    _fill_descriptor(dx, dy, _build_pooling_matrix(window.num_columns), gradients, bands, cells)
    return cells[:-1].ravel()


@kernel
def _fill_descriptor(
    dx: np.ndarray, dy: np.ndarray, pooling: np.ndarray, gradients: np.ndarray, bands: np.ndarray, cells: np.ndarray
) -> None:
    """Fill `cells` [orientations + 1, rows, columns]. Its last plane, `gradients` and `bands` are scratch space."""
    _pool_rows(dx, dy, gradients, bands)
    totals = cells[-1]
    row_count, column_count = totals.shape
    for row in range(row_count):
        for column in range(column_count):
            for orientation in range(ORIENTATION_COUNT):
                cells[orientation, row, column] = compute_dot_product(bands[row + 1, orientation], pooling[column])
                totals[row, column] += cells[orientation, row, column]
    for row in range(row_count):
        for column in range(column_count):
            level = GRADIENT_FLOOR
            for other_row in range(row - 1, row + 2):
                for other_column in range(column - 1, column + 2):
                    level += totals[
                        _reflect_index(other_row, row_count), _reflect_index(other_column, column_count)
                    ] * (1 / 9)
            for orientation in range(ORIENTATION_COUNT):
                cells[orientation, row, column] = math.sqrt(cells[orientation, row, column] / np.float32(level)) - 0.3


@inlined
def _pool_rows(dx: np.ndarray, dy: np.ndarray, gradients: np.ndarray, bands: np.ndarray) -> None:
    """Add each row's responses to the two nearest of `bands` [cell rows + 2, orientations, columns].

    The first and last bands lie outside the image. `gradients` holds one row's dx, dy and response threshold.
    """
    for row in range(dx.shape[0]):
        for column in range(dx.shape[1]):
            x = gradients[0, column] = np.float32(dx[row, column])
            y = gradients[1, column] = np.float32(dy[row, column])
            gradients[2, column] = _MIN_COSINE * math.sqrt(x * x + y * y)
        position = (row + 0.5) / CELL_SIZE + 0.5
        band = to_uint32(position)
        lower_weight = np.float32((position - band) / CELL_SIZE)
        upper_weight = np.float32(1 / CELL_SIZE) - lower_weight
        for orientation in range(ORIENTATION_COUNT):
            direction = _DIRECTIONS[orientation]
            for column in range(dx.shape[1]):
                component = direction.real * gradients[0, column] + direction.imag * gradients[1, column]
                response = component - gradients[2, column]
                response = response if response > 0 else np.float32(0)
                bands[band, orientation, column] += upper_weight * response
                bands[band + 1, orientation, column] += lower_weight * response


@cache
def _build_pooling_matrix(size: int) -> np.ndarray:
    """Return the triangular weight of each pixel in each cell, [cells, size]."""
    distances = (np.arange(size) + 0.5) / CELL_SIZE - (np.arange(size // CELL_SIZE)[:, None] + 0.5)
    return (np.maximum(1 - np.abs(distances), 0) / CELL_SIZE).astype(np.float32)


@inlined
def _reflect_index(index: int, size: int) -> int:
    return size - 1 - abs(size - 1 - abs(index))
