"""Counting errors, as Kaldi's compute-wer does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import kaldialign

from speechread.lang.lang import normalize_word


@dataclass(frozen=True)
class ErrorCounts:
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0
    word_count: int = 0  # in the reference

    @property
    def errors(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def wer(self) -> float:
        """In percent. A reference with no words counts as one word, so that the rate is finite."""
        return 100 * self.errors / max(self.word_count, 1)

    def __add__(self, other: ErrorCounts) -> ErrorCounts:
        return ErrorCounts(
            self.insertions + other.insertions,
            self.deletions + other.deletions,
            self.substitutions + other.substitutions,
            self.word_count + other.word_count,
        )

    def __str__(self) -> str:
        edits = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"{self.wer:.2f} [ {self.errors} / {self.word_count}, {edits} ]"


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    """Return the minimal edits from `reference` to `hypothesis`. Total them with `sum(counts, ErrorCounts())`."""
    if tuple(reference) == tuple(hypothesis):
        return ErrorCounts(word_count=len(reference))
    if not reference:
        return ErrorCounts(insertions=len(hypothesis))
    edits = kaldialign.edit_distance(reference, hypothesis)
    return ErrorCounts(edits["ins"], edits["del"], edits["sub"], len(reference))


def count_word_errors(reference: Iterable[str], hypothesis: Iterable[str]) -> int:
    """Return the edit distance of `hypothesis` from `reference` as `score` counts it: ignoring case and punctuation."""
    return count_errors(tuple(map(normalize_word, reference)), tuple(map(normalize_word, hypothesis))).errors
