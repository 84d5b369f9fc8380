"""The phone lattice: the links of a forward pass that lie on a path near the best, each with its alignment.

A unit keeps only its best start for each end, so no path of the graph is in the lattice twice with different times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scores import MultiStreamScores, compute_state_score, get_log_likelihood
from speechread.acoustic.tree import CENTRAL_PHONE, RIGHT_PHONE
from speechread.kernels import inlined, kernel, to_intp, to_uint32
from speechread.search.backward import trace_unit
from speechread.search.lattice.lattice import (
    ACOUSTIC_SCORE,
    AUDIO_SCORE,
    LM_SCORE,
    SCORE_NAMES,
    TRANSITION_SCORE,
    VIDEO_SCORE,
    Lattice,
)
from speechread.search.search_graph import SearchGraph
from speechread.search.trellis import JUNCTIONS, LINK_ARC, LINK_JUNCTION, LINK_NODE, LINK_WORD, LINKS, SearchWorkspace
from speechread.search.unit_graph import UnitGraph

MIN_BUFFER_FRAMES = 300  # shorter utterances get buffers of the same size
ROWS_PER_ARC = 16  # the mean arc length, in frames, that the buffers allow
MARGIN_DECAY = 0.75  # applied each time the buffers overflow


class PhoneLattice(NamedTuple):
    """Each arc is one unit, except that those from node 0 span no frames and have the unit -1.

    Word labels are where the graph has them: from the unit before a word to its second-to-last unit.
    """

    lattice: Lattice
    units: np.ndarray  # int32 [arcs]
    first_rows: np.ndarray  # int32 [arcs]: offsets into `transitions`
    transitions: np.ndarray  # int16 [rows]: the transition that is taken after each frame of each arc
    margin: float  # the pruning beam that was applied, in log-likelihood
    reached_final: bool  # False if the paths end at nodes that are not final

    def expand_to_frames(self, arcs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return parallel arrays with the arc, frame index and transition of each frame of the arc indices `arcs`."""
        starts = self.lattice.times[self.lattice.sources[arcs]]
        lengths = self.lattice.times[self.lattice.targets[arcs]] - starts
        frame_arcs = np.repeat(arcs, lengths)
        offsets = concatenate_ranges(lengths)
        return frame_arcs, np.repeat(starts, lengths) + offsets, self.transitions[self.first_rows[frame_arcs] + offsets]


