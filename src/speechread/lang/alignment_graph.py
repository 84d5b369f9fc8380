"""The phone graph of a transcript whose tokens have several readings, and which may not match the speech."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechread.lang.lang import Lang
from speechread.lang.phone_graph import PhoneGraph

MAX_DIRECT_SKIP = 3  # tokens that one arc skips with no filler before it
BLOCK_SIZE = 16  # tokens that one filler node leads to

Reading = tuple[str, ...]  # the words that are spoken for a token; with an empty one, skipping the token is free


class MismatchCosts(NamedTuple):
    """Negative log-probabilities of the arcs that leave the transcript."""

    filler: float  # of an interval of untranscribed speech
    skip: float  # of a run of unspoken tokens
    distance: float  # added for each skipped token, so that the nearest copy of repeated text wins

    def compute_skip_cost(self, token_count: int) -> float:
        return self.skip + self.distance * token_count if token_count else 0.0


class WordLabel(NamedTuple):
    token_index: int
    word: str


class _Entry(NamedTuple):
    """The first arc of a word, without its source node."""

    target: int
    phone: int
    label: int
    log_prob: float


def build_alignment_graph(
    lang: Lang,
    tokens: Sequence[Sequence[Reading]],
    costs: MismatchCosts,
    may_end_early: bool = False,
    is_sparse: bool = False,
) -> tuple[PhoneGraph, list[WordLabel]]:
    """Return the graph of `tokens`, each given by its readings, and the list that its word labels index from 1.

    Between two tokens there may be a silence or a filler, `lang.boundary_phone`, which stands for any speech. Any run
    of tokens may be skipped. To keep the arcs few, a long skip takes up to three fillers, and enters the target's block
    of tokens through one node. If `is_sparse`, that node leads only to the block's first token, so that a search of a
    long text has few hypotheses. With `may_end_early`, skipping the last tokens is free.
    """
    builder = _GraphBuilder(lang, node_count=len(tokens) + 1)  # node i precedes token i
    entries = [builder.add_token(index, readings) for index, readings in enumerate(tokens)]
    block_starts = range(BLOCK_SIZE, len(tokens), BLOCK_SIZE)
    block_nodes = {start: builder.add_node() for start in block_starts}
    fan_out_nodes = {start: builder.add_node() for start in block_starts}  # each leads to all later blocks
    for start in block_starts:
        for skip_count, token_entries in enumerate(entries[start : start + (1 if is_sparse else BLOCK_SIZE)]):
            builder.add_entries(block_nodes[start], token_entries, costs.distance * skip_count)
        for later_start in range(start + BLOCK_SIZE, len(tokens), BLOCK_SIZE):
            builder.add_filler(fan_out_nodes[start], block_nodes[later_start], costs.distance * (later_start - start))
    required_counts = np.cumsum([0, *(all(readings) for readings in tokens)]).tolist()  # before each node

    def compute_skip_cost(start: int, end: int) -> float:
        return costs.compute_skip_cost(required_counts[end] - required_counts[start])

    final_costs = {}
    for index in range(len(tokens) + 1):
        filler_node = builder.add_node()
        builder.add_filler(index, filler_node, costs.filler)
        sources = [(node, cost, MAX_DIRECT_SKIP + 1) for node, cost in builder.add_optional_silence(index)]
        for node, cost, target_count in [*sources, (filler_node, 0.0, BLOCK_SIZE)]:
            final_costs[node] = cost + (0 if may_end_early else compute_skip_cost(index, len(tokens)))
            for target, token_entries in enumerate(entries[index : index + target_count], index):
                builder.add_entries(node, token_entries, cost + compute_skip_cost(index, target))
        if (next_start := (index // BLOCK_SIZE + 1) * BLOCK_SIZE) in block_starts:
            for node in block_nodes[next_start], fan_out_nodes[next_start]:
                builder.add_filler(filler_node, node, compute_skip_cost(index, next_start))
    return builder.build_graph(final_costs), builder.labels


class _GraphBuilder:
    """Copies a word's first arcs to every source node. With epsilon arcs instead, each would repeat the unit before."""

    def __init__(self, lang: Lang, node_count: int) -> None:
        self.labels: list[WordLabel] = []
        self._lang = lang
        self._node_count = node_count
        self._arcs: list[tuple[int, int, int, int, float]] = []  # source, target, phone, label and log-probability

    def add_node(self) -> int:
        self._node_count += 1
        return self._node_count - 1

    def add_filler(self, source: int, target: int, cost: float) -> None:
        self._arcs.append((source, target, self._lang.boundary_phone, 0, -cost))

    def add_optional_silence(self, source: int) -> list[tuple[int, float]]:
        """Return the nodes at which a word after `source` may start, each with its cost."""
        if not (probability := self._lang.silence_prob):
            return [(source, 0.0)]
        target = self.add_node()
        self._arcs.append((source, target, self._lang.silence_id, 0, math.log(probability)))
        return [(source, -math.log1p(-probability)), (target, 0.0)]

    def add_entries(self, source: int, entries: Sequence[_Entry], cost: float) -> None:
        self._arcs += [(source, target, phone, label, log_prob - cost) for target, phone, label, log_prob in entries]

    def add_token(self, index: int, readings: Sequence[Reading]) -> list[_Entry]:
        """Add a path to node `index` + 1 for each of `readings`, and return their first arcs."""
        token_entries = []
        for reading in filter(None, readings):
            entries = self._add_word(WordLabel(index, reading[-1]), index + 1)
            for word in reversed(reading[:-1]):
                word_end = self.add_node()
                for node, cost in self.add_optional_silence(word_end):
                    self.add_entries(node, entries, cost)
                entries = self._add_word(WordLabel(index, word), word_end)
            token_entries += entries
        return token_entries

    def _add_word(self, label: WordLabel, target: int) -> list[_Entry]:
        self.labels.append(label)
        entries = []
        for phones, log_prob in self._lang.get_pronunciations(*self._lang.get_word_ids([label.word])):
            nodes = [*(self.add_node() for _ in phones[1:]), target]
            self._arcs += [(nodes[index], nodes[index + 1], phone, 0, 0.0) for index, phone in enumerate(phones[1:])]
            entries.append(_Entry(nodes[0], phones[0], len(self.labels), log_prob))
        return entries

    def build_graph(self, final_costs: dict[int, float]) -> PhoneGraph:
        arcs = np.array(self._arcs)
        source, target, phone, label = np.ascontiguousarray(arcs[:, :4].T, np.int32)
        final_log_prob = np.full(self._node_count, -np.inf, np.float32)
        final_log_prob[list(final_costs)] = np.negative(list(final_costs.values()))
        log_prob = arcs[:, 4].astype(np.float32)
        return PhoneGraph(source, target, phone, label, log_prob, final_log_prob, np.zeros(1, np.int32))
