"""The token-passing forward pass, with which Viterbi search, lattice generation and forward-backward all begin.

A pass is `init_forward_pass`, `advance_forward_pass` for each chunk of frames, and `finalize_forward_pass`. A frame's
tokens are pruned and exited only when the next frame arrives, because those of the last frame must not be pruned. The
trellis is the pass's whole state, so a step that overflows it can be repeated in a larger copy.
"""

import numpy as np

from speechread.acoustic.scores import compute_state_score
from speechread.kernels import inlined, kernel, subroutine, to_intp, to_uint32
from speechread.search.look_ahead import compute_look_ahead
from speechread.search.search_graph import TIE_HMM, TIE_NEXT_ARC, TIE_NEXT_GROUP, TIE_RIGHT_PHONE, SearchGraph
from speechread.search.trellis import (
    HISTOGRAM_BINS,
    JUNCTIONS,
    LINK_NODE,
    LINKS,
    TOKEN_ENTRY,
    TOKEN_GROUP,
    TOKEN_PREVIOUS,
    TOKEN_UNIT,
    TOKENS,
    PassConfig,
    SearchWorkspace,
    Trellis,
    get_token_phone,
    merge_scores,
    score_arc_entry,
    score_incoming,
)

ENTRY_BEAM_SCALE = 1.05  # the beam for new tokens, relative to the previous frame's effective beam
# Fraction by which the beam is reduced for HMM exits when look-ahead is enabled: in a large graph, exits are
# expensive to expand, and those with the lowest scores do not survive.
EXIT_BEAM_REDUCTION = 0.1


@kernel
def init_forward_pass(hclg: SearchGraph, config: PassConfig, trellis: Trellis, offsets: np.ndarray) -> bool:
    """Create the junctions before the first frame. Row 0 of `offsets` must be zeros. Return False on overflow."""
    for port in range(len(trellis.exit_scores)):
        trellis.exit_scores[port] = -np.inf if port else 0.0
    offsets[1, TOKENS] = offsets[1, JUNCTIONS] = offsets[1, LINKS] = 0
    return _follow_epsilons(hclg, config, trellis, offsets[:2], to_intp(-1), to_intp(-1), 0.0, -np.inf)


@kernel
def advance_forward_pass(workspace: SearchWorkspace, start_frame: int) -> int:
    """Search the chunk `workspace.scores` from its frame `start_frame`; `frame_offsets` also starts at the chunk.

    Returns the frame that overflows the trellis, or the chunk's frame count if none does.
    """
    hclg, scores, config, trellis, offsets = workspace
    frame_count = len(scores.frame_weights)
    has_look_ahead = len(hclg.look_ahead_densities) > 0
    if has_look_ahead:
        if frame_count + 2 > len(trellis.look_ahead):
            return start_frame
        compute_look_ahead(hclg, scores, config.lm_weight, trellis.look_ahead[1:])
    best_score = -np.inf
    for token in range(offsets[start_frame, TOKENS], offsets[start_frame + 1, TOKENS]):
        best_score = max(best_score, trellis.pruning_scores[token])
    for frame in range(max(start_frame, 0), frame_count):  # max() lets LLVM drop the tests for negative indexes
        start, end = offsets[frame, TOKENS], offsets[frame + 1, TOKENS]  # of the previous frame
        cutoff = -np.inf
        entry_beam = config.beam
        if start < end:
            if has_look_ahead:
                cutoff = _compute_cutoff(trellis.pruning_scores[start:end], best_score, config, trellis.histogram)
            else:
                cutoff = _compute_cutoff(trellis.token_scores[start:end], best_score, config, trellis.histogram)
            entry_beam = min(config.beam, ENTRY_BEAM_SCALE * (best_score - cutoff))
            exit_cutoff = cutoff + EXIT_BEAM_REDUCTION * entry_beam if has_look_ahead and cutoff > -np.inf else cutoff
            look_ahead = trellis.look_ahead[_get_look_ahead_row(trellis, frame - 1)]
            if not _exit_arcs(hclg, config, trellis, offsets[frame : frame + 2], look_ahead, exit_cutoff):
                return frame
        if 2 * end - start > len(trellis.tokens):  # every token may survive
            return frame
        end, best_score = _advance_tokens(workspace, frame, cutoff)
        end, best_score = _enter_arcs(workspace, frame, end, best_score, cutoff, entry_beam)
        if end < 0:
            return frame
        offsets[frame + 2, TOKENS] = end
        offsets[frame + 2, JUNCTIONS] = offsets[frame + 1, JUNCTIONS]
        offsets[frame + 2, LINKS] = offsets[frame + 1, LINKS]
    return frame_count


