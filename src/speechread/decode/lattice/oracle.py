"""The oracle path: the path of a lattice with the smallest edit distance to the reference."""

from collections.abc import Sequence

import numpy as np

from speechread.kernels import kernel, to_uint32
from speechread.search.lattice.lattice import Lattice

_INFINITE_DISTANCE = 1 << 30


def oracle_arcs(lattice: Lattice, reference: Sequence[int]) -> np.ndarray:
    """Return the arcs of a path with the fewest errors against the word ids `reference`; -1 there matches no arc."""
    shape = len(lattice.times), len(reference) + 1
    errors = np.full(shape, _INFINITE_DISTANCE, np.int32)
    backpointers = np.empty((*shape, 2), np.int32)
    _compute_edit_distances(lattice, np.array(reference, np.int32), errors, backpointers)
    arcs = []
    node = len(lattice.times) - 1
    prefix_length = len(reference)
    while node:
        arc, prefix_length = backpointers[node, prefix_length]
        arcs.append(arc)
        node = lattice.sources[arc]
    return np.array(arcs[::-1])


@kernel
def _compute_edit_distances(
    lattice: Lattice, reference: np.ndarray, errors: np.ndarray, backpointers: np.ndarray
) -> None:
    """Set errors[node, n] to the fewest errors against reference[:n], and backpointers to (last arc, previous n)."""
    for n in range(len(reference) + 1):
        errors[0, n] = n
    for arc in range(len(lattice.words)):
        source = to_uint32(lattice.sources[arc])
        target = to_uint32(lattice.targets[arc])
        word = lattice.words[arc]
        min_errors = _INFINITE_DISTANCE
        previous_n = 0
        for n in range(len(reference) + 1):
            min_errors += 1  # a deletion after the arc
            if errors[source, n] + (word > 0) < min_errors:
                min_errors = errors[source, n] + (word > 0)
                previous_n = n
            if n > 0 and word > 0 and errors[source, n - 1] + (word != reference[n - 1]) < min_errors:
                min_errors = errors[source, n - 1] + (word != reference[n - 1])
                previous_n = n - 1
            if min_errors < errors[target, n]:
                errors[target, n] = min_errors
                backpointers[target, n, 0] = arc
                backpointers[target, n, 1] = previous_n
