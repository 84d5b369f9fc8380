"""Voice activity from the raw features of any extractor, and its comparison with word times."""

from typing import NamedTuple

import numpy as np

from speechread.features.extractors import MIN_AUDIO_CONFIDENCE
from speechread.features.transforms import Features
from speechread.features.vad import SPEECH_THRESHOLD, compute_activity_probabilities

SMOOTHING_SECONDS = 0.05
STATIONARITY_SECONDS = 0.3
STATIONARY_FRACTION = 0.1  # of the frames, which serve as the model of a pause
LEVEL_QUANTILES = (0.05, 0.98)  # are mapped to the levels 0 and 1
LOG_ACTIVITY_RANGE = 9.0  # the VAD is given that range as 39 dB, which is typical of speech


class FeatureActivity(NamedTuple):
    probabilities: np.ndarray  # [frames], of speech
    weights: np.ndarray  # [frames]: `probabilities`, reduced for sounds or movements that are weaker than speech
    frame_shift: float  # seconds


def detect_feature_activity(raw_features: Features, frame_shift: float) -> FeatureActivity:
    """Run the VAD on each frame's distance from the utterance's most stationary frames, which are taken as pauses."""
    from scipy.ndimage import uniform_filter1d

    def smooth(values: np.ndarray, seconds: float) -> np.ndarray:
        return uniform_filter1d(values, max(round(seconds / frame_shift), 1), axis=0)

    has_signal = raw_features.confidence > np.float32(MIN_AUDIO_CONFIDENCE)  # not digital silence or a missing mouth
    frames = raw_features.frames - raw_features.frames.mean(axis=0)
    if np.count_nonzero(has_signal) < 2:
        return FeatureActivity(np.zeros(len(frames)), np.zeros(len(frames)), frame_shift)
    noise_scale = np.median(np.abs(np.diff(frames[has_signal], axis=0)), axis=0)
    frames = smooth(frames / (noise_scale + 1e-2 * frames[has_signal].std(axis=0) + 1e-9), SMOOTHING_SECONDS)
    variances = (smooth(frames**2, STATIONARITY_SECONDS) - smooth(frames, STATIONARITY_SECONDS) ** 2).sum(axis=1)
    # Digital silence between words is a pause, but that at the ends is padding. Missing frames are interpolated.
    is_candidate = np.maximum.accumulate(has_signal) & np.maximum.accumulate(has_signal[::-1])[::-1]
    is_candidate &= raw_features.confidence > 0
    is_pause = is_candidate & (variances <= np.quantile(variances[is_candidate], STATIONARY_FRACTION))
    pause_frame = np.median(frames[is_pause], axis=0)
    distances = np.linalg.norm(frames - pause_frame, axis=1).astype(float)
    low, high = np.quantile(distances[has_signal], LEVEL_QUANTILES)
    levels = np.clip((distances - low) / (high - low + 1e-9), 0, 2)
    probabilities = compute_activity_probabilities(has_signal * np.exp(LOG_ACTIVITY_RANGE * levels), frame_shift)
    speech_levels = levels[probabilities > SPEECH_THRESHOLD]
    speech_level = np.median(speech_levels) if len(speech_levels) else 1
    return FeatureActivity(probabilities, probabilities * np.minimum(levels / (speech_level + 1e-9), 1), frame_shift)
