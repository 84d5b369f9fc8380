"""The alternatives to state-level fusion: early (feature) fusion and late (decision) fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from speechread.features.transforms import Features, Transform
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.io.serialization import stored_as
from speechread.io.validation import require_shape
from speechread.model.fusion import AUDIO_WEIGHT_GRID, Fusion, sigmoid
from speechread.search.beam_search import AlignedLattice, SearchPath, SearchSettings
from speechread.search.lattice.lattice import ACOUSTIC_SCORE, AUDIO_SCORE, VIDEO_SCORE, union_linear_lattices
from speechread.search.lattice.word_strings import iter_best_strings
from speechread.search.scored_utterance import ScoredUtterance
from speechread.settings import setting

UTTERANCE_RELIABILITY_FEATURES = ("constant", "audio SNR", "audio spread", "video confidence", "video spread")
SPREAD_COMPETITOR_COUNT = 4  # the spread is the best score's lead over the mean of itself and this many runners-up


@stored_as(stream_dims="dims")
@dataclass(frozen=True)
class EarlyFusion(Fusion):
    """Concatenates and projects the streams' frames. The acoustic model sees the result as its only, audio, stream."""

    stream_dims: tuple[int, int]  # the feature dimension of each stream
    transforms: tuple[Transform, ...] = ()

    def fuse_features(self, streams: dict[StreamName, Features]) -> dict[StreamName, Features]:
        """Return the joint features of `streams`. A missing stream is filled with zeros, which are its mean."""
        if not streams:
            return streams
        confidence = np.max([features.confidence for features in streams.values()], axis=0)
        blocks = [np.zeros((len(confidence), dims), np.float32) for dims in self.stream_dims]
        for stream, features in streams.items():
            blocks[STREAM_NAMES.index(stream)] = features.frames * (features.confidence > 0)[:, None]
        joint = Features(np.hstack(blocks), confidence)
        for transform in self.transforms:
            joint = transform(joint)
        return {"audio": joint}


class HypothesisScores(NamedTuple):
    """Each stream's scores of the same hypotheses, for a batch of utterances. A missing stream has zeros."""

    scores: np.ndarray  # [utterances, 2, hypotheses]
    stream_reliability: np.ndarray  # [utterances, 2, 2]: each stream's mean confidence and score spread

    @staticmethod
    def create_zeros(utterance_count: int, hypothesis_count: int) -> HypothesisScores:
        return HypothesisScores(np.zeros((utterance_count, 2, hypothesis_count)), np.zeros((utterance_count, 2, 2)))

    @staticmethod
    def concatenate(batches: Sequence[HypothesisScores]) -> HypothesisScores:
        return HypothesisScores(*map(np.concatenate, zip(*batches, strict=True)))

    def set_stream_scores(
        self, stream_index: int, rows: Sequence[int], scores: np.ndarray, features: Sequence[Features]
    ) -> None:
        """Store one stream's `scores` [rows, hypotheses] for the utterances `rows`, which have these `features`.

        A score of -inf is raised to just below the utterance's lowest finite score.
        """
        scores = np.maximum(scores, scores.min(axis=1, keepdims=True, where=np.isfinite(scores), initial=np.inf) - 1)
        top_scores = -np.sort(-scores, axis=1)[:, : SPREAD_COMPETITOR_COUNT + 1]
        spreads = (top_scores[:, 0] - top_scores.mean(axis=1)) / [len(utterance.frames) for utterance in features]
        confidences = [utterance.confidence.mean() for utterance in features]
        self.scores[rows, stream_index] = scores
        self.stream_reliability[rows, stream_index] = np.c_[confidences, np.log1p(spreads)]

    @property
    def has_stream(self) -> np.ndarray:
        """bool [utterances, 2]"""
        return self.stream_reliability[:, :, 0] > 0

    def get_reliability_features(self) -> np.ndarray:
        """Return [utterances, UTTERANCE_RELIABILITY_FEATURES]."""
        return np.c_[np.ones(len(self.stream_reliability)), self.stream_reliability.reshape(-1, 4)]

    def combine_streams(self, weights: np.ndarray) -> np.ndarray:
        """Return the [utterances, hypotheses] fused scores: the logarithm of equation 2 of the MCE paper.

        `weights` broadcast to `scores`. An utterance with one stream gets that stream's unweighted scores.
        """
        has_both_streams = self.has_stream.all(axis=1).reshape(-1, 1, 1)
        return (self.scores * np.where(has_both_streams, weights, 1)).sum(axis=1)


def build_stream_weight_pairs(audio_weight: np.ndarray | float) -> np.ndarray:
    """Return [..., 2, 1]: `audio_weight` [...] and its complement for the video, to broadcast over hypotheses."""
    return np.stack([audio_weight, 1 - np.asarray(audio_weight)], axis=-1)[..., None]