def concatenate_ranges(lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of arange(length) for each of `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class _LatticeBuffers(NamedTuple):
    arcs: np.ndarray  # int32 [arcs, 5]: source junction, target junction, word, unit and first row
    log_probs: np.ndarray  # [arcs]: of the graph
    transitions: np.ndarray
    path: np.ndarray  # scratch for `trace_unit`
    beta: np.ndarray  # the best score from each junction to the end


def build_phone_lattice(
    workspace: SearchWorkspace,
    chunks: Sequence[MultiStreamScores],
    end_junctions: np.ndarray,
    reached_final: bool,
    margin: float,
    arcs_per_frame: int,
) -> PhoneLattice:
    """After a forward pass over `chunks` with keep_links, collect the paths to `end_junctions` within `margin` of the
    best score. `margin` is reduced until they have at most `arcs_per_frame`.
    """
    hclg, _, config, trellis, offsets = workspace
    frame_count = len(offsets) - 2
    capacity = arcs_per_frame * max(frame_count, MIN_BUFFER_FRAMES) + 2 * len(end_junctions)
    buffers = _LatticeBuffers(
        arcs=np.empty((capacity, 5), np.int32),
        log_probs=np.empty(capacity),
        transitions=np.empty(ROWS_PER_ARC * capacity + frame_count * len(end_junctions), np.int16),
        path=np.empty((frame_count, 3), np.int32),
        beta=np.empty(offsets[-1, JUNCTIONS]),
    )
    margin = min(margin, config.beam)
    best_junction = end_junctions[trellis.junction_scores[end_junctions].argmax()]
    while True:
        buffers.beta[:] = -np.inf
        buffers.beta[end_junctions if margin else best_junction] = 0
        cutoff = trellis.junction_scores[best_junction] - margin
        arc_count, row_count = _collect_arcs(workspace, cutoff, not margin, buffers)
        if arc_count >= 0:
            break
        margin = MARGIN_DECAY * min(margin, 1e4) if margin > 0.1 else 0.0

    # Node 0 precedes all junctions, and those of the last frame are merged into one node.
    order = np.argsort(buffers.arcs[:arc_count, 0], kind="stable")
    sources, targets, words, units, first_rows = np.ascontiguousarray(buffers.arcs[order].T)
    junctions, node_ids = np.unique(np.minimum([sources, targets], offsets[-2, JUNCTIONS]), return_inverse=True)
    source_nodes, target_nodes = node_ids.reshape(2, -1).astype(np.int32)
    times = np.searchsorted(offsets[1:, JUNCTIONS], junctions, side="right").astype(np.int32)
    unit_contexts = hclg.graph.contexts[units]
    phone_pairs = unit_contexts[:, CENTRAL_PHONE] * len(hclg.transitions) + unit_contexts[:, RIGHT_PHONE]
    contexts = np.zeros_like(times)
    contexts[target_nodes] = phone_pairs * len(hclg.entry_states) + targets % len(hclg.entry_states)
    arc_scores = np.zeros((arc_count, len(SCORE_NAMES)))
    arc_scores[:, LM_SCORE] = buffers.log_probs[order]
    segments = np.stack([times[source_nodes], times[target_nodes], units, first_rows], axis=1)
    start_frame = 0
    for chunk in chunks:
        _add_frame_scores(hclg, chunk, start_frame, segments, buffers.transitions, arc_scores)
        start_frame += len(chunk.frame_weights)
    lattice = Lattice(times, contexts, source_nodes, target_nodes, words, arc_scores.astype(np.float32))
    return PhoneLattice(lattice, units, first_rows, buffers.transitions[:row_count].copy(), margin, reached_final)


@kernel
def _collect_arcs(workspace: SearchWorkspace, cutoff: float, only_best: bool, out: _LatticeBuffers) -> tuple[int, int]:
    """Fill `out`, from the last frame back. Return the arc count, or -1 on overflow, and the row count."""
    hclg, _, config, trellis, offsets = workspace
    graph = hclg.graph
    arc_count = row_count = to_intp(0)
    for end_frame in range(len(offsets) - 2, 0, -1):
        for index in range(offsets[end_frame, LINKS], offsets[end_frame + 1, LINKS]):
            target = to_uint32(trellis.links[to_uint32(index), LINK_JUNCTION])
            path_score = trellis.link_scores[to_uint32(index)] + out.beta[target]
            if path_score < cutoff - 1e-6 or path_score == -np.inf:
                continue
            link = trellis.links[to_uint32(index)]
            source, start_frame = trace_unit(hclg, config, trellis, link, out.path, end_frame)
            if arc_count == len(out.arcs) or row_count + end_frame - start_frame > len(out.transitions):
                return to_intp(-1), row_count
            out.beta[source] = max(out.beta[source], path_score - trellis.junction_scores[source])
            if only_best:
                out.beta[target] = -np.inf
            arc = to_uint32(link[LINK_ARC])
            unit = to_intp(graph.arc_unit[arc])
            word = to_intp(link[LINK_WORD])
            log_prob = _get_epsilon_log_prob(graph, graph.arc_target[arc], link[LINK_NODE], word - graph.arc_word[arc])
            log_prob += graph.arc_log_prob[arc]
            _store_arc(out, arc_count, (source, to_intp(target), word, unit, row_count), log_prob)
            for frame in range(start_frame, end_frame):
                out.transitions[row_count] = out.path[frame, 2]
                row_count += 1
            arc_count += 1
    for junction in range(offsets[1, JUNCTIONS]):
        if out.beta[junction] > -np.inf:
            if arc_count == len(out.arcs):
                return to_intp(-1), row_count
            word = to_intp(trellis.junctions[junction, LINK_WORD])
            log_prob = _get_epsilon_log_prob(graph, config.start_node, trellis.junctions[junction, LINK_NODE], word)
            _store_arc(out, arc_count, (to_intp(-1), junction, word, to_intp(-1), row_count), log_prob)
            arc_count += 1
    return arc_count, row_count


@inlined
def _store_arc(buffers: _LatticeBuffers, index: int, arc: tuple[int, ...], log_prob: float) -> None:
    for column in range(len(arc)):
        buffers.arcs[index, column] = arc[column]
    buffers.log_probs[index] = log_prob


@inlined
def _get_epsilon_log_prob(graph: UnitGraph, source: int, target: int, word: int) -> float:
    log_prob = -np.inf
    for epsilon in range(graph.first_epsilon[source], graph.first_epsilon[source + 1]):
        if graph.epsilon_target[epsilon] == target and graph.epsilon_word[epsilon] == word:
            log_prob = max(log_prob, graph.epsilon_log_prob[epsilon])
    return log_prob


@kernel
def _add_frame_scores(
    hclg: SearchGraph,
    chunk: MultiStreamScores,
    chunk_start: int,
    segments: np.ndarray,
    transitions: np.ndarray,
    arc_scores: np.ndarray,
) -> None:
    """Add to `arc_scores` the scores of the frames of `chunk`, which starts at the frame `chunk_start`.

    `segments` [arcs, 4] has each arc's start frame, end frame, unit and first row in `transitions`.
    """
    for arc in range(len(segments)):
        start, end = segments[arc, 0] - chunk_start, segments[arc, 1] - chunk_start
        acoustic, transition_score = arc_scores[arc, ACOUSTIC_SCORE], arc_scores[arc, TRANSITION_SCORE]
        audio, video = arc_scores[arc, AUDIO_SCORE], arc_scores[arc, VIDEO_SCORE]
        for frame in range(max(start, 0), min(end, len(chunk.frame_weights))):
            transition = to_uint32(transitions[segments[arc, 3] + frame - start])
            state = hclg.states[to_uint32(segments[arc, 2]), to_uint32(hclg.sources[transition])]
            acoustic += compute_state_score(chunk, frame, state)
            transition_score += hclg.transitions[to_uint32(state[2]), transition]
            if chunk.frame_weights[frame, 0] != 0:
                audio += get_log_likelihood(chunk.audio, chunk.start_frame + frame, to_intp(state[0]))
            if chunk.frame_weights[frame, 1] != 0:
                video += get_log_likelihood(chunk.video, chunk.start_frame + frame, to_intp(state[1]))
        arc_scores[arc, ACOUSTIC_SCORE], arc_scores[arc, TRANSITION_SCORE] = acoustic, transition_score
        arc_scores[arc, AUDIO_SCORE], arc_scores[arc, VIDEO_SCORE] = audio, video
