"""Compiled loops that search many utterances, whose scores are concatenated.

A job is a row of (start frame, end frame, start node). Each loop returns the number of jobs that it completed, which
is less than all if the next job overflows the trellis or the output.
"""

from typing import NamedTuple

import numpy as np

from speechread.acoustic.scores import MultiStreamScores
from speechread.kernels import inlined, kernel, prevent_inlining, subroutine, to_intp
from speechread.search.backward import Posteriors, propagate_posteriors, trace_unit
from speechread.search.forward import advance_forward_pass, finalize_forward_pass, init_forward_pass
from speechread.search.trellis import JUNCTIONS, LINK_NODE, LINK_TOKEN, TOKEN_UNIT, TOKENS, PassConfig, SearchWorkspace

NO_FINAL_STATE = -1
TRELLIS_FULL = -2
MIN_OCCUPANCY = 1e-5


class OccupancyBuffer(NamedTuple):
    entries: np.ndarray  # int32 [capacity, 3]: frame, unit and state
    weights: np.ndarray  # float32 [capacity]
    entry_count: np.ndarray  # [1]


@inlined
def _is_final_junction(workspace: SearchWorkspace, junction: int) -> bool:
    hclg, _, _, trellis, _ = workspace
    is_synchronous = junction % len(hclg.entry_states) == 0
    is_reached = trellis.junction_scores[junction] > -np.inf
    return is_synchronous and is_reached and hclg.graph.is_final[trellis.junctions[junction, LINK_NODE]]


@subroutine
def run_search_job(workspace: SearchWorkspace, start_frame: int, end_frame: int, start_node: int) -> int:
    """Run a forward pass from `start_node` over the frames `start_frame` to `end_frame` of `workspace`.

    Returns the best final junction, NO_FINAL_STATE or TRELLIS_FULL.
    """
    prevent_inlining()
    hclg, scores, config, trellis, offsets = workspace
    frame_weights = scores.frame_weights[start_frame:end_frame]
    job_scores = MultiStreamScores(scores.audio, scores.video, frame_weights, scores.phone_weights, start_frame)
    job_config = PassConfig(start_node, *config[1:])
    frame_count = end_frame - start_frame
    if not (
        init_forward_pass(hclg, job_config, trellis, offsets)
        and advance_forward_pass(SearchWorkspace(hclg, job_scores, job_config, trellis, offsets), to_intp(0))
        == frame_count
        and finalize_forward_pass(hclg, job_config, trellis, offsets[: frame_count + 2])
    ):
        return to_intp(TRELLIS_FULL)
    best_junction = to_intp(NO_FINAL_STATE)
    for junction in range(offsets[frame_count, JUNCTIONS], offsets[frame_count + 1, JUNCTIONS]):
        is_better = best_junction < 0 or trellis.junction_scores[junction] > trellis.junction_scores[best_junction]
        if is_better and _is_final_junction(workspace, junction):
            best_junction = junction
    return best_junction


@inlined
def trace_job(workspace: SearchWorkspace, junction: int, path: np.ndarray, end_frame: int) -> None:
    """After `run_search_job`, trace back from `junction`: the rows of `path` [frames, 3] before `end_frame` receive
    each frame's arc, state and transition."""
    hclg, _, config, trellis, _ = workspace
    while trellis.junctions[junction, LINK_TOKEN] >= 0:
        junction, end_frame = trace_unit(hclg, config, trellis, trellis.junctions[junction], path, end_frame)


@kernel
def run_viterbi_jobs(workspace: SearchWorkspace, jobs: np.ndarray, job_scores: np.ndarray, path: np.ndarray) -> int:
    """For each job that reaches a final node, set `job_scores` and the job's rows of `path`."""
    for job in range(len(jobs)):
        final_junction = run_search_job(workspace, jobs[job, 0], jobs[job, 1], jobs[job, 2])
        if final_junction == TRELLIS_FULL:
            return job
        if final_junction >= 0:
            job_scores[job] = workspace.trellis.junction_scores[final_junction]
            trace_job(workspace, final_junction, path, jobs[job, 1])
    return len(jobs)


@kernel
def run_forward_backward_jobs(
    workspace: SearchWorkspace,
    jobs: np.ndarray,
    job_scores: np.ndarray,
    posteriors: Posteriors,
    output: OccupancyBuffer,
) -> int:
    """Set `job_scores` to the log-sum over each job's paths, and append its state posteriors to `output`."""
    junction_scores = workspace.trellis.junction_scores
    state_count = workspace.hclg.states.shape[1]
    for job in range(len(jobs)):
        final_junction = run_search_job(workspace, jobs[job, 0], jobs[job, 1], jobs[job, 2])
        offsets = workspace.frame_offsets[: jobs[job, 1] - jobs[job, 0] + 2]
        max_entry_count = output.entry_count[0] + offsets[-1, TOKENS] * state_count
        if final_junction == TRELLIS_FULL or max_entry_count > len(output.weights):
            return job
        if final_junction == NO_FINAL_STATE:
            continue
        best_score = junction_scores[final_junction]
        total = 0.0
        for junction in range(offsets[-1, JUNCTIONS]):
            is_final = junction >= offsets[-2, JUNCTIONS] and _is_final_junction(workspace, junction)
            posteriors.junctions[junction] = np.exp(junction_scores[junction] - best_score) if is_final else 0.0
            total += posteriors.junctions[junction]
        for junction in range(offsets[-2, JUNCTIONS], offsets[-1, JUNCTIONS]):
            posteriors.junctions[junction] /= total
        for token in range(offsets[-1, TOKENS]):
            for state in range(state_count):
                posteriors.tokens[token, state] = 0
        job_scores[job] = best_score + np.log(total)
        propagate_posteriors(workspace, len(offsets) - 2, posteriors)
        _append_occupancies(workspace.trellis.tokens, posteriors.tokens, offsets, jobs[job, 0], output)
    return len(jobs)


@inlined
def _append_occupancies(
    tokens: np.ndarray, token_posteriors: np.ndarray, offsets: np.ndarray, start_frame: int, output: OccupancyBuffer
) -> None:
    for frame in range(len(offsets) - 2):
        for token in range(offsets[frame + 1, TOKENS], offsets[frame + 2, TOKENS]):
            for state in range(token_posteriors.shape[1]):
                if token_posteriors[token, state] > MIN_OCCUPANCY:
                    row = output.entry_count[0]
                    output.entries[row, 0] = start_frame + frame
                    output.entries[row, 1] = tokens[token, TOKEN_UNIT]
                    output.entries[row, 2] = state
                    output.weights[row] = token_posteriors[token, state]
                    output.entry_count[0] += 1
