"""A clip that has been read: each stream's raw features, and where it holds speech."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from speechread.decode.av_sync import delay_features
from speechread.decode.first_pass import CLEAN_AUDIO_CONFIDENCE
from speechread.errors import InputError
from speechread.features.extractors import MIN_AUDIO_CONFIDENCE, Extractor, Signal
from speechread.features.transforms import Features
from speechread.features.vad import SPEECH_THRESHOLD, VAD_FRAME_SHIFT, find_speech_runs, split_at_pauses
from speechread.features.video.crops import MouthCrops
from speechread.io.datadir import StreamName

MAX_SHORT_CLIP_SECONDS = 5.0
MAX_GATE_HOLD_SECONDS = 0.5  # a recording with a longer pause of room noise has no noise gate
MIN_DROPOUT_SECONDS = 0.7  # with a gate, which also closes between words while the lips still move

TimeInterval = tuple[float, float]  # seconds


@dataclass
class Clip:
    """The streams that could be read, and the reason why each of the others is missing."""

    name: str
    duration: float = 0.0
    raw_features: dict[StreamName, Features] = field(default_factory=dict)
    frame_shifts: dict[StreamName, float] = field(default_factory=dict)
    vad_probabilities: dict[StreamName, np.ndarray] = field(default_factory=dict)  # each on its stream's own clock
    missing_streams: dict[StreamName, str] = field(default_factory=dict)
    audio: tuple[np.ndarray, int] | None = None  # samples and their rate
    crops: MouthCrops | None = None
    colour_crops: MouthCrops | None = None  # if the extractor requires colour
    video_extractor: Extractor | None = None
    has_silent_stream: bool = False  # a stream is present but shows no speech
    offset: float = 0.0  # seconds by which the video has been delayed
    has_explicit_offset: bool = False
    notes: tuple[str, ...] = ()

    def has_speech(self) -> bool:
        return bool(self.raw_features)

    def get_signal(self, stream: StreamName) -> Signal:
        """Return the input of the extractor of `stream`: samples or mouth crops."""
        return (self.colour_crops or self.crops) if stream == "video" else self.audio and self.audio[0]

    def select_stream(self, stream: StreamName) -> Clip:
        return replace(self, raw_features={stream: self.raw_features[stream]})

    @property
    def needs_offset(self) -> bool:
        return len(self.raw_features) == 2 and not self.has_explicit_offset

    @property
    def is_short(self) -> bool:
        return self.duration <= MAX_SHORT_CLIP_SECONDS

    @property
    def whole_interval(self) -> TimeInterval:
        """It extends past the end, so that rounding loses no frame."""
        return 0.0, self.duration + 1

    @property
    def vad_times(self) -> np.ndarray:
        return np.arange(0, self.duration, VAD_FRAME_SHIFT)

    def delay_video(self, offset: float) -> Clip:
        """Return a copy whose video is `offset` seconds later. Its times are then on the audio clock."""
        if not offset or "video" not in self.raw_features:
            return self
        video = self.raw_features["video"]
        frame_shift = self.frame_shifts["video"]
        end = len(video.frames) * frame_shift + offset
        if offset >= self.duration or not video.confidence[max(round(-offset / frame_shift), 0) :].any():
            raise InputError(f"{self.name}: with an offset of {offset:g} s, the mouth is never in view")
        video = delay_features(video, offset, frame_shift, max(round(end / frame_shift), 1))
        grey, colour = (item and replace(item, times=item.times + offset) for item in (self.crops, self.colour_crops))
        is_lost_speech = (
            self.get_speech_probabilities(np.arange(0, -offset, VAD_FRAME_SHIFT), ["video"]) > SPEECH_THRESHOLD
        )
        notes = self.notes
        if is_lost_speech.sum() * VAD_FRAME_SHIFT >= MIN_DROPOUT_SECONDS:
            notes += (
                f"{self.name}: the lips speak in the first {-offset:g} s of the video, which the offset leaves out",
            )
        return replace(
            self,
            duration=max(self.duration, end),
            raw_features={**self.raw_features, "video": video},
            crops=grey,
            colour_crops=colour,
            offset=self.offset + offset,
            notes=notes,
        )

    def mask_dropouts(self) -> Clip:
        """Return a copy whose audio has the confidence 0 where it is digital silence while the lips speak."""
        if len(self.raw_features) < 2:
            return self
        times = self.vad_times
        is_absent = self._is_audio_absent(times)
        is_room_noise = ~is_absent & (self.get_speech_probabilities(times, ["audio"]) <= SPEECH_THRESHOLD)
        room_noise_seconds = np.diff(find_speech_runs(is_room_noise, VAD_FRAME_SHIFT)).max(initial=0) * VAD_FRAME_SHIFT
        min_seconds = MIN_DROPOUT_SECONDS if room_noise_seconds < MAX_GATE_HOLD_SECONDS else 0
        audio = self.raw_features["audio"]
        confidence = audio.confidence.copy()
        probabilities = self.get_speech_probabilities(times, ["video"]) * is_absent
        for start, end in find_speech_runs(probabilities, VAD_FRAME_SHIFT) * VAD_FRAME_SHIFT:
            if end - start >= min_seconds:
                confidence[slice(*(round(time / self.frame_shifts["audio"]) for time in (start, end)))] = 0
        return replace(self, raw_features={**self.raw_features, "audio": audio._replace(confidence=confidence)})

    def get_audio_confidences(self, times: np.ndarray) -> np.ndarray:
        """Return the audio features' confidence at each of `times`, which is 0 where there is no audio."""
        return _sample_frames(self.raw_features["audio"].confidence, self.frame_shifts["audio"], times)

    def get_speech_probabilities(self, times: np.ndarray, streams: Collection[StreamName]) -> np.ndarray:
        """Return the VAD's output for `streams` at each of `times`. The video counts only where there is no audio."""
        if "audio" not in streams:
            return _sample_frames(self.vad_probabilities["video"], VAD_FRAME_SHIFT, times - self.offset)
        audio = _sample_frames(self.vad_probabilities["audio"], VAD_FRAME_SHIFT, times)
        if "video" not in streams:
            return audio
        return np.maximum(audio, self.get_speech_probabilities(times, ["video"]) * self._is_audio_absent(times))

    def is_audio_clean(self, times: np.ndarray) -> bool:
        """Whether there is audio, and its speech at `times` is well above the noise."""
        if "audio" not in self.raw_features:
            return False
        weights = self.get_speech_probabilities(times, ["audio"]) + 1e-9
        return bool(self.get_audio_confidences(times) @ weights >= CLEAN_AUDIO_CONFIDENCE * weights.sum())

    def find_search_intervals(self) -> list[TimeInterval]:
        """Return the intervals to search for connected words: a short clip whole, a long one without long pauses."""
        return [self.whole_interval] if self.is_short else self.find_speech_intervals()

    def find_speech_intervals(self) -> list[TimeInterval]:
        """Return the intervals between pauses. In noise, which can hide speech, the lips must pause as well."""
        times = self.vad_times
        probabilities = self.get_speech_probabilities(times, self.raw_features)
        if len(self.raw_features) == 2 and not self.is_audio_clean(times):
            probabilities = np.maximum(probabilities, self.get_speech_probabilities(times, ["video"]))
        return split_at_pauses(probabilities)

    def extract_video_features(self, intervals: np.ndarray) -> Features | None:
        """Extract features from the concatenated `intervals` [count, 2] of the crops, normalised alone."""
        crops = self.get_signal("video")
        parts = []
        assert self.video_extractor is not None
        for (start, end), output_start in zip(intervals, np.cumsum(np.r_[0, np.diff(intervals)[:, 0]]), strict=False):
            rows = np.arange(*np.searchsorted(crops.times, [start - 1e-6, end - 1e-6]))
            parts.append((rows, crops.times[rows] - start + output_start))
        rows, times = map(np.concatenate, zip(*parts, strict=True))
        return self.video_extractor.extract_features(replace(crops.select_frames(rows), times=times))

    def normalize_video_over(self, intervals: Sequence[TimeInterval]) -> Clip:
        """Return a copy whose video features in `intervals` are normalised without the pauses between them."""
        if "video" not in self.raw_features or not intervals:
            return self
        video = self.raw_features["video"]
        edges = np.rint(np.array(intervals) / self.frame_shifts["video"]).astype(int).clip(0, len(video.frames))
        rows = np.concatenate([np.arange(start, end) for start, end in edges])
        if len(rows) == len(video.frames):
            return self
        frames = video.frames.copy()
        if extracted := self.extract_video_features(edges * self.frame_shifts["video"]):
            frames[rows] = extracted.pad_or_truncate(len(rows)).frames
        return replace(self, raw_features={**self.raw_features, "video": video._replace(frames=frames)})

    def _is_audio_absent(self, times: np.ndarray) -> np.ndarray:
        return self.get_audio_confidences(times) <= MIN_AUDIO_CONFIDENCE


def _sample_frames(values: np.ndarray, frame_shift: float, times: np.ndarray) -> np.ndarray:
    """Return the nearest of `values` [frames] to each of `times`, and 0 outside them."""
    indexes = np.rint(times / frame_shift).astype(int)
    return values.take(indexes, mode="clip") * ((indexes >= 0) & (indexes < len(values)))
