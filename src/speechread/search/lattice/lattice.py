"""The lattice, its best path and its posteriors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechread.kernels import kernel, to_uint32
from speechread.search.trellis import merge_scores

# The columns of an arc's scores, all natural logarithms. "acoustic" is the streams under the search's stream weights;
# "audio" and "video" are each stream unweighted. "lexicon" covers pronunciations and optional silence.
SCORE_NAMES = ("acoustic", "audio", "video", "transitions", "lm", "lexicon")
ACOUSTIC_SCORE, AUDIO_SCORE, VIDEO_SCORE, TRANSITION_SCORE, LM_SCORE, LEXICON_SCORE = range(len(SCORE_NAMES))


class LatticeWeights(NamedTuple):
    """The weights that combine an arc's scores."""

    lm_weight: float
    insertion_penalty: float
    audio_weight: float | None = None  # None keeps the stream weights of the search

    @property
    def temperature(self) -> float:
        """Scores are divided by this to become log-probabilities: the inverse of Kaldi's acoustic scale."""
        return self.lm_weight or 1.0


class Lattice(NamedTuple):
    """An acyclic graph from node 0 to the last node. Nodes are sorted by time, and arcs by source.

    In a word lattice each arc is one word, or a pause with the word 0. As in Kaldi, the graph spreads a word's
    language-model score over its neighbours, so only the sum along a whole path is exact.
    """

    times: np.ndarray  # int32 [nodes], in frames
    contexts: np.ndarray  # int32 [nodes]: an id for the phones on both sides and the lag between the streams
    sources: np.ndarray  # int32 [arcs], like the next two
    targets: np.ndarray
    words: np.ndarray
    scores: np.ndarray  # float32 [arcs, SCORE_NAMES]

    @property
    def first_arcs(self) -> np.ndarray:
        """[nodes + 1]: node n has the arcs from first_arcs[n] to first_arcs[n + 1]."""
        return np.searchsorted(self.sources, np.arange(len(self.times) + 1))

    def compute_arc_scores(self, weights: LatticeWeights) -> np.ndarray:
        """Return the [arcs] total scores under `weights`, in log-likelihood."""
        scales = np.zeros(len(SCORE_NAMES))
        scales[TRANSITION_SCORE] = 1
        scales[LM_SCORE] = scales[LEXICON_SCORE] = weights.lm_weight
        if weights.audio_weight is None:
            scales[ACOUSTIC_SCORE] = 1
        else:
            scales[AUDIO_SCORE] = weights.audio_weight
            scales[VIDEO_SCORE] = 1 - weights.audio_weight
        return self.scores @ scales - weights.insertion_penalty * (self.words > 0)

    def run_forward_backward(self, arc_scores: np.ndarray, sum_paths: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the [nodes] forward and backward scores under `arc_scores`: log-sums if `sum_paths`, else maxima."""
        alpha, beta = np.full((2, len(self.times)), -np.inf)
        _fill_alpha_beta(self.sources, self.targets, arc_scores, sum_paths, alpha, beta)
        return alpha, beta

    def find_best_arcs(self, arc_scores: np.ndarray) -> np.ndarray:
        """Return the arc indices, in order, of the best path under `arc_scores` [arcs]."""
        arcs = np.empty(len(self.times), np.int32)
        count = _trace_best_arcs(self.sources, self.targets, arc_scores, np.full(len(self.times), -np.inf), arcs)
        return arcs[:count]

    def compute_arc_posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """Return the [arcs] posteriors, given the unnormalized `log_probs` [arcs]."""
        alpha, beta = self.run_forward_backward(log_probs, sum_paths=True)
        return np.exp(alpha[self.sources] + log_probs + beta[self.targets] - beta[0])

    def get_word_ids(self, arcs: np.ndarray) -> tuple[int, ...]:
        """Return the word ids on the arc indices `arcs`, without pauses."""
        return tuple(word for word in self.words[arcs].tolist() if word)

    def prune(self, weights: LatticeWeights, beam: float) -> Lattice:
        """Keep the arcs of the paths within `beam`, in log-probability, of the best under `weights`."""
        scores = self.compute_arc_scores(weights)
        alpha, beta = self.run_forward_backward(scores, sum_paths=False)
        cutoff = beta[0] - beam * weights.temperature - 1e-6
        return self.select_arcs(np.flatnonzero(alpha[self.sources] + scores + beta[self.targets] >= cutoff))

    def select_arcs(self, arcs: np.ndarray) -> Lattice:
        """Keep only the arc indices `arcs`, in that order, and their nodes."""
        sources = self.sources[arcs]
        targets = self.targets[arcs]
        is_used = np.zeros(len(self.times), bool)
        is_used[sources] = is_used[targets] = True
        node_ids = np.cumsum(is_used, dtype=np.int32) - 1
        arc_fields = node_ids[sources], node_ids[targets], self.words[arcs], self.scores[arcs]
        return Lattice(self.times[is_used], self.contexts[is_used], *arc_fields)


def concatenate_lattices(lattices: Sequence[Lattice]) -> Lattice:
    """Join `lattices` in series, so that one pass serves them all. Their arcs keep their order."""
    node_offsets = np.cumsum([0, *(len(lattice.times) - 1 for lattice in lattices)], dtype=np.int32)
    frame_offsets = np.cumsum([0, *(lattice.times[-1] for lattice in lattices)], dtype=np.int32)
    shifted = [
        (times[1:] + frame, contexts[1:], sources + node, targets + node, *labels)
        for (times, contexts, sources, targets, *labels), node, frame in zip(
            lattices, node_offsets, frame_offsets, strict=False
        )
    ]
    times, contexts, *arc_fields = map(np.concatenate, zip(*shifted, strict=True))
    return Lattice(np.insert(times, 0, 0), np.insert(contexts, 0, 0), *arc_fields)


def union_linear_lattices(chains: Sequence[Lattice]) -> Lattice:
    """Join `chains`, which have one path each, in parallel. Arc n of the result is the first arc of chain n."""
    series = concatenate_lattices(chains)
    boundary_nodes = np.cumsum([0, *(len(chain.words) for chain in chains)])
    times = np.concatenate([[0], *(chain.times[1:] for chain in chains)], dtype=np.int32)
    times[-1] = times.max()
    time_order = np.argsort(times, kind="stable")
    node_ids = np.argsort(time_order)
    sources = node_ids[np.where(np.isin(series.sources, boundary_nodes), 0, series.sources)]
    targets = node_ids[np.where(np.isin(series.targets, boundary_nodes), -1, series.targets)]
    union = Lattice(times[time_order], series.contexts[time_order], sources, targets, series.words, series.scores)
    return union.select_arcs(np.argsort(sources, kind="stable"))


@kernel
def _fill_alpha_beta(
    sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, sum_paths: bool, alpha: np.ndarray, beta: np.ndarray
) -> None:
    alpha[0] = beta[-1] = 0.0
    for arc in range(len(scores)):
        target = to_uint32(targets[arc])
        alpha[target] = merge_scores(alpha[target], alpha[to_uint32(sources[arc])] + scores[arc], sum_paths)
    for arc in range(len(scores) - 1, -1, -1):
        source = to_uint32(sources[arc])
        beta[source] = merge_scores(beta[source], beta[to_uint32(targets[arc])] + scores[arc], sum_paths)


@kernel
def _trace_best_arcs(
    sources: np.ndarray, targets: np.ndarray, scores: np.ndarray, beta: np.ndarray, arcs: np.ndarray
) -> int:
    """`arcs` first holds each node's best outgoing arc. The path then overwrites only entries that it has passed."""
    beta[-1] = 0.0
    for arc in range(len(scores) - 1, -1, -1):
        source = to_uint32(sources[arc])
        score = beta[to_uint32(targets[arc])] + scores[arc]
        if score >= beta[source]:
            beta[source] = score
            arcs[source] = arc
    node = count = 0
    while node < len(beta) - 1:
        arcs[count] = arcs[node]
        node = targets[arcs[count]]
        count += 1
    return count
