import pytest

from speechread.errors import InputError
from speechread.lang import english
from speechread.lang.lang import Lang, Pronunciation
from speechread.lang.lexicon import split_graphemes
from speechread.lang.lexicon_extension import LexiconExtender

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ENGLISH = LexiconExtender(Lang([Pronunciation("<phones>", tuple(english.PHONE_SUBSTITUTES))]))


def make_extender(words, get_phones):
    return LexiconExtender(Lang(Pronunciation(word, tuple(get_phones(word))) for word in words))


def get_added_pronunciations(extender, word, overrides=()):
    lang, _ = extender.build_lang([word], overrides)
    assert (lang.base_phones, lang.silence_id) == (extender.lang.base_phones, extender.lang.silence_id)
    return [" ".join(entry.phones) for entry in lang.lexicon if entry.word == word]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Lay red in K 3 soon.", "lay red in k three soon"),
        ("K3, the 21st", "k three the twenty first"),
        ("1,250 of 3.14", "one thousand two hundred and fifty of three point one four"),
        ("in 1984, the 1990s", "in nineteen eighty four the nineteen nineties"),
        ("$2.50 or £1, 15%", "two dollars fifty or one pound fifteen percent"),
        ("007", "zero zero seven"),
        ("9" * 5000, " ".join(["nine"] * 5000)),
    ],
    ids=range(7),
)
def test_numbers_are_verbalized(text, words):
    assert ENGLISH.normalize_transcript(text) == words.split()


def test_number_verbalization_depends_on_lexicon():
    assert make_extender(DIGITS, lambda word: [word]).normalize_transcript("357") == ["three", "five", "seven"]
    assert make_extender([*DIGITS, "o", "n"], lambda word: [word]).normalize_transcript("nooo") == ["nooo"]
    assert make_extender(["3", "yes"], lambda word: [word]).normalize_transcript("3!") == ["3"]
    assert make_extender(["zwei", "fünf", "sieben"], split_graphemes).normalize_transcript("3") == ["3"]


def test_english_words_use_cmudict_or_g2p():
    assert sorted(get_added_pronunciations(ENGLISH, "read")) == ["R EH D", "R IY D"]
    assert get_added_pronunciations(ENGLISH, "naïve") == ["N AY IY V"] and get_added_pronunciations(ENGLISH, "3") == [
        "TH R IY"
    ]
    assert (
        get_added_pronunciations(ENGLISH, "blick") == ["B L IH K"] and get_added_pronunciations(ENGLISH, "слово") == []
    )
    assert ENGLISH.build_lang(["again", "sooon"])[1] == ["sooon"]


def test_new_words_are_mapped_to_model_phones():
    stressed = make_extender(
        DIGITS,
        lambda word: [phone + "1" * (phone[0] in "AEIOU") for phone in english.get_english_pronunciations(word)[0]],
    )
    assert get_added_pronunciations(stressed, "sing") == ["S IH1 N"]  # no digit has NG
    assert get_added_pronunciations(stressed, "zero", [Pronunciation("zero", ("OW",))]) == ["OW1"]
    with pytest.raises(InputError, match="phones that the model lacks: QQ"):
        get_added_pronunciations(stressed, "zero", [Pronunciation("zero", ("QQ",))])
    assert get_added_pronunciations(make_extender(DIGITS, split_graphemes), "sixty") == ["s i x t"]
    assert get_added_pronunciations(make_extender(DIGITS, lambda word: [word]), "ten") == []
