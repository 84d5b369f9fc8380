import functools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.evaluate.decode_directory import (
    TranscriptPairs,
    get_condition_sort_key,
    parse_snr_condition,
    write_decode_directory,
)
from speechread.evaluate.scores import SetScores
from speechread.evaluate.wer import count_errors
from speechread.io.tables import write_table

sentences = st.lists(st.sampled_from("abc"), max_size=7).map(tuple)


@functools.cache
def compute_edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(
        compute_edit_distance(a[1:], b) + 1,
        compute_edit_distance(a, b[1:]) + 1,
        compute_edit_distance(a[1:], b[1:]) + (a[0] != b[0]),
    )


@given(sentences, sentences)
def test_error_count_is_edit_distance(reference, hypothesis):
    counts = count_errors(reference, hypothesis)
    assert counts.errors == compute_edit_distance(reference, hypothesis)
    assert counts.word_count + counts.insertions - counts.deletions == len(hypothesis)


@pytest.fixture
def random_tables(tmp_path):
    rng = np.random.default_rng(0)
    references = {f"u{index:03}": rng.choice(list("abcde"), rng.integers(0, 9)) for index in range(300)}
    hypotheses = {
        key: [new_word for word in words for new_word in rng.choice(list("abcde"), rng.integers(3))[:2]]
        if rng.random() < 0.4
        else words
        for key, words in list(references.items())[5:]
    }
    for name, table in ("ref", references), ("hyp", hypotheses):
        write_table(tmp_path / name, {key: " ".join(words) for key, words in table.items()})
    return f"ark:{tmp_path}/ref", f"ark:{tmp_path}/hyp"


def test_compute_wer_matches_kaldi(kaldi, speechread, random_tables):
    actual = speechread("compute-wer", *random_tables).stdout.splitlines()
    assert actual[:3] == kaldi("compute-wer", "--text", "--mode=all", *random_tables).decode().splitlines()
    expected = kaldi("compute-wer-bootci", "--mode=all", *random_tables).decode()
    bounds = [
        [float(value) for value in re.search(r"\[ (\S+), (\S+) \]", text).groups()] for text in (actual[4], expected)
    ]
    assert bounds[0] == pytest.approx(bounds[1], abs=0.3)


def test_compute_wer_ignores_case_and_reports_cer(speechread, tmp_path):
    (tmp_path / "ref").write_text("u1 Hello, World!\nu2 the cat\n")
    (tmp_path / "hyp").write_text("u1 hello world\nu2 the cart\n")
    lines = speechread("compute-wer", tmp_path / "ref", tmp_path / "hyp").stdout.splitlines()
    assert lines[0] == "%WER 25.00 [ 1 / 4, 0 ins, 0 del, 1 sub ]"
    assert lines[3] == "%CER 5.56 [ 1 / 18, 1 ins, 0 del, 0 sub ]"


def make_digit_transcripts(wrong_indexes, total=200):
    names = [f"u{index:03}" for index in range(total)]
    return TranscriptPairs(
        names, [("one",)] * total, [("two" if index in wrong_indexes else "one",) for index in range(total)], 0
    )


def test_comparison_is_paired_and_pooled_by_utterance():
    decodes = {
        (system, condition): make_digit_transcripts(range(errors))
        for system, errors in (("a", 100), ("b", 103), ("c", 100))
        for condition in ("clean", "20dB")
    }
    comparisons = {
        (pair.system_b, pair.condition): pair
        for pair in SetScores(decodes).compare_all_systems()
        if pair.system_a == "a"
    }
    # A resample fails to favour a only if it misses all three utterances that differ.
    assert comparisons["b", "clean"].p_value == pytest.approx(2 * (1 - 3 / 200) ** 200, abs=0.015)
    # A repeat of the same utterances is no new evidence.
    assert comparisons["b", "pooled"].p_value == comparisons["b", "clean"].p_value
    assert (comparisons["b", "pooled"].wer_a, comparisons["b", "pooled"].wer_b) == (50, 51.5)
    assert (comparisons["c", "clean"].p_value, comparisons["c", "clean"].low, comparisons["c", "clean"].high) == (
        1,
        0,
        0,
    )


def test_systems_with_different_references_are_not_compared():
    scores = SetScores(
        {("a", "clean"): make_digit_transcripts([1], 20), ("b", "clean"): make_digit_transcripts([1], 10)}
    )
    assert [score.word_errors.wer for score in scores.scores.values()] == [5, 10]
    assert not list(scores.compare_all_systems())


def test_conditions_sort_by_noise_and_snr():
    expected = ["clean", "20dB", "5dB", "2.5dB", "0dB", "-5dB", "babble-0dB", "babble--5dB", "covered", "far"]
    assert sorted(sorted(expected), key=get_condition_sort_key) == expected
    assert [parse_snr_condition(name) for name in ("-5dB", "babble-5dB", "far")] == [("", -5), ("babble", 5), None]


def test_score_writes_tables_and_follows_changes(speechread, tmp_path):
    assert "run decoding first" in speechread("score", tmp_path, fails=True).stderr
    references = {"s-1": ["a", "b"], "s-2": ["c", "d"]}
    speakers = {"s-1": "s", "s-2": "s"}
    for system, condition, hypotheses in [
        ("av-sync", "-5dB", references),
        ("av-sync", "clean", references),
        ("video", "clean", {"s-1": ["a", "b"]}),
        ("video", "-5dB", {"s-1": ["a", "x"], "s-2": ["c", "d"]}),
    ]:
        write_decode_directory(tmp_path / "decode/test" / system / condition, references, hypotheses, speakers, None)
    result = speechread("score", tmp_path)
    assert result.stdout.splitlines()[1].split() == ["video", "50.00", "25.00", "37.50"]
    assert "no hypothesis" in result.stderr
    assert (tmp_path / "results.tsv").read_text().splitlines() == [
        "set\tsystem\tcondition\terrors\twords\twer",
        "test\tvideo\tclean\t2\t4\t50.00",
        "test\tvideo\t-5dB\t1\t4\t25.00",
        "test\tav-sync\tclean\t0\t4\t0.00",
        "test\tav-sync\t-5dB\t0\t4\t0.00",
    ]
    assert "test\tpooled\tvideo\tav-sync\t37.50\t0.00" in (tmp_path / "significance.tsv").read_text()
    assert (
        (tmp_path / "decode/test/video/clean/wer").read_text().startswith("%WER 50.00 [ 2 / 4, 0 ins, 2 del, 0 sub ]")
    )
    (tmp_path / "decode/test").rename(tmp_path / "decode/=1+1")
    speechread("score", tmp_path)
    assert "\n'=1+1\tvideo" in (tmp_path / "results.tsv").read_text()
