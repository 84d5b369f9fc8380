"""Word posteriors and minimum-Bayes-risk decoding, after Xu, Povey, Mangu and Zhu (2011).

The whole lattice is aligned with its best path by edit distance. That assigns each word arc to a slot: there is one
for each word of the path, and one for each gap. A word's posterior is the sum over its arcs in the slot.
"""

from typing import NamedTuple

import numpy as np

from speechread.kernels import inlined, kernel, to_intp, to_uint32
from speechread.search.lattice.lattice import Lattice, LatticeWeights

SLOT_BAND_RADIUS = 8  # a node aligns only with slots this near to its time, which keeps the cost linear in the length
_TIE_BREAK = 1e-5  # added to an insertion's cost, so that a word takes a gap's slot where it can
_TOLERANCE = 1e-9  # distances this close count as equal, so that rounding does not select the edit
_MATCH, _INSERTION, _DELETION = range(3)


class WordPosteriors(NamedTuple):
    slots: np.ndarray  # [arcs]: numbered from 1, or -1 for a word that fits no slot
    word_probs: np.ndarray  # [arcs]: the posterior of the arc's word in its slot
    epsilon_probs: np.ndarray  # [arcs]: the posterior of no word in that slot


class _SlotAlignment(NamedTuple):
    """The buffers of the banded alignment between a lattice and its best path."""

    slot_words: np.ndarray  # [slots]: the best path's words in the even slots, and 0 in the gaps
    band_starts: np.ndarray  # [nodes]: the first slot of each node's band
    distances: np.ndarray  # [nodes, band]: the mean edit distance between the paths to the node and the slots so far
    occupancies: np.ndarray  # [nodes, band]: the paths' probability, propagated back along the best edits
    arc_distances: np.ndarray  # [slots]: the smallest distances after the current arc
    arc_edits: np.ndarray  # [slots]: the last edit of each of those


def word_posteriors(lattice: Lattice, weights: LatticeWeights) -> WordPosteriors:
    """Return the slot and the posteriors of each arc of `lattice`, under `weights`."""
    log_probs = lattice.compute_arc_scores(weights) / weights.temperature
    forward, backward = lattice.run_forward_backward(log_probs, sum_paths=True)
    # Each arc's fraction of the probability that enters its target node.
    arc_fractions = np.exp(forward[lattice.sources] + log_probs - forward[lattice.targets])
    arc_posteriors = arc_fractions * np.exp(forward + backward - backward[0])[lattice.targets]
    slots = _assign_slots(lattice, arc_fractions, lattice.find_best_arcs(log_probs))
    slotted_posteriors = arc_posteriors * (slots >= 0)
    groups = np.unique(slots.astype(np.int64) << 32 | lattice.words, return_inverse=True)[1]
    word_probs = np.where(slots >= 0, np.bincount(groups, slotted_posteriors)[groups], arc_posteriors)
    epsilon_probs = 1 - np.bincount(slots + 1, slotted_posteriors)[slots + 1]
    return WordPosteriors(slots, np.minimum(word_probs, 1), np.maximum(epsilon_probs, 0))


