"""The logistic regression from a word's confidence features to the probability that it is correct."""

from dataclasses import dataclass, replace

import numpy as np

from speechread.io.serialization import stored_as
from speechread.io.validation import require_shape
from speechread.model.fusion import sigmoid

# The deficit is how far the path scores below the phone loop, and the gain how far above silence, both in units of the
# scores' contrast. The last feature is the fraction of phones at their HMM's minimum duration, above the usual one.
CONFIDENCE_FEATURES = (
    "constant",
    "posterior logit",
    "score deficit",
    "score deficit in context",
    "score gain in context",
    "minimum-duration phones in context",
)
CONFIDENCE_THRESHOLD = 0.5  # a word with a lower confidence is more likely wrong than correct


@stored_as(recognition_weights="recognised", alignment_weights="aligned")
@dataclass(frozen=True)
class Calibration:
    """Regression weights, one for each of CONFIDENCE_FEATURES."""

    recognition_weights: np.ndarray
    alignment_weights: np.ndarray  # for a transcript's words, which have no posterior

    def validate(self) -> None:
        require_shape(self.recognition_weights, (len(CONFIDENCE_FEATURES),), "recognition_weights")
        require_shape(self.alignment_weights, (len(CONFIDENCE_FEATURES),), "alignment_weights")


# For uncalibrated models, and the initial value in calibration. Fitted to GRID's dev set and speakers 2 and 3, and to
# LibriSpeech's dev set, both with its own models and as speech outside GRID's grammar.
DEFAULT_CALIBRATION = Calibration(
    recognition_weights=np.array([-1.3, 0.37, -2.0, -5.0, 8.6, -6.0]),
    alignment_weights=np.array([6.1, 0.0, -5.6, -7.5, -0.3, -1.0]),
)
# A pretrained encoder fits unseen speakers as well as training speakers, so even a small deficit indicates an error.
ENCODER_CALIBRATION = replace(DEFAULT_CALIBRATION, recognition_weights=np.array([-1.4, 0.37, -4.1, -34.0, 8.6, -6.3]))


def compute_confidences(confidence_features: np.ndarray, weights: np.ndarray) -> list[float]:
    """Return each word's probability of being correct, from `confidence_features` [words, features] and `weights`."""
    return sigmoid(confidence_features @ weights).round(4).tolist()
