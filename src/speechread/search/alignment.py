"""Alignments: one integer per frame, which encodes the phone and each stream's state and is independent of any tree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from speechread.acoustic.topology import Topology
from speechread.acoustic.tree import CENTRAL_PHONE, WORD_END_BIT, WORD_POSITION, WORD_START_BIT, DecisionTree
from speechread.search.beam_search import Occupancy, SearchPath
from speechread.search.unit_graph import UnitGraph

# The bit fields of a label. The video state is in the lowest 6 bits.
_PHONE_SHIFT = 15
_WORD_POSITION_SHIFT = 13
_PHONE_START_SHIFT = 12  # set at a phone's first frame
_AUDIO_STATE_SHIFT = 6


class PhoneSegments(NamedTuple):
    """The phones of an alignment, as parallel arrays."""

    starts: np.ndarray  # frames
    ends: np.ndarray
    phones: np.ndarray  # base phones
    word_positions: np.ndarray


@dataclass(frozen=True)
class Alignment:
    """In the methods, `column` is 0 for the audio stream and 1 for the video stream."""

    labels: np.ndarray  # int32 [frames]

    @staticmethod
    def from_arrays(phones: np.ndarray, positions: np.ndarray, is_start: np.ndarray, states: np.ndarray) -> Alignment:
        """Pack base `phones`, word `positions` and the flags `is_start`, all [frames], and `states` [frames, 2]."""
        labels = phones << _PHONE_SHIFT | positions << _WORD_POSITION_SHIFT
        labels = labels | is_start.astype(np.int32) << _PHONE_START_SHIFT
        return Alignment((labels | states[:, 0] << _AUDIO_STATE_SHIFT | states[:, 1]).astype(np.int32))

    @staticmethod
    def from_path(path: SearchPath | Occupancy, graph: UnitGraph, topology: Topology) -> Alignment:
        """Convert one `path` through `graph`, or the concatenated Viterbi paths of several utterances."""
        contexts = graph.contexts[path.units]
        is_start = np.ones(len(contexts), bool)
        is_start[1:] = topology.targets[path.transitions[:-1]] >= topology.num_states
        states = topology.stream_states[path.states]
        return Alignment.from_arrays(contexts[:, CENTRAL_PHONE], contexts[:, WORD_POSITION], is_start, states)

    @property
    def phones(self) -> np.ndarray:
        return self.labels >> _PHONE_SHIFT

    @property
    def _is_phone_start(self) -> np.ndarray:
        return self.labels >> _PHONE_START_SHIFT & 1 > 0

    def mark_start(self) -> Alignment:
        """Return a copy in which a phone starts at the first frame, for a slice that begins inside one."""
        return Alignment(np.r_[self.labels[:1] | 1 << _PHONE_START_SHIFT, self.labels[1:]])

    def replace_with_silence(self, mask: np.ndarray, silence_id: int) -> Alignment:
        """Return a copy in which each run of frames in `mask` [frames], a run of whole phones, is one silence."""
        is_start = np.diff(mask, prepend=False).astype(np.int32)
        return Alignment(np.where(mask, silence_id << _PHONE_SHIFT | is_start << _PHONE_START_SHIFT, self.labels))

    def get_state_indices(self, column: int) -> np.ndarray:
        """Return the [frames] states in the HMM of the stream `column`."""
        return (self.labels if column else self.labels >> _AUDIO_STATE_SHIFT) & (1 << _AUDIO_STATE_SHIFT) - 1

    @property
    def video_lead(self) -> np.ndarray:
        """[frames]: the number of states by which the video is ahead of the audio."""
        return self.get_state_indices(1) - self.get_state_indices(0)

    def get_phone_segments(self) -> PhoneSegments:
        starts = np.flatnonzero(self._is_phone_start)
        ends = np.append(starts[1:], len(self.labels))
        labels = self.labels[starts]
        return PhoneSegments(starts, ends, labels >> _PHONE_SHIFT, labels >> _WORD_POSITION_SHIFT & 3)

    def get_word_spans(self) -> list[tuple[int, int]]:
        """Return each word's start frame and exclusive end frame. A truncated word ends with the alignment."""
        segments = self.get_phone_segments()
        starts = segments.starts[segments.word_positions & WORD_START_BIT > 0]
        ends = segments.ends[segments.word_positions & WORD_END_BIT > 0]
        return list(zip(starts.tolist(), [*ends.tolist(), len(self.labels)], strict=False))

    def get_phone_contexts(self, utterance_starts: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the [phones, 4] contexts, cut at the frames `utterance_starts`, and each frame's row in them."""
        segments = self.get_phone_segments()
        starts_utterance = np.isin(segments.starts, utterance_starts)
        left = np.where(starts_utterance, 0, np.roll(segments.phones, 1))
        right = np.where(np.roll(starts_utterance, -1), 0, np.roll(segments.phones, -1))
        contexts = np.stack([left, segments.phones, right, segments.word_positions], axis=1)
        return contexts, np.repeat(np.arange(len(contexts)), segments.ends - segments.starts)

    def get_densities(self, tree: DecisionTree, column: int, utterance_starts: ArrayLike = 0) -> np.ndarray:
        """Return the [frames] densities of the stream `column` under `tree`, for utterances at `utterance_starts`."""
        contexts, rows = self.get_phone_contexts(utterance_starts)
        return tree.get_densities(contexts)[rows, self.get_state_indices(column)]

    def count_chain_transitions(self, column: int, topology: Topology, num_base_phones: int) -> np.ndarray:
        """Return the [base phones, transitions] counts of the stream `column` in the left-to-right `topology`."""
        states = self.get_state_indices(column)
        leaves_state = np.append((np.diff(states) != 0) | self._is_phone_start[1:], True)
        shape = num_base_phones, len(topology.sources)
        transition_ids = self.phones * shape[1] + topology.transition_offsets[states] + leaves_state
        return np.bincount(transition_ids, minlength=shape[0] * shape[1]).reshape(shape).astype(float)
