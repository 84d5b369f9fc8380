"""Tokens keep their spelling, and have the readings that speakers use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.lang import english
from speechread.lang.english_readings import MAX_READINGS
from speechread.lang.lang import Lang, Pronunciation
from speechread.lang.lexicon_extension import LexiconExtender

ENGLISH = LexiconExtender(Lang([Pronunciation("<phones>", tuple(english.PHONE_SUBSTITUTES))]))


def can_be_read_as(tokens, words):
    if not tokens:
        return not words
    readings = (reading for reading in tokens[0].readings if list(reading) == words[: len(reading)])
    return any(can_be_read_as(tokens[1:], words[len(reading) :]) for reading in readings)


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("1905", "nineteen oh five|one thousand nine hundred five|nineteen hundred and five"),
        ("2024", "twenty twenty four|two thousand and twenty four"),
        ("$1.5 million", "one point five million dollars|one and a half million dollars"),
        ("£3bn", "three billion pounds"),
        ("$5. B is", "five dollars b is"),
        ("1-800-555-1234", "one eight oh oh five five five one two three four"),
        ("150-250", "one fifty to two fifty"),
        ("the 1,000th of 1,000s", "the one thousandth of thousands"),
        ("$2.50", "two fifty|two dollars and fifty cents"),
        ("$0.99", "ninety nine cents"),
        ("a $100 bill", "a one hundred dollar bill"),
        ("5€", "five euros"),
        ("10:05", "ten oh five|five past ten"),
        ("3:00", "three o'clock|three"),
        ("14:45", "fourteen forty five|quarter to three"),
        ("7:30pm", "seven thirty p m"),
        (".5", "point five"),
        ("0.05", "zero point zero five|point oh five"),
        ("2½ or 3/4", "two and a half or three quarters"),
        ("\N{MINUS SIGN}3°C", "minus three degrees celsius|negative three degrees"),
        ("10\N{EN DASH}20%", "ten to twenty percent"),
        ("R&D + 1", "r and d plus one"),
        ("May 21st", "may twenty first|may the twenty first"),
        ("5 Jan. 1984", "the fifth of january nineteen eighty four"),
        ("3/4/2024", "march fourth twenty twenty four|the third of april twenty twenty four"),
        ("the NHS, NASA, PDFs", "the n h s nasa p d f's"),
        ("the U.S.A. or US", "the u s a or u s"),
        ("Dr. Lee, 221B Baker St.", "doctor lee two twenty one b baker street"),
        ("No. 5", "number five"),
        ("ann_1@bbc.co.uk", "ann underscore one at b b c dot co dot u k"),
        ("5km at 1 mph", "five kilometers at one mile per hour"),
        ("don\N{RIGHT SINGLE QUOTATION MARK}t co\N{SOFT HYPHEN}operate", "don't cooperate"),
    ],
)
def test_tokens_have_the_usual_readings(text, readings):
    tokens = ENGLISH.tokenize(text)
    assert [token.text for token in tokens] == text.split()
    assert [reading for reading in readings.split("|") if not can_be_read_as(tokens, reading.split())] == []


@pytest.mark.parametrize("text", ["No, I was in it.", "IT WAS FOR US ALL"])
def test_ordinary_words_have_one_reading(text):
    assert [len(token.readings) for token in ENGLISH.tokenize(text)] == [1] * 5


def test_slash_between_words_is_not_spoken():
    assert ENGLISH.normalize_transcript("this / that") == ["this", "that"]


def test_punctuation_joins_a_neighbour_and_unknown_markers_are_dropped():
    tokens = ENGLISH.tokenize("... so « yes » — [noise] no !")
    assert [token.text for token in tokens] == ["... so", "« yes » —", "no !"]
    extender = LexiconExtender(Lang.from_lexicon({"[noise]": [["N"]], "x-ray": [["X"]]}))
    assert extender.normalize_transcript("[noise] X-ray.") == ["[noise]", "x-ray"]


@given(st.lists(st.text("0123456789$£.,:/-%°½'@kmsthéA", min_size=1, max_size=9), max_size=5))
def test_any_text_is_kept_and_read_without_digits(texts):
    text = " ".join(["so", *texts])
    tokens = ENGLISH.tokenize(text)
    assert " ".join(token.text for token in tokens) == text
    for token in tokens:
        assert 0 < len(token.readings) <= MAX_READINGS
        assert all(word.replace("'", "").isalpha() for reading in token.readings for word in reading)
