"""Acoustic look-ahead: an estimate of each state's score over the remaining frames, which pruning adds to its score.

It is a backward Viterbi pass over a free phone loop, in which each state takes the best of its densities. A state
that is about to lose is then pruned some frames earlier. Path scores do not change.

The pass starts at the end of the chunk that is being searched, where every estimate is 0. Near that end, pruning is
therefore as without look-ahead, and a pruned search may depend on where the chunks end.
"""

import numpy as np

from speechread.acoustic.scores import MultiStreamScores, StreamScores, fill_score_table, get_log_likelihood
from speechread.kernels import inlined, prevent_inlining, subroutine, to_intp, to_uint32
from speechread.search.search_graph import SearchGraph

PHONE_LOG_PROB = -2.0  # of entering a phone in the loop


@subroutine
def compute_look_ahead(hclg: SearchGraph, scores: MultiStreamScores, lm_weight: float, estimates: np.ndarray) -> None:
    """Set estimates[frame, phone, state] <= 0 for a path that is in that state at that frame.

    The last column is for a path that enters the phone after the frame. The row after the last frame is scratch.
    """
    prevent_inlining()
    last_frame = len(scores.frame_weights) - 1
    state_count = hclg.states.shape[1]
    backward_scores = estimates[last_frame + 1]  # from the next frame on, with its emission
    entry_penalty = lm_weight * PHONE_LOG_PROB
    for column, stream in enumerate((scores.audio, scores.video)):
        for frame in range(last_frame + 1):
            if scores.frame_weights[frame, column] != 0:
                fill_score_table(stream)
                break
    for frame in range(last_frame, -1, -1):
        best_entry_score = -np.inf
        for phone in range(len(backward_scores)):
            entry_score = -np.inf
            for state in hclg.entry_states:
                entry_score = max(entry_score, backward_scores[phone, state])
            estimates[frame, phone, state_count] = entry_score if phone and frame < last_frame else 0
            best_entry_score = max(best_entry_score, entry_score + entry_penalty)
        best_score = -np.inf
        for phone in range(len(backward_scores)):
            for state in range(state_count):
                estimates[frame, phone, state] = -np.inf if frame < last_frame else 0
            for transition in range(len(hclg.sources) if frame < last_frame else 0):
                source = to_uint32(hclg.sources[transition])
                target = to_uint32(hclg.targets[transition])
                target_score = backward_scores[phone, target] if target < state_count else best_entry_score
                path_score = target_score + hclg.transitions[phone, transition]
                estimates[frame, phone, source] = max(estimates[frame, phone, source], path_score)
            for state in range(state_count):
                emission = _score_best_density(hclg, scores, scores.audio, 0, frame, phone, state)
                emission += _score_best_density(hclg, scores, scores.video, 1, frame, phone, state)
                backward_scores[phone, state] = estimates[frame, phone, state] + emission if phone else -np.inf
                best_score = max(best_score, backward_scores[phone, state])
        for phone in range(len(backward_scores)):
            for state in range(state_count):
                backward_scores[phone, state] -= best_score


@inlined
def _score_best_density(
    hclg: SearchGraph, scores: MultiStreamScores, stream: StreamScores, column: int, frame: int, phone: int, state: int
) -> float:
    weight = scores.frame_weights[frame, column] * scores.phone_weights[phone, column]
    phone_state = phone * hclg.states.shape[1] + state
    start = hclg.first_density[column, phone_state]
    end = hclg.first_density[column, phone_state + 1]
    if start == end:
        return -np.inf  # the graph does not use the phone
    best_score = np.float32(-np.inf)
    for index in range(start, end if weight != 0 else 0):
        density = to_intp(hclg.look_ahead_densities[to_uint32(index)])
        best_score = max(best_score, get_log_likelihood(stream, scores.start_frame + frame, density))
    return weight * best_score if weight != 0 else 0.0
