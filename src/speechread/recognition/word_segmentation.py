"""Finding the words of a clip that is longer than one, for a model of isolated words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from speechread.features.transforms import Features, Trim
from speechread.features.transforms import Stretch as StretchFrames
from speechread.features.vad import (
    VAD_FRAME_SHIFT,
    compute_activity_probabilities,
    compute_audio_activity,
    find_speech_runs,
)
from speechread.features.video.lip_images import LipImages
from speechread.io.datadir import StreamName
from speechread.model.system import System
from speechread.recognition.clip import Clip, TimeInterval
from speechread.recognition.segments import Segment
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.isolated_words import build_isolated_word_graph
from speechread.search.scored_utterance import ScoredUtterance
from speechread.search.search_graph import SearchGraph
from speechread.search.unit_graph import UnitGraph, add_restart_arcs

WORD_MARGIN_SECONDS = 0.04  # of pause on each side of a word
MAX_INTRAWORD_PAUSE_SECONDS = 0.25
# In units of lm_weight; tried in turn while some word is far too long.
INSERTION_PENALTY_SCHEDULE = (1.0, 0.4, 0.15, 0.0)
SEGMENTATION_BEAM = 1e4


class WordSegmenter:
    def __init__(self, system: System) -> None:
        self.system = system

    def find_segments(self, clip: Clip, phrases: Sequence[TimeInterval]) -> list[Segment]:
        """Return a segment for each word in the intervals `phrases`."""
        segments = (self.extract_segment(clip, *interval) for interval in self._find_word_candidates(clip, phrases))
        return [segment for segment in segments if segment.raw_features]

    def extract_segment(self, clip: Clip, start: float, end: float) -> Segment:
        extracted = ((stream, self._extract_features(clip, stream, start, end)) for stream in clip.raw_features)
        raw_features = {stream: features for stream, features in extracted if features}
        return Segment(raw_features, np.array([[start, end]]))

    def find_word_intervals(self, clip: Clip, graph: UnitGraph) -> list[TimeInterval]:
        """Return the word intervals of the best path through `graph`, or none if no path fits."""
        stream = next(iter(clip.raw_features))
        speech_runs = _find_speech_runs(clip)
        raw_features = self._extract_features(clip, stream, 0, clip.duration, is_single_word=False)
        intervals = self._search_word_intervals(raw_features or clip.raw_features[stream], stream, graph)
        return [_trim_to_speech(interval, speech_runs) or interval for interval in intervals]

    def _find_word_candidates(self, clip: Clip, phrases: Sequence[TimeInterval]) -> Iterator[TimeInterval]:
        """Split at long pauses, and split an interval that is too long for one word by decoding a word loop."""
        stream = next(iter(clip.raw_features))
        speech_runs = _find_speech_runs(clip)
        min_duration, max_duration = self.system.duration_range
        word_loop = add_restart_arcs(build_isolated_word_graph(self.system.lang))
        lm_weight = self.system.get_decoding_config(stream).search.lm_weight
        if stream == "audio" and len(speech_runs):
            pauses = speech_runs[1:, 0] - speech_runs[:-1, 1]
            groups = np.split(speech_runs, np.flatnonzero(pauses > MAX_INTRAWORD_PAUSE_SECONDS) + 1)
            spans = [
                (max(group[0, 0] - WORD_MARGIN_SECONDS, 0), min(group[-1, 1] + WORD_MARGIN_SECONDS, clip.duration))
                for group in groups
            ]
            overlaps = ((max(span[0], phrase[0]), min(span[1], phrase[1])) for span in spans for phrase in phrases)
            phrases = [(start, end) for start, end in overlaps if start < end]
        for start, end in phrases:
            word_intervals = [(0.0, end - start)]
            if end - start > max_duration and (
                raw_features := self._extract_features(clip, stream, start, end, is_single_word=False)
            ):
                for penalty in INSERTION_PENALTY_SCHEDULE:
                    intervals = self._search_word_intervals(raw_features, stream, word_loop, penalty * lm_weight)
                    word_intervals = intervals or word_intervals
                    if np.diff(word_intervals).max() < 2 * max_duration:
                        break
            for word_start, word_end in word_intervals:
                interval = _trim_to_speech((start + word_start, start + word_end), speech_runs)
                if interval and interval[1] - interval[0] > max(min_duration / 2, 2.5 * WORD_MARGIN_SECONDS):
                    yield interval

    def _search_word_intervals(
        self, raw_features: Features, stream: StreamName, graph: UnitGraph, penalty: float = 0.0
    ) -> list[TimeInterval]:
        """Return the intervals of the words on the best path, or none if no path fits."""
        am = self.system.get_acoustic_model(stream)
        front_end = self.system.front_ends[stream]
        # The energy is normalised as in training, but no frame is removed.
        transforms = (Trim(np.inf) if isinstance(transform, Trim) else transform for transform in front_end.transforms)
        unstretched = tuple(transform for transform in transforms if not isinstance(transform, StretchFrames))
        features = replace(front_end, transforms=unstretched)(raw_features)
        search = BeamSearch(SearchGraph.build(am, graph))
        scores = {stream: am.score_frames(stream, features.frames)}
        utterance = ScoredUtterance({stream: features}, scores, {stream: search})
        settings = SearchSettings(SEGMENTATION_BEAM, insertion_penalty=penalty)
        path = search.find_best_path(utterance.combine_scores(), settings)
        spans = Alignment.from_path(path, graph, am.topology).get_word_spans() if path and path.reached_final else []
        return [(start * front_end.frame_shift, end * front_end.frame_shift) for start, end in spans]

    def _extract_features(
        self, clip: Clip, stream: StreamName, start: float, end: float, is_single_word: bool = True
    ) -> Features | None:
        """Extract from the interval alone, as for a training token: tracking, means and the SNR are re-estimated."""
        extractor = self.system.front_ends[stream].source.extractor
        assert extractor is not None
        if stream == "audio":
            assert clip.audio is not None
            samples, rate = clip.audio
            return extractor.extract_features(samples[round(start * rate) : round(end * rate)])
        if isinstance(extractor, LipImages) and not is_single_word:
            extractor = replace(extractor, tracking=False)  # over several words it would drift
        return replace(clip, video_extractor=extractor).extract_video_features(np.array([[start, end]]))


def _find_speech_runs(clip: Clip) -> np.ndarray:
    """Return the [runs, 2] times of speech in the audio, or the whole clip if there is no audio."""
    if "audio" not in clip.raw_features or clip.audio is None:
        return np.array([[0.0, clip.duration]])
    probabilities = compute_activity_probabilities(compute_audio_activity(*clip.audio), VAD_FRAME_SHIFT)
    frames = find_speech_runs(probabilities, VAD_FRAME_SHIFT)
    return (frames + 1) * VAD_FRAME_SHIFT  # the centres of the frames


def _trim_to_speech(interval: TimeInterval, speech_runs: np.ndarray) -> TimeInterval | None:
    start, end = interval
    margin = WORD_MARGIN_SECONDS
    runs = speech_runs[(speech_runs[:, 1] > start + margin) & (speech_runs[:, 0] < end - margin)]
    if not len(runs):
        return None
    return float(max(start, runs[0, 0] - margin)), float(min(end, runs[-1, 1] + margin))
