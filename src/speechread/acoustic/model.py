"""The acoustic model: HMMs over one or two streams, with a tree and a scorer for each stream."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.scorer import Scorer
from speechread.acoustic.scores import StreamScores, score_stream
from speechread.acoustic.topology import Topology
from speechread.acoustic.tree import DecisionTree
from speechread.errors import InputError
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.io.serialization import stored_as
from speechread.io.validation import require_shape, require_valid


@stored_as(transition_log_probs="transitions")
@dataclass(frozen=True)
class AcousticModel:
    topology: Topology
    transition_log_probs: np.ndarray  # [base phones, transitions]
    trees: dict[StreamName, DecisionTree]
    scorers: dict[StreamName, Scorer]  # speaker-independent; after SAT, these are Kaldi's final.alimdl
    sat_scorers: dict[StreamName, DiagonalGmm] = field(default_factory=dict)  # for fMLLR-transformed frames

    @property
    def streams(self) -> list[StreamName]:
        return [stream for stream in STREAM_NAMES if stream in self.trees]

    def get_gmm(self, stream: StreamName) -> DiagonalGmm:
        """Return the scorer of `stream`, or raise InputError if it is not a GMM."""
        scorer = self.scorers[stream]
        if not isinstance(scorer, DiagonalGmm):
            raise InputError(f"this needs a Gaussian model, but the {stream} scorer is a {type(scorer).__name__}")
        return scorer

    def with_scorers(self, scorers: Mapping[StreamName, Scorer]) -> AcousticModel:
        return replace(self, scorers={**self.scorers, **scorers})

    def with_sat_scorers(self, streams: Collection[StreamName] = STREAM_NAMES) -> AcousticModel:
        """Return the model that scores fMLLR-transformed frames in `streams`."""
        selected = {stream: scorer for stream, scorer in self.sat_scorers.items() if stream in streams}
        remaining = {stream: scorer for stream, scorer in self.sat_scorers.items() if stream not in streams}
        return replace(self.with_scorers(selected), sat_scorers=remaining)

    def get_state_densities(self, contexts: np.ndarray) -> np.ndarray:
        """Return the int32 [units, states, 2] audio and video densities of `contexts` [units, 4]; 0 where absent."""
        densities = np.zeros((len(contexts), self.topology.num_states, len(STREAM_NAMES)), np.int32)
        for stream, tree in self.trees.items():
            column = STREAM_NAMES.index(stream)
            densities[:, :, column] = tree.get_densities(contexts)[:, self.topology.stream_states[:, column]]
        return densities

    def score_frames(self, stream: StreamName, frames: np.ndarray, offsets: np.ndarray | None = None) -> StreamScores:
        """Score `frames` [frames, dims] of `stream`; `offsets` [utterances + 1] delimits concatenated utterances."""
        scorer = self.scorers[stream]
        scores = score_stream(scorer, frames, offsets)
        shape = scores.num_frames, scores.table.shape[1]
        expected_shape = len(frames), self.trees[stream].num_densities
        if shape != expected_shape:  # the search kernels check no bounds
            raise InputError(f"{type(scorer).__name__} returned scores of shape {shape}; expected {expected_shape}")
        return scores

    def validate(self) -> None:
        require_valid(
            self.trees and self.trees.keys() == self.scorers.keys(),
            f"trees has the streams {list(self.trees)} and scorers {list(self.scorers)}; expected the same 1 or 2",
        )
        for stream, sat_gmm in self.sat_scorers.items():
            gmm = self.scorers.get(stream)
            if not isinstance(gmm, DiagonalGmm):
                raise ValueError(f"sat_scorers has the stream {stream}, for which scorers has no GMM")
            size = sat_gmm.num_densities, sat_gmm.dims
            expected = self.trees[stream].num_densities, gmm.dims
            require_valid(size == expected, f"sat_scorers[{stream}] has (densities, dims) {size}; expected {expected}")
        phone_count = len(self.transition_log_probs)
        require_shape(self.transition_log_probs, (phone_count, *self.topology.sources.shape), "transition_log_probs")
        for stream, tree in self.trees.items():
            require_shape(tree.roots, (phone_count, self.topology.num_stream_states), f"trees[{stream}].roots")
