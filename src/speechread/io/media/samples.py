"""Conversion of audio samples: scale, channel count and sample rate."""

import numpy as np
import soxr


def to_float32(samples: np.ndarray) -> np.ndarray:
    """Return `samples` as float32. An integer type's full scale becomes 1, and non-finite values become 0."""
    values = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
        return values
    values /= 2 ** (8 * samples.itemsize - 1)
    return values - 1 if samples.dtype.kind == "u" else values


def to_mono(samples: np.ndarray) -> np.ndarray:
    """Downmix `samples`, [samples, channels] or [samples] of any numeric type, to float32 [samples].

    Each channel is weighted by its level, so a silent one attenuates nothing. One in anti-phase is inverted.
    """
    samples = to_float32(samples)
    if samples.ndim == 1 or samples.shape[1] == 1 or len(samples) < 2:
        return samples if samples.ndim == 1 else samples[:, 0]
    covariance = np.cov(samples, rowvar=False)
    levels = np.sqrt(covariance.diagonal())
    if not levels.any():
        return samples[:, 0]
    reference = np.argmax(levels > levels.max() / 2)  # the first loud channel
    is_inverted = covariance[reference] < -0.3 * levels[reference] * levels
    weights = np.where(is_inverted, -levels, levels) / levels.sum()
    return samples @ weights.astype(np.float32)


def resample_audio(samples: np.ndarray, from_rate: float, to_rate: float) -> np.ndarray:
    """Resample [samples] from `from_rate` to `to_rate` Hz without delay, as float32."""
    samples = np.ascontiguousarray(samples, np.float32)
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)
