"""Searching tokens with one whole-word HMM at a time from compiled loops, for cross-validation and segmental GPD."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speechread.acoustic.gmm import PackedGmm, copy_frame_to_lane
from speechread.acoustic.scores import MultiStreamScores
from speechread.acoustic.simd import SIMD_WIDTH
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES
from speechread.kernels import kernel, subroutine, to_intp
from speechread.model.system import System
from speechread.search.batch import run_search_job, trace_job
from speechread.search.search_graph import SearchGraph
from speechread.search.trellis import PassConfig, SearchWorkspace, Trellis
from speechread.search.unit_graph import build_transcript_unit_graph


class WordSearch(NamedTuple):
    """A batch of tokens, and a workspace for one of them. State s of word w has the density w * states + s."""

    workspace: SearchWorkspace  # its graph has a start node for each word
    gmm: PackedGmm  # the workspace's own, which GPD updates, as is the next
    transitions: np.ndarray  # [words, states, 2]: the log-probabilities of the self-loop and of the forward transition
    frames: np.ndarray  # float32 [frames, dims], of all tokens
    is_present: np.ndarray  # bool [frames]: False where the stream is missing
    offsets: np.ndarray  # [tokens + 1]
    stream_index: int
    paths: np.ndarray  # int32 [words, frames, 3]: the arc, state and transition of each word's latest search

    @staticmethod
    def from_tokens(system: System, tokens: Sequence[Features]) -> WordSearch:
        """Prepare the search of the single-stream `system` in `tokens`, which have passed through the front end."""
        am = system.am
        (stream,) = am.streams
        state_count = am.topology.num_states
        transcripts = [[word] for word in system.lang.words[1:]]
        hclg = SearchGraph.build(am, build_transcript_unit_graph(system.lang, transcripts))
        frames, confidence = Features.concatenate(tokens)
        lengths = [len(token.frames) for token in tokens]
        max_length = max(lengths)
        table = am.score_frames(stream, frames[:max_length])
        table = table._replace(gmm=table.gmm._replace(parameters=table.gmm.parameters.copy()))
        phone_weights = np.ones((len(am.transition_log_probs), 2), np.float32)
        scores = MultiStreamScores(table, table, np.zeros((max_length, 2), np.float32), phone_weights)
        unpruned_config = PassConfig(0, np.inf, 0, state_count, 0.0, 0.0, False, False)
        trellis = Trellis.allocate(hclg, (max_length + 4) * state_count)
        return WordSearch(
            workspace=SearchWorkspace(hclg, scores, unpruned_config, trellis, np.zeros((max_length + 2, 3), np.intp)),
            gmm=table.gmm,
            transitions=hclg.transitions[1:].reshape(-1, state_count, 2),
            frames=am.get_gmm(stream).prepare_frames(frames),
            is_present=confidence > 0,
            offsets=np.cumsum([0, *lengths]),
            stream_index=STREAM_NAMES.index(stream),
            paths=np.zeros((len(transcripts), max_length, 3), np.int32),
        )

    def compute_scores(self) -> np.ndarray:
        """Return the Viterbi log-likelihoods [tokens, words] (MCE paper, equation 5)."""
        scores = np.empty((len(self.offsets) - 1, len(self.transitions)))
        _search_all_words(self, scores)
        return scores


@subroutine
def load_token(search: WordSearch, token: int) -> None:
    """Copy the frames of `token` into the workspace, and discard the scores of the previous one."""
    scores = search.workspace.scores
    start = search.offsets[token]
    length = search.offsets[token + 1] - start
    for t in range(length):
        copy_frame_to_lane(search.frames[start + t], scores.audio.frame_blocks[t // SIMD_WIDTH], t % SIMD_WIDTH)
        scores.frame_weights[t, search.stream_index] = search.is_present[start + t]
    for block in range((length - 1) // SIMD_WIDTH + 1):
        for density in range(scores.audio.is_scored.shape[1]):
            scores.audio.is_scored[block, density] = False


@subroutine
def search_word(search: WordSearch, token: int, word: int) -> float:
    """After `load_token`: store the best path of `token` through `word`, and return its log-likelihood."""
    workspace = search.workspace
    length = search.offsets[token + 1] - search.offsets[token]
    junction = run_search_job(workspace, to_intp(0), length, to_intp(workspace.hclg.graph.starts[word]))
    if junction < 0:
        return -np.inf
    trace_job(workspace, junction, search.paths[word], length)
    return workspace.trellis.junction_scores[junction]


@kernel
def _search_all_words(search: WordSearch, scores: np.ndarray) -> None:
    for token in range(len(scores)):
        load_token(search, token)
        for word in range(scores.shape[1]):
            scores[token, word] = search_word(search, token, word)
