"""Backward passes over a trellis: Viterbi traceback, and the propagation of posteriors.

The forward pass stores no backpointers between states: recomputing them for the few tokens that matter is cheaper.
"""

import math
from typing import NamedTuple

import numpy as np

from speechread.kernels import inlined, kernel, prevent_inlining, subroutine, to_intp
from speechread.search.search_graph import SearchGraph
from speechread.search.trellis import (
    LINK_ARC,
    LINK_JUNCTION,
    LINK_TOKEN,
    LINKS,
    TOKEN_ENTRY,
    TOKEN_GROUP,
    TOKEN_PREVIOUS,
    TOKENS,
    PassConfig,
    SearchWorkspace,
    Trellis,
    get_token_phone,
    merge_scores,
    score_arc_entry,
    score_incoming,
    score_transition,
)

MIN_PROPAGATED_POSTERIOR = 1e-9


class Posteriors(NamedTuple):
    junctions: np.ndarray  # shaped like Trellis.junction_scores
    tokens: np.ndarray  # shaped like Trellis.token_scores
    transition_counts: np.ndarray  # [base phones, transitions]


@inlined
def _find_entry(hclg: SearchGraph, config: PassConfig, trellis: Trellis, token: int, state: int) -> tuple[int, float]:
    """Return the junction from which `state` of `token` was entered and the entry score, or -1 and -inf."""
    junction = to_intp(trellis.tokens[token, TOKEN_ENTRY])
    for port in range(len(hclg.entry_states) if junction >= 0 else 0):
        if hclg.entry_states[port] == state:
            group = to_intp(trellis.tokens[token, TOKEN_GROUP])
            return junction + port, score_arc_entry(hclg, config, trellis, junction + port, group)
    return to_intp(-1), -np.inf


@inlined
def _find_best_incoming(hclg: SearchGraph, trellis: Trellis, token: int, phone: int, target: int) -> tuple[int, float]:
    """Return the best transition from `token` into `target` and its score, or -1 and -inf."""
    best_transition = to_intp(-1)
    best_score = -np.inf
    for index in range(hclg.first_incoming[target], hclg.first_incoming[target + 1] if token >= 0 else 0):
        score = score_transition(hclg, trellis, token, phone, hclg.incoming[index])
        if score > best_score:
            best_transition = to_intp(hclg.incoming[index])
            best_score = score
    return best_transition, best_score


@subroutine
def trace_unit(
    hclg: SearchGraph, config: PassConfig, trellis: Trellis, link: np.ndarray, path: np.ndarray, end_frame: int
) -> tuple[int, int]:
    """Trace back the unit that `link` exits at `end_frame`. Return its entry junction and its first frame.

    `path` [frames, 3] receives the arc, state and outgoing transition of each of the unit's frames.
    """
    prevent_inlining()
    token = to_intp(link[LINK_TOKEN])
    port = link[LINK_JUNCTION] % len(hclg.entry_states)
    phone = get_token_phone(hclg, trellis, token)
    transition, _ = _find_best_incoming(hclg, trellis, token, phone, hclg.states.shape[1] + port)
    return _trace_token(hclg, config, trellis, (token, to_intp(link[LINK_ARC]), transition), path, end_frame)


@inlined
def _trace_token(
    hclg: SearchGraph, config: PassConfig, trellis: Trellis, end: tuple[int, int, int], path: np.ndarray, frame: int
) -> tuple[int, int]:
    """Like `trace_unit`, from `end`: a token of the frame before `frame`, its arc and its outgoing transition."""
    token, arc, transition = end
    phone = get_token_phone(hclg, trellis, token)
    while True:
        frame -= 1
        state = to_intp(hclg.sources[transition])
        path[frame, 0] = arc
        path[frame, 1] = state
        path[frame, 2] = transition
        junction, entry_score = _find_entry(hclg, config, trellis, token, state)
        token = to_intp(trellis.tokens[token, TOKEN_PREVIOUS])
        transition, score = _find_best_incoming(hclg, trellis, token, phone, state)
        if entry_score > score or transition < 0:
            return junction, frame


