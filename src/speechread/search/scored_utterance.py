"""An utterance with its streams scored: the input of a fusion strategy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speechread.acoustic.scores import MultiStreamScores, StreamScores, combine_stream_scores
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.search.beam_search import BeamSearch

FRAME_RELIABILITY_FEATURES = (  # these names are keys in info.json
    "constant",
    "sound SNR",
    "sound spread",
    "sound best score",
    "lip confidence",
    "lip spread",
    "lip best score",
)
SPREAD_STRIDE = 4  # frames; adjacent frames have most of their spliced input in common
SPREAD_CONTEXT = 5  # strides on each side
SPREAD_RANK_FRACTION = 0.1  # the spread is the gap from the best state's score to the score this far down the ranking


@dataclass(frozen=True)
class ScoredUtterance:
    features: Mapping[StreamName, Features]  # after the front ends
    scores: Mapping[StreamName, StreamScores]
    searches: Mapping[StreamName, BeamSearch]  # the same object for streams that have the same HMMs
    video_scale: float = 1.0  # multiplies the video's weight where both streams are present; the audio gets the rest

    def select_stream(self, stream: StreamName) -> ScoredUtterance:
        """Return the utterance with only `stream`."""
        return ScoredUtterance({stream: self.features[stream]}, {stream: self.scores[stream]}, self.searches)

    @property
    def frame_count(self) -> int:
        return len(next(iter(self.features.values())).frames)

    @property
    def search(self) -> BeamSearch:
        return self.searches[next(iter(self.features))]

    def combine_scores(
        self, audio_weight: np.ndarray | float = 0.5, phone_weights: np.ndarray | None = None
    ) -> MultiStreamScores:
        """Weight the audio by `audio_weight`, a scalar or [frames], the video by its complement, and both by
        `phone_weights` [base phones, 2]. Where one stream is missing, the other has the weight 1."""
        ones = np.ones((len(self.search.hclg.transitions), 2))
        masks = [features.confidence > 0 for stream in STREAM_NAMES if (features := self.features.get(stream))]
        if len(masks) == 1:
            return combine_stream_scores(self.scores, masks[0][:, None], ones)
        has_audio, has_video = masks
        audio_weight = audio_weight + (1 - self.video_scale) * (1 - audio_weight)
        audio_weights = has_audio * np.where(has_video, audio_weight, 1)
        video_weights = has_video * np.where(has_audio, 1 - audio_weight, 1)
        frame_weights = np.stack([audio_weights, video_weights], axis=1)
        return combine_stream_scores(self.scores, frame_weights, ones if phone_weights is None else phone_weights)

    @cached_property
    def reliability_features(self) -> np.ndarray:
        """[frames, FRAME_RELIABILITY_FEATURES]: indicators of the reliability of each of the two streams."""
        columns = [np.ones(len(self.features["audio"].confidence))]
        for stream in STREAM_NAMES:
            columns += [self.features[stream].confidence, *_compute_spread_and_best(self.scores[stream])]
        return np.stack(columns, axis=1)


def _compute_spread_and_best(stream: StreamScores) -> list[np.ndarray]:
    """Noise makes the states' scores similar, so their spread indicates noise. Input unlike the training data gets a
    low score in every state, so the best score indicates mismatch. Both are smoothed, and returned as [frames]."""
    table = stream.compute_matrix(SPREAD_STRIDE)
    rank = int((1 - SPREAD_RANK_FRACTION) * (table.shape[1] - 1))
    best_scores = table.max(axis=1)
    spread = best_scores - np.partition(table, rank, axis=1)[:, rank]
    window = np.ones(2 * SPREAD_CONTEXT + 1)
    columns = []
    for values in np.log1p(spread), best_scores / 10:
        means = np.convolve(np.pad(values, SPREAD_CONTEXT, "edge"), window, "valid") / len(window)
        columns.append(np.repeat(means, SPREAD_STRIDE)[: stream.num_frames])
    return columns
