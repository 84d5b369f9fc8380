import gzip
from collections import Counter

import pytest

from speechread.errors import InputError
from speechread.lang.decoding_graph import compile_decoding_graph
from speechread.lang.lang import Lang, Pronunciation
from speechread.lang.lexicon import read_dict_dir, read_lexicon, remove_stress, split_graphemes, write_dict_dir


@pytest.mark.parametrize(
    "text",
    [
        "café K AE F EY\nthe DH AH\nthe DH IY\n",
        ";;; CMUdict; old\nCAFÉ  K AE0 F EY1\nTHE  DH AH0\nTHE(1)  DH AH1\nTHE(2)  DH IY0\n",
        "the(2) DH IY0\nthe DH AH0\ncafe\u0301 K AE0 F EY1 # french\n",
        "café 1 K AE F EY\nthe 1.0 DH AH\nthe 1 DH IY\n",
        "café\t1.0\t0.2\t1.1\t0.9\tK AE F EY\nthe\tDH AH\nthe\tDH IY\n",
        "\ufeffMy words;\r\n;\r\nWord;Pronunciation\r\nCafé;K AE F EY\r\n;\r\nthe;DH AH\r\nthe;DH IY\r\n",
        'phones,note,word\n"K AE F EY",French,"café"\nDH AH,,the\nDH IY,,the',
        "café 1,0 K AE F EY\nthe 1,0 DH AH\nthe 1,0 DH IY\n",
    ],
    ids=["kaldi", "cmudict", "new cmudict", "lexiconp", "silence probabilities", "spreadsheet", "csv", "decimal comma"],
)
def test_equivalent_lexicon_formats_give_same_entries(text, tmp_path):
    (tmp_path / "lexicon").write_text(text, encoding="utf-8")
    expected = [("café", ("K", "AE", "F", "EY"), 1), ("the", ("DH", "AH"), 1), ("the", ("DH", "IY"), 1)]
    assert remove_stress(read_lexicon(tmp_path / "lexicon")) == expected


def test_digit_phones_and_tones_are_preserved(tmp_path):
    (tmp_path / "lexicon").write_text("öl 2 l\nao AO1\nma M A1\n", encoding="utf-8")
    phones = [entry.phones for entry in remove_stress(read_lexicon(tmp_path / "lexicon"))]
    assert phones == [("AO1",), ("M", "A1"), ("2", "l")]


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("a 1 A\nb 0.5 B\nc C", [("A", 1), ("B", 0.5), ("C", 1)]),
        ("a 1 A\nc C", [("A", 1), ("C", 1)]),
        ("word,probability,phones\na,1,A\nc,,C", [("A", 1), ("C", 1)]),
        ("1st 1 s t\na a", [("1 s t", 1), ("a", 1)]),
        ("a 1 b\nb b 1", [("1 b", 1), ("b 1", 1)]),
    ],
)
def test_probabilities_are_optional_per_line(tmp_path, text, entries):
    (tmp_path / "lexicon").write_text(text)
    assert [(" ".join(phones), prob) for _, phones, prob in read_lexicon(tmp_path / "lexicon")] == entries


def test_non_numeric_probability_cell_is_rejected(tmp_path):
    (tmp_path / "lexicon").write_text("word,probability,phones\na,n/a,A")
    with pytest.raises(InputError, match=":2: probability must be a number"):
        read_lexicon(tmp_path / "lexicon")


def test_ambiguous_digit_is_rejected(tmp_path):
    (tmp_path / "lexicon").write_text("a 0.5 b\nb 1 b\nc b 1")
    with pytest.raises(InputError, match=":2: 1 could be a probability or a phone"):
        read_lexicon(tmp_path / "lexicon")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_single_non_utf8_entry_is_skipped_with_warning(tmp_path, caplog, compress):
    path = tmp_path / "lexicon"
    text = "DEJA  D IY1\nDÉJÀ  D EY2\n"
    path.write_bytes(compress(text.encode("latin-1")))
    assert read_lexicon(path) == [("deja", ("D", "IY1"), 1)] and "lexicon:2: skipped" in caplog.text
    for content in ((4 * text).encode("latin-1"), text.encode("utf-16")):
        path.write_bytes(compress(content))
        with pytest.raises(InputError, match="not UTF-8"):
            read_lexicon(path)


def test_dotted_capital_i_matches_and_stored_word_ids_are_stable():
    assert Lang.from_lexicon({"İSTANBUL": [["X"]], "istanbul": [["X"]]}).words[1:] == ["istanbul"]
    words = ["iki", "i\u0307ki", "i\u0307stanbul"]  # as the first release stored iki, İki and İstanbul
    stored = {"silence": None, "silence_prob": 0, "silence_phones": [], "oov": None}
    lang = Lang.from_json(stored | {"lexicon": [[word, "X", 1.0] for word in words]})
    assert lang.words[1:] == words and lang.get_word_ids([*words, "İstanbul"]) == [1, 2, 3, 3]


