"""A free phone loop: the baseline against which the acoustic fit of a path's words is measured."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import MultiStreamScores, combine_stream_scores, make_stream_scores
from speechread.acoustic.topology import make_left_to_right_topology
from speechread.acoustic.tree import CENTRAL_PHONE, DecisionTree
from speechread.io.datadir import STREAM_NAMES
from speechread.lang.lang import Lang
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import UnitGraph

_UNPRUNED = SearchSettings(beam=1e9, max_active=1 << 20, lm_weight=0, retries=0)


class PhoneLoopScores(NamedTuple):
    """Weighted log-likelihoods, each [frames]."""

    best_path: np.ndarray  # along the loop's best path
    best_state: np.ndarray  # of the best state, on any path or none
    silence: np.ndarray  # of the best silence state
    contrast: np.ndarray  # best state minus median state: a scale that makes different scorers comparable
    is_speech: np.ndarray  # bool: whether the best path is in a phone other than silence

    @staticmethod
    def concatenate(chunks: Iterable[PhoneLoopScores]) -> PhoneLoopScores:
        return PhoneLoopScores(*map(np.concatenate, zip(*chunks, strict=True)))


class PhoneLoop:
    """Any base phone of `am` may follow any other. Each state scores as the best of the densities that it has in any
    context, so the loop is small."""

    def __init__(self, am: AcousticModel, lang: Lang) -> None:
        phone_count = len(am.transition_log_probs)
        state_count = am.topology.num_stream_states
        self._am = am
        self._is_silence = lang.is_silence[1:].repeat(state_count)
        topology = make_left_to_right_topology(state_count)
        tree = DecisionTree.make_monophone(phone_count, state_count)
        monophones = AcousticModel(topology, np.zeros((phone_count, len(topology.sources))), {"audio": tree}, {})
        self.hclg = SearchGraph.build(monophones, _build_loop_graph(phone_count))

    def compute_scores(self, scores: MultiStreamScores) -> PhoneLoopScores:
        """Search the loop over `scores`. If the model has no silence, the best state overall substitutes for it."""
        table = compute_phone_state_scores(self._am, scores)
        loop_scores = combine_stream_scores(
            {"audio": make_stream_scores(table)}, np.ones(2), np.ones_like(scores.phone_weights)
        )
        path = BeamSearch(self.hclg).find_best_path(loop_scores, _UNPRUNED)
        states = self.hclg.states[path.units, path.states, 0] if path else table.argmax(axis=1)
        silence_states = self._is_silence if self._is_silence.any() else [table.sum(axis=0).argmax()]
        return PhoneLoopScores(
            best_path=table[np.arange(len(table)), states],
            best_state=table.max(axis=1),
            silence=table[:, silence_states].max(axis=1),
            contrast=table.max(axis=1) - np.median(table, axis=1),
            is_speech=~self._is_silence[states],
        )


def compute_phone_state_scores(am: AcousticModel, scores: MultiStreamScores) -> np.ndarray:
    """Return the [frames, states] weighted `scores` of each state of each base phone from 1, in its best context."""
    state_count = am.topology.num_stream_states
    table = np.zeros((len(scores.frame_weights), (len(am.transition_log_probs) - 1) * state_count), np.float32)
    for stream, tree in am.trees.items():
        column = STREAM_NAMES.index(stream)
        if scores.frame_weights[:, column].any():
            best_scores = tree.pool_densities(getattr(scores, stream).compute_matrix())
            table += (
                best_scores * scores.frame_weights[:, [column]] * scores.phone_weights[1:, column].repeat(state_count)
            )
    return table


def _build_loop_graph(phone_count: int) -> UnitGraph:
    """Return one node with a self-loop for each base phone from 1."""
    arc_count = phone_count - 1
    zeros = np.zeros(arc_count, np.int32)
    contexts = np.zeros((arc_count, 4), np.int32)
    contexts[:, CENTRAL_PHONE] = np.arange(1, phone_count)
    return UnitGraph(
        contexts=contexts,
        first_arc=np.array([0, arc_count], np.int32),
        arc_unit=np.arange(arc_count, dtype=np.int32),
        arc_target=zeros,
        arc_word=zeros,
        arc_log_prob=np.zeros(arc_count, np.float32),
        first_epsilon=np.array([0, 1], np.int32),
        epsilon_target=np.zeros(1, np.int32),
        epsilon_word=np.zeros(1, np.int32),
        epsilon_log_prob=np.zeros(1, np.float32),
        is_final=np.ones(1, bool),
        starts=np.zeros(1, np.int32),
    )
