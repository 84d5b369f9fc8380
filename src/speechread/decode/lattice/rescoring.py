"""Replacing a word lattice's language-model scores with those of another n-gram model."""

import math

import numpy as np

from speechread.kernels import inlined, kernel, to_intp, to_uint32
from speechread.lang.arpa import ARPA_LOG_ZERO
from speechread.lang.backoff_model import BackoffModel
from speechread.search.lattice.lattice import LM_SCORE, Lattice, LatticeWeights

# For a word outside the model. It is finite, so the lattice keeps the path but selects it only if there is no other.
UNKNOWN_LOG_PROB = ARPA_LOG_ZERO * math.log(10)
_NODE, _STATE, _NEXT_COPY = range(3)  # columns of a copy: a node is copied for each LM state that reaches it


def rescored(lattice: Lattice, model: BackoffModel, weights: LatticeWeights) -> Lattice:
    """Return `lattice` composed with `model`. `weights` select among arcs that only the old LM distinguished.

    The model backs off only where it lacks an n-gram, so the new scores are exact, even for a single arc.
    """
    lattice = _merge_lm_states(lattice, weights)
    capacity = 2 * len(lattice.words) + 1
    arc_count = -1
    while arc_count < 0:
        capacity *= 4
        copies, arcs = np.empty((2, capacity, 3), np.int32)
        log_probs = np.empty(capacity)
        last_copies = np.full(len(lattice.times), -1)
        arc_count = _compose_lattice(lattice, lattice.first_arcs, model, last_copies, copies, arcs, log_probs)
    old_arcs, sources, targets = arcs[:arc_count].T
    scores = lattice.scores[old_arcs]
    scores[:, LM_SCORE] = log_probs[:arc_count]

    old_nodes = copies[: targets.max() + 1, _NODE]
    time_order = np.argsort(old_nodes, kind="stable")
    node_ids = np.argsort(time_order)
    times = lattice.times[old_nodes[time_order]]
    contexts = lattice.contexts[old_nodes[time_order]]
    composed = Lattice(times, contexts, node_ids[sources], node_ids[targets], lattice.words[old_arcs], scores)
    return composed.select_arcs(np.argsort(composed.sources, kind="stable"))


def _merge_lm_states(lattice: Lattice, weights: LatticeWeights) -> Lattice:
    """Merge the nodes that differ only in their LM state, and keep the best of the parallel arcs with the same word.

    Paths that differed only in where they backed off become one, and new, acoustically valid paths can appear.
    """
    keys = lattice.times.astype(np.int64) << 32 | lattice.contexts
    _, old_nodes, node_ids = np.unique(keys, return_index=True, return_inverse=True)
    sources = node_ids[lattice.sources]
    targets = node_ids[lattice.targets]
    scores = lattice.compute_arc_scores(weights) - weights.lm_weight * lattice.scores[:, LM_SCORE]
    order = np.lexsort((-scores, lattice.words, targets, sources))
    is_best = np.diff([sources[order], targets[order], lattice.words[order]], prepend=-1).any(axis=0)
    merged = lattice._replace(
        times=lattice.times[old_nodes], contexts=lattice.contexts[old_nodes], sources=sources, targets=targets
    )
    return merged.select_arcs(order[is_best])


@kernel
def _compose_lattice(
    lattice: Lattice,
    first_arcs: np.ndarray,
    model: BackoffModel,
    last_copies: np.ndarray,
    copies: np.ndarray,
    arcs: np.ndarray,
    log_probs: np.ndarray,
) -> int:
    """Fill `arcs` with (old arc, source copy, target copy), and return their count, or -1 if the buffers are full.

    `last_copies` [nodes] holds the head of each node's linked list in `copies`.
    """
    copies[0, _NODE] = 0
    copies[0, _STATE] = model.start_state
    copies[0, _NEXT_COPY] = -1
    last_copies[0] = 0
    copy_count = to_intp(1)
    arc_count = to_intp(0)
    for node in range(len(last_copies)):
        source = last_copies[node]
        while source >= 0:
            for arc in range(first_arcs[node], first_arcs[node + 1]):
                if arc_count + 1 == len(arcs):
                    return -1
                next_node = lattice.targets[arc]
                state = to_intp(copies[source, _STATE])
                log_prob = 0.0
                if lattice.words[arc]:
                    state, log_prob = _advance_lm_state(model, state, lattice.words[arc])
                if next_node == len(last_copies) - 1:
                    log_prob += _get_final_log_prob(model, state)
                    state = to_intp(0)
                target = last_copies[next_node]
                while target >= 0 and copies[target, _STATE] != state:
                    target = copies[target, _NEXT_COPY]
                if target < 0:
                    target = copy_count
                    copy_count += 1
                    copies[target, _NODE] = next_node
                    copies[target, _STATE] = state
                    copies[target, _NEXT_COPY] = last_copies[next_node]
                    last_copies[next_node] = target
                arcs[arc_count, 0] = arc
                arcs[arc_count, 1] = source
                arcs[arc_count, 2] = target
                log_probs[arc_count] = log_prob
                arc_count += 1
            source = copies[source, _NEXT_COPY]
    return arc_count


@inlined
def _advance_lm_state(model: BackoffModel, state: int, word: int) -> tuple[int, float]:
    """Return the next state and the log-probability of `word`, by binary search among each backoff state's arcs."""
    log_prob = 0.0
    while log_prob > -np.inf:
        low = to_intp(model.first_arc[state])
        high = end = to_intp(model.first_arc[state + 1])
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if model.arc_word[to_uint32(middle)] < word else (low, middle)
        if low < end and model.arc_word[low] == word:
            return to_intp(model.arc_target[low]), log_prob + model.arc_log_prob[low]
        log_prob += model.backoff_log_prob[state]
        state = to_intp(model.backoff_target[state])
    return to_intp(0), UNKNOWN_LOG_PROB


@inlined
def _get_final_log_prob(model: BackoffModel, state: int) -> float:
    log_prob = 0.0
    while log_prob > -np.inf:
        if model.final_log_prob[state] > -np.inf:
            return log_prob + model.final_log_prob[state]
        log_prob += model.backoff_log_prob[state]
        state = to_intp(model.backoff_target[state])
    return UNKNOWN_LOG_PROB
