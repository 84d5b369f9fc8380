"""Lip motion, measured on a coarse DCT of the mouth crops."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.features.dct_basis import compute_dct_basis
from speechread.features.video.crops import MouthCrops

LIP_MOTION_THRESHOLD = 0.07  # in GRID, idle lips give about 0.04, and speaking ones 0.12 or more
MOTION_WINDOW_SECONDS = 1.0
SPEED_WINDOW_SECONDS = 0.4
BLOCK_FRAMES = 1024  # converted to float at a time


def compute_crop_dct(crops: MouthCrops, size: int) -> np.ndarray:
    """Return float32 [frames, size ** 2]: the low-frequency corner of each crop's 2-D DCT."""
    frame_count, height, width = crops.images.shape
    blocks = np.array_split(crops.images.reshape(-1, width), frame_count // BLOCK_FRAMES + 1)
    row_dcts = np.concatenate([block.astype(np.float32) @ compute_dct_basis(width, size).T for block in blocks])
    return (compute_dct_basis(height, size) @ row_dcts.reshape(frame_count, height, -1)).reshape(frame_count, -1)


def compute_lip_motion(crops: MouthCrops) -> np.ndarray:
    """Return [frames]: the standard deviation of the lip shape around each frame, or 0 without a mouth.

    It is relative to the contrast, so lighting and noise have little effect.
    """
    has_mouth = crops.confidence > 0
    mean_shapes = compute_moving_average(compute_lip_shapes(crops), crops.times[has_mouth], MOTION_WINDOW_SECONDS / 2)
    motion = np.zeros(len(has_mouth))
    motion[has_mouth] = np.sqrt(np.maximum(1 - np.square(mean_shapes).sum(axis=1), 0))  # the shapes are unit vectors
    return motion


def compute_lip_speed(crops: MouthCrops) -> np.ndarray:
    """Return [frames]: the change of the lip shape per frame, or 0 without a mouth. A median filter removes cuts."""
    has_mouth = crops.confidence > 0
    changes = np.linalg.norm(np.gradient(compute_lip_shapes(crops), axis=0), axis=1)
    context = round(SPEED_WINDOW_SECONDS / 2 * len(crops.times) / max(np.ptp(crops.times), SPEED_WINDOW_SECONDS))
    speed = np.zeros(len(has_mouth))
    speed[has_mouth] = compute_moving_median(changes, context)
    return speed


def compute_lip_shapes(crops: MouthCrops) -> np.ndarray:
    """Return unit vectors [frames with a mouth, 63]: an 8x8 DCT that is invariant to brightness and contrast."""
    shapes = compute_crop_dct(crops, 8)[crops.confidence > 0, 1:]
    return shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-6)


def compute_moving_average(values: np.ndarray, times: np.ndarray, context_seconds: float) -> np.ndarray:
    """Return the float64 mean of `values` [frames, dims] within `context_seconds` of each of `times` [frames]."""
    starts = np.searchsorted(times, times - context_seconds)
    ends = np.searchsorted(times, times + context_seconds)
    cumulative_sums = np.pad(values.cumsum(axis=0, dtype=float), [(1, 0), (0, 0)])
    return (cumulative_sums[ends] - cumulative_sums[starts]) / (ends - starts)[:, None]


def compute_moving_median(values: np.ndarray, context: int) -> np.ndarray:
    """Return the median of `values` [frames] within `context` frames of each."""
    if not len(values):
        return values
    return np.median(sliding_window_view(np.pad(values, context, "edge"), 2 * context + 1), axis=1)
