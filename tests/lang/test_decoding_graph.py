import itertools
import math
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lang.graph_paths import check_invariants, enumerate_graph_paths, enumerate_sentence_paths, enumerate_word_paths

from speechread.errors import InputError
from speechread.lang.arpa import write_arpa
from speechread.lang.decoding_graph import compile_decoding_graph
from speechread.lang.fst import write_lang_with_grammar
from speechread.lang.grammar_fst import compile_arpa_fst, compile_grammar_fst
from speechread.lang.kneser_ney import estimate_kneser_ney
from speechread.lang.lang import Lang, Pronunciation

LETTERS = Lang.from_lexicon({letter: [[letter.upper()]] for letter in "abc"}, silence=None)
# So few phones that homophones, prefixes of other words, and words pronounced as silence are all common.
PHONES = st.lists(st.sampled_from(["X", "SIL"]), min_size=1, max_size=2).map(tuple)
VARIANTS = st.lists(st.tuples(PHONES, st.sampled_from([1.0, 0.3])), min_size=1, max_size=2)
LANGS = st.builds(
    lambda lexicon, silence: Lang(
        [Pronunciation(word, *variant) for word in "abc" for variant in lexicon[word]], silence, 0.2
    ),
    st.fixed_dictionaries(dict.fromkeys("abc", VARIANTS)),
    st.sampled_from(["SIL", None]),
)
# A grammar, and the same language as a regular expression.
GRAMMARS = st.recursive(
    st.sampled_from("abc").map(lambda word: (word, word)),
    lambda inner: st.builds(
        lambda templates, left, right: (templates[0].format(left[0], right[0]), templates[1].format(left[1], right[1])),
        st.sampled_from(
            [("({} {})", "({}{})"), ("({} | {})", "({}|{})"), ("[{}]", "({})?")]
            + [("({})" + count,) * 2 for count in ("*", "+", "{{2}}", "{{0,2}}")]
        ),
        inner,
        inner,
    ),
    max_leaves=8,
)


def compile_grammar(text, lang=LETTERS):
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "grammar.txt").write_text(text)
        return compile_grammar_fst(Path(directory) / "grammar.txt", lang)


def enumerate_sentences(text):
    return {
        "".join(LETTERS.words[word] for word in words)
        for words in enumerate_word_paths(compile_grammar(text), LETTERS, 4)
    }


def check_graph(lang, grammar):
    with tempfile.TemporaryDirectory() as directory:
        write_lang_with_grammar(Path(directory), lang, grammar)
        graph = compile_decoding_graph(Path(directory))
    check_invariants(graph, lang)
    expected = {}
    for words, log_prob in enumerate_word_paths(grammar, lang, 3).items():
        expected |= enumerate_sentence_paths(lang, [lang.words[word] for word in words], log_prob)
    expected = {key: value for key, value in expected.items() if len(key[0]) <= 3}
    assert enumerate_graph_paths(graph, 3) == pytest.approx(expected, abs=2e-3)


@given(GRAMMARS)
def test_grammar_matches_equivalent_regex(grammar_and_regex):
    all_strings = ("".join(words) for length in range(5) for words in itertools.product("abc", repeat=length))
    assert enumerate_sentences(grammar_and_regex[0]) == {
        sentence for sentence in all_strings if re.fullmatch(grammar_and_regex[1], sentence)
    }


@given(LANGS, GRAMMARS)
def test_grammar_graph_has_exactly_the_expected_paths(lang, grammar_and_regex):
    check_graph(lang, compile_grammar(grammar_and_regex[0], lang))


@given(LANGS, st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1), st.integers(1, 3))
def test_ngram_graph_has_exactly_the_expected_paths(lang, text, order):
    with tempfile.TemporaryDirectory() as directory:
        write_arpa(Path(directory) / "lm", estimate_kneser_ney(text, order))
        check_graph(lang, compile_arpa_fst(Path(directory) / "lm", lang))


