"""Speaker-independent video features: coarse, and invariant to lighting and to mirroring.

Stacks of images are [rows, columns, frames] here, so that every operation runs along a long, contiguous axis.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.features.dct_basis import compute_dct_basis
from speechread.features.extractors import VideoExtractor
from speechread.features.video.crops import MouthCrops
from speechread.features.video.lip_motion import compute_moving_average
from speechread.settings import setting

cv2.setNumThreads(1)  # jobs are the unit of parallelism

HEIGHT = 24  # the crops are resized to WIDTH x HEIGHT pixels
WIDTH = 32
LOG_INTENSITY_OFFSET = 0.03  # relative to the mean intensity; it keeps dark pixels' noise out of the logarithm
DCT_SIZE = 6
MOUTH_REGION = np.s_[6:20, 6:26]
FLOW_DAMPING = 0.1  # relative to an image's mean squared gradient
VARIANCE_FLOOR_RATIO = 0.3  # relative to the whole clip's variance, so that noise in a long pause is not amplified
CUT_CONTEXT_FRAMES = 4
CUT_CHANGE_RATIO = 3.0  # of a frame's change to its context's; under 0.1% of GRID's frames exceed it
BLOCK_FRAMES = 128
_OUTWARD_SIGNS = np.sign(np.arange(WIDTH, dtype=np.float32) - (WIDTH - 1) / 2)[:, None]


@dataclass(frozen=True)
class LipShape(VideoExtractor):
    """Coarse DCT, edge directions, dark and bright areas, and optical flow, each normalised in mean and variance."""

    frame_shift: float = setting(0.04, "Frame shift in seconds, independent of the video's frame rate.", minimum=0.005)
    cmvn_reach: float = setting(3.0, "CMVN context in seconds on each side of a frame.", minimum=0.1)

    def compute(self, crops: MouthCrops) -> np.ndarray:
        """Return float32 [frames, 99]. Frames without a mouth are zero, and have no effect on the others."""
        visible_indexes = np.flatnonzero(crops.confidence > 0)
        times = crops.times[visible_indexes]
        blocks = [slice(start, start + BLOCK_FRAMES) for start in range(0, len(times), BLOCK_FRAMES)]
        images = np.dstack([_resize_and_normalize(crops.images[visible_indexes[block]]) for block in blocks])
        variances = images[MOUTH_REGION].var(axis=(0, 1))
        contrast = np.sqrt(self._compute_local_mean(variances[:, None], times))[:, 0] + 1e-3
        folded = _fold_horizontally(images)
        next_folded = folded.take(np.arange(len(times)) + _has_continuous_successor(images), axis=2)
        chunks = [
            _compute_descriptors(*(array[..., block] for array in (images, folded, next_folded, contrast)))
            for block in blocks
        ]
        features = np.zeros((len(crops.times), chunks[0].shape[1]), np.float32)
        features[visible_indexes] = self._apply_sliding_cmvn(np.concatenate(chunks), times)
        return features

    def _apply_sliding_cmvn(self, features: np.ndarray, times: np.ndarray) -> np.ndarray:
        centred = features - self._compute_local_mean(features, times)
        squares = centred * centred
        variance = np.maximum(self._compute_local_mean(squares, times), VARIANCE_FLOOR_RATIO * squares.mean(axis=0))
        return centred / np.sqrt(variance + 1e-8)

    def _compute_local_mean(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        if times[-1] - times[0] < self.cmvn_reach:
            return np.broadcast_to(values.mean(axis=0), values.shape)
        return compute_moving_average(values, times, self.cmvn_reach).astype(np.float32)


def _resize_and_normalize(images: np.ndarray) -> np.ndarray:
    """Convert `images` [frames, height, width] to float32 [HEIGHT, WIDTH, frames], each with a mean intensity of 1."""
    _, height, width = images.shape
    if height < HEIGHT or width < WIDTH:  # OpenCV averages areas only when it shrinks both axes
        images = images.repeat(HEIGHT // height + 1, axis=1).repeat(WIDTH // width + 1, axis=2)
    rows = images.reshape(-1, images.shape[2]).astype(np.float32)
    resized = cv2.resize(rows, (WIDTH, len(images) * HEIGHT), interpolation=cv2.INTER_AREA)
    pixels = cv2.transpose(resized.reshape(len(images), -1))
    return (pixels / np.maximum(pixels.mean(axis=0), 1)).reshape(HEIGHT, WIDTH, -1)


def _has_continuous_successor(images: np.ndarray) -> np.ndarray:
    """Return bool [frames], false before a cut and at the end. Optical flow across a cut would be scored as speech."""
    differences = np.diff(images)
    changes = np.append(np.sqrt(np.einsum("ijk,ijk->k", differences, differences)), 0)
    windows = sliding_window_view(np.pad(changes, CUT_CONTEXT_FRAMES), 2 * CUT_CONTEXT_FRAMES + 1)
    context_changes = np.sort(windows)[:, -3]  # the third largest, as a flash is two cuts
    return (changes > 0) & (changes <= CUT_CHANGE_RATIO * context_changes)


def _compute_descriptors(
    images: np.ndarray, folded: np.ndarray, next_folded: np.ndarray, contrast: np.ndarray
) -> np.ndarray:
    """Return [frames, 99]."""
    symmetric_dct = _map_axes(compute_dct_basis(HEIGHT, DCT_SIZE), images, compute_dct_basis(WIDTH, DCT_SIZE)[::2])
    flow = _compute_optical_flow(folded, next_folded)
    maps = [symmetric_dct, *_compute_edge_maps(images), *_compute_intensity_maps(folded, contrast), *flow]
    return np.vstack([feature_map.reshape(-1, len(contrast)) for feature_map in maps])[1:].T  # drop the DC coefficient


def _compute_edge_maps(images: np.ndarray) -> list[np.ndarray]:
    """Return histograms of oriented gradients: four directions in each cell, pooled with its mirror image."""
    dy, dx = np.gradient(np.log(images + np.float32(LOG_INTENSITY_OFFSET)), axis=(0, 1))
    dx *= _OUTWARD_SIGNS
    row_weights = _build_cell_weights(HEIGHT, 4, 4, 22)
    half_weights = _build_cell_weights(WIDTH // 2, 3, 0, 13)
    column_weights = np.hstack([half_weights[:, ::-1], half_weights])
    return [
        np.sqrt(_map_axes(row_weights, np.abs(gradient), column_weights)) for gradient in (dx, dy, dy + dx, dy - dx)
    ]


def _compute_intensity_maps(folded: np.ndarray, contrast: np.ndarray) -> list[np.ndarray]:
    """Return how much of each cell is dark (the lips), very dark (the oral cavity) and bright (the teeth)."""
    sorted_pixels = np.sort(folded[6:20:2, :10].reshape(-1, len(contrast)), axis=0)
    intensity = (folded - sorted_pixels[len(sorted_pixels) // 2]) / contrast
    row_weights = _build_cell_weights(HEIGHT, 3, 6, 20)
    column_weights = _build_cell_weights(WIDTH // 2, 2, 0, 10)
    excesses = (-0.5 - intensity, -2 - intensity, intensity - 0.5)
    return [np.sqrt(_map_axes(row_weights, np.maximum(excess, 0), column_weights)) for excess in excesses]


def _compute_optical_flow(images: np.ndarray, next_images: np.ndarray) -> list[np.ndarray]:
    """Return each cell's outward and downward displacement (Lucas and Kanade). xy is the cell mean of dx * dy, etc."""
    dy, dx = np.gradient((images + next_images) / 2, axis=(0, 1))
    dt = next_images - images
    row_weights = _build_cell_weights(HEIGHT, 4, 0, HEIGHT)
    column_weights = _build_cell_weights(WIDTH // 2, 2, 0, WIDTH // 2)
    factors = ((dx, dx), (dy, dy), (dx, dy), (dx, dt), (dy, dt))
    xx, yy, xy, xt, yt = (_map_axes(row_weights, left * right, column_weights) for left, right in factors)
    damping = FLOW_DAMPING * (xx + yy).mean(axis=(0, 1)) + 1e-8
    xx += damping
    yy += damping
    determinant = xx * yy - xy * xy
    return [(xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant]


def _fold_horizontally(images: np.ndarray) -> np.ndarray:
    """Return the mean of the right half and the mirrored left half."""
    return (images[:, WIDTH // 2 :] + images[:, WIDTH // 2 - 1 :: -1]) / 2


def _map_axes(row_weights: np.ndarray, images: np.ndarray, column_weights: np.ndarray) -> np.ndarray:
    """Return `row_weights @ image @ column_weights.T` for each image."""
    height, width, frame_count = images.shape
    return column_weights @ (row_weights @ images.reshape(height, -1)).reshape(-1, width, frame_count)


@cache
def _build_cell_weights(size: int, cell_count: int, start: int, end: int) -> np.ndarray:
    """Return [cell_count, size]: triangular weights of cells that evenly divide the pixels from `start` to `end`."""
    positions = (np.arange(size) + 0.5 - start) * cell_count / (end - start)
    weights = np.maximum(1 - np.abs(positions - (np.arange(cell_count)[:, None] + 0.5)), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