@kernel
def trace_partial_unit(
    hclg: SearchGraph, config: PassConfig, trellis: Trellis, token: int, transition: int, path: np.ndarray
) -> tuple[int, int]:
    """Like `trace_unit`, from a `token` that takes `transition` after the last frame of `path`."""
    arc = to_intp(trellis.tokens[token, TOKEN_GROUP])
    return _trace_token(hclg, config, trellis, (token, arc, transition), path, len(path))


@kernel
def trace_best_path(
    hclg: SearchGraph, config: PassConfig, trellis: Trellis, junctions: np.ndarray, path: np.ndarray
) -> int:
    """Fill `path` back from junctions[0], append the junctions passed to `junctions`, and return their count."""
    count = to_intp(1)
    frame = len(path)
    while trellis.junctions[junctions[count - 1], LINK_TOKEN] >= 0:
        link = trellis.junctions[junctions[count - 1]]
        junctions[count], frame = trace_unit(hclg, config, trellis, link, path, frame)
        count += 1
    return count


@inlined
def _distribute_posterior(
    workspace: SearchWorkspace, posteriors: Posteriors, token: int, target: int, total_score: float, posterior: float
) -> None:
    """Distribute the `posterior` of `target`, whose forward score is `total_score`, over its transitions in `token`."""
    hclg = workspace.hclg
    phone = get_token_phone(hclg, workspace.trellis, token)
    for index in range(hclg.first_incoming[target], hclg.first_incoming[target + 1]):
        transition = hclg.incoming[index]
        count = posterior * math.exp(score_transition(hclg, workspace.trellis, token, phone, transition) - total_score)
        posteriors.tokens[token, hclg.sources[transition]] += count
        posteriors.transition_counts[phone, transition] += count


@inlined
def propagate_posteriors(workspace: SearchWorkspace, frame_count: int, posteriors: Posteriors) -> None:
    """After a forward pass with sum_paths and keep_links, compute state posteriors and add up transition counts.

    Each junction and state distributes its posterior over its predecessors. On entry, `posteriors.junctions` must be
    zero except at the final junctions, and `posteriors.tokens` must be zero.
    """
    hclg, _, config, trellis, offsets = workspace
    state_count = hclg.states.shape[1]
    for frame in range(frame_count - 1, -1, -1):
        for link in range(offsets[frame + 1, LINKS], offsets[frame + 2, LINKS]):
            token = to_intp(trellis.links[link, LINK_TOKEN])
            junction = trellis.links[link, LINK_JUNCTION]
            if posteriors.junctions[junction] > MIN_PROPAGATED_POSTERIOR:
                fraction = math.exp(trellis.link_scores[link] - trellis.junction_scores[junction])
                posterior = posteriors.junctions[junction] * fraction
                phone = get_token_phone(hclg, trellis, token)
                target = state_count + junction % len(hclg.entry_states)
                total_score = score_incoming(hclg, trellis, token, phone, target, config.sum_paths)
                _distribute_posterior(workspace, posteriors, token, target, total_score, posterior)
        for token in range(offsets[frame + 1, TOKENS], offsets[frame + 2, TOKENS]):
            previous = to_intp(trellis.tokens[token, TOKEN_PREVIOUS])
            phone = get_token_phone(hclg, trellis, token)
            for state in range(state_count):
                posterior = posteriors.tokens[token, state]
                if posterior > MIN_PROPAGATED_POSTERIOR:
                    junction, entry_score = _find_entry(hclg, config, trellis, token, state)
                    total_score = entry_score
                    if previous >= 0:
                        internal_score = score_incoming(hclg, trellis, previous, phone, state, config.sum_paths)
                        total_score = merge_scores(entry_score, internal_score, config.sum_paths)
                        _distribute_posterior(workspace, posteriors, previous, state, total_score, posterior)
                    if junction >= 0:
                        posteriors.junctions[junction] += posterior * math.exp(entry_score - total_score)
