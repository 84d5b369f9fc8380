"""Dividing timed words into subtitle cues that are balanced, follow the sentences and stay long enough to be read."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from speechread.recognition.transcript import Span

MAX_LINE_CHARACTERS = 42
MAX_CUE_SECONDS = 7.0
MIN_CUE_SECONDS = 1.0
MAX_CHARACTERS_PER_SECOND = 20.0
MAX_CUE_PAUSE_SECONDS = 1.0
SENTENCE_PAUSE_SECONDS = 0.6  # a pause this long divides cues as a full stop does
MAX_UNSPOKEN_WORDS = 3  # a longer run of unspoken words is left out
_PUNCTUATION_STRENGTHS = dict.fromkeys(".!?…。", 1.0) | dict.fromkeys(",;:\N{EM DASH}", 0.6)


class Cue(NamedTuple):
    start: float
    end: float
    words: Sequence[Span]

    @property
    def lines(self) -> list[str]:
        return _wrap_words(self.words)


def build_cues(words: Sequence[Span], duration: float, max_line_count: int = 2) -> list[Cue]:
    """Return the cues of `words`. One that is too short to read is extended into pauses, up to `duration` seconds."""
    groups = [[word for unit in group for word in unit] for group in _divide_units(_group_units(words), max_line_count)]
    times = [[word for word in group if word.is_spoken] for group in groups]
    cues: list[Cue] = []
    for group, spoken, following in zip(groups, times, [*times[1:], None], strict=False):
        seconds = _compute_reading_seconds(group)
        end = max(spoken[-1].end, min(spoken[0].start + seconds, following[0].start if following else duration))
        cues.append(Cue(min(spoken[0].start, max(end - seconds, cues[-1].end if cues else 0.0)), end, group))
    return cues


def _group_units(words: Sequence[Span]) -> list[list[Span]]:
    """Return each spoken word with the short runs of unspoken words in its sentence, so that each unit has a time."""
    runs = [list(run) for _, run in groupby(words, lambda word: word.is_spoken)]
    units: list[list[Span]] = []
    pending: list[Span] = []
    for word in (word for run in runs if run[0].is_spoken or len(run) <= MAX_UNSPOKEN_WORDS for word in run):
        if word.is_spoken:
            units.append([*pending, word])
            pending = []
        elif units and not pending and _get_punctuation_strength(units[-1][-1]) < 1:
            units[-1].append(word)
        else:
            pending.append(word)
    return [*units[:-1], units[-1] + pending] if units else []


def _divide_units(units: Sequence[list[Span]], max_line_count: int) -> list[Sequence[list[Span]]]:
    """Return the division of `units` with the least total cost, by dynamic programming.

    A cue costs more if it is long, which balances them, if it ends inside a phrase or continues past a sentence's end,
    and if the next cue follows before it can be read.
    """
    spoken = [next(word for word in unit if word.is_spoken) for unit in units]
    next_starts = [*(word.start for word in spoken[1:]), math.inf]
    pauses = [start - word.end for word, start in zip(spoken, next_starts, strict=False)]
    strengths = [
        max(_get_punctuation_strength(unit[-1]), min(pause / SENTENCE_PAUSE_SECONDS, 1))
        for unit, pause in zip(units, pauses, strict=True)
    ]
    best = [(0.0, 0)]  # for each prefix of units, its cost and the start of its last cue
    for last in range(len(units)):
        candidates = []
        words: list[Span] = []
        for first in range(last, -1, -1):
            words = units[first] + words
            lines = _wrap_words(words)
            is_too_long = len(lines) > max_line_count or max(map(len, lines)) > MAX_LINE_CHARACTERS
            is_too_slow = spoken[last].end - spoken[first].start > MAX_CUE_SECONDS
            if first < last and (is_too_long or is_too_slow or pauses[first] > MAX_CUE_PAUSE_SECONDS):
                break
            fullness = sum(map(len, lines)) / (max_line_count * MAX_LINE_CHARACTERS)
            shortfall = max(1 - (next_starts[last] - spoken[first].start) / _compute_reading_seconds(words), 0)
            boundary_cost = 2 * (1 - strengths[last]) + strengths[first:last].count(1)
            candidates.append((best[first][0] + 0.5 + fullness**2 + boundary_cost + 5 * shortfall, first))
        best.append(min(candidates))
    boundaries = [len(units)]
    while boundaries[-1]:
        boundaries.append(best[boundaries[-1]][1])
    return [units[start:end] for start, end in pairwise(reversed(boundaries))]


def _wrap_words(words: Sequence[Span]) -> list[str]:
    """Return `words` as one line if they fit, or else as the two lines that are nearest in length."""
    text = " ".join(word.text for word in words)
    if len(text) <= MAX_LINE_CHARACTERS or " " not in text:
        return [text]
    middle = len(text) // 2
    spaces = [index for index in (text.rfind(" ", 0, middle), text.find(" ", middle)) if index >= 0]
    index = min(spaces, key=lambda index: max(index, len(text) - 1 - index))
    return [text[:index], text[index + 1 :]]


def _get_punctuation_strength(word: Span) -> float:
    """Return how strongly the end of `word` divides the text, from 0 to 1. A full stop after a title does not."""
    text = word.text.rstrip("\"')»\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}")
    is_abbreviation = text in ("Mr.", "Mrs.", "Ms.", "Dr.", "St.") or (
        text[-2:-1].isupper() and text[-3:-2] in ("", ".")
    )
    return 0.0 if is_abbreviation else _PUNCTUATION_STRENGTHS.get(text[-1:], 0.0)


def _compute_reading_seconds(words: Sequence[Span]) -> float:
    return max(MIN_CUE_SECONDS, len(" ".join(word.text for word in words)) / MAX_CHARACTERS_PER_SECOND)