def test_all_lexicon_errors_are_reported_together(tmp_path):
    (tmp_path / "lexicon").write_text("a A\nb\nc 1.5 C\n<s> SIL\n")
    with pytest.raises(
        InputError, match=r"(?s):2: expected a word and its phones.*:3: the probability.*:4: .*reserved"
    ):
        read_lexicon(tmp_path / "lexicon")


def test_csv_lexicon_requires_header(tmp_path):
    (tmp_path / "lexicon").write_text("at,AE T\nbe,B IY\n")
    with pytest.raises(InputError, match="needs a header"):
        read_lexicon(tmp_path / "lexicon")


def test_split_graphemes_supports_several_scripts():
    words = ["Don't", "Ye\u0301", "Дом", "हिंदी", "你好", "한"]
    assert [" ".join(split_graphemes(word)) for word in words[:4]] == ["d o n t", "y é", "д о м", "ह ि ं द ी"]  # noqa: RUF001
    assert [len(split_graphemes(word)) for word in words[4:]] == [2, 3]


def test_word_lookup_ignores_punctuation_unless_lexicon_distinguishes_it():
    lang = Lang.from_lexicon({word: [["X"]] for word in ["C", "c++", "goin'", "don't"]})
    word_ids = lang.get_word_ids(["c,", "C++", "goin", "DON\u2019T"])
    assert [lang.words[word] for word in word_ids] == ["c", "c++", "goin'", "don't"]


@pytest.mark.parametrize(("spell_missing", "added_words"), [(True, {"pie"}), (False, {"<unk>"})])
def test_oov_words_are_reported_and_covered(spell_missing, added_words, tmp_path):
    lexicon = [Pronunciation("tea", ("T", "IY"), 1e-7)]
    write_dict_dir(tmp_path, lexicon, Counter(["TEA", "pie", "Pie!", "[laugh]"]), spell_missing)
    assert (tmp_path / "oov_counts.txt").read_text() == "pie 2\n[laugh] 1\n"
    lang = read_dict_dir(tmp_path)
    assert set(lang.words[1:]) == {"tea", "[laugh]", *added_words} and lexicon[0] in lang.lexicon
    assert (
        lang.get_word_ids(["pie"]) == [lang.words.index(*added_words)]
        and lang.is_silence[lang.base_phones.index("SPN")]
    )


def test_prepare_lang_accepts_kaldi_dict_directory_and_arguments(speechread, tmp_path):
    files = {"lexicon": "<UNK> spn\n!SIL sil\nYES Y\nNO N", "optional_silence": "sil", "silence_phones": "sil\nspn"}
    for name, text in (files | {"nonsilence_phones": "Y N"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    arguments = "prepare-lang", "--sil-prob", "0.2", tmp_path, "<UNK>", tmp_path / "tmp", tmp_path / "lang"
    speechread(*arguments)
    lang = Lang.read(tmp_path / "lang")
    assert (lang.words[lang.oov_id], lang.phones[lang.silence_id], lang.silence_prob) == ("<unk>", "sil", 0.2)
    assert (tmp_path / "lang/words.txt").read_text().startswith("<eps> 0\n!sil 1\n<unk> 2\nno 3\nyes 4\n#0 5\n")
    (tmp_path / "nonsilence_phones.txt").write_text("Y")
    assert "N (in 'no')" in speechread(*arguments, fails=True).stderr
    (tmp_path / "lexiconp.txt").write_text("YES 1.0 Y")
    assert "differ" in speechread(*arguments, fails=True).stderr


def test_commands_build_decoding_graph_from_text(speechread, tmp_path):
    data = tmp_path / "data"
    extra_text_path = tmp_path / "more.txt"
    data.mkdir()
    (data / "text").write_text("s-1 Hello, World\ns-2\ns-3 an X-ray\n")
    (data / "utt2spk").write_text("s-1 s\ns-2 s\ns-3 s\n")
    extra_text_path.write_text("<s> Привет, world! </s>\n", encoding="utf-8")
    speechread("prepare-dict", data, extra_text_path, tmp_path / "dict")
    speechread("prepare-lang", tmp_path / "dict", tmp_path / "lang")
    speechread("train-lm", "--lang", tmp_path / "lang", data, tmp_path / "lm.gz")
    speechread("format-lm", tmp_path / "lang", tmp_path / "lm.gz", tmp_path / "test")
    speechread("mkgraph", tmp_path / "test", tmp_path / "graph")
    assert (tmp_path / "graph/graph").is_file()
    words = Lang.read(tmp_path / "test").words
    graph_words = {words[word] for word in compile_decoding_graph(tmp_path / "test").word if word}
    assert graph_words == {"hello", "world", "an", "x-ray", "привет"}


def test_commands_do_not_overwrite_user_files(speechread, tmp_path):
    (tmp_path / "lexicon.txt").write_text("a A\n")
    (tmp_path / "more.txt").write_text("a a\n")
    speechread("prepare-dict", tmp_path / "more.txt", tmp_path, fails=True)
    speechread("train-lm", tmp_path / "lexicon.txt", tmp_path / "more.txt", fails=True)
    assert [(tmp_path / name).read_text() for name in ("lexicon.txt", "more.txt")] == ["a A\n", "a a\n"]
