"""Audio-visual synchrony: the offset of the video from the audio, and whether both carry the same words.

Each stream gives posteriors of the same states in each frame. Their agreement is the pointwise mutual information of
the two, summed where both show speech, as a fraction of the audio's agreement with itself. It needs no search.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.decode.state_scores import StatePosteriors
from speechread.features.extractors import STREAM_LENGTH_TOLERANCE
from speechread.features.front_end import apply_front_ends
from speechread.features.transforms import Features, interpolate_features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import System
from speechread.model.thresholds import Thresholds
from speechread.search.scored_utterance import ScoredUtterance

MAX_AV_OFFSET = 0.6  # seconds, in either direction
MIN_AV_OFFSET = 0.04
LIKELIHOOD_RATIO_FLOOR = 0.3  # limits the effect of a frame in which either stream is wrong
SILENCE_SCALE = 3  # a frame counts as silence from a posterior of 1 / SILENCE_SCALE
CONTRAST_EXPONENT = 2  # an unfamiliar face has a lower contrast, and agrees less with its own audio
# So does audio in which many states compete, as in loud noise with voices.
COMPETING_STATES_RANGE = (9.0, 11.5)
AUDIO_SCALE_RANGE = (1.15, 0.7)
FULL_WEIGHT_AGREEMENT_RATIO = 1.5  # to the model's threshold, from which the video's weight rises linearly
MIN_COMPARED_SECONDS = 0.5  # with less, the streams are assumed to match
MIN_OFFSET_AGREEMENT = 0.35
# These two apply to one second of speech, and shrink with the square root of the duration, as chance variation does.
MIN_OFFSET_GAIN = 0.2  # the agreement with an offset, less that without
OFFSET_SELECTION_BIAS = 0.12  # from taking the maximum over the offsets
MAX_FUSED_CORRELATION = 0.4  # at an audio confidence of 1; it puts the agreement on the scale of other models
BLOCK_FRAMES = 256


class AvSyncDecision(NamedTuple):
    offset: float = 0.0  # seconds by which the video is delayed
    is_video_accepted: bool = True
    video_scale: float = 1.0  # of the weight of accepted video


class AvSyncStats(NamedTuple):
    """Sums over frames, times the frame shift, so that utterances can be pooled."""

    offsets: np.ndarray  # seconds by which the video is delayed; the middle one is 0
    information: np.ndarray  # [offsets]
    max_information: float  # for video that is as informative as the audio
    expected_information: float  # the same, allowing for an unfamiliar face and indistinct audio
    offset_information: float  # what is expected at an offset: indistinct audio gets no allowance, as a dub would pass
    seconds: float  # of the audio's speech, while the mouth is visible
    video_contrast: float  # times `seconds`

    @staticmethod
    def merge(all_stats: Iterable[AvSyncStats | None]) -> AvSyncStats | None:
        columns = list(zip(*filter(None, all_stats), strict=True))
        return AvSyncStats._make([columns[0][0], *map(sum, columns[1:])]) if columns else None

    def compute_agreement(self, offset: float, tolerance: float = 0.0) -> float:
        """Return the highest agreement within `tolerance` of `offset` seconds: about 0.75 if matched, 0.1 if dubbed."""
        distances = np.abs(self.offsets - offset)
        is_near = distances <= distances.min() + tolerance + 1e-6
        return float(self.information[is_near].max() / (self.expected_information + 1e-9))

    def find_offset(self, min_agreement: float = 0.0) -> float:
        """Return the offset with the most information, or 0 unless it is significant and exceeds `min_agreement`."""
        offset = round(float(self.offsets[self.information.argmax()]), 3)
        if self.seconds < MIN_COMPARED_SECONDS or abs(offset) < MIN_AV_OFFSET:
            return 0.0
        stats = self._replace(expected_information=self.offset_information)
        agreement = stats.compute_agreement(offset)
        # A lower expectation also magnifies the chance peaks.
        chance_scale = max(self.max_information / (self.offset_information + 1e-9), 1) / math.sqrt(self.seconds)
        is_match = agreement - OFFSET_SELECTION_BIAS * chance_scale > max(min_agreement, MIN_OFFSET_AGREEMENT)
        return offset if is_match and agreement - stats.compute_agreement(0) > MIN_OFFSET_GAIN * chance_scale else 0.0

    def decide_sync(self, thresholds: Thresholds, detect_offset: bool = True) -> AvSyncDecision:
        """Accept the video at an offset (if `detect_offset`) or at none, or reject it.

        Near the threshold it may be either matched or dubbed. A low weight then keeps most of what matched video gains,
        and a dub cannot override the audio.
        """
        threshold = thresholds.min_av_agreement
        if detect_offset and (offset := self.find_offset(threshold)):
            return AvSyncDecision(offset)
        agreement = self.compute_agreement(0, MIN_AV_OFFSET)
        if self.seconds < MIN_COMPARED_SECONDS or agreement >= max(threshold, FULL_WEIGHT_AGREEMENT_RATIO * threshold):
            return AvSyncDecision()
        if agreement <= threshold:
            return AvSyncDecision(is_video_accepted=False)
        return AvSyncDecision(video_scale=(agreement / threshold - 1) / (FULL_WEIGHT_AGREEMENT_RATIO - 1))


def can_compare_streams(system: System) -> bool:
    """Whether both streams of `system` score the same states."""
    return not system.isolated_words and len(system.front_ends) == 2


def measure_av_sync(
    system: System,
    raw_features: Mapping[StreamName, Features],
    max_offset: float = MAX_AV_OFFSET,
    utterance: ScoredUtterance | None = None,
) -> AvSyncStats | None:
    """Compare the streams of `raw_features` at offsets up to `max_offset` seconds. Return None if that is impossible.

    `utterance` holds their scores under `system`, if those have been computed.
    """
    if len(raw_features) < 2 or not can_compare_streams(system):
        return None
    is_silence = system.lang.is_silence[1:].repeat(system.am.topology.num_stream_states)
    posteriors = {}
    speech_weights = {}
    features = utterance.features if utterance else system.apply_front_ends(raw_features)
    for stream, (frames, confidence) in features.items():
        scores = utterance.scores[stream] if utterance else system.am.score_frames(stream, frames)
        table = system.am.trees[stream].pool_densities(scores.compute_matrix())
        posteriors[stream] = StatePosteriors.from_scores(table, confidence > 0)
        silence_probabilities = posteriors[stream].probabilities @ is_silence
        speech_weights[stream] = np.maximum(1 - SILENCE_SCALE * silence_probabilities, 0) * (confidence > 0)
    audio_speech = speech_weights["audio"] * system.frame_shift
    max_lag = round(max_offset / system.frame_shift)
    offsets = np.arange(-max_lag, max_lag + 1) * system.frame_shift
    if system.has_early_fusion:
        return _correlate_fused_streams(system, raw_features, audio_speech, offsets)

    audio = posteriors["audio"]
    video = posteriors["video"]
    products = _multiply_at_lags(audio.probabilities, video.probabilities, max_lag)
    video_speech = sliding_window_view(np.pad(speech_weights["video"], max_lag), len(offsets))[:, ::-1]
    information = audio_speech @ (np.log(LIKELIHOOD_RATIO_FLOOR + len(is_silence) * products) * video_speech)
    self_information = audio_speech * np.log(LIKELIHOOD_RATIO_FLOOR + len(is_silence) * audio.sharpness)
    contrast_ratio = video.contrast / max(system.thresholds.video_contrast, video.contrast)
    competing_states = audio.count_competing_states(audio_speech + 1e-9)
    audio_scale = float(np.interp(competing_states, COMPETING_STATES_RANGE, AUDIO_SCALE_RANGE))
    max_information = float((self_information @ video_speech).max())
    expected_information = audio_scale * contrast_ratio**CONTRAST_EXPONENT * max_information
    seconds = float(audio_speech @ (features["video"].confidence > 0))
    offset_information = expected_information / min(audio_scale, 1)
    return AvSyncStats(
        offsets,
        information,
        max_information,
        expected_information,
        offset_information,
        seconds,
        seconds * video.contrast,
    )


def _correlate_fused_streams(
    system: System, raw_features: Mapping[StreamName, Features], speech_weights: np.ndarray, offsets: np.ndarray
) -> AvSyncStats:
    """With early fusion no stream has scores of its own. But the leading dimensions of the joint LDA estimate the
    state, so the two streams' contributions to them are correlated if they match."""
    streams = apply_front_ends(system.front_ends, raw_features)
    weights = speech_weights * (streams["audio"].confidence > 0) * (streams["video"].confidence > 0) + 1e-9
    directions = []
    for stream in STREAM_NAMES:
        (fused,) = system.get_decoding_config("av").fusion.fuse_features({stream: streams[stream]}).values()
        frames = fused.frames[:, : fused.frames.shape[1] // 3 + 1]
        frames = frames - np.average(frames, 0, weights)
        frames /= np.sqrt(np.average(np.square(frames), 0, weights)) + 1e-9
        directions.append(frames / (np.linalg.norm(frames, axis=1, keepdims=True) + 1e-9))
    correlations = weights @ _multiply_at_lags(directions[0], directions[1], len(offsets) // 2)
    max_correlation = MAX_FUSED_CORRELATION * float(weights @ np.sqrt(streams["audio"].confidence))
    return AvSyncStats(
        offsets, correlations, max_correlation, max_correlation, max_correlation, float(weights.sum()), 0.0
    )


def delay_features(features: Features, seconds: float, frame_shift: float, length: int) -> Features:
    """Return `length` frames of `features` delayed by `seconds`. Frames beyond its ends get confidence 0."""
    source_times = np.arange(len(features.frames)) * frame_shift
    times = np.arange(length) * frame_shift - seconds
    delayed = interpolate_features(features, source_times, times)
    is_in_range = np.abs(times - times.clip(0, source_times[-1])) <= STREAM_LENGTH_TOLERANCE
    return delayed._replace(confidence=delayed.confidence * is_in_range)


def _multiply_at_lags(audio: np.ndarray, video: np.ndarray, max_lag: int) -> np.ndarray:
    """Return [frames, lags]: audio[t] @ video[t - lag] for each lag from -`max_lag`; 0 where that is out of range."""
    padded_video = np.pad(video, [(max_lag, max_lag), (0, 0)])
    blocks = []
    for start in range(0, len(audio), BLOCK_FRAMES):
        products = audio[start : start + BLOCK_FRAMES] @ padded_video[start : start + BLOCK_FRAMES + 2 * max_lag].T
        columns = np.arange(len(products))[:, None] + np.arange(2 * max_lag, -1, -1)
        blocks.append(np.take_along_axis(products, columns, axis=1))
    return np.concatenate(blocks)