def select_path_arcs(lattice: Lattice, weights: LatticeWeights, mbr: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the arcs of the Viterbi path under `weights`, or with `mbr` of the MBR path, and their word posteriors."""
    if mbr:
        return find_mbr_arcs(lattice, weights)
    arcs = lattice.find_best_arcs(lattice.compute_arc_scores(weights))
    return arcs, word_posteriors(lattice, weights).word_probs[arcs]


def find_mbr_arcs(lattice: Lattice, weights: LatticeWeights) -> tuple[np.ndarray, np.ndarray]:
    """Return the arcs of the path with the fewest expected word errors, and their word posteriors.

    Unlike Kaldi's result, it is always a path of the lattice, so it follows the grammar and has an alignment.
    """
    slots, word_probs, epsilon_probs = word_posteriors(lattice, weights)
    gains = _TIE_BREAK * lattice.compute_arc_scores(weights) / weights.temperature
    suffix_gains = np.full(len(lattice.times), -np.inf)
    next_slots = np.empty(len(lattice.times), np.int32)
    _add_word_gains(lattice, slots, word_probs - epsilon_probs, gains, suffix_gains, next_slots)
    arcs = lattice.find_best_arcs(gains)
    return arcs, word_probs[arcs]


@kernel
def _add_word_gains(
    lattice: Lattice,
    slots: np.ndarray,
    error_reductions: np.ndarray,
    gains: np.ndarray,
    suffix_gains: np.ndarray,
    next_slots: np.ndarray,
) -> None:
    """Add each word's expected error reduction to `gains`, or -1 if the best path after it already fills its slot."""
    suffix_gains[-1] = 0.0
    next_slots[-1] = np.iinfo(np.int32).max
    for arc in range(len(gains) - 1, -1, -1):
        source = to_uint32(lattice.sources[arc])
        target = to_uint32(lattice.targets[arc])
        is_slot_free = 0 < slots[arc] < next_slots[target]
        if lattice.words[arc]:
            gains[arc] += error_reductions[arc] if is_slot_free else -1
        if gains[arc] + suffix_gains[target] >= suffix_gains[source]:
            suffix_gains[source] = gains[arc] + suffix_gains[target]
            next_slots[source] = slots[arc] if is_slot_free else next_slots[target]


def _assign_slots(lattice: Lattice, arc_fractions: np.ndarray, best_arcs: np.ndarray) -> np.ndarray:
    """Return each word arc's most likely slot, or -1."""
    word_arcs = best_arcs[lattice.words[best_arcs] > 0]
    slot_count = 2 * len(word_arcs) + 2
    slot_words = np.zeros(slot_count, np.int32)
    slot_words[2::2] = lattice.words[word_arcs]
    ended_word_counts = np.searchsorted(lattice.times[lattice.targets[word_arcs]], lattice.times, side="right")
    band_starts = np.maximum(2 * ended_word_counts - SLOT_BAND_RADIUS, 0)
    distances, occupancies = np.zeros((2, len(band_starts), 2 * SLOT_BAND_RADIUS + 1))
    alignment = _SlotAlignment(
        slot_words, band_starts, distances, occupancies, np.empty(slot_count), np.empty(slot_count, np.int8)
    )
    slots = np.full(len(arc_fractions), -1, np.int32)
    _align_to_slots(lattice, arc_fractions, alignment, slots)
    return slots


@kernel
def _align_to_slots(lattice: Lattice, arc_fractions: np.ndarray, alignment: _SlotAlignment, slots: np.ndarray) -> None:
    """Compute the distances in a forward pass, and the occupancies and `slots` in a backward pass."""
    slot_words, band_starts, distances, occupancies, arc_distances, arc_edits = alignment
    for slot in range(1, min(distances.shape[1], len(slot_words))):
        distances[0, slot] = distances[0, slot - 1] + (slot_words[slot] > 0)
    for arc in range(len(arc_fractions)):
        target = to_uint32(lattice.targets[arc])
        for slot in range(band_starts[target], _align_arc(lattice, arc, alignment)):
            offset = to_uint32(slot - band_starts[target])
            distances[target, offset] += arc_fractions[arc] * arc_distances[to_uint32(slot)]
    occupancies[-1, len(slot_words) - 1 - band_starts[-1]] = 1
    for arc in range(len(arc_fractions) - 1, -1, -1):
        source = to_uint32(lattice.sources[arc])
        target = to_uint32(lattice.targets[arc])
        occupancy = max_occupancy = 0.0
        for slot in range(_align_arc(lattice, arc, alignment) - 1, band_starts[source] - 1, -1):
            if slot >= band_starts[target]:
                occupancy += arc_fractions[arc] * occupancies[target, to_uint32(slot - band_starts[target])]
            if occupancy > 0 and arc_edits[to_uint32(slot)] != _DELETION:
                is_match = arc_edits[to_uint32(slot)] == _MATCH
                occupancies[source, to_uint32(slot - is_match - band_starts[source])] += occupancy
                if occupancy > max_occupancy and lattice.words[arc]:
                    max_occupancy = occupancy
                    slots[arc] = slot if is_match else -1
                occupancy = 0.0


@inlined
def _align_arc(lattice: Lattice, arc: int, alignment: _SlotAlignment) -> int:
    """Fill `arc_distances` and `arc_edits` for `arc`, and return the end of the slots filled."""
    slot_words, band_starts, distances, _, arc_distances, arc_edits = alignment
    source = to_uint32(lattice.sources[arc])
    word = lattice.words[arc]
    width = distances.shape[1]
    end_slot = min(band_starts[lattice.targets[arc]] + width, len(slot_words))
    distance = np.inf
    for slot in range(band_starts[source], end_slot):
        offset = slot - band_starts[source]
        expected = slot_words[to_uint32(slot)]
        deletion = distance + (expected > 0)
        insertion = distances[source, to_uint32(offset)] + (word > 0) * (1 + _TIE_BREAK) if offset < width else np.inf
        match = distances[source, to_uint32(offset - 1)] + (word != expected) if 0 < offset <= width else np.inf
        distance = arc_distances[to_uint32(slot)] = min(deletion, insertion, match)
        limit = distance + _TOLERANCE
        arc_edits[to_uint32(slot)] = _MATCH if match <= limit else _INSERTION if insertion <= limit else _DELETION
    return to_intp(end_slot)
