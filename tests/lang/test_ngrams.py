import gzip
import itertools
import math

import kaldifst
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lang.graph_paths import enumerate_word_paths

from speechread.errors import InputError
from speechread.lang.arpa import read_arpa, write_arpa
from speechread.lang.grammar_fst import compile_arpa_fst
from speechread.lang.kneser_ney import estimate_kneser_ney
from speechread.lang.lang import Lang

LANG = Lang.from_lexicon({letter: [[letter.upper()]] for letter in "abc"})
ARPA = """made by hand
\\data\\
ngram 1=5
ngram 2=3
ngram 3=1

\\1-grams:
-99 <s> -0.3
-0.6 </s>
-0.5 a -0.2
-0.7 b -0.4
-0.9 c 0.1

\\2-grams:
-0.2 <s> a -0.1
-0.3 a b -0.25
-0.1 b </s>

\\3-grams:
-0.05 <s> a b

\\end\\
"""


def compute_probability(model, words):
    words = words[-len(model) :]
    if words in model[len(words) - 1]:
        return 10 ** model[len(words) - 1][words][0]
    return 10 ** model[len(words) - 2].get(words[:-1], (0, 0))[1] * compute_probability(model, words[1:])


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=6), min_size=1, max_size=30), st.integers(1, 5))
def test_every_distribution_sums_to_one(text, order):
    model = estimate_kneser_ney(text, order, "abcd")
    for start, length in itertools.product([(), ("<s>",)], range(4)):
        for history in itertools.product("abd", repeat=length):
            values = [compute_probability(model, (*start, *history, word)) for word in [*"abcd", "</s>"]]
            assert min(values) > 0 and sum(values) == pytest.approx(1)


def test_kneser_ney_matches_worked_example():
    model = estimate_kneser_ney([["a", "b"], ["a", "b"], ["b"]], 2)
    # Distinct predecessors: a 1, b 2, </s> 1. Discounts of 0.5, 1 and 0.5 free half of the mass.
    assert compute_probability(model, ("b",)) == pytest.approx(1 / 4 + 0.5 / 3)
    assert compute_probability(model, ("<s>", "b")) == pytest.approx(0.5 / 3 + 1.5 / 3 * (1 / 4 + 0.5 / 3))


def test_grammar_fst_matches_kaldi_arpa2fst(kaldi, tmp_path):
    LANG.write(tmp_path)
    (tmp_path / "hand").write_text(ARPA)
    write_arpa(tmp_path / "trained", estimate_kneser_ney(["abc", "abab", "ccb", "a", "abca"], 4))
    for arpa in tmp_path / "hand", tmp_path / "trained":
        kaldi("arpa2fst", "--disambig-symbol=#0", f"--read-symbol-table={tmp_path}/words.txt", arpa, tmp_path / "G")
        expected = enumerate_word_paths(kaldifst.StdVectorFst.read(str(tmp_path / "G")), LANG, 4)
        assert enumerate_word_paths(compile_arpa_fst(arpa, LANG), LANG, 4) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "data",
    [
        ARPA.encode(),
        gzip.compress(ARPA.encode()),
        ARPA.upper().replace("\n", " \r\n").encode("utf-8-sig"),
        ARPA.replace("1=5", "1=7").replace("-0.6 </s>", "-0.6 </s>\n-3 B\n-2 zebra").encode(),
        ARPA.replace("1=5", "1=6").replace("2=3", "2=9").encode(),
    ],
    ids=["plain", "gzip", "windows capitals", "other words", "lines filtered out"],
)
def test_equivalent_arpa_files_give_same_probabilities(data, tmp_path):
    (tmp_path / "lm").write_bytes(data)
    paths = enumerate_word_paths(compile_arpa_fst(tmp_path / "lm", LANG), LANG, 2)
    assert paths[1, 2] == pytest.approx((-0.2 - 0.05 - 0.25 - 0.1) * math.log(10))
    assert paths[3,] == pytest.approx((-0.3 - 0.9 + 0.1 - 0.6) * math.log(10))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "not an ARPA model"),
        ("\\end\\", "", "truncated"),
        ("2=3", "2=2", "lm:17: more 2-grams"),
        ("2=3", "2=99999999999", "lm:4: more than"),
        ("\\3-grams:", "\\4-grams:", "lm:19: expected .3-grams"),
        ("-0.5 a", "nan a", "lm:10: expected a log probability"),
        ("-0.5 a", "0.5 a", "lm:10: expected a log probability"),
        ("a b -0.25", "a b c", "lm:16: expected a log probability"),
        ("-0.7 b", "-0.7 a", "lm:11: 'a' is listed twice"),
        ("a b -0.25", "a d -0.25", "'d' is in the 2-gram"),
        ("</s>", "end", "no sentence can end"),
    ],
)
def test_invalid_arpa_error_names_line_and_reason(old, new, message, tmp_path):
    (tmp_path / "lm").write_text(ARPA.replace(old, new))
    with pytest.raises(InputError, match=message):
        compile_arpa_fst(tmp_path / "lm", LANG)


def test_truncated_gzip_error_names_file(tmp_path):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(ARPA.encode())[:-30])
    with pytest.raises(InputError, match=r"lm\.gz: the gzip file is damaged"):
        read_arpa(tmp_path / "lm.gz")
