import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.io.text import normalize_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Lay RED, in K-three\u00a0soon!\r\n", "lay red in k three soon"),
        ("\u2018Don\u2019t,\u2019 she said\u2026", "don't she said"),
        ("Ze\u0301ro \u00abDEUX\u00bb", "zéro deux"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("Привет; 你好。", "привет 你好"),
        ("\ufeffco\u00adoperate", "cooperate"),
        ("a <UNK> [noise]. b", "a <unk> [noise] b"),
        ("<s> a b </s> <S>c</S>", "a b c"),
        ("İSTANBUL I\u0307stanbul i\u0307stanbul", "istanbul istanbul istanbul"),
        ("?! -", ""),
    ],
)
def test_words_are_normalized(text, words):
    assert normalize_words(text) == words.split()


@given(st.text())
def test_normalization_is_idempotent_and_ignores_decomposition(text):
    words = normalize_words(text)
    assert normalize_words(" ".join(words)) == words == normalize_words(unicodedata.normalize("NFD", text))
