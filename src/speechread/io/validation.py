"""Checks for `validate` methods. The search kernels check no bounds, so stored indexes must be valid."""

import numpy as np

MAX_STORED_MAGNITUDE = 1e12  # of any stored number, so that no score overflows


def require_valid(condition: object, message: str) -> None:
    """Raise ValueError unless `condition` is true. `message` names the field, its value and the expected value."""
    if not condition:
        raise ValueError(message)


def require_shape(array: np.ndarray, shape: tuple[int, ...], name: str) -> None:
    require_valid(array.shape == shape, f"{name} has shape {array.shape}; expected {shape}")


def require_indexes(array: np.ndarray, shape: tuple[int, ...], start: int, end: int, name: str) -> None:
    """Require an int32 `array` of this `shape`, with `start` <= value < `end`."""
    require_valid(array.dtype == np.int32, f"{name} has dtype {array.dtype}; expected int32")
    require_shape(array, shape, name)
    if array.size and not start <= array.min() <= array.max() < end:
        raise ValueError(f"{name} has values from {array.min()} to {array.max()}; expected {start} to {end - 1}")


def require_offsets(array: np.ndarray, row_count: int, total: int, name: str) -> None:
    """Require CSR offsets: `row_count` + 1 integers that rise from 0 to `total`."""
    require_valid(array.dtype.kind == "i", f"{name} has dtype {array.dtype}; expected integers")
    require_shape(array, (row_count + 1,), name)
    require_valid(
        array[0] == 0 and array[-1] == total, f"{name} runs from {array[0]} to {array[-1]}; expected 0 to {total}"
    )
    require_valid((array[1:] >= array[:-1]).all(), f"{name} decreases; expected offsets in ascending order")
