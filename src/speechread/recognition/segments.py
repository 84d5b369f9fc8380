"""Segments: the intervals of a clip that form one utterance, and their frames with the times in the clip."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from speechread.decode.first_pass import CLEAN_AUDIO_CONFIDENCE
from speechread.features.transforms import Features
from speechread.features.vad import ACTIVITY_THRESHOLD, SPEECH_THRESHOLD
from speechread.io.datadir import StreamName
from speechread.model.system import System
from speechread.recognition.clip import Clip, TimeInterval

DURATION_TOLERANCE_SECONDS = 0.04  # by which a clip may be longer than its frames


class TimedFeatures(NamedTuple):
    features: dict[StreamName, Features]  # what the scorers see
    times: np.ndarray  # [frames]: seconds in the clip, which jump where a pause is left out


class Segment(NamedTuple):
    raw_features: dict[StreamName, Features]
    intervals: np.ndarray  # [intervals, 2] in seconds

    @staticmethod
    def from_clip(clip: Clip) -> Segment:
        return Segment(clip.raw_features, np.array([[0.0, clip.duration]]))

    @staticmethod
    def from_intervals(clip: Clip, intervals: Sequence[TimeInterval], extract_video: bool = True) -> Segment:
        """Concatenate `intervals`, so that they are normalised as one. A stream that is idle there is left out.

        A video extractor may normalise over its whole input, so with `extract_video` it is run on the intervals.
        """
        raw_features = {}
        min_frame_shift = min(clip.frame_shifts.values())
        max_frame_shift = max(clip.frame_shifts.values())
        edges = np.rint(np.array(intervals) / min_frame_shift) * min_frame_shift
        # Both streams start together.
        edges[0] = np.maximum(edges[0], np.ceil(edges[0, 0] / max_frame_shift - 1e-6) * max_frame_shift)
        for stream, all_features in clip.raw_features.items():
            rows = np.concatenate([np.arange(*ends) for ends in np.rint(edges / clip.frame_shifts[stream]).astype(int)])
            features = all_features.select_frames(rows[rows < len(all_features.frames)])
            if not np.any(
                clip.get_speech_probabilities(rows * clip.frame_shifts[stream], [stream]) > ACTIVITY_THRESHOLD
            ):
                continue
            is_video_subset = (
                extract_video and stream == "video" and 0 < len(features.frames) < len(all_features.frames)
            )
            if is_video_subset and (extracted := clip.extract_video_features(edges)):
                features = extracted.pad_or_truncate(len(features.frames))
            if features.confidence.any():
                raw_features[stream] = features
        return Segment(raw_features, edges)

    def drop_speechless_audio(self, clip: Clip) -> Segment:
        """Return the segment with its video alone if the audio holds no speech."""
        if len(self.raw_features) < 2:
            return self
        times = self.compute_frame_times(len(self.raw_features["audio"].frames), clip.frame_shifts["audio"])
        has_voice = clip.get_speech_probabilities(times, ["audio"]).max() > SPEECH_THRESHOLD
        return self if has_voice else self._replace(raw_features={"video": self.raw_features["video"]})

    def compute_frame_times(self, count: int, frame_shift: float) -> np.ndarray:
        """Return the time in the clip, in seconds, of each of the segment's first `count` frames."""
        elapsed = np.arange(count) * frame_shift
        output_starts = np.cumsum(np.r_[0, np.diff(self.intervals)[:-1, 0]])
        omitted_seconds = self.intervals[:, 0] - output_starts
        return elapsed + omitted_seconds[np.searchsorted(output_starts, elapsed + frame_shift / 2) - 1]

    def compute_features(self, system: System) -> TimedFeatures:
        features = system.apply_front_ends(self.raw_features)
        count = max((len(values.frames) for values in features.values()), default=0)
        return TimedFeatures(features, self.compute_frame_times(count, system.frame_shift))


def is_one_utterance(system: System, clip: Clip) -> bool:
    """Whether `clip` is no longer than the utterances that `system` decodes whole."""
    return clip.duration <= system.duration_range[1] + DURATION_TOLERANCE_SECONDS


def select_audio_if_clean(features: Mapping[StreamName, Features]) -> dict[StreamName, Features]:
    """Clean audio alone gives the best word times: the lips move before a word is audible, by a varying time."""
    is_clean = "audio" in features and np.median(features["audio"].confidence) >= CLEAN_AUDIO_CONFIDENCE
    return {"audio": features["audio"]} if is_clean else dict(features)


def concatenate_segments(system: System, clip: Clip, intervals: Iterable[TimeInterval]) -> TimedFeatures:
    """Concatenate the frames of `intervals`, each normalised alone. A stream that one lacks is marked missing there."""
    segments = [Segment.from_intervals(clip, [interval]).compute_features(system) for interval in intervals]
    features = {}
    for stream, template in dict(item for segment in segments for item in segment.features.items()).items():
        blank = Features(np.zeros_like(template.frames[:1]), np.zeros(1, np.float32))
        features[stream] = Features.concatenate(
            segment.features.get(stream) or blank.pad_or_truncate(len(segment.times)) for segment in segments
        )
    return TimedFeatures(features, np.concatenate([np.zeros(0), *(segment.times for segment in segments)]))
