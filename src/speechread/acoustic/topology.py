"""HMM topologies: the ways of expanding a phone or a word into states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from speechread.errors import InputError
from speechread.io.serialization import stored_as
from speechread.io.validation import require_indexes, require_valid

MAX_HMM_STATES = 64  # in one stream's HMM
TwoStreamTopology = Literal["sync", "product", "boundary"]
_IN_SYNC, _AUDIO_AHEAD, _VIDEO_AHEAD = range(3)  # the ports


@stored_as(stream_states="positions", entry_states="entries")
@dataclass(frozen=True)
class Topology:
    """The states of one unit and the transitions between them.

    A path exits a unit through a port, and enters the next unit at that port's entry state. At port 0 the streams
    are synchronous; every utterance starts and ends there.
    """

    name: str
    stream_states: np.ndarray  # int32 [states, 2]: each state's index in the audio HMM and in the video HMM
    entry_states: np.ndarray  # int32 [ports]
    sources: np.ndarray  # int32 [transitions], ascending
    targets: np.ndarray  # int32 [transitions]: a state, or num_states + port

    @property
    def num_states(self) -> int:
        return len(self.stream_states)

    @property
    def num_stream_states(self) -> int:
        """The number of states in one stream's HMM."""
        return int(self.stream_states.max()) + 1

    @cached_property
    def transition_offsets(self) -> np.ndarray:
        return np.searchsorted(self.sources, np.arange(self.num_states + 1)).astype(np.int32)

    def validate(self) -> None:
        port_count = len(self.entry_states)
        for name, count, limit in ("states", self.num_states, MAX_HMM_STATES**2), ("ports", port_count, MAX_HMM_STATES):
            require_valid(0 < count <= limit, f"the topology has {count} {name}; expected 1 to {limit}")
        require_indexes(self.stream_states, (self.num_states, 2), 0, MAX_HMM_STATES, "topology.stream_states")
        require_indexes(self.entry_states, (port_count,), 0, self.num_states, "topology.entry_states")
        require_indexes(self.sources, (len(self.sources),), 0, self.num_states, "topology.sources")
        require_indexes(self.targets, self.sources.shape, 0, self.num_states + port_count, "topology.targets")
        require_valid((np.diff(self.sources) >= 0).all(), "topology.sources decreases; expected ascending order")

    def estimate_log_probs(self, counts: np.ndarray) -> np.ndarray:
        """Return transition log-probabilities from positive `counts`, both [base phones, transitions]."""
        totals = np.add.reduceat(counts, self.transition_offsets[:-1], axis=1)
        return np.log(counts / totals[:, self.sources])


def make_left_to_right_topology(state_count: int) -> Topology:
    """Return a chain of `state_count` states with self-loops. With two streams, this is the state-synchronous HMM."""
    return make_two_stream_topology("sync", state_count)


def make_two_stream_topology(name: TwoStreamTopology, state_count: int, max_drift: int = 1) -> Topology:
    """Return the topology `name` of the product-HMM paper, section 4, with `state_count` states per stream.

    `product` lets the streams drift up to `max_drift` states apart inside a phone. `boundary` also carries a lead of
    one state into the next phone, or opens or closes one there; no state pairs two different phones.
    """
    if name == "boundary" and (state_count < 2 or max_drift < 1):
        raise InputError(f"the boundary topology needs >= 2 states and max_drift >= 1, got {state_count}, {max_drift}")
    if not 1 <= state_count <= MAX_HMM_STATES:
        raise InputError(f"an HMM must have 1 to {MAX_HMM_STATES} states, got {state_count}")
    max_drift = 0 if name == "sync" else max_drift
    states = [
        (audio, video) for audio, video in np.ndindex(state_count, state_count) if abs(audio - video) <= max_drift
    ]
    last = state_count - 1
    entries = [(0, 0)]
    exit_ports = {(last, last): [_IN_SYNC]}
    if name == "boundary":
        entries += [(1, 0), (0, 1)]
        exit_ports[last, last] += [_AUDIO_AHEAD, _VIDEO_AHEAD]
        exit_ports[last, last - 1] = [_IN_SYNC, _AUDIO_AHEAD]
        exit_ports[last - 1, last] = [_IN_SYNC, _VIDEO_AHEAD]
    state_ids = {state: index for index, state in enumerate(states)}
    transitions = []
    for (audio, video), source in state_ids.items():
        successors = [(audio, video), (audio + 1, video), (audio, video + 1), (audio + 1, video + 1)]
        transitions += [(source, state_ids[successor]) for successor in successors if successor in state_ids]
        transitions += [(source, len(states) + port) for port in exit_ports.get((audio, video), [])]
    sources, targets = np.array(transitions, np.int32).T.copy()
    entry_states = np.array([state_ids[entry] for entry in entries], np.int32)
    return Topology(name, np.array(states, np.int32), entry_states, sources, targets)
