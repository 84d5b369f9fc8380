"""Layer normalisation, for the forward passes of the encoder and the TDNN."""

import numpy as np

LAYER_NORM_EPSILON = 1e-5


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` with zero mean and unit variance in each row. It also takes and returns a torch tensor."""
    centered = rows - rows.mean(axis=1, keepdims=True)
    return centered / ((centered * centered).mean(axis=1, keepdims=True) + LAYER_NORM_EPSILON) ** 0.5
