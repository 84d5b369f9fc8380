"""Connected words in two passes: the first finds a clip's sentences, and the second recognises each one alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from speechread.decode.confidence import AlignmentScorer, Hypothesis
from speechread.decode.decoder import Decoder, ScoreCache
from speechread.decode.first_pass import FirstPass, Phrase
from speechread.decode.fmllr import OnlineFmllr
from speechread.decode.mean_adaptation import FirstPassUtterance, iter_adapted_speakers
from speechread.features.speaker_stats import SpeakerStats
from speechread.features.vad import SPEECH_THRESHOLD, VAD_FRAME_SHIFT, VAD_SPREAD_SECONDS, find_speech_runs
from speechread.model.calibration import CONFIDENCE_THRESHOLD, compute_confidences
from speechread.model.system import get_stream_mode
from speechread.recognition.clip import Clip, TimeInterval
from speechread.recognition.forced_alignment import build_timed_transcript
from speechread.recognition.rejection import is_too_short
from speechread.recognition.segments import Segment, is_one_utterance, select_audio_if_clean
from speechread.recognition.synchronization import find_clip_offset
from speechread.recognition.transcript import RecognizedSentence
from speechread.search.alignment import Alignment
from speechread.search.scored_utterance import ScoredUtterance

UNRELIABLE_CONFIDENCE_SCALE = 0.45  # so that the word is never confident
# Where a recording is cut off, a path can pass through the missing word, one frame per state, for less than the cost of
# a break. The phones of a last word that is really spoken are longer than this on average.
MIN_FINAL_PHONE_SECONDS = 0.035
WINDOW_SECONDS = 30.0  # searched at once, which bounds the memory
SENTENCE_MARGIN_SECONDS = 0.8  # of pause on each side of a sentence
PAUSE_TOLERANCE_SECONDS = 0.3  # a pause is shortened only if it exceeds `Thresholds.max_pause` by this much
MAX_FLUENT_PAUSE_SECONDS = 1.0  # `max_pause` is fitted only for a graph with break arcs

SegmentScorer = Callable[[Segment, SpeakerStats], ScoredUtterance]


class _Sentence(NamedTuple):
    """A sentence of the first pass. Its alignment extends to the middle of the pause on each side."""

    word_ids: tuple[int, ...]
    word_times: np.ndarray  # [words, 2]: start and end in seconds
    is_complete: bool
    alignment: Alignment
    frame_times: np.ndarray


class SentenceRecognizer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._system = decoder.system
        self._first_pass = FirstPass(decoder)
        self._alignment_scorer = AlignmentScorer(decoder.system)

    def synchronize(self, clip: Clip) -> Clip:
        """Return `clip` with its offset corrected. A single sentence is left to the second pass."""
        if clip.is_short or is_one_utterance(self._system, clip):
            return clip
        return clip.delay_video(find_clip_offset(self._system, clip))

    def recognize(
        self, clip: Clip, n_best: int, intervals: Sequence[TimeInterval] | None = None
    ) -> list[RecognizedSentence]:
        """Return the sentences in `intervals` of `clip`, by default in all of it. It is taken to hold one speaker."""
        searches = self._decoder.create_searches()
        is_utterance = intervals is None and is_one_utterance(self._system, clip)
        is_whole = is_utterance or (intervals is None and clip.is_short)
        cache: ScoreCache | None = {} if is_whole else None  # both passes then score the same frames

        def score_segment(segment: Segment, speaker: SpeakerStats) -> ScoredUtterance:
            return self._decoder.score_raw_features(segment.raw_features, searches, speaker, cache)

        if is_utterance and not self._first_pass.has_break_arcs:  # there is nothing to segment
            segment = Segment.from_clip(clip).drop_speechless_audio(clip)
            speaker = self._decoder.estimate_speaker_stats([segment.raw_features], searches)
            return list(filter(None, [self._run_second_pass(clip, segment, None, speaker, score_segment, n_best)]))

        is_partial = intervals is not None
        intervals = [clip.whole_interval] if is_whole else intervals or clip.find_speech_intervals()
        clip = clip.normalize_video_over(intervals)
        phrases = (Segment.from_intervals(clip, [interval], extract_video=False) for interval in intervals)
        fmllr = OnlineFmllr(self._system, SpeakerStats.from_features(phrase.raw_features for phrase in phrases))
        sentences = list(self._run_first_pass(clip, intervals, fmllr, score_segment))
        segments = list(self._cut_segments(clip, sentences, is_whole, is_partial))
        speaker = SpeakerStats.from_features(segment.raw_features for segment in segments)
        speakers: Iterator[SpeakerStats] = repeat(speaker)
        if self._decoder.needs_first_pass:
            aligned = [self._get_first_pass_utterance(clip, sentence) for sentence in sentences]
            speakers = iter_adapted_speakers(self._system, fmllr.update_transforms(), aligned)
        results = (
            self._run_second_pass(clip, segment, sentence, speaker, score_segment, n_best, sentence is sentences[-1])
            for segment, sentence, speaker in zip(segments, sentences, speakers, strict=False)
            if segment.raw_features
        )
        return list(filter(None, results))

    def _run_first_pass(
        self, clip: Clip, intervals: Sequence[TimeInterval], fmllr: OnlineFmllr, score_segment: SegmentScorer
    ) -> Iterator[_Sentence]:
        """Search `intervals` a window at a time. A sentence that the window may have cut starts the next one."""
        min_count = 1
        while intervals:
            durations = np.diff(intervals).cumsum()
            count = max(int(np.searchsorted(durations, WINDOW_SECONDS)), min_count)
            sentences = self._search_window(clip, intervals[:count], fmllr, score_segment)
            remaining_intervals = intervals[count:]
            if remaining_intervals and sentences and self._first_pass.has_break_arcs:
                if len(sentences) > 1:
                    time = float(sentences.pop().frame_times[0])
                    remaining_intervals = [(max(start, time), end) for start, end in intervals if end > time]
                elif not sentences[0].is_complete and durations[count] < 2 * WINDOW_SECONDS:
                    min_count = count + 1  # a grammar with a loop has filled the window with one sentence
                    continue
            yield from sentences
            intervals = remaining_intervals
            min_count = 1

    def _search_window(
        self, clip: Clip, intervals: Sequence[TimeInterval], fmllr: OnlineFmllr, score_segment: SegmentScorer
    ) -> list[_Sentence]:
        segments = [Segment.from_intervals(clip, [interval], extract_video=False) for interval in intervals]
        segments = [segment for segment in segments if segment.raw_features]
        phrases = []
        phrase_times = []
        for segment in segments:
            raw_features = segment.raw_features
            utterance = score_segment(segment, fmllr.speaker)
            utterance = self._first_pass.select_streams(raw_features, utterance, fmllr.speaker, clip.needs_offset)
            phrase_times.append(segment.compute_frame_times(utterance.frame_count, self._system.frame_shift))
            phrases.append(Phrase(utterance, clip.get_speech_probabilities(phrase_times[-1], raw_features)))
        if not phrases or not (result := self._first_pass.find_sentences(phrases, clip.is_short)):
            return []
        alignment, sentences = result
        if self._decoder.needs_first_pass and not fmllr.is_full:
            phrase_labels = np.split(alignment.labels, np.cumsum(list(map(len, phrase_times))))
            for segment, labels in zip(segments, phrase_labels, strict=False):
                fmllr.add_utterance(segment.raw_features, Alignment(labels).mark_start())

        times = np.concatenate(phrase_times)
        midpoints = ((left.word_spans[-1, 1] + right.word_spans[0, 0]) // 2 for left, right in pairwise(sentences))
        return [
            _Sentence(
                word_ids,
                times[spans - [0, 1]] + [0, self._system.frame_shift],
                is_complete,
                Alignment(alignment.labels[start:end]).mark_start(),
                times[start:end],
            )
            for (word_ids, spans, is_complete), (start, end) in zip(
                sentences, pairwise([0, *midpoints, len(times)]), strict=False
            )
        ]

    def _get_first_pass_utterance(self, clip: Clip, sentence: _Sentence) -> FirstPassUtterance | None:
        """Return the raw features that the alignment of `sentence` covers, with that alignment."""
        frame_shift = self._system.frame_shift
        times = sentence.frame_times
        intervals = _subtract_intervals(times[0], times[-1] + frame_shift, _find_gaps(times, frame_shift))
        segment = Segment.from_intervals(clip, intervals, extract_video=False)
        labels = sentence.alignment.labels[times > segment.intervals[0, 0] - frame_shift / 2]  # from a video frame
        return (segment.raw_features, Alignment(labels).mark_start()) if segment.raw_features else None

    def _cut_segments(
        self, clip: Clip, sentences: Sequence[_Sentence], is_whole: bool, is_partial: bool
    ) -> Iterator[Segment]:
        """Yield each sentence's segment, with margins and pauses like those of the utterances of training.

        `is_partial` says that the first pass left out other sentences, not only pauses, so no margin may reach them.
        """
        frame_shift = self._system.frame_shift
        max_pause = self._system.thresholds.max_pause if self._first_pass.has_break_arcs else MAX_FLUENT_PAUSE_SECONDS
        for sentence in sentences:
            pauses = _find_pauses(clip, sentence.word_times)
            cuts = pauses[np.diff(pauses)[:, 0] > max_pause + PAUSE_TOLERANCE_SECONDS] + [max_pause / 2, -max_pause / 2]
            start = max(sentence.word_times[0, 0] - SENTENCE_MARGIN_SECONDS, sentence.frame_times[0])
            end = min(sentence.word_times[-1, 1] + SENTENCE_MARGIN_SECONDS, sentence.frame_times[-1] + frame_shift)
            if is_whole and len(sentences) == 1:
                start, end = clip.whole_interval
            gaps = _find_gaps(sentence.frame_times, frame_shift)
            if not is_partial:
                gaps = gaps[(gaps[:, 0] > sentence.word_times[0, 0]) & (gaps[:, 1] < sentence.word_times[-1, 1])]
            intervals = _subtract_intervals(start, end, np.r_[cuts, gaps])
            yield Segment.from_intervals(clip, intervals).drop_speechless_audio(clip)

    def _run_second_pass(
        self,
        clip: Clip,
        segment: Segment,
        sentence: _Sentence | None,
        speaker: SpeakerStats,
        score_segment: SegmentScorer,
        n_best: int,
        is_last: bool = True,
    ) -> RecognizedSentence | None:
        """Recognise `segment` as `decode` does, unless the first pass found its `sentence` to be broken off."""
        decoder = self._decoder
        system = self._system.adapt_to_speaker(speaker)
        utterance = score_segment(segment, speaker)
        utterance, sync = decoder.synchronize_streams(segment.raw_features, utterance, speaker, clip.needs_offset)
        times = segment.compute_frame_times(utterance.frame_count, system.frame_shift)
        search_input = utterance
        if may_break := sentence is not None and not sentence.is_complete:
            probabilities = clip.get_speech_probabilities(times, segment.raw_features)
            search_input = self._first_pass.allow_break(Phrase(utterance, probabilities))
        if not (hypothesis := Hypothesis.from_utterance(decoder, search_input)):
            return None
        path = hypothesis.path
        alignment = Alignment.from_path(path, search_input.search.hclg.graph, system.am.topology)
        alignment_scores = self._alignment_scorer.score_alignment(system.combine_scores(utterance), alignment)
        features = self._alignment_scorer.compute_confidence_features(alignment_scores, hypothesis.posteriors)
        weights = system.get_calibration(get_stream_mode(utterance.features)).recognition_weights
        has_short_ending = bool(sentence and is_last and self._has_short_ending(sentence.alignment, alignment))
        is_fused_in_clean_audio = len(select_audio_if_clean(utterance.features)) < len(utterance.features)
        if is_fused_in_clean_audio and sentence and sentence.word_ids == path.word_ids:
            alignment = sentence.alignment  # timed by the audio alone
            times = sentence.frame_times
        is_complete = not may_break or self._first_pass.split_path(path)[1][-1].is_complete
        scales = np.ones(len(features))
        if has_short_ending:
            scales[-1] = UNRELIABLE_CONFIDENCE_SCALE
        if not is_complete:  # the break may be inside the last word, and a short clip may lack its beginning too
            scales[0 if is_too_short(system, clip) else -1 :] = UNRELIABLE_CONFIDENCE_SCALE
        if system.has_early_fusion and not sync.is_video_accepted:  # any word may have come from the video
            scales[:] = UNRELIABLE_CONFIDENCE_SCALE
        confidences = (scales * compute_confidences(features, weights)).round(4).tolist()
        if has_short_ending and max(confidences) >= CONFIDENCE_THRESHOLD:  # else any of the words may be misaligned
            is_complete = False
        words = decoder.get_words(path)
        transcript = replace(
            build_timed_transcript(system, alignment, times, words, confidences),
            alternatives=hypothesis.list_alternatives(decoder, search_input, n_best),
            streams=tuple(segment.raw_features if system.has_early_fusion else utterance.features),
            is_complete=is_complete,
        )
        return RecognizedSentence(transcript, sync)

    def _has_short_ending(self, *alignments: Alignment) -> bool:
        """Whether a sentence can be broken off, and its last word in any of `alignments` is too short to be spoken."""
        for alignment in alignments if self._first_pass.has_break_arcs else ():
            for start, end in alignment.get_word_spans()[-1:]:
                (phone_count,) = np.diff(np.searchsorted(alignment.get_phone_segments().starts, [start, end]))
                if (end - start) * self._system.frame_shift <= MIN_FINAL_PHONE_SECONDS * phone_count:
                    return True
        return False


def _find_gaps(frame_times: np.ndarray, frame_shift: float) -> np.ndarray:
    """Return [gaps, 2], the start and end of each interval that `frame_times` [frames] skip."""
    indexes = np.flatnonzero(np.diff(frame_times) > 1.5 * frame_shift)
    return np.c_[frame_times[indexes] + frame_shift, frame_times[indexes + 1]]


def _subtract_intervals(start: float, end: float, removed: np.ndarray) -> list[TimeInterval]:
    """Return the parts of the time from `start` to `end` outside `removed` [intervals, 2], which may overlap."""
    removed = removed[removed[:, 0].argsort()]
    starts = np.maximum.accumulate(np.r_[start, removed[:, 1]]).tolist()
    ends = np.minimum(np.r_[removed[:, 0], end], end).tolist()
    return [(part_start, part_end) for part_start, part_end in zip(starts, ends, strict=True) if part_start < part_end]


def _find_pauses(clip: Clip, word_times: np.ndarray) -> np.ndarray:
    """Return the [pauses, 2] times of the pauses inside a sentence. In clean audio the VAD's are more exact."""
    times = np.arange(word_times[0, 0], word_times[-1, 1], VAD_FRAME_SHIFT)
    if not clip.is_audio_clean(times):
        return word_times.ravel()[1:-1].reshape(-1, 2)
    probabilities = clip.get_speech_probabilities(times, clip.raw_features)
    for start, end in np.searchsorted(times, word_times):
        if probabilities[start:end].max(initial=0) <= SPEECH_THRESHOLD:  # the VAD has missed this word
            probabilities[start:end] = 1
    runs = find_speech_runs(probabilities, VAD_FRAME_SHIFT)
    return times[runs.ravel()[1:-1].reshape(-1, 2)] + [-VAD_SPREAD_SECONDS, VAD_SPREAD_SECONDS]
