"""The base class of fusion strategies, and the default one: state-level fusion with stream weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from speechread.acoustic.scores import MultiStreamScores
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.io.serialization import stored_as
from speechread.io.validation import require_shape
from speechread.plugins import Plugin
from speechread.search.beam_search import AlignedLattice, SearchPath, SearchSettings
from speechread.search.scored_utterance import FRAME_RELIABILITY_FEATURES, ScoredUtterance
from speechread.settings import setting

AUDIO_WEIGHT_GRID = (0.0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class Fusion(Plugin):
    """By default, combines the streams in every state with `audio_weights`. Single-stream utterances bypass it."""

    plugin_type = "fusions"

    @property
    def has_fixed_weights(self) -> bool:
        """Whether the weights are independent of the utterance, so that a batch can be weighted at once."""
        return False

    def candidates(self) -> Sequence[Self]:
        """Return the variants to tune over, ordered by setting. Tuning keeps the one with fewest held-out errors."""
        return [self]

    def audio_weights(self, utterance: ScoredUtterance) -> np.ndarray | float:
        """Return the audio weight in [0, 1] of `utterance`, as a scalar or [frames]. The video gets 1 minus that."""
        return 0.5

    def combine_scores(self, utterance: ScoredUtterance) -> MultiStreamScores:
        """Return the weighted stream scores of `utterance`, which the search reads."""
        return utterance.combine_scores(self.audio_weights(utterance))

    def generate_lattice(
        self, utterance: ScoredUtterance, settings: SearchSettings, margin: float
    ) -> AlignedLattice | None:
        """Return the paths within `margin` of the best score, or None. Override this to search in another way."""
        return utterance.search.generate_lattice(self.combine_scores(utterance), settings, margin)

    def find_best_path(self, utterance: ScoredUtterance, settings: SearchSettings) -> SearchPath | None:
        """Return the best path through `utterance`, or None if the search finds none."""
        if type(self).generate_lattice is Fusion.generate_lattice:  # not overridden, so the lattice can be skipped
            return utterance.search.find_best_path(self.combine_scores(utterance), settings)
        lattice = self.generate_lattice(utterance, settings, 0.0)
        return lattice and lattice.find_n_best(settings.lattice_weights, 1)[0]

    def fuse_features(self, streams: dict[StreamName, Features]) -> dict[StreamName, Features]:
        """Map the front ends' outputs to the scorers' inputs. Only the strategy stored in the model is called."""
        return streams


@stored_as(reliability_weights="policy", phone_weights="phones")
@dataclass(frozen=True)
class StreamWeights(Fusion):
    """Stream weights that are global, per phone, or computed per frame from reliability features."""

    audio: float = setting(0.5, "Weight of the audio stream.", minimum=0, maximum=1)
    # [reliability features]: if set, each frame's audio weight is sigmoid(reliability_features @ reliability_weights)
    reliability_weights: np.ndarray | None = None
    phone_weights: np.ndarray | None = None  # [base phones, 2]: an additional factor for each phone and stream

    @property
    def has_fixed_weights(self) -> bool:
        return self.reliability_weights is None

    def candidates(self) -> list[StreamWeights]:
        return list(map(StreamWeights, AUDIO_WEIGHT_GRID))

    def audio_weights(self, utterance: ScoredUtterance) -> np.ndarray | float:
        if self.reliability_weights is None:
            return self.audio
        return sigmoid(utterance.reliability_features @ self.reliability_weights)

    def combine_scores(self, utterance: ScoredUtterance) -> MultiStreamScores:
        return utterance.combine_scores(self.audio_weights(utterance), self.phone_weights)

    def validate(self) -> None:
        if self.reliability_weights is not None:
            require_shape(self.reliability_weights, (len(FRAME_RELIABILITY_FEATURES),), "reliability_weights")


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(-x)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)