@kernel
def finalize_forward_pass(hclg: SearchGraph, config: PassConfig, trellis: Trellis, offsets: np.ndarray) -> bool:
    """Exit all tokens of the last frame, with which `offsets` must end. Return False on overflow."""
    return len(offsets) == 2 or _exit_arcs(hclg, config, trellis, offsets[-2:], trellis.look_ahead[0], -np.inf)


@inlined
def _get_look_ahead_row(trellis: Trellis, frame: int) -> int:
    """Return the row of the chunk's `frame`; 0, which is zeros, if look-ahead is disabled or `frame` is -1."""
    return min(frame + 1, len(trellis.look_ahead) - 1)


@inlined
def _advance_tokens(workspace: SearchWorkspace, frame: int, cutoff: float) -> tuple[int, float]:
    """Propagate the previous frame's tokens that reach `cutoff` into `frame`. Return the token count and best score."""
    hclg, scores, config, trellis, offsets = workspace
    tokens = trellis.tokens
    look_ahead = trellis.look_ahead[_get_look_ahead_row(trellis, frame)]
    end = offsets[frame + 1, TOKENS]
    best_score = -np.inf
    for previous in range(offsets[frame, TOKENS], end):
        if trellis.pruning_scores[to_uint32(previous)] < cutoff:
            continue
        token = to_uint32(end)
        group = tokens[to_uint32(previous), TOKEN_GROUP]
        unit = to_uint32(tokens[to_uint32(previous), TOKEN_UNIT])
        tokens[token, TOKEN_GROUP] = group
        tokens[token, TOKEN_UNIT] = unit
        tokens[token, TOKEN_PREVIOUS] = previous
        tokens[token, TOKEN_ENTRY] = -1
        trellis.token_slots[to_uint32(group)] = token
        phone = get_token_phone(hclg, trellis, previous)
        pruning_score = -np.inf
        for state in range(hclg.states.shape[1]):
            score = score_incoming(hclg, trellis, previous, phone, state, config.sum_paths)
            if score > -np.inf:
                score += compute_state_score(scores, frame, hclg.states[unit, state])
            trellis.token_scores[token, state] = score
            pruning_score = max(pruning_score, score + look_ahead[to_uint32(phone), state])
        trellis.pruning_scores[token] = pruning_score
        best_score = max(best_score, pruning_score)
        end += 1
    return end, best_score


