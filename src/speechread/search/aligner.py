"""Forced alignment of concatenated utterances, each against its own graph, such as that of its transcript."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import MultiStreamScores
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, Occupancy, SearchSettings
from speechread.search.scored_utterance import ScoredUtterance
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import UnitGraph

MAX_BATCH_SCORES = 1 << 21  # frames * densities that are scored at a time, unless one utterance has more


class UtteranceBatch(NamedTuple):
    features: Mapping[StreamName, Features]  # of all utterances, concatenated
    offsets: np.ndarray  # [utterances + 1]: utterance i has the frames offsets[i] to offsets[i + 1]
    graph: UnitGraph  # with one start node per utterance


class ScoreCombiner(Protocol):
    """The part of a fusion strategy that alignment uses."""

    @property
    def has_fixed_weights(self) -> bool: ...

    def combine_scores(self, utterance: ScoredUtterance) -> MultiStreamScores: ...


@dataclass(frozen=True)
class Aligner:
    am: AcousticModel
    beam: float
    fusion: ScoreCombiner | None = None  # None weights two streams equally
    min_active: int = 0

    def compute_occupancy(self, utterances: UtteranceBatch, viterbi: bool = True) -> Occupancy:
        """Return the states on each utterance's best path or, without `viterbi`, their forward-backward posteriors."""
        search = BeamSearch(SearchGraph.build(self.am, utterances.graph))
        run_jobs = search.run_viterbi if viterbi else search.run_forward_backward
        occupancies = []
        for start_index, offsets, scores in self._score_chunks(utterances, search):
            jobs = np.c_[offsets[:-1], offsets[1:], start_index + np.arange(len(offsets) - 1)]
            chunk = run_jobs(scores, self._settings, jobs)
            occupancies.append(chunk._replace(frame_indices=chunk.frame_indices + utterances.offsets[start_index]))
        return Occupancy.concatenate(occupancies)

    def align_utterances(self, utterances: UtteranceBatch) -> list[Alignment | None]:
        """Return the Viterbi alignment of each utterance, or None where no path reaches a final node."""
        occupancy = self.compute_occupancy(utterances)
        all_labels = Alignment.from_path(occupancy, utterances.graph, self.am.topology).labels
        boundaries = np.searchsorted(occupancy.frame_indices, utterances.offsets[1:-1])
        return [Alignment(labels) if len(labels) else None for labels in np.split(all_labels, boundaries)]

    @property
    def _settings(self) -> SearchSettings:
        return SearchSettings(beam=self.beam, lm_weight=1, min_active=self.min_active)

    def _score_chunks(
        self, utterances: UtteranceBatch, search: BeamSearch
    ) -> Iterator[tuple[int, np.ndarray, MultiStreamScores]]:
        """Yield, for each chunk of utterances, the index of its first, its frame offsets from 0, and its scores."""
        fusion = self.fusion if len(utterances.features) > 1 else None
        density_count = max(tree.num_densities for tree in self.am.trees.values())
        chunk_ids = utterances.offsets[:-1] * density_count // MAX_BATCH_SCORES
        if fusion and not fusion.has_fixed_weights:
            chunk_ids = np.arange(len(chunk_ids))
        chunk_starts = np.flatnonzero(np.diff(chunk_ids, prepend=-1)).tolist()
        for start_index, end_index in pairwise([*chunk_starts, len(chunk_ids)]):
            frame_range = slice(utterances.offsets[start_index], utterances.offsets[end_index])
            offsets = utterances.offsets[start_index : end_index + 1] - frame_range.start
            features = {name: stream.select_frames(frame_range) for name, stream in utterances.features.items()}
            scores = {name: self.am.score_frames(name, stream.frames, offsets) for name, stream in features.items()}
            chunk = ScoredUtterance(features, scores, dict.fromkeys(features, search))
            yield start_index, offsets, fusion.combine_scores(chunk) if fusion else chunk.combine_scores()
