"""Confusion matrices of words, phones and visemes, from the alignment of each hypothesis with its reference."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import kaldialign
import numpy as np

from speechread.evaluate.decode_directory import TranscriptPairs, WordSequence
from speechread.lang.lang import LANG_FILE, Lang, Pronunciation, normalize_word

GAP_LABEL = "∅"
OTHER_LABEL = "(other)"
MAX_MATRIX_LABELS = 60
# ARPAbet's phones, grouped by the place of articulation, or for vowels by the shape of the mouth.
VISEME_CLASSES = "p b m, f v, th dh, t d n l, s z, sh zh ch jh, k g ng hh, r er, w uw uh, ao ow oy, aa ah ax aw ay"
VISEME_CLASSES += ", ae eh ey, iy ih y"
_PHONE_TO_VISEME = {phone: "/".join(group.split()) for group in VISEME_CLASSES.split(",") for phone in group.split()}

UnitLexicon = Mapping[str, WordSequence]  # each word's units. A word that it lacks is a unit itself.
ConfusionCounts = Counter[tuple[str, str]]  # (reference, hypothesis)


def build_unit_lexicons(lexicon: Iterable[Pronunciation]) -> dict[str, UnitLexicon]:
    """Return unit lexicons for words and, if `lexicon` allows, phones and visemes, by likeliest pronunciation."""
    phones: dict[str, WordSequence] = {}
    for entry in sorted(lexicon, key=lambda entry: (-entry.probability, -len(entry.phones), entry.phones)):
        phones.setdefault(normalize_word(entry.word), entry.phones)
    used_phones = {phone for units in phones.values() for phone in units}
    visemes = {phone: _PHONE_TO_VISEME.get(phone.lower().rstrip("012"), phone) for phone in used_phones}
    lexicons: dict[str, UnitLexicon] = {"words": {}} | ({"phones": phones} if phones else {})
    if sum(viseme != phone for phone, viseme in visemes.items()) > 0.8 * len(used_phones):  # ARPAbet, and a few noises
        lexicons["visemes"] = {word: tuple(visemes[phone] for phone in units) for word, units in phones.items()}
    return lexicons


def read_run_lexicon(work_directory: Path) -> list[Pronunciation]:
    """Return the lexicon of a recipe's run. It is empty for whole-word models."""
    lang_directory = work_directory / "data" / "lang"
    return Lang.read(lang_directory).lexicon if (lang_directory / LANG_FILE).is_file() else []


def count_confusions(decodes: Iterable[TranscriptPairs], unit_lexicon: UnitLexicon) -> ConfusionCounts:
    sentences = Counter(pair for decode in decodes for pair in zip(decode.references, decode.hypotheses, strict=True))
    counts: ConfusionCounts = Counter()
    for pair, count in sentences.items():
        reference, hypothesis = ([unit for word in words for unit in unit_lexicon.get(word, (word,))] for words in pair)
        is_correct = reference == hypothesis
        for units in (
            zip(reference, reference, strict=True) if is_correct else kaldialign.align(reference, hypothesis, GAP_LABEL)
        ):
            counts[units] += count
    return counts


class ConfusionMatrix(NamedTuple):
    labels: list[str]
    counts: np.ndarray  # int [reference, hypothesis]

    @staticmethod
    def from_counts(confusions: ConfusionCounts, max_labels: int = MAX_MATRIX_LABELS) -> ConfusionMatrix:
        """The `max_labels` units with the most errors get a row and a column each, and the rest share one."""
        errors: Counter[str] = Counter()
        for (reference, hypothesis), count in sorted(confusions.items()):
            for unit in (reference, hypothesis):
                errors[unit] += count * (reference != hypothesis)
        units = [unit for unit, _ in errors.most_common() if unit != GAP_LABEL]
        labels = sorted(units[:max_labels]) + [OTHER_LABEL] * (len(units) > max_labels)
        labels += [GAP_LABEL] * (GAP_LABEL in errors)
        index = dict.fromkeys(units, max_labels) | {label: position for position, label in enumerate(labels)}
        counts = np.zeros((len(labels), len(labels)), int)
        for (reference, hypothesis), count in confusions.items():
            counts[index[reference], index[hypothesis]] += count
        return ConfusionMatrix(labels, counts)

    @property
    def row_fractions(self) -> np.ndarray:
        """Each count as a fraction of its row."""
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
