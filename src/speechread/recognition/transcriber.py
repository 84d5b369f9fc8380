"""From a clip to a transcript, in which all speech in either stream ends as words or as a note."""

import heapq
from collections.abc import Sequence
from dataclasses import replace

from speechread.decode.decoder import Decoder
from speechread.decode.duration_range import MAX_UTTERANCE_SECONDS
from speechread.model.system import System, get_stream_mode
from speechread.recognition.clip import Clip
from speechread.recognition.coverage import build_coverage_notes, find_video_only_intervals
from speechread.recognition.rejection import (
    MIN_SPEECH_SECONDS,
    build_confidence_warnings,
    has_confident_word,
    has_speech_evidence,
    rescale_confidences,
)
from speechread.recognition.sentence_recognition import SentenceRecognizer
from speechread.recognition.synchronization import add_sync_results
from speechread.recognition.transcript import RecognizedSentence, Transcript
from speechread.recognition.word_recognition import WordRecognizer


class Transcriber:
    def __init__(self, system: System) -> None:
        self.system = system
        decoder = Decoder(system, get_stream_mode(system.front_ends))
        self._recognizer = WordRecognizer(decoder) if system.isolated_words else SentenceRecognizer(decoder)

    def transcribe(self, clip: Clip, n_best: int) -> Transcript:
        clip = self._recognizer.synchronize(clip).mask_dropouts()
        sentences = self._recognize_sentences(clip, n_best)
        retained: list[RecognizedSentence] = []
        withdrawn = []
        for sentence in sentences:
            is_last = sentence is sentences[-1]
            if self._is_retained(sentence.transcript, is_last, is_last and not retained):
                retained.append(sentence)
            else:
                withdrawn.append(sentence.transcript)
        transcripts = rescale_confidences([sentence.transcript for sentence in retained])
        transcript = _join_sentences(transcripts, n_best)
        if retained:
            transcript = add_sync_results(transcript, clip, retained)
        elif withdrawn:
            transcript = replace(transcript, is_complete=False)
        notes = build_coverage_notes(clip, transcripts, withdrawn)
        warnings = build_confidence_warnings(self.system, clip, transcripts or withdrawn)
        return replace(transcript, notes=(*transcript.notes, *notes, *warnings))

    def _recognize_sentences(self, clip: Clip, n_best: int) -> list[RecognizedSentence]:
        """Lips that move while the audio is quiet may only be chewing, so their sentences must be confident."""
        sentences = self._recognizer.recognize(clip, n_best)
        if not self.system.isolated_words:
            sentences = [sentence for sentence in sentences if has_speech_evidence(sentence.transcript, clip)]
        is_dubbed = sentences and not any(sync.is_video_accepted for _, sync in sentences)
        if not is_dubbed and (intervals := find_video_only_intervals(clip, [item.transcript for item in sentences])):
            candidates = self._recognizer.recognize(clip.select_stream("video"), n_best, intervals)
            sentences += [
                item for item in candidates if item.transcript.is_complete and has_confident_word(item.transcript)
            ]
        return sorted(sentences, key=lambda sentence: sentence.transcript.words[0].start)

    def _is_retained(self, sentence: Transcript, is_last: bool, is_only: bool) -> bool:
        """A speaker who breaks off and starts again withdraws the fragment, unless it may hold whole commands: with a
        loop in the grammar, a sentence can have any length."""
        if sentence.is_complete:
            return True
        if has_confident_word(sentence):
            return is_last or self.system.duration_range[1] >= MAX_UTTERANCE_SECONDS
        return is_only and sum(word.end - word.start for word in sentence.words) >= MIN_SPEECH_SECONDS


def _join_sentences(sentences: Sequence[Transcript], n_best: int) -> Transcript:
    alternatives = [("", 1.0)] if sentences else []
    for sentence in sentences:
        best, *others = (
            (f"{text} {continuation}".strip(), p * q)
            for text, p in alternatives
            for continuation, q in sentence.alternatives
        )
        alternatives = [best, *heapq.nlargest(n_best - 1, others, key=lambda string: string[1])]
    return Transcript(
        tuple(word for sentence in sentences for word in sentence.words),
        tuple(phone for sentence in sentences for phone in sentence.phones),
        alternatives=tuple(alternatives),
        is_complete=all(sentence.is_complete for sentence in sentences),
    )
