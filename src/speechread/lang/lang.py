"""The lang: words, phones and pronunciations, numbered as in a Kaldi lang directory."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import compress, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechread.errors import InputError, format_truncated_list
from speechread.io.files import read_text, write_lines, write_text
from speechread.io.text import fold_case, normalize_words

EPSILON = "<eps>"
BACKOFF_SYMBOL = "#0"
SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
UNKNOWN_WORD = "<unk>"
RESERVED_SYMBOLS = (EPSILON, BACKOFF_SYMBOL, SENTENCE_START, SENTENCE_END)
WORD_POSITION_SUFFIXES = ("_B", "_E", "_I", "_S")
LANG_FILE = "lang.json"
GRAMMAR_FILE = "G.fst"
LANG_OUTPUT_FILES = (LANG_FILE, "words.txt", "phones.txt")


@lru_cache(maxsize=1 << 16)
def normalize_word(word: str) -> str:
    """Return `word` in lower case and without surrounding punctuation. It stays one word: "X-ray" is not split."""
    tokens = normalize_words(word)
    return tokens[0] if len(tokens) == 1 and fold_case(word) not in RESERVED_SYMBOLS else fold_case(word)


class Pronunciation(NamedTuple):
    word: str
    phones: tuple[str, ...]  # without position suffixes
    probability: float = 1.0


StoredPronunciation = tuple[str, str, float]  # the same, with the phones joined by spaces


def deduplicate_pronunciations(lexicon: Iterable[Pronunciation]) -> list[Pronunciation]:
    """Return `lexicon` sorted and in lower case. Of entries that are then equal, the most probable is kept."""
    return list(map(Pronunciation._make, _deduplicate_entries(lexicon)))


def _deduplicate_entries[T: (str, tuple[str, ...])](
    entries: Iterable[tuple[str, T, float]],
) -> list[tuple[str, T, float]]:
    ordered = sorted((fold_case(word), phones, probability) for word, phones, probability in entries)
    return list({entry[:2]: entry for entry in ordered}.values())


def parse_pronunciation(entry: StoredPronunciation) -> Pronunciation:
    word, phones, probability = entry
    return Pronunciation(word, tuple(phones.split()), probability)


class Lang:
    """A lexicon with optional silence, and the ids of its words and phones. Id 0 is `<eps>` in each list.

    entries: the sorted lexicon as it is stored. It is parsed on demand, as most steps need few of its words.
    words, phones, base_phones: lists of names. `phones` have a position suffix, except for the optional silence.
    phone_to_base: int32 [phones]. is_word_start, is_word_end: bool [phones]. is_silence: bool [base phones].
    silence_id: the optional silence's id, both as a phone and as a base phone, or 0 if there is none.
    oov_id: the id of the word that replaces words outside the lexicon, or 0 if there is none.
    """

    def __init__(
        self,
        lexicon: Iterable[Pronunciation | StoredPronunciation],
        silence: str | None = "SIL",
        silence_prob: float = 0.5,
        silence_phones: Iterable[str] = (),
        oov: str | None = None,
    ) -> None:
        self.entries = _deduplicate_entries(
            (word, phones if isinstance(phones, str) else " ".join(phones), float(probability))
            for word, phones, probability in lexicon
        )
        self.silence_prob = silence_prob if silence else 0.0
        self.silence_id = 1 if silence else 0
        self.words = [EPSILON, *dict.fromkeys(map(itemgetter(0), self.entries))]
        self._word_ids = {word: index for index, word in enumerate(self.words) if index}
        self.oov_id = self.get_word_id(oov) if oov else 0
        if oov and not self.oov_id:
            raise InputError(f"the OOV word '{oov}' is not in the lexicon")

        special_phones = [EPSILON, silence] if silence else [EPSILON]
        lexicon_phones = sorted(set(" ".join(map(itemgetter(1), self.entries)).split()))
        self.base_phones = list(dict.fromkeys([*special_phones, *lexicon_phones]))
        silence_set = {silence, *silence_phones}
        self.is_silence = np.array([phone in silence_set for phone in self.base_phones])
        phone_suffix_pairs = [*product(special_phones, [""]), *product(lexicon_phones, WORD_POSITION_SUFFIXES)]
        self.phones = [phone + suffix for phone, suffix in phone_suffix_pairs]
        base_ids = {phone: index for index, phone in enumerate(self.base_phones)}
        self.phone_to_base = np.array([base_ids[phone] for phone, _ in phone_suffix_pairs], np.int32)
        self.is_word_start = np.array([suffix in ("_B", "_S") for _, suffix in phone_suffix_pairs])
        self.is_word_end = np.array([suffix in ("_E", "_S") for _, suffix in phone_suffix_pairs])
        self._phone_ids = {phone: index for index, phone in enumerate(self.phones)}
        self._pronunciations: dict[int, list[tuple[tuple[int, ...], float]]] = {0: []}

    @cached_property
    def lexicon(self) -> list[Pronunciation]:
        return list(map(parse_pronunciation, self.entries))

    def get_entries(self, word_id: int) -> list[Pronunciation]:
        """Return the part of `lexicon` that belongs to `word_id`."""
        start = bisect_left(self.entries, self.words[word_id], key=itemgetter(0))
        end = bisect_right(self.entries, self.words[word_id], key=itemgetter(0))
        return list(map(parse_pronunciation, self.entries[start:end]))

    def get_pronunciations(self, word_id: int) -> list[tuple[tuple[int, ...], float]]:
        """Return the (phone ids, log probability) pairs of `word_id`."""
        if word_id not in self._pronunciations:
            variants = []
            for _, phones, probability in self.get_entries(word_id):
                suffixes = ["_S"] if len(phones) == 1 else ["_B", *["_I"] * (len(phones) - 2), "_E"]
                phone_ids = (self._phone_ids[phone + suffix] for phone, suffix in zip(phones, suffixes, strict=True))
                variants.append((tuple(phone_ids), math.log(probability)))
            self._pronunciations[word_id] = variants
        return self._pronunciations[word_id]

    @property
    def pronunciations(self) -> list[list[tuple[tuple[int, ...], float]]]:
        """The result of `get_pronunciations` for each word id."""
        return list(map(self.get_pronunciations, range(len(self.words))))

    @property
    def boundary_phone(self) -> int:
        """The id after the last phone's. Its base phone is 0, so to its neighbours it is an utterance boundary."""
        return len(self.phones)

    @cached_property
    def _normalized_word_ids(self) -> dict[str, int]:
        punctuated = {normalize_word(word): word_id for word, word_id in self._word_ids.items() if not word.isalpha()}
        return punctuated | self._word_ids

    @property
    def _options(self) -> dict[str, Any]:
        """The constructor's arguments other than the lexicon."""
        return {
            "silence": self.base_phones[self.silence_id] if self.silence_id else None,
            "silence_prob": self.silence_prob,
            "silence_phones": list(compress(self.base_phones, self.is_silence)),
            "oov": self.words[self.oov_id] if self.oov_id else None,
        }

    def with_lexicon(self, lexicon: Iterable[Pronunciation], silence_prob: float) -> Lang:
        """Return a lang with `lexicon` and `silence_prob`, and with this one's silence phones and OOV word."""
        options: dict[str, Any] = {**self._options, "silence_prob": silence_prob}
        return Lang(lexicon, **options)

    @classmethod
    def from_lexicon(
        cls,
        lexicon: Mapping[str, Sequence[Sequence[str]]],
        silence: str | None = "SIL",
        silence_prob: float = 0.5,
        oov: str | None = None,
    ) -> Lang:
        """Build from `{"one": [["W", "AH", "N"]], ...}`. For whole-word models, give each word one unique phone."""
        entries = [Pronunciation(word, tuple(phones)) for word, variants in lexicon.items() for phones in variants]
        return cls(entries, silence, silence_prob, oov=oov)

    def get_word_id(self, word: str) -> int:
        """Return the id of `word`, ignoring letter case and surrounding punctuation; 0 if it is outside the lexicon."""
        ids = self._word_ids
        return ids.get(word) or ids.get(fold_case(word)) or self._normalized_word_ids.get(normalize_word(word), 0)

    def find_oov_words(self, words: Iterable[str]) -> list[str]:
        """Return the distinct `words` that are outside the lexicon, sorted."""
        return sorted(word for word in set(words) if not self.get_word_id(word))

    def get_word_ids(self, words: Sequence[str]) -> list[int]:
        """Return the ids of `words`. One outside the lexicon becomes the OOV word, or is an error if there is none."""
        ids = [self.get_word_id(word) or self.oov_id for word in words]
        if not all(ids):
            raise InputError(f"words outside the lexicon: {format_truncated_list(self.find_oov_words(words))}")
        return ids

    def to_json(self) -> dict[str, Any]:
        return self._options | {"lexicon": self.entries}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Lang:
        return cls(value["lexicon"], value["silence"], value["silence_prob"], value["silence_phones"], value["oov"])

    @classmethod
    def read(cls, directory: Path) -> Lang:
        """Read the lang.json of `directory`."""
        path = directory / LANG_FILE
        if not path.is_file():
            raise InputError(f"{directory}: not a lang directory, as it has no {LANG_FILE}; run prepare-lang first")
        try:
            return cls.from_json(json.loads(read_text(path)))
        except ValueError, KeyError, TypeError, AttributeError:
            raise InputError(f"{path}: damaged; run prepare-lang again") from None

    def write(self, directory: Path) -> None:
        """Write lang.json to `directory`, and the symbol tables, which only users and Kaldi's programs read."""
        tables = {"words.txt": [*self.words, BACKOFF_SYMBOL, SENTENCE_START, SENTENCE_END], "phones.txt": self.phones}
        for name, symbols in tables.items():
            write_lines(directory / name, (f"{symbol} {index}" for index, symbol in enumerate(symbols)))
        write_text(directory / LANG_FILE, json.dumps(self.to_json(), ensure_ascii=False))