@inlined
def _enter_arcs(
    workspace: SearchWorkspace, frame: int, end: int, best_score: float, cutoff: float, entry_beam: float
) -> tuple[int, float]:
    """Enter the arcs of the junctions before `frame`. Return the new token count `end`, or -1 on overflow, and the
    new `best_score`. Most arcs are pruned at their first frame, so they are scored before they get a token."""
    hclg, scores, config, trellis, offsets = workspace
    first_arc = hclg.graph.first_arc
    tokens = trellis.tokens
    port_count = len(hclg.entry_states)
    look_ahead = trellis.look_ahead[_get_look_ahead_row(trellis, frame)]
    previous_look_ahead = trellis.look_ahead[_get_look_ahead_row(trellis, frame - 1)]
    start = offsets[frame + 1, TOKENS]
    for junction in range(offsets[frame, JUNCTIONS], offsets[frame + 1, JUNCTIONS], port_count):
        node = to_uint32(trellis.junctions[to_uint32(junction), LINK_NODE])
        group = to_intp(first_arc[node] if first_arc[node] < first_arc[node + 1] else -1)
        while group >= 0:
            unit = to_uint32(hclg.ties[to_uint32(group), TIE_HMM])
            phone = to_uint32(hclg.states[unit, 0, 2])
            entry_score = -np.inf
            for port in range(port_count):
                state = to_uint32(hclg.entry_states[port])
                score = score_arc_entry(hclg, config, trellis, junction + port, group)
                if score > -np.inf and score + previous_look_ahead[phone, -1] >= cutoff:
                    score += compute_state_score(scores, frame, hclg.states[unit, state])
                    entry_score = max(entry_score, score + look_ahead[phone, state])
            if entry_score > -np.inf and (entry_score >= best_score - entry_beam or end - start < config.min_active):
                token = trellis.token_slots[to_uint32(group)]
                if not (start <= token < end and tokens[token, TOKEN_GROUP] == group):
                    if end == len(tokens):
                        return to_intp(-1), best_score
                    token = trellis.token_slots[to_uint32(group)] = to_uint32(end)
                    tokens[token, TOKEN_GROUP] = group
                    tokens[token, TOKEN_UNIT] = unit
                    tokens[token, TOKEN_PREVIOUS] = -1
                    trellis.pruning_scores[token] = -np.inf
                    for state in range(hclg.states.shape[1]):
                        trellis.token_scores[token, state] = -np.inf
                    end += 1
                tokens[token, TOKEN_ENTRY] = junction
                for port in range(port_count):
                    state = to_uint32(hclg.entry_states[port])
                    score = score_arc_entry(hclg, config, trellis, junction + port, group)
                    if score > -np.inf:
                        score += compute_state_score(scores, frame, hclg.states[unit, state])
                    score = merge_scores(trellis.token_scores[token, state], score, config.sum_paths)
                    trellis.token_scores[token, state] = score
                    score += look_ahead[phone, state]
                    trellis.pruning_scores[token] = max(trellis.pruning_scores[token], score)
                    best_score = max(best_score, score)
            group = to_intp(hclg.ties[to_uint32(group), TIE_NEXT_GROUP])
    return end, best_score


@subroutine
def _compute_cutoff(scores: np.ndarray, best_score: float, config: PassConfig, histogram: np.ndarray) -> float:
    """Return the lowest of `scores` to keep: the beam's cutoff, unless that violates min_active or max_active.

    min_active stops one outlier frame from leaving only tokens that cannot reach a final node.
    """
    beam_cutoff = best_score - config.beam
    if config.min_active == 0 and scores.size <= config.max_active:
        return beam_cutoff
    flat_scores = scores.flat
    active_count = 0
    for index in range(scores.size):
        active_count += flat_scores[index] > beam_cutoff
    if config.min_active <= active_count <= config.max_active:
        return beam_cutoff
    worst_score = best_score
    for index in range(scores.size):
        worst_score = min(worst_score, flat_scores[index] if flat_scores[index] > -np.inf else best_score)
    exceeds_max = active_count > config.max_active
    remaining_count = config.max_active if exceeds_max else config.min_active
    score_range = min(config.beam, best_score - worst_score) if exceeds_max else best_score - worst_score
    if scores.size > remaining_count and score_range > 0:
        for bin_index in range(HISTOGRAM_BINS):
            histogram[bin_index] = 0
        for index in range(scores.size):
            gap = best_score - flat_scores[index]
            histogram[to_uint32((gap / score_range if gap < score_range else 1) * (HISTOGRAM_BINS - 1))] += 1
        for bin_index in range(HISTOGRAM_BINS - 1):
            remaining_count -= histogram[bin_index]
            if remaining_count <= 0:
                return best_score - score_range * (bin_index + 1) / (HISTOGRAM_BINS - 1)
    return beam_cutoff if exceeds_max else min(worst_score, beam_cutoff)


