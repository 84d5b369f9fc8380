"""Lazy enumeration of the best distinct word strings of a word lattice."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from speechread.search.lattice.lattice import Lattice

_Backpointer = tuple[int, "_Backpointer"] | None  # the last arc of a path, and the path before it
_Frontier = dict[int, tuple[float, _Backpointer]]  # node -> the best path to it that has one given word prefix


def iter_best_strings(lattice: Lattice, arc_scores: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the score and arc indices of each word string's best path under `arc_scores` [arcs], best first.

    This is an A* search over word prefixes (Mohri and Riley, 2002), which expands the lattice only on demand.
    """
    backward_scores = lattice.run_forward_backward(arc_scores, sum_paths=False)[1].tolist()
    first_arcs = lattice.first_arcs.tolist()
    targets = lattice.targets.tolist()
    words = lattice.words.tolist()
    scores = arc_scores.tolist()
    final_node = len(backward_scores) - 1
    tie_breaker = count(0, -1)  # ties are expanded depth first
    queue: list[tuple[float, int, _Frontier]] = [(0.0, 0, {0: (0.0, None)})]
    while queue:
        frontier = heapq.heappop(queue)[2]
        if frontier.keys() == {final_node}:
            score, backpointer = frontier[final_node]
            yield score, _trace_arcs(backpointer)
            continue
        word_frontiers: dict[int, _Frontier] = defaultdict(dict)
        pending_nodes = sorted(frontier)
        while pending_nodes:
            node = heapq.heappop(pending_nodes)
            score, backpointer = frontier[node]
            for arc in range(first_arcs[node], first_arcs[node + 1]):
                target = targets[arc]
                word = words[arc]
                best_paths = word_frontiers[word] if word else frontier
                if not word and target not in best_paths:
                    heapq.heappush(pending_nodes, target)
                if target not in best_paths or score + scores[arc] > best_paths[target][0]:
                    best_paths[target] = score + scores[arc], (arc, backpointer)
        completed = [{final_node: frontier[final_node]}] if final_node in frontier else []
        for successor in *word_frontiers.values(), *completed:
            best_score = max(score + backward_scores[node] for node, (score, _) in successor.items())
            heapq.heappush(queue, (-round(best_score, 6), next(tie_breaker), successor))


def _trace_arcs(backpointer: _Backpointer) -> np.ndarray:
    arcs = []
    while backpointer:
        arc, backpointer = backpointer
        arcs.append(arc)
    return np.array(arcs[::-1])
