"""Summing rows by group, many times faster than numpy's `add.at` and `add.reduceat`."""

import numpy as np

from speechread.kernels import kernel, to_contiguous


def sum_rows_by_group(group_indices: np.ndarray, rows: np.ndarray, group_count: int) -> np.ndarray:
    """Return the float64 [group_count, columns] sums of `rows` by their `group_indices` [rows]."""
    sums = np.zeros((group_count, rows.shape[1]))
    _add_rows(to_contiguous(group_indices, np.intp), to_contiguous(rows, rows.dtype.type), sums)
    return sums


@kernel
def _add_rows(group_indices: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(rows)):
        group_sum = sums[group_indices[row]]
        for column in range(len(group_sum)):
            group_sum[column] += rows[row, column]