@inlined
def _exit_arcs(
    hclg: SearchGraph, config: PassConfig, trellis: Trellis, offsets: np.ndarray, look_ahead: np.ndarray, cutoff: float
) -> bool:
    """Create the junctions that a frame's tokens exit to with a score >= `cutoff`. Return False on overflow.

    `offsets` is the two rows of `frame_offsets` around the frame, and `look_ahead` has the frame's estimates.
    """
    offsets[1, JUNCTIONS] = offsets[0, JUNCTIONS]
    offsets[1, LINKS] = offsets[0, LINKS]
    word_bonus = max(0.0, -config.insertion_penalty)
    for token in range(offsets[0, TOKENS], offsets[1, TOKENS]):
        phone = get_token_phone(hclg, trellis, token)
        exit_score = -np.inf
        for port in range(len(hclg.entry_states)):
            target = hclg.states.shape[1] + port
            trellis.exit_scores[port] = score_incoming(hclg, trellis, token, phone, target, config.sum_paths)
            exit_score = max(exit_score, trellis.exit_scores[port])
        if exit_score < cutoff or exit_score == -np.inf:
            continue
        arc = group = to_intp(trellis.tokens[to_uint32(token), TOKEN_GROUP])
        while arc >= 0:  # in descending order of probability
            gain = config.lm_weight * (hclg.graph.arc_log_prob[to_uint32(arc)] - hclg.tied_log_prob[to_uint32(group)])
            if gain + word_bonus < cutoff - exit_score:
                break
            min_gain = cutoff - exit_score - look_ahead[to_uint32(hclg.ties[to_uint32(arc), TIE_RIGHT_PHONE]), -1]
            is_in_beam = gain + word_bonus >= min_gain
            if is_in_beam and not _follow_epsilons(hclg, config, trellis, offsets, token, arc, gain, min_gain):
                return False
            arc = to_intp(hclg.ties[to_uint32(arc), TIE_NEXT_ARC])
    return True


@inlined
def _follow_epsilons(
    hclg: SearchGraph,
    config: PassConfig,
    trellis: Trellis,
    offsets: np.ndarray,
    token: int,
    arc: int,
    arc_gain: float,
    min_gain: float,
) -> bool:
    """Propagate `exit_scores` from the target of `arc`, or from the start node if `arc` is -1, over its epsilon arcs.

    A gain is the weighted graph score that is added to them. `offsets` is two rows of `frame_offsets`, of which the
    second counts the new junctions and links. Returns False on overflow.
    """
    graph = hclg.graph
    junctions = trellis.junctions
    port_count = len(trellis.exit_scores)
    node = to_intp(graph.arc_target[to_uint32(arc)]) if arc >= 0 else config.start_node
    arc_word = to_intp(graph.arc_word[to_uint32(arc)] if arc >= 0 else 0)
    for epsilon in range(graph.first_epsilon[to_uint32(node)], graph.first_epsilon[to_uint32(node + 1)]):
        target = to_intp(graph.epsilon_target[to_uint32(epsilon)])
        word = to_intp(graph.epsilon_word[to_uint32(epsilon)])
        gain = arc_gain + config.lm_weight * graph.epsilon_log_prob[to_uint32(epsilon)]
        gain -= config.insertion_penalty * ((arc_word > 0) + (word > 0))
        if gain < min_gain:
            continue
        if max(offsets[1, JUNCTIONS], offsets[1, LINKS]) + port_count > len(junctions):
            return False
        slot = to_intp(trellis.junction_slots[to_uint32(target)])  # the node's junction for port 0
        is_current = offsets[0, JUNCTIONS] <= slot < offsets[1, JUNCTIONS]
        if not (is_current and junctions[to_uint32(slot), LINK_NODE] == target):
            slot = trellis.junction_slots[to_uint32(target)] = offsets[1, JUNCTIONS]
            offsets[1, JUNCTIONS] += port_count
            for port in range(port_count):
                junctions[to_uint32(slot + port), LINK_NODE] = target
                trellis.junction_scores[to_uint32(slot + port)] = -np.inf
        for port in range(port_count):
            junction = to_uint32(slot + port)
            score = trellis.exit_scores[port] + gain
            link = target, token, arc, max(arc_word, word), slot + port
            if score > trellis.junction_scores[junction]:
                for column in range(len(link)):
                    junctions[junction, column] = link[column]
            trellis.junction_scores[junction] = merge_scores(trellis.junction_scores[junction], score, config.sum_paths)
            if config.keep_links and token >= 0 and score > -np.inf:
                for column in range(len(link)):
                    trellis.links[offsets[1, LINKS], column] = link[column]
                trellis.link_scores[offsets[1, LINKS]] = score
                offsets[1, LINKS] += 1
    return True
