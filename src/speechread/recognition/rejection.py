"""Rejecting hypotheses without evidence of speech, and warnings about low confidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechread.decode.duration_range import MAX_UTTERANCE_SECONDS
from speechread.features.vad import PHRASE_MARGIN_SECONDS, VAD_FRAME_SHIFT
from speechread.model.calibration import CONFIDENCE_THRESHOLD
from speechread.model.system import System
from speechread.recognition.clip import Clip
from speechread.recognition.transcript import Span, Transcript

CERTAIN_SPEECH_PROBABILITY = 0.8
MIN_SPEECH_SECONDS = 0.5  # or half of the words' length if that is less
MIN_DURATION_FRACTION = 0.5  # of the shortest held-out utterance
MIN_CLIP_SECONDS = 0.25
MAX_LISTED_TIMES = 5  # in one note
LOW_CONFIDENCE_HINT = "the speech may be outside the grammar, or unlike the model's training data"


def has_confident_word(transcript: Transcript) -> bool:
    return any(word.confidence >= CONFIDENCE_THRESHOLD for word in transcript.words)


def has_speech_evidence(sentence: Transcript, clip: Clip) -> bool:
    """A grammar finds a sentence in anything. One without a confident word needs the VAD to detect speech."""
    margin = PHRASE_MARGIN_SECONDS  # words that fit badly are also timed badly
    times = np.arange(sentence.words[0].start - margin, sentence.words[-1].end + margin, VAD_FRAME_SHIFT)
    probabilities = np.max([clip.get_speech_probabilities(times, [stream]) for stream in sentence.streams], axis=0)
    speech_seconds = int(np.sum(probabilities > CERTAIN_SPEECH_PROBABILITY)) * VAD_FRAME_SHIFT
    word_seconds = sum(word.end - word.start for word in sentence.words)
    return has_confident_word(sentence) or speech_seconds >= min(MIN_SPEECH_SECONDS, word_seconds / 2)


def rescale_confidences(sentences: Sequence[Transcript]) -> list[Transcript]:
    """Much speech outside the grammar holds a sentence that fits by chance. So the odds of each word are multiplied by
    the fraction of the recording's sentences that have a confident word."""
    fraction = max(sum(map(has_confident_word, sentences)), 1) / max(len(sentences), 1)

    def rescale_word(word: Span) -> Span:
        correct_odds = fraction * word.confidence
        wrong_odds = 1 - word.confidence
        return replace(word, confidence=round(correct_odds / (correct_odds + wrong_odds), 4))

    return [replace(sentence, words=tuple(map(rescale_word, sentence.words))) for sentence in sentences]


def build_confidence_warnings(system: System, clip: Clip, sentences: Sequence[Transcript]) -> tuple[str, ...]:
    """Return a note on why there are no words, or on sentences without a confident word."""
    unconfident = [sentence for sentence in sentences if not has_confident_word(sentence)]
    if sentences and not unconfident:
        return ()
    if is_too_short(system, clip):
        unit = "a word" if system.isolated_words else "a sentence of the grammar"
        return (f"{clip.name}: {clip.duration:.2f} s is too short for {unit}",)
    if not sentences:
        return (f"{clip.name}: no speech detected",)
    if len(unconfident) == len(sentences):
        return (f"{clip.name}: no confident word; {LOW_CONFIDENCE_HINT}",)
    times = ", ".join(f"{sentence.words[0].start:.1f}" for sentence in unconfident[:MAX_LISTED_TIMES])
    times += ", ..." * (len(unconfident) > MAX_LISTED_TIMES)
    location = f"{len(unconfident)} of {len(sentences)} sentences (at {times} s)"
    return (f"{clip.name}: no confident word in {location}; {LOW_CONFIDENCE_HINT}",)


def is_too_short(system: System, clip: Clip) -> bool:
    """Whether `clip` is far shorter than any utterance that `system` expects."""
    shortest, longest = system.duration_range
    has_any_length = longest >= MAX_UTTERANCE_SECONDS
    if clip.duration < MIN_CLIP_SECONDS:
        return True
    return clip.has_speech() and not has_any_length and clip.duration < MIN_DURATION_FRACTION * shortest
