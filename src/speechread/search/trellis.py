"""The trellis that a forward pass fills, and the score arithmetic that every pass over it must repeat exactly.

A token is an arc group that is active at a frame, with a score for each HMM state. A junction is a graph node and a
port between two frames; the junctions of one node are adjacent. A link leads from a token to a junction, like
Kaldi's ForwardLink.
"""

import math
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scores import MultiStreamScores
from speechread.kernels import inlined, to_intp, to_uint32
from speechread.search.search_graph import SearchGraph

# A token's columns. Its backpointers, to the previous frame's token and to the entry junctions, are -1 if absent.
TOKEN_GROUP, TOKEN_UNIT, TOKEN_PREVIOUS, TOKEN_ENTRY = range(4)
# A link's columns: target node, source token, the arc taken from its group, output word and target junction.
LINK_NODE, LINK_TOKEN, LINK_ARC, LINK_WORD, LINK_JUNCTION = range(5)
TOKENS, JUNCTIONS, LINKS = range(3)  # the columns of `frame_offsets`
_FIELDS_BY_OFFSET_COLUMN = (
    ("tokens", "token_scores", "pruning_scores"),
    ("junctions", "junction_scores"),
    ("links", "link_scores"),
)
HISTOGRAM_BINS = 256


class Trellis(NamedTuple):
    """Preallocated buffers for one utterance at a time."""

    tokens: np.ndarray  # int32 [tokens, 4]
    token_scores: np.ndarray  # [tokens, states]
    pruning_scores: np.ndarray  # [tokens]: the best state's score, with the look-ahead estimate added
    junctions: np.ndarray  # int32 [capacity, 5]: the best link into each junction
    junction_scores: np.ndarray
    links: np.ndarray  # int32 [capacity, 5]
    link_scores: np.ndarray
    exit_scores: np.ndarray  # scratch [ports], for the token that is being exited
    histogram: np.ndarray
    look_ahead: np.ndarray  # float32 [1 + chunk frames + 1, base phones, states + 1]; row 0 is zeros
    # The latest token of each arc and junction of each node. Entries are verified before use, and never cleared.
    token_slots: np.ndarray
    junction_slots: np.ndarray

    @staticmethod
    def allocate(hclg: SearchGraph, capacity: int) -> Trellis:
        """Allocate `capacity` junctions for `hclg`, as many links, and the tokens that fit in about as much memory."""
        state_count = hclg.states.shape[1]
        token_count = 4 * capacity // (3 + state_count)
        frame_count = 1 + capacity // 64 if len(hclg.look_ahead_densities) else 0
        return Trellis(
            tokens=np.empty((token_count, 4), np.int32),
            token_scores=np.empty((token_count, state_count)),
            pruning_scores=np.empty(token_count),
            junctions=np.empty((capacity, 5), np.int32),
            junction_scores=np.empty(capacity),
            links=np.empty((capacity, 5), np.int32),
            link_scores=np.empty(capacity),
            exit_scores=np.empty(len(hclg.entry_states)),
            histogram=np.empty(HISTOGRAM_BINS, np.int32),
            look_ahead=np.zeros((1 + frame_count, len(hclg.transitions), state_count + 1), np.float32),
            token_slots=np.zeros(len(hclg.graph.arc_unit), np.uint32),
            junction_slots=np.zeros(len(hclg.graph.is_final), np.uint32),
        )

    def copy_from(self, source: Trellis, counts: np.ndarray) -> None:
        """Copy the tokens, junctions and links of `source` that `counts`, a row of `frame_offsets`, covers."""
        for count, names in zip(counts, _FIELDS_BY_OFFSET_COLUMN, strict=True):
            for name in names:
                getattr(self, name)[:count] = getattr(source, name)[:count]


class PassConfig(NamedTuple):
    """The parameters of one forward pass."""

    start_node: int
    beam: float
    min_active: int
    max_active: int
    lm_weight: float
    insertion_penalty: float
    sum_paths: bool  # log-add merging paths, for forward-backward, instead of keeping the best
    keep_links: bool


class SearchWorkspace(NamedTuple):
    """The inputs and outputs of a forward pass."""

    hclg: SearchGraph
    scores: MultiStreamScores
    config: PassConfig
    trellis: Trellis
    frame_offsets: np.ndarray  # [frames + 2, 3]: row t + 1 counts tokens, junctions and links after t frames


@inlined
def merge_scores(left: float, right: float, sum_paths: bool) -> float:
    """Return the log-sum of two scores if `sum_paths`, and otherwise their maximum."""
    maximum = right if right > left else left
    if sum_paths and abs(left - right) < 30:
        return maximum + math.log1p(math.exp(-abs(left - right)))
    return maximum


@inlined
def get_token_phone(hclg: SearchGraph, trellis: Trellis, token: int) -> int:
    return to_intp(hclg.states[to_uint32(trellis.tokens[to_uint32(token), TOKEN_UNIT]), 0, 2])


@inlined
def score_transition(hclg: SearchGraph, trellis: Trellis, token: int, phone: int, transition: int) -> float:
    source = to_uint32(hclg.sources[to_uint32(transition)])
    return trellis.token_scores[to_uint32(token), source] + hclg.transitions[to_uint32(phone), to_uint32(transition)]


@inlined
def score_incoming(hclg: SearchGraph, trellis: Trellis, token: int, phone: int, target: int, sum_paths: bool) -> float:
    """Return the merged score of the transitions from `token` into `target`: a state, or the state count + a port."""
    total = -np.inf
    for index in range(hclg.first_incoming[to_uint32(target)], hclg.first_incoming[to_uint32(target + 1)]):
        score = score_transition(hclg, trellis, token, phone, hclg.incoming[to_uint32(index)])
        total = merge_scores(total, score, sum_paths)
    return total


@inlined
def score_arc_entry(hclg: SearchGraph, config: PassConfig, trellis: Trellis, junction: int, group: int) -> float:
    """Return the score of entering the arc `group` from `junction`."""
    return trellis.junction_scores[to_uint32(junction)] + config.lm_weight * hclg.tied_log_prob[to_uint32(group)]
