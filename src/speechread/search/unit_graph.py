"""Unit graphs: phone graphs with each phone expanded to its cross-word context.

A unit graph is independent of trees and topologies. Search expands its arcs into states on demand, so one graph
serves every model and stays small.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechread.acoustic.tree import (
    CENTRAL_PHONE,
    LEFT_PHONE,
    NUM_WORD_POSITIONS,
    RIGHT_PHONE,
    WORD_END_BIT,
    WORD_POSITION,
    WORD_START_BIT,
)
from speechread.io.validation import require_indexes, require_offsets, require_shape, require_valid
from speechread.lang.lang import Lang
from speechread.lang.phone_graph import PhoneGraph, build_transcript_graphs

BREAK_SILENCE_COUNT = 4  # a speaker who starts again pauses first: at least 12 frames, with three states a unit


class UnitGraph(NamedTuple):
    """Each arc is one unit. A path that reaches a node takes one epsilon arc and then one unit's arc. The epsilon arcs
    are a closure: each stands for a whole path of epsilons, the empty path included. All integers are int32."""

    contexts: np.ndarray  # [units, 4], with the columns that acoustic/tree.py defines
    first_arc: np.ndarray  # [nodes + 1]
    arc_unit: np.ndarray
    arc_target: np.ndarray
    arc_word: np.ndarray
    arc_log_prob: np.ndarray  # float32, descending within a node
    first_epsilon: np.ndarray  # [nodes + 1]
    epsilon_target: np.ndarray
    epsilon_word: np.ndarray
    epsilon_log_prob: np.ndarray  # float32
    is_final: np.ndarray  # bool [nodes]
    starts: np.ndarray  # [graphs]: the start nodes of disjoint graphs

    def validate_against(self, lang: Lang) -> None:
        """Raise ValueError unless this is a single valid graph over the words and phones of `lang`."""
        node_count = len(self.is_final)
        unit_count = len(self.contexts)
        require_shape(self.is_final, (node_count,), "graph.is_final")
        require_valid(self.is_final.dtype == bool, f"graph.is_final has dtype {self.is_final.dtype}; expected bool")
        require_indexes(self.starts, (1,), 0, node_count, "graph.starts")
        require_indexes(self.contexts[:, :3], (unit_count, 3), 0, len(lang.base_phones), "graph.contexts[:, :3]")
        require_indexes(self.contexts[:, 3:], (unit_count, 1), 0, NUM_WORD_POSITIONS, "graph.contexts[:, 3:]")
        require_indexes(self.arc_unit, self.arc_target.shape, 0, unit_count, "graph.arc_unit")
        for name, offsets, targets, words, log_probs in (
            ("arc", self.first_arc, self.arc_target, self.arc_word, self.arc_log_prob),
            ("epsilon", self.first_epsilon, self.epsilon_target, self.epsilon_word, self.epsilon_log_prob),
        ):
            require_offsets(offsets, node_count, len(targets), f"graph.first_{name}")
            require_indexes(targets, (len(targets),), 0, node_count, f"graph.{name}_target")
            require_indexes(words, targets.shape, 0, len(lang.words), f"graph.{name}_word")
            require_shape(log_probs, targets.shape, f"graph.{name}_log_prob")
            require_valid(
                log_probs.dtype == np.float32, f"graph.{name}_log_prob is {log_probs.dtype}; expected float32"
            )


class _Arcs(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    label: np.ndarray
    word: np.ndarray
    log_prob: np.ndarray

    def select_rows(self, rows: np.ndarray) -> _Arcs:
        return _Arcs(*(column[rows] for column in self))

    def find_outgoing(self, nodes: np.ndarray) -> _Arcs:
        """Return the arcs that leave each of `nodes`, with indices into `nodes` as sources. Needs sorted sources."""
        degrees = np.bincount(self.source, minlength=nodes.max(initial=0) + 1)
        first_rows = (np.cumsum(degrees) - degrees)[nodes]
        counts = degrees[nodes]
        indices = np.repeat(np.arange(len(nodes)), counts)
        rows = np.arange(len(indices)) + (first_rows - np.cumsum(counts) + counts)[indices]
        return _Arcs(indices, *(column[rows] for column in self[1:]))


def _merge_arcs(*tables: _Arcs) -> _Arcs:
    """Concatenate `tables` and sort the result by source, stably."""
    arcs = _Arcs(*(np.concatenate(columns) for columns in zip(*tables, strict=True)))
    return arcs.select_rows(np.argsort(arcs.source, kind="stable"))


def _sort_unique(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)  # several times faster than np.unique's hashing
    return keys[np.diff(keys, prepend=-1) != 0]


def _compute_offsets(sources: np.ndarray, node_count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=node_count))]).astype(np.int32)


def _expand_offsets(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def build_transcript_unit_graph(lang: Lang, transcripts: Sequence[Sequence[str]]) -> UnitGraph:
    """Return a graph over `lang` with one start node for each of `transcripts`, which are lists of words."""
    return expand_context(build_transcript_graphs(lang, transcripts), lang)


def expand_context(phones: PhoneGraph, lang: Lang) -> UnitGraph:
    """Compose the triphone context with `phones`, a graph over `lang`.

    A node becomes (node, left base phone, pending phone), and an arc's phone is the right context of the pending one.
    """
    end_node = len(phones.final_log_prob)
    phone_to_base = np.append(lang.phone_to_base, 0).astype(np.int64)
    phone_count = len(phone_to_base)
    base_count = len(lang.base_phones)
    history_count = base_count * phone_count  # a history is left base phone * phone_count + pending phone

    final_nodes = np.flatnonzero(np.isfinite(phones.final_log_prob)).astype(np.int32)
    zeros = np.zeros_like(final_nodes)
    arcs = _merge_arcs(
        _Arcs(phones.source, phones.target, phones.phone, phones.word, phones.log_prob),
        _Arcs(final_nodes, zeros + end_node, zeros + lang.boundary_phone, zeros, phones.final_log_prob[final_nodes]),
    )
    phone_arcs = arcs.select_rows(arcs.label > 0)
    epsilon_arcs = arcs.select_rows(arcs.label == 0)

    def make_keys(nodes: np.ndarray, histories: np.ndarray | int) -> np.ndarray:
        return nodes.astype(np.int64) * history_count + histories

    def follow_phones(keys: np.ndarray) -> _Arcs:
        outgoing = phone_arcs.find_outgoing(keys // history_count)
        histories = phone_to_base[keys % phone_count][outgoing.source] * phone_count + outgoing.label
        return outgoing._replace(target=make_keys(outgoing.target, histories))

    def follow_epsilons(keys: np.ndarray) -> _Arcs:
        outgoing = epsilon_arcs.find_outgoing(keys // history_count)
        return outgoing._replace(target=make_keys(outgoing.target, keys[outgoing.source] % history_count))

    def close_keys(keys: np.ndarray) -> np.ndarray:
        """Return `keys` and the start keys, with all that epsilon arcs reach from them."""
        frontiers = [_sort_unique(np.concatenate([keys, start_keys]))]
        while len(frontiers[-1]):
            frontiers.append(_sort_unique(follow_epsilons(frontiers[-1]).target))
        return _sort_unique(np.concatenate(frontiers))

    def renumber_nodes(arcs: _Arcs) -> _Arcs:
        targets = np.searchsorted(keys, arcs.target)
        return arcs._replace(source=arcs.source.astype(np.int32), target=targets.astype(np.int32))

    start_keys = make_keys(phones.start_states, 0)
    keys = close_keys(follow_phones(close_keys(make_keys(phone_arcs.target, phone_arcs.label))).target)
    arcs = renumber_nodes(follow_phones(keys))
    is_initial = keys[arcs.source] % phone_count == 0  # no phone is pending yet, so these arcs consume no frames
    epsilons = _merge_arcs(renumber_nodes(follow_epsilons(keys)), arcs.select_rows(is_initial))
    arcs = arcs.select_rows(~is_initial)
    arcs = arcs.select_rows(np.lexsort((-arcs.log_prob, arcs.source)))

    triphones = keys[arcs.source] % history_count * base_count + phone_to_base[arcs.label]
    units = _sort_unique(triphones)
    left, central, right = np.unravel_index(units, (base_count, phone_count, base_count))
    word_positions = np.append(WORD_START_BIT * lang.is_word_start + WORD_END_BIT * lang.is_word_end, 0)[central]

    first_arc = _compute_offsets(arcs.source, len(keys))
    is_final = keys // history_count == end_node
    closure = _compute_epsilon_closure(epsilons, len(keys))
    closure = closure.select_rows(((np.diff(first_arc) > 0) | is_final)[closure.target])
    return UnitGraph(
        contexts=np.stack([left, phone_to_base[central], right, word_positions], axis=1).astype(np.int32),
        first_arc=first_arc,
        arc_unit=np.searchsorted(units, triphones).astype(np.int32),
        arc_target=arcs.target,
        arc_word=arcs.word,
        arc_log_prob=arcs.log_prob,
        **_make_epsilon_fields(closure, len(keys)),
        is_final=is_final,
        starts=np.searchsorted(keys, start_keys).astype(np.int32),
    )


def _compute_epsilon_closure(epsilons: _Arcs, node_count: int) -> _Arcs:
    """Return one arc for each path of `epsilons`, the empty paths included."""
    nodes = np.arange(node_count, dtype=np.int32)
    zeros = np.zeros_like(nodes)
    paths = [_Arcs(nodes, nodes, zeros, zeros, zeros.astype(np.float32))]  # by length
    while len(paths[-1].source):
        suffix = epsilons.find_outgoing(paths[-1].target)
        prefix = paths[-1].select_rows(suffix.source)
        if np.any((prefix.word > 0) & (suffix.word > 0)):
            raise ValueError("the phone graph has two words with no phone between them")
        log_probs = prefix.log_prob + suffix.log_prob
        paths.append(_Arcs(prefix.source, suffix.target, suffix.label, prefix.word + suffix.word, log_probs))
    return _merge_arcs(*paths)


def _make_epsilon_fields(closure: _Arcs, node_count: int) -> dict[str, np.ndarray]:
    return {
        "first_epsilon": _compute_offsets(closure.source, node_count),
        "epsilon_target": closure.target,
        "epsilon_word": closure.word,
        "epsilon_log_prob": closure.log_prob,
    }


def add_restart_arcs(graph: UnitGraph, log_prob: float = 0.0) -> UnitGraph:
    """Let a single `graph` restart from each final node with `log_prob`, for recordings of many sentences."""
    closure = _get_epsilon_arcs(graph)
    final_nodes = np.flatnonzero(graph.is_final).astype(np.int32)
    restarts = closure.find_outgoing(np.full(len(final_nodes), graph.starts[0]))
    restarts = restarts._replace(source=final_nodes[restarts.source], log_prob=restarts.log_prob + log_prob)
    return graph._replace(**_make_epsilon_fields(_merge_arcs(closure, restarts), len(graph.is_final)))


def add_break_arcs(graph: UnitGraph, silence_id: int) -> UnitGraph:
    """Let a sentence of a single `graph` be broken off after any word that cannot end it.

    A break is an epsilon arc to a chain of units of the silence `silence_id`, which leads to a new final node. The
    recording may end anywhere in the chain, but only its last unit can be followed by a restart.
    Returns `graph` itself if it may end after every word, as an n-gram model's may.
    """
    contexts = graph.contexts[graph.arc_unit]
    is_silence = (contexts[:, CENTRAL_PHONE] == silence_id) & (contexts[:, WORD_POSITION] == 0)
    is_pause = is_silence & (contexts[:, LEFT_PHONE] > 0)
    arc_sources = _expand_offsets(graph.first_arc)
    closure = _get_epsilon_arcs(graph)
    is_ending = np.isin(closure.target, arc_sources[is_pause & (contexts[:, RIGHT_PHONE] == 0)])
    is_break = np.isin(closure.target, arc_sources[is_pause]) & ~np.isin(closure.source, closure.source[is_ending])
    if not is_break.any():
        return graph
    chain = len(graph.is_final) + np.arange(BREAK_SILENCE_COUNT + 1, dtype=np.int32)
    zeros = np.zeros_like(chain)
    breaks = closure.select_rows(is_break)
    chain_loops = _Arcs(chain, chain, zeros, zeros, zeros.astype(np.float32))
    closure = _merge_arcs(
        closure,
        *(breaks._replace(target=np.full_like(breaks.target, node)) for node in chain[[0, -1]]),
        chain_loops,
        chain_loops._replace(target=zeros + chain[-1]).select_rows(np.arange(BREAK_SILENCE_COUNT)),
    )
    return graph._replace(
        contexts=np.r_[graph.contexts, np.array([[0, silence_id, 0, 0]], np.int32)],
        first_arc=np.r_[graph.first_arc, graph.first_arc[-1] + np.r_[chain[1:], chain[-1:]] - chain[0]],
        arc_unit=np.r_[graph.arc_unit, zeros[1:] + len(graph.contexts)],
        arc_target=np.r_[graph.arc_target, chain[1:]],
        arc_word=np.r_[graph.arc_word, zeros[1:]],
        arc_log_prob=np.r_[graph.arc_log_prob, chain_loops.log_prob[1:]],
        is_final=np.r_[graph.is_final, chain == chain[-1]],
        **_make_epsilon_fields(closure, chain[-1] + 1),
    )


def _get_epsilon_arcs(graph: UnitGraph) -> _Arcs:
    sources = _expand_offsets(graph.first_epsilon)
    return _Arcs(sources, graph.epsilon_target, np.zeros_like(sources), graph.epsilon_word, graph.epsilon_log_prob)


def has_word_loop(graph: UnitGraph) -> bool:
    """Whether `graph` has a cycle that contains a word, so that sentences may have any length."""
    from scipy.sparse import coo_array, csgraph

    sources = np.r_[_expand_offsets(graph.first_arc), _expand_offsets(graph.first_epsilon)]
    targets = np.r_[graph.arc_target, graph.epsilon_target]
    words = np.r_[graph.arc_word, graph.epsilon_word]
    adjacency = coo_array((np.ones(len(sources), bool), (sources, targets)), (len(graph.is_final),) * 2)
    _, components = csgraph.connected_components(adjacency, connection="strong")
    return bool(np.any((components[sources] == components[targets]) & (words > 0)))
