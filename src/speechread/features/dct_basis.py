"""The DCT as a matrix, for cepstra and for images."""

from functools import cache

import numpy as np


@cache
def compute_dct_basis(length: int, frequency_count: int) -> np.ndarray:
    """Return the first rows of the orthonormal DCT-II matrix, float32 [frequency_count, length]."""
    frequencies = np.arange(frequency_count)[:, None]
    positions = (np.arange(length) + 0.5) / length
    scales = np.sqrt(np.where(frequencies, 2, 1) / length)
    return (scales * np.cos(np.pi * frequencies * positions)).astype(np.float32)