def test_first_phone_has_summed_probability_of_its_words(tmp_path):
    lang = Lang.from_lexicon({"a": [["X", "A"]], "b": [["X", "B"]], "c": [["Y", "C"]]}, silence=None)
    write_lang_with_grammar(tmp_path, lang, compile_grammar("a | b | c", lang))
    graph = compile_decoding_graph(tmp_path)
    assert np.exp(graph.log_prob[graph.source == graph.start_states[0]]) == pytest.approx([2 / 3, 1 / 3], abs=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "a c\nb c",
        "\ufeff# comment\r\n\r\nA, C.  # another\r\n  B C !\r\n",
        "$first = a | b\n$First c",
        "$x c\n$x =\na |\nb",
        "$x = a\n| b\n$y = $x\n    c\n$y",
        "$x = a | b; ( $x\nc );",
    ],
)
def test_equivalent_grammar_syntaxes_accept_same_sentences(text):
    assert enumerate_sentences(text) == {"ac", "bc"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb d\n$e", r"(?s)grammar.txt:2: 'd' is not in the lexicon.*:3: there is no rule \$e"),
        ("a\n(b | c\n", r":2: this \( has no \)"),
        ("a ]", ":1: unmatched ]"),
        ("a | | b", ":1: expected a word"),
        ("$x = a $y\n$y = [$x]\n$x", r":2: the rule \$x uses itself"),
        ("$x = a\n$X = b\n$x", ":2: the rule .x is defined twice"),
        ("$x = a", "has no sentence"),
        ("x = a", "a rule is written as"),
        ("a b?", "ambiguous"),
        ("a{3,2}", "expected a count"),
        ("...", "has no words"),
        ("(" * 5000 + "a" + ")" * 5000, "nested"),
        ("\n".join(f"$r{index} = $r{index + 1}" for index in range(5000)) + "\n$r0", "nested"),
        ("((a{1000}){1000}){1000}", "too large"),
        ("(a|b)* a (a|b){40}", "too large"),
    ],
    ids=range(15),
)
def test_invalid_grammar_error_names_line_and_reason(text, message, monkeypatch):
    monkeypatch.setattr("speechread.lang.grammar_fst.MAX_COMPILE_STEPS", 20_000)
    with pytest.raises(InputError, match=message):
        compile_grammar(text)


@pytest.mark.parametrize("line", ["a b #3 c", "a #3", "$x = a (#3 | b)"])
def test_number_sign_before_digit_inside_statement_is_rejected(line):
    with pytest.raises(InputError, match=r"grammar\.txt:2: #3 is ambiguous"):
        compile_grammar(f"c\n{line}\n")


@pytest.mark.parametrize("text", ["a b # 3 c", "a b #comment", "a b #", "#1 comment\na b", "a b; #2", "a b # see #3"])
def test_unambiguous_comments_are_ignored(text):
    assert enumerate_sentences(text) == {"ab"}


def test_commands_compile_grid_grammar(speechread, tmp_path):
    source = Path(__file__).parents[2] / "local/corpora/grid_lang"
    speechread("prepare-lang", source, tmp_path / "lang")
    with pytest.raises(InputError, match="run format-grammar"):
        compile_decoding_graph(tmp_path / "lang")
    speechread("format-grammar", tmp_path / "lang", source / "grammar.txt", tmp_path / "test")
    graph = compile_decoding_graph(tmp_path / "test")
    lang = Lang.read(tmp_path / "test")
    check_invariants(graph, lang)
    assert len(set(graph.word) - {0}) == 51
    pronunciations = enumerate_sentence_paths(lang, ["lay", "red", "in", "z", "three", "soon"], -math.log(64_000))
    for (phones, _), expected in pronunciations.items():
        node = graph.start_states[0]
        total = 0.0
        for phone in phones:
            (arc,) = np.flatnonzero((graph.source == node) & (graph.phone == phone))
            node = graph.target[arc]
            total += graph.log_prob[arc]
        assert total + graph.final_log_prob[node] == pytest.approx(expected, abs=2e-3)