@stored_as(reliability_weights="policy")
@dataclass(frozen=True)
class LateFusion(Fusion):
    """Searches each stream alone, at its own frame rate, and weights the two scores of each word sequence."""

    audio: float = setting(0.5, "Weight of the audio stream.", minimum=0, maximum=1)
    list_length: int = setting(50, "Size of each stream's N-best list.", minimum=2)
    # [UTTERANCE_RELIABILITY_FEATURES]: if set, the audio weight is sigmoid(reliability features @ reliability_weights)
    reliability_weights: np.ndarray | None = None

    def candidates(self) -> list[LateFusion]:
        return [LateFusion(audio_weight, self.list_length) for audio_weight in AUDIO_WEIGHT_GRID]

    def compute_stream_weights(self, scores: HypothesisScores) -> np.ndarray:
        """Return the weights for `scores.combine_streams`: [2, 1] if they are fixed, or else [utterances, 2, 1]."""
        if self.reliability_weights is None:
            return build_stream_weight_pairs(self.audio)
        return build_stream_weight_pairs(sigmoid(scores.get_reliability_features() @ self.reliability_weights))

    def generate_lattice(
        self, utterance: ScoredUtterance, settings: SearchSettings, margin: float
    ) -> AlignedLattice | None:
        """Return both N-best lists as parallel paths with fused scores, pruned to `margin` below the best."""
        nbest_lists = [self._find_n_best(utterance.select_stream(stream), settings) for stream in STREAM_NAMES]
        audio_list, video_list = nbest_lists
        hypotheses = video_list | audio_list  # a hypothesis in both lists keeps the audio's word times
        if not hypotheses:
            return None
        scores = HypothesisScores.create_zeros(1, len(hypotheses))
        for stream_index, (stream, nbest) in enumerate(zip(STREAM_NAMES, nbest_lists, strict=True)):
            if nbest:
                row = [nbest[words].score if words in nbest else -np.inf for words in hypotheses]
                scores.set_stream_scores(stream_index, [0], np.array([row]), [utterance.features[stream]])
        fused_scores = scores.combine_streams(self.compute_stream_weights(scores))[0]
        is_in_beam = fused_scores >= fused_scores.max() - margin
        paths = list(compress(hypotheses.values(), is_in_beam))
        return _build_parallel_lattice(paths, fused_scores[is_in_beam], scores.scores[0].T[is_in_beam])

    def _find_n_best(self, utterance: ScoredUtterance, settings: SearchSettings) -> dict[tuple[int, ...], _StreamPath]:
        """Return the N-best list of a single-stream `utterance`, by word ids."""
        if not (aligned := utterance.search.generate_lattice(utterance.combine_scores(), settings, np.inf)):
            return {}
        lattice = aligned.lattice
        arc_scores = lattice.compute_arc_scores(settings.lattice_weights)
        nbest = islice(iter_best_strings(lattice, arc_scores), self.list_length)
        return {lattice.get_word_ids(arcs): _StreamPath(aligned, arcs, score) for score, arcs in nbest}

    def validate(self) -> None:
        if self.reliability_weights is not None:
            require_shape(self.reliability_weights, (len(UTTERANCE_RELIABILITY_FEATURES),), "reliability_weights")


class _StreamPath(NamedTuple):
    """A path in one stream's lattice."""

    source: AlignedLattice
    arcs: np.ndarray
    score: float


def _build_parallel_lattice(
    paths: Sequence[_StreamPath], fused_scores: np.ndarray, stream_scores: np.ndarray
) -> AlignedLattice:
    """Offset each path's first arc so that it totals `fused_scores` [paths] and `stream_scores` [paths, 2]."""
    chains = [path.source.lattice.select_arcs(path.arcs) for path in paths]
    stream_columns = [AUDIO_SCORE, VIDEO_SCORE]
    for chain, path, fused_score, score_pair in zip(chains, paths, fused_scores, stream_scores, strict=True):
        acoustic_score = chain.scores[:, ACOUSTIC_SCORE].sum(dtype=float)
        chain.scores[0, ACOUSTIC_SCORE] += fused_score - path.score
        log_likelihoods = score_pair - path.score + acoustic_score  # without the graph's scores
        chain.scores[0, stream_columns] += log_likelihoods - chain.scores[:, stream_columns].sum(0)

    def trace_path(arcs: np.ndarray, score: float) -> SearchPath:
        path = paths[arcs[0]]
        return path.source.trace_path(path.arcs, score)

    return AlignedLattice(union_linear_lattices(chains), trace_path)
