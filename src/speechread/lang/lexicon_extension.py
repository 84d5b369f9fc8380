"""Words outside a model's lexicon: the readings of tokens such as numbers, and pronunciations in the model's phones."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from speechread.errors import InputError, format_truncated_list
from speechread.io.text import MARKER_PATTERN, SHORT_PARENTHESIS, fold_case, normalize_words, remove_sentence_markers
from speechread.lang import english
from speechread.lang.alignment_graph import Reading
from speechread.lang.english_readings import list_readings
from speechread.lang.lang import Lang, Pronunciation, normalize_word, parse_pronunciation
from speechread.lang.lexicon import NOISE_MARKER, split_graphemes

LEXICON_SAMPLE_SIZE = 200
LEXICON_TYPE_THRESHOLD = 0.8  # the fraction of a lexicon's words or phones that determines its type
PHONE_INVENTORY_WORD = "<phones>"


class Token(NamedTuple):
    """A word of a transcript as it is written, and the word sequences that may be spoken for it."""

    text: str
    readings: Sequence[Reading]  # the first is empty if the token may be a note

    def select_readings(self, lang: Lang) -> Sequence[Reading]:
        """Return the readings whose words `lang` has, or else the first."""
        return [reading for reading in self.readings if not lang.find_oov_words(reading)] or self.readings[:1]


class LexiconExtender:
    """Extends the lexicon of `lang` if its phones are ARPAbet or graphemes. Any other lexicon gets no new words."""

    def __init__(self, lang: Lang) -> None:
        self.lang = lang
        sample = map(parse_pronunciation, lang.entries[:: len(lang.entries) // LEXICON_SAMPLE_SIZE + 1])
        self._sample = [entry for entry in sample if not NOISE_MARKER.fullmatch(entry.word)]

    def tokenize(self, text: str | Sequence[str]) -> list[Token]:
        """Return the tokens of `text`, which is split at white space unless it is a list of them.

        Punctuation that stands alone joins a neighbour. A marker such as [noise] is a token only if the lexicon has it.
        """
        pairs = _split_text(text) if isinstance(text, str) else [(word, False) for word in text]
        pairs = [pair for pair in pairs if not MARKER_PATTERN.match(pair[0]) or self.lang.get_word_id(pair[0])]
        texts = [word for word, _ in pairs]
        tokens: list[Token] = []
        prefix = ""
        for previous, (current, may_be_note), following in zip(["", *texts], pairs, [*texts[1:], ""], strict=False):
            if readings := self._list_readings(current, previous, following):
                tokens.append(Token(prefix + current, [(), *readings] if may_be_note else readings))
                prefix = ""
            elif tokens and not prefix and unicodedata.category((current or " ")[0]) not in ("Ps", "Pi"):
                tokens[-1] = tokens[-1]._replace(text=f"{tokens[-1].text} {current}")
            else:
                prefix += f"{current} "
        return tokens

    def normalize_transcript(self, text: str) -> list[str]:
        """Return the words of each token's usual reading. For a number, one that the lexicon covers is preferred."""
        words: list[str] = []
        for token in self.tokenize(text):
            has_digits = any(map(str.isdigit, token.text))
            words += (token.select_readings(self.lang) if has_digits else token.readings)[0]
        return words

    def _list_readings(self, token: str, previous: str, following: str) -> list[Reading]:
        """Only an English model gets readings other than the written words, and none for a number that it has."""
        words = tuple(normalize_words(token))
        entry = fold_case(token).strip('.,;:!?"')
        literal = [(entry,)] if len(words) > 1 and self.lang.get_word_id(entry) else []  # such as "x-ray"
        is_known_number = len(words) == 1 and words[0] == entry and not entry.isalpha() and self.lang.get_word_id(entry)
        if MARKER_PATTERN.match(token) or is_known_number or not self._is_english:
            return [*literal, words] if words else []
        return literal + list_readings(token, previous, following, self._is_known_word)

    def _is_known_word(self, word: str) -> bool:
        return bool(self.lang.get_word_id(word)) or english.is_in_cmudict(normalize_word(word))

    def build_lang(self, words: Iterable[str], overrides: Sequence[Pronunciation] = ()) -> tuple[Lang, list[str]]:
        """Return a small lang for `words` with the same phones, and the words whose pronunciations are from G2P.

        Entries in `overrides` replace all other pronunciations of their words.
        """
        lang = self.lang
        words = set(words)
        overridden_words = {entry.word for entry in overrides}
        new_words = sorted({normalize_word(word) for word in lang.find_oov_words(words)} - overridden_words)
        lexicon = [Pronunciation(word, phones) for word in new_words for phones in self._generate_pronunciations(word)]
        spellings = {*map(fold_case, words), *map(normalize_word, words)}
        lexicon += [self._map_to_model_phones(entry) for entry in overrides if entry.word in spellings]
        retained_words = {lang.words[word_id] for word_id in (*map(lang.get_word_id, words), lang.oov_id)}
        retained_words -= overridden_words & spellings
        lexicon += [entry for word in retained_words for entry in lang.get_entries(lang.get_word_id(word))]
        # A lang numbers only the phones of its lexicon, so one entry lists them all.
        lexicon.append(Pronunciation(PHONE_INVENTORY_WORD, tuple(lang.base_phones[1 + lang.silence_id :])))
        extended = lang.with_lexicon(lexicon, lang.silence_prob)
        added_words = [word for word in new_words if extended.get_word_id(word) and not self._is_graphemic]
        return extended, [word for word in added_words if not english.is_in_cmudict(word) and not word.isdigit()]

    def _generate_pronunciations(self, word: str) -> list[english.PhoneSequence]:
        if NOISE_MARKER.fullmatch(word):
            return []
        if self._is_graphemic:
            letters = tuple(letter for letter in split_graphemes(word) if letter in self.lang.base_phones)
            return [letters] if letters and not any(map(str.isdigit, set(word) - set(letters))) else []
        phone_map = self.arpabet_to_model_phone
        variants = english.get_english_pronunciations(word) if phone_map else []
        mapped_variants = (tuple(phone_map[phone] for phone in phones if phone in phone_map) for phones in variants)
        return list(filter(None, mapped_variants))

    def _map_to_model_phones(self, entry: Pronunciation) -> Pronunciation:
        phones = tuple(
            phone if phone in self.lang.base_phones else self.arpabet_to_model_phone.get(normalize_phone(phone), phone)
            for phone in entry.phones
        )
        if unknown_phones := sorted(set(phones) - set(self.lang.base_phones)):
            names = format_truncated_list(unknown_phones)
            raise InputError(f"the lexicon's '{entry.word}' has phones that the model lacks: {names}")
        return entry._replace(phones=phones)

    @cached_property
    def _is_graphemic(self) -> bool:
        spelled_count = sum(entry.phones == split_graphemes(entry.word) for entry in self._sample)
        return spelled_count > LEXICON_TYPE_THRESHOLD * len(self._sample)

    @cached_property
    def _is_english(self) -> bool:
        if self.arpabet_to_model_phone:
            return True
        english_count = sum(english.is_in_cmudict(entry.word) for entry in self._sample)
        return english_count >= LEXICON_TYPE_THRESHOLD * len(self._sample)

    @cached_property
    def arpabet_to_model_phone(self) -> dict[str, str]:
        """The model's phone for each ARPAbet phone, or else a substitute. Empty if the model has another phone set."""
        phones = list(compress(self.lang.base_phones, ~self.lang.is_silence))[1:]
        phones.sort(key=lambda phone: phone.endswith("1"))  # so that primary stress overwrites a vowel's other forms
        model_phones = {normalize_phone(phone): phone for phone in phones}
        arpabet_count = len(model_phones.keys() & english.PHONE_SUBSTITUTES.keys())
        if self._is_graphemic or arpabet_count < LEXICON_TYPE_THRESHOLD * len(model_phones):
            return {}
        phone_map = {}
        for phone, substitutes in english.PHONE_SUBSTITUTES.items():
            if candidates := [candidate for candidate in (phone, *substitutes) if candidate in model_phones]:
                phone_map[phone] = model_phones[candidates[0]]
        return phone_map


def _split_text(text: str) -> list[tuple[str, bool]]:
    """Split `text` at white space. Also return whether each part is in a SHORT_PARENTHESIS."""
    matches = re.finditer(rf"({SHORT_PARENTHESIS.pattern})\S*|\S+", remove_sentence_markers(text))
    return [(part, bool(match[1])) for match in matches for part in match[0].split()]


def normalize_phone(phone: str) -> str:
    """Return `phone` in upper case and without its stress digit."""
    return phone.upper().rstrip("012")
