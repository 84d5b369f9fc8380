"""Isolated words in two passes: the first finds a clip's words, and the second recognises each one alone."""

import math
from collections.abc import Sequence

from speechread.decode.av_sync import AvSyncDecision
from speechread.decode.confidence import Hypothesis, compute_isolated_word_posteriors
from speechread.decode.decoder import Decoder
from speechread.features.speaker_stats import SpeakerStats
from speechread.io.datadir import STREAM_NAMES
from speechread.recognition.clip import Clip, TimeInterval
from speechread.recognition.segments import Segment, is_one_utterance, select_audio_if_clean
from speechread.recognition.synchronization import find_clip_offset
from speechread.recognition.transcript import RecognizedSentence, Span, Transcript
from speechread.recognition.word_segmentation import WordSegmenter
from speechread.search.scored_utterance import ScoredUtterance

MIN_MATCH_EVIDENCE = -1.5  # the log-likelihood ratio of a match to a dub, below which it is a dub
GROSS_ERROR_PROBABILITY = 0.05  # that a stream's posteriors say nothing about the word


class WordRecognizer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._system = decoder.system
        self._segmenter = WordSegmenter(decoder.system)

    def synchronize(self, clip: Clip) -> Clip:
        """Return `clip` with its offset corrected."""
        return clip.delay_video(find_clip_offset(self._system, clip))

    def recognize(
        self, clip: Clip, n_best: int, intervals: Sequence[TimeInterval] | None = None
    ) -> list[RecognizedSentence]:
        """Return the words in `intervals` of `clip`, by default in all of it, each as a sentence."""
        segments = [Segment.from_clip(clip)]
        if intervals or not is_one_utterance(self._system, clip):
            segments = self._segmenter.find_segments(clip, intervals or clip.find_speech_intervals())
        searches = self._decoder.create_searches()
        speaker = SpeakerStats.from_features(segment.raw_features for segment in segments)
        utterances = [self._decoder.score_raw_features(segment.raw_features, searches, speaker) for segment in segments]
        match_evidence = self._compute_match_evidence(utterances)
        results = (
            self._recognize_word(*pair, match_evidence, n_best) for pair in zip(segments, utterances, strict=True)
        )
        return list(filter(None, results))

    def _compute_match_evidence(self, utterances: Sequence[ScoredUtterance]) -> float:
        """Return the log-likelihood ratio of both streams showing the same words, to their being independent."""
        evidence = 0.0
        for utterance in utterances:
            if len(utterance.features) == 2:
                streams = map(utterance.select_stream, STREAM_NAMES)
                audio, video = (compute_isolated_word_posteriors(self._decoder, stream)[1:] for stream in streams)
                evidence += math.log(
                    GROSS_ERROR_PROBABILITY + (1 - GROSS_ERROR_PROBABILITY) * len(audio) * audio @ video
                )
        return evidence

    def _recognize_word(
        self, segment: Segment, utterance: ScoredUtterance, match_evidence: float, n_best: int
    ) -> RecognizedSentence | None:
        """A word's confidence is its posterior, calibrated by the tuned temperature, and lower in a possible dub."""
        is_dubbed = match_evidence < MIN_MATCH_EVIDENCE and len(utterance.features) == 2
        if is_dubbed and len(select_audio_if_clean(segment.raw_features)) == 1:  # in noise, the audio may be at fault
            utterance = utterance.select_stream("audio")
        if not (hypothesis := Hypothesis.from_utterance(self._decoder, utterance)):
            return None
        confidence = float(hypothesis.posteriors[0])
        if len(utterance.features) == 2:
            confidence *= math.exp(min(match_evidence, 0))
        start, end = segment.intervals[0].round(4).tolist()
        word = Span(self._decoder.get_words(hypothesis.path)[0], start, end, round(confidence, 4))
        alternatives = hypothesis.list_alternatives(self._decoder, utterance, n_best)
        transcript = Transcript((word,), alternatives=alternatives, streams=tuple(utterance.features))
        return RecognizedSentence(transcript, AvSyncDecision(is_video_accepted=not is_dubbed))
