"""Comparing a clip's recognised sentences with its voice activity, and notes on the speech that they do not cover."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from speechread.errors import format_truncated_list
from speechread.features.vad import MIN_PHRASE_PAUSE_SECONDS, VAD_FRAME_SHIFT, find_speech_runs, split_at_pauses
from speechread.io.datadir import StreamName
from speechread.recognition.clip import Clip, TimeInterval
from speechread.recognition.transcript import Span, Transcript

WORD_MARGIN_SECONDS = 0.5  # the lips move, and the VAD's output spreads, this far around words
MIN_UNCOVERED_SECONDS = 0.5
MAX_NOTED_FRAGMENTS = 5
MIN_NOTED_SECONDS = {"audio": 0.5, "video": 1.0}  # lips also move in a breath between sentences


def find_video_only_intervals(clip: Clip, sentences: Sequence[Transcript]) -> list[TimeInterval]:
    """Return the intervals outside `sentences` in which the lips speak and the audio does not."""
    if len(clip.raw_features) < 2:
        return []
    voice_intervals = _find_uncovered_speech(clip, "audio", [])
    is_speech = np.zeros(len(clip.vad_times))
    for start, end in _find_uncovered_speech(clip, "video", [*voice_intervals, *map(_get_interval, sentences)]):
        is_speech[round(start / VAD_FRAME_SHIFT) : round(end / VAD_FRAME_SHIFT)] = 1
    return split_at_pauses(is_speech * clip.get_speech_probabilities(clip.vad_times, ["video"]))


def build_coverage_notes(clip: Clip, sentences: Sequence[Transcript], withdrawn: Sequence[Transcript]) -> list[str]:
    """Return notes on what the result's `sentences` lack, such as `withdrawn` fragments, and on words without audio."""
    notes = []
    if times := [f"{sentence.words[-1].end:.1f}" for sentence in sentences if not sentence.is_complete]:
        notes.append(f"the result is incomplete: the sentence is broken off at {format_truncated_list(times)} s")
    for fragment in withdrawn[:MAX_NOTED_FRAGMENTS]:
        notes.append(
            f"left out the incomplete sentence '{fragment.text}' at {_format_intervals([_get_interval(fragment)])}"
        )
    if intervals := list(map(_get_interval, withdrawn[MAX_NOTED_FRAGMENTS:])):
        notes.append(f"left out further incomplete sentences at {_format_intervals(intervals)}")
    if "audio" in clip.raw_features and (intervals := list(_find_words_without_audio(clip, sentences))):
        notes.append(f"there is no speech in the audio at {_format_intervals(intervals)}; using the video alone there")
    covered = list(map(_get_interval, [*sentences, *withdrawn]))
    for stream in clip.raw_features if covered else ():
        if intervals := _find_uncovered_speech(clip, stream, covered, MIN_NOTED_SECONDS[stream]):
            evidence = "a voice" if stream == "audio" else "lip movement"
            notes.append(f"no words were recognised for {evidence} at {_format_intervals(intervals)}")
            covered += intervals
    return [f"{clip.name}: {note}" for note in notes]


def _find_uncovered_speech(
    clip: Clip, stream: StreamName, covered: Iterable[TimeInterval], min_seconds: float = MIN_UNCOVERED_SECONDS
) -> list[TimeInterval]:
    """Return the intervals of speech in `stream` that are not near any of `covered`."""
    times = clip.vad_times
    probabilities = clip.get_speech_probabilities(times, [stream])
    for start, end in covered:
        probabilities[slice(*np.searchsorted(times, [start - WORD_MARGIN_SECONDS, end + WORD_MARGIN_SECONDS]))] = 0
    runs = find_speech_runs(probabilities, VAD_FRAME_SHIFT, MIN_PHRASE_PAUSE_SECONDS) * VAD_FRAME_SHIFT
    return [(start, end) for start, end in runs.tolist() if end - start >= min_seconds]


def _find_words_without_audio(clip: Clip, sentences: Sequence[Transcript]) -> Iterable[TimeInterval]:
    """Yield the intervals of consecutive words that were recognised without audio."""

    def has_audio(item: tuple[Transcript, Span]) -> bool:
        sentence, word = item
        return "audio" in sentence.streams and bool(clip.get_audio_confidences(np.array([word.start + word.end]) / 2))

    for is_audible, group in groupby(
        ((sentence, word) for sentence in sentences for word in sentence.words), has_audio
    ):
        if not is_audible:
            words = [word for _, word in group]
            yield words[0].start, words[-1].end


def _get_interval(sentence: Transcript) -> TimeInterval:
    return sentence.words[0].start, sentence.words[-1].end


def _format_intervals(intervals: Iterable[TimeInterval]) -> str:
    return f"{format_truncated_list([f'{start:.1f}-{end:.1f}' for start, end in intervals])} s"
