"""The graph of a whole recording: any number of sentences, each of which may be broken off."""

from typing import NamedTuple

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.tree import LEFT_PHONE, RIGHT_PHONE
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import add_break_arcs, add_restart_arcs

MAX_COST = 1e9  # finite, as the search multiplies it by the LM weight, which may be 0


class RecordingGraph(NamedTuple):
    """A sentence graph with break arcs and restart arcs, whose costs are set for each search."""

    hclg: SearchGraph  # in which the added arcs cost nothing
    is_break: np.ndarray  # bool [epsilon arcs]
    is_restart: np.ndarray  # bool [epsilon arcs]

    @staticmethod
    def build(am: AcousticModel, hclg: SearchGraph, silence_id: int) -> RecordingGraph:
        """Extend `hclg`, which has the HMMs of `am`. `silence_id` is the base phone of the optional silence."""
        node_count = len(hclg.graph.is_final)
        if (graph := add_break_arcs(hclg.graph, silence_id)) is not hclg.graph:
            hclg = SearchGraph.build(am, graph)
        graph = add_restart_arcs(graph)
        sources = np.repeat(np.arange(len(graph.is_final)), np.diff(graph.first_epsilon))
        is_break = (sources < node_count) & (graph.epsilon_target >= node_count)
        is_restart = graph.is_final[sources] & (graph.epsilon_target != sources)
        return RecordingGraph(hclg._replace(graph=graph), is_break, is_restart)

    def apply_costs(self, break_cost: float, restart_cost: float) -> SearchGraph:
        """Return the search graph with these negative log-probabilities on the added arcs."""
        graph = self.hclg.graph
        costs = np.select([self.is_break, self.is_restart], [break_cost, min(restart_cost, MAX_COST)]).astype(
            np.float32
        )
        return self.hclg._replace(graph=graph._replace(epsilon_log_prob=graph.epsilon_log_prob - costs))

    def find_sentence_ends(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indexes of the `units` [phones] of a path that end a sentence, and whether each is complete."""
        contexts = self.hclg.graph.contexts[units]
        indexes = np.flatnonzero(np.r_[contexts[1:, LEFT_PHONE], 0] == 0)
        return indexes, contexts[indexes, RIGHT_PHONE] == 0
