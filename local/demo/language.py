"""The demo's words and sentences. Each line of words.txt is a part of speech, a word and its pronunciation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from demo.phones import SILENCE
from speechread.io.files import read_numbered_lines

_ROWS = [line.split() for _, line in read_numbered_lines(Path(__file__).with_name("words.txt"))]
LEXICON = {word: phones for _, word, *phones in _ROWS}
WORD_CLASSES = {word_class: [row[1] for row in _ROWS if row[0] == word_class] for word_class, *_ in _ROWS}
WORD_CLASSES["symbol"] = 2 * WORD_CLASSES["digit"] + WORD_CLASSES["letter"]

# A word in capitals stands for any word of that class, and a question mark makes it optional.
PATTERNS = [
    "SYMBOL SYMBOL SYMBOL SYMBOL SYMBOL SYMBOL? SYMBOL?",
    "LABEL LETTER DIGIT DIGIT SYMBOL SYMBOL?",
    "LETTER LETTER DIGIT DIGIT DIGIT LETTER?",
    "DETERMINER PERSON PAST DETERMINER ADJECTIVE? THING ADVERB?",
    "PRONOUN MODAL not? VERB DETERMINER ADJECTIVE THING",
    "please? VERB DETERMINER THING PREPOSITION the PLACE",
    "did DETERMINER PERSON VERB the THING ADVERB?",
    "where is DETERMINER ADJECTIVE ADJECTIVE? THING",
    "the THING PREPOSITION DETERMINER PLACE was very? ADJECTIVE",
    "who PAST the THING and DETERMINER THING",
]


def sample_sentence(rng: np.random.Generator) -> tuple[str, ...]:
    slots = PATTERNS[rng.integers(len(PATTERNS))].split()
    selected_slots = [slot.rstrip("?") for slot in slots if not slot.endswith("?") or rng.random() < 0.5]
    choices = [WORD_CLASSES[slot.lower()] if slot.isupper() else [slot] for slot in selected_slots]
    return tuple(words[rng.integers(len(words))] for words in choices)


def pronounce_words(
    words: Sequence[str], pause_probability: float, rng: np.random.Generator
) -> tuple[list[str], list[slice]]:
    """Return the phones of `words`, with silence at both ends and optionally between words, and each word's slice."""
    phones = [SILENCE, SILENCE]
    spans: list[slice] = []
    for word in words:
        if spans and rng.random() < pause_probability:
            phones.append(SILENCE)
        spans.append(slice(len(phones), len(phones) + len(LEXICON[word])))
        phones += LEXICON[word]
    return [*phones, SILENCE, SILENCE], spans


def format_ctm_line(recording: str, start: float, end: float, label: str) -> str:
    return f"{recording} 1 {start:.3f} {end - start:.3f} {label}"
