"""The search graph, Kaldi's HCLG: a unit graph with the HMMs of its units, which search expands on demand."""

import math
from typing import NamedTuple

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.tree import CENTRAL_PHONE, RIGHT_PHONE
from speechread.kernels import kernel, to_uint32
from speechread.search.unit_graph import UnitGraph

TIE_HMM, TIE_NEXT_GROUP, TIE_NEXT_ARC, TIE_RIGHT_PHONE = range(4)  # the columns of `ties`; -1 ends a linked list
LOOK_AHEAD_MIN_ARCS = 20_000
LOOK_AHEAD_MIN_FAN_OUT = 20  # a transcript's graph may have as many arcs, but it hardly branches


class SearchGraph(NamedTuple):
    """Trees give many contexts the same densities, so many arcs of a node have the same HMM. Such arcs form a group,
    which is searched as one arc with their summed probability, and split again at the HMM's exit. A group is
    identified by its first and most probable arc."""

    graph: UnitGraph
    states: np.ndarray  # int32 [units, states, 3]: audio density, video density and base phone
    ties: np.ndarray  # int32 [arcs, 4]: the first unit with the arc's HMM, next group, next arc in group, right phone
    tied_log_prob: np.ndarray  # float32 [arcs]: at a group's first arc, the log-probability of the whole group
    transitions: np.ndarray  # float32 [base phones, transitions]: log-probabilities
    sources: np.ndarray  # as in Topology, like the next two
    targets: np.ndarray
    entry_states: np.ndarray
    incoming: np.ndarray  # int32 [transitions]: the transitions, sorted by target
    first_incoming: np.ndarray  # int32 [states + ports + 1]: offsets into `incoming`
    look_ahead_densities: np.ndarray  # int32, sorted by stream, base phone and state; empty without look-ahead
    first_density: np.ndarray  # int32 [2, base phones * states + 1]: offsets into `look_ahead_densities`

    @staticmethod
    def build(am: AcousticModel, graph: UnitGraph, allow_look_ahead: bool = True) -> SearchGraph:
        """Attach the HMMs of `am` to the units of `graph`."""
        topology = am.topology
        states = np.zeros((len(graph.contexts), topology.num_states, 3), np.int32)
        states[:, :, :2] = am.get_state_densities(graph.contexts)
        states[:, :, 2] = graph.contexts[:, CENTRAL_PHONE, None]

        ties = np.empty((len(graph.arc_unit), 4), np.int32)
        odds = np.ones(len(graph.arc_unit), np.float32)
        _tie_arcs(graph, _assign_hmm_ids(states), np.full((len(states), 2), -1, np.int32), ties, odds)
        tied_log_prob = np.log(odds, out=odds)
        tied_log_prob += graph.arc_log_prob

        transitions = am.transition_log_probs.astype(np.float32, order="C")
        incoming = np.argsort(topology.targets, kind="stable").astype(np.int32)
        target_count = topology.num_states + len(topology.entry_states)
        first_incoming = np.searchsorted(topology.targets[incoming], np.arange(target_count + 1)).astype(np.int32)
        topology_fields = topology.sources, topology.targets, topology.entry_states, incoming, first_incoming
        has_look_ahead = allow_look_ahead and has_large_vocabulary(graph)
        look_ahead_fields = _index_densities(states if has_look_ahead else states[:0], len(transitions))
        return SearchGraph(graph, states, ties, tied_log_prob, transitions, *topology_fields, *look_ahead_fields)


def has_large_vocabulary(graph: UnitGraph) -> bool:
    """Whether searching `graph` needs most densities at each frame, so that look-ahead, which needs all, saves time."""
    is_large = len(graph.starts) == 1 and len(graph.arc_unit) >= LOOK_AHEAD_MIN_ARCS
    return is_large and np.diff(graph.first_arc).max() >= LOOK_AHEAD_MIN_FAN_OUT


def _index_densities(states: np.ndarray, phone_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `look_ahead_densities` and `first_density`."""
    state_count = states.shape[1]
    phone_states = states[:, :, 2].astype(np.int64) * state_count + np.arange(state_count)
    stream_offsets = np.arange(2)[:, None] * phone_count * state_count
    keys = np.unique((stream_offsets + phone_states.ravel()) << 32 | states[:, :, :2].reshape(-1, 2).T)
    first_density = np.searchsorted(keys >> 32, stream_offsets + np.arange(phone_count * state_count + 1))
    return (keys & 0xFFFFFFFF).astype(np.int32), first_density.astype(np.int32)


def _assign_hmm_ids(states: np.ndarray) -> np.ndarray:
    """Return, for each unit, the first unit that has the same states."""
    rows = states.reshape(len(states), 3 * states.shape[1])
    row_bytes = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    _, first_units, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return first_units.astype(np.int32)[inverse]


@kernel
def _tie_arcs(graph: UnitGraph, hmm_ids: np.ndarray, latest: np.ndarray, ties: np.ndarray, odds: np.ndarray) -> None:
    """Fill `ties`, and `odds` with each group's probability relative to that of its first arc.

    `latest` [units, 2] is scratch for each HMM's latest group and latest arc.
    """
    for node in range(len(graph.is_final)):
        first_arc = last_group = to_uint32(graph.first_arc[node])
        for arc in range(first_arc, to_uint32(graph.first_arc[node + 1])):
            unit = to_uint32(graph.arc_unit[arc])
            hmm = to_uint32(hmm_ids[unit])
            ties[arc, TIE_HMM] = hmm
            ties[arc, TIE_NEXT_GROUP] = ties[arc, TIE_NEXT_ARC] = -1
            ties[arc, TIE_RIGHT_PHONE] = graph.contexts[unit, RIGHT_PHONE]
            if latest[hmm, 0] >= first_arc:
                group = to_uint32(latest[hmm, 0])
                ties[to_uint32(latest[hmm, 1]), TIE_NEXT_ARC] = arc
                odds[group] += math.exp(graph.arc_log_prob[arc] - graph.arc_log_prob[group])
            else:
                ties[last_group, TIE_NEXT_GROUP] = arc if arc > first_arc else -1
                latest[hmm, 0] = last_group = to_uint32(arc)
            latest[hmm, 1] = arc
