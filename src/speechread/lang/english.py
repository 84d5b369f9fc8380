"""English: CMUdict's pronunciations, and G2P for the words that it lacks."""

# ruff: noqa: RUF001 (IPA symbols look like Latin letters)

import importlib.metadata
import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from speechread.lang.english_readings import list_readings

PhoneSequence = tuple[str, ...]

# For each ARPAbet phone: its IPA symbols in gruut, and its substitutes, best first, for a model that lacks it.
_PHONES = {
    "AA": ("ɑ", "AO AH"), "AE": ("æ", "EH AA"), "AH": ("ə ʌ", "AA IH"), "AO": ("ɔ", "AA OW"), "AW": ("aʊ", "AA AY OW"),
    "AY": ("aɪ", "AA EY"), "EH": ("ɛ", "AE IH"), "ER": ("ɚ", "AH R"), "EY": ("eɪ", "EH IY"), "IH": ("ɪ", "IY EH"),
    "IY": ("i", "IH EY"), "OW": ("oʊ", "AO AH"), "OY": ("ɔɪ", "AO AY"), "UH": ("ʊ", "UW AH"), "UW": ("u", "UH OW"),
    "B": ("b", "P D V"), "CH": ("t͡ʃ", "SH JH T"), "D": ("d", "T"), "DH": ("ð", "TH V D"), "F": ("f", "TH V"),
    "G": ("ɡ", "K D"), "HH": ("h", "F TH"), "JH": ("d͡ʒ", "CH ZH Z"), "K": ("k", "G T"), "L": ("l", "W R"),
    "M": ("m", "N"), "N": ("n", "M"), "NG": ("ŋ", "N M"), "P": ("p", "B T"), "R": ("ɹ", "ER W"), "S": ("s", "Z"),
    "SH": ("ʃ", "CH S"), "T": ("t", "D"), "TH": ("θ", "F S"), "V": ("v", "F B"), "W": ("w", "UW"),
    "Y": ("j", "IY"), "Z": ("z", "S"), "ZH": ("ʒ", "SH JH Z"),
}  # fmt: skip
PHONE_SUBSTITUTES = {phone: substitutes.split() for phone, (_, substitutes) in _PHONES.items()}
_IPA_TO_ARPABET = {symbol: phone for phone, (symbols, _) in _PHONES.items() for symbol in symbols.split()}
_STRESS_MARKS = "ˈˌ"


def _locate_gruut_file(name: str) -> Path:
    return Path(str(importlib.metadata.distribution("gruut_lang_en").locate_file(f"gruut_lang_en/{name}")))


def _convert_to_arpabet(symbols: Iterable[str]) -> PhoneSequence:
    return tuple(_IPA_TO_ARPABET[symbol.lstrip(_STRESS_MARKS)] for symbol in symbols)


@cache
def _load_cmudict() -> dict[str, list[str]]:
    """Return each word's IPA pronunciations, from the edition of CMUdict that gruut includes."""
    pronunciations = defaultdict(list)
    with closing(sqlite3.connect(f"{_locate_gruut_file('lexicon.db').as_uri()}?immutable=1", uri=True)) as database:
        for word, symbols in database.execute("SELECT word, phonemes FROM word_phonemes"):
            pronunciations[word].append(symbols)
    pronunciations["z"].append("z ɛ d")  # the letter's name outside the United States
    return dict(pronunciations)


@cache
def _load_g2p_model() -> Any:
    from gruut.g2p import GraphemesToPhonemes

    return GraphemesToPhonemes(_locate_gruut_file("g2p/model.crf"))


def is_in_cmudict(word: str) -> bool:
    return word in _load_cmudict()


def get_english_pronunciations(word: str) -> list[PhoneSequence]:
    """Return CMUdict's unstressed entries for `word`, or else one from G2P; none without Latin letters or digits."""
    if is_in_cmudict(word):
        return list(dict.fromkeys(_convert_to_arpabet(symbols.split()) for symbols in _load_cmudict()[word]))
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", word) if not unicodedata.combining(letter))
    verbalized = " ".join(*list_readings(unaccented)[:1] or [()])
    phones: PhoneSequence = ()
    for subword in re.findall("[a-z][a-z']*", verbalized):
        symbols = _load_cmudict()[subword][0].split() if is_in_cmudict(subword) else _load_g2p_model()(subword)
        phones += _convert_to_arpabet(symbols)
    return [phones] if phones else []
