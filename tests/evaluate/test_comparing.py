"""Chance, confusion matrices and `speechread compare`."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechread.evaluate.confusions import (
    GAP_LABEL,
    OTHER_LABEL,
    ConfusionMatrix,
    build_unit_lexicons,
    count_confusions,
)
from speechread.evaluate.decode_directory import TranscriptPairs, write_decode_directory
from speechread.evaluate.scores import build_chance_baseline
from speechread.evaluate.wer import count_errors
from speechread.lang.lang import Pronunciation

sentences = st.lists(st.sampled_from("abcd"), max_size=5).map(tuple)


def make_transcripts(references, hypotheses):
    return TranscriptPairs([f"u{index}" for index in range(len(references))], list(references), list(hypotheses), 0)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz")), min_size=1))
def test_chance_baseline_is_optimal_for_slot_grammar(references):
    def count_total_errors(hypothesis):
        return sum(count_errors(reference, hypothesis).errors for reference in references)

    (hypothesis,) = set(build_chance_baseline(make_transcripts(references, references)).hypotheses)
    assert count_total_errors(hypothesis) == min(map(count_total_errors, product("abc", "xyz")))


@given(st.lists(st.tuples(sentences, sentences), min_size=1))
def test_confusion_matrix_counts_every_word_and_error(pairs):
    confusions = count_confusions([make_transcripts(*zip(*pairs, strict=True))], {})
    full_matrix = ConfusionMatrix.from_counts(confusions)
    reduced_matrix = ConfusionMatrix.from_counts(confusions, 2)
    assert full_matrix.counts.sum() - np.trace(full_matrix.counts) == sum(count_errors(*pair).errors for pair in pairs)
    assert len(set(reduced_matrix.labels) - {OTHER_LABEL, GAP_LABEL}) <= 2
    assert reduced_matrix.counts[np.array(reduced_matrix.labels, str) != GAP_LABEL].sum() == sum(
        len(reference) for reference, _ in pairs
    )


def test_graphemic_lexicon_has_no_visemes():
    assert list(build_unit_lexicons(Pronunciation(word, tuple(word)) for word in ("bat", "pin"))) == ["words", "phones"]


def test_confusions_count_video_only_system_once(speechread, tmp_path):
    references = {"s-1": ["bat"], "s-2": ["pat"]}
    speakers = {"s-1": "s", "s-2": "s"}
    for system, condition in product(("audio", "video"), ("clean", "0dB")):
        write_decode_directory(
            tmp_path / "exp/decode/test" / system / condition, references, {"s-1": ["mat"]}, speakers
        )
    (tmp_path / "lexicon").write_text("BAT B AE1 T\nMAT M AE1 T\n")
    speechread("confusions", "--lexicon", tmp_path / "lexicon", tmp_path)

    def read_cells(name):
        header, *rows = (
            line.split("\t") for line in (tmp_path / "exp/confusions/test" / name).read_text().splitlines()
        )
        return {
            (row[0], label): int(count)
            for row in rows
            for label, count in zip(header[1:], row[1:], strict=True)
            if count != "0"
        }

    assert read_cells("video/words.tsv") == {("bat", "mat"): 1, ("pat", GAP_LABEL): 1}
    assert read_cells("audio/phones.tsv")["B", "M"] == 2 and read_cells("video/visemes.tsv")["p/b/m", "p/b/m"] == 1
    assert (tmp_path / "exp/confusions/test/video/visemes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("speakers", "expected"), [(10, 2 * 0.9**10), (5, 0)])
def test_compare_resamples_speakers_if_there_are_enough(speechread, tmp_path, speakers, expected):
    """B is better on one speaker alone, so a resample fails to favour it only by missing that speaker."""
    utt2spk = {f"s{speaker}-{repetition}": f"s{speaker}" for speaker in range(speakers) for repetition in range(20)}
    references = {key: ["one"] for key in utt2spk}
    worse = references | {key: ["two"] for key in references if utt2spk[key] == "s0"}
    for run, hypotheses in ("a", worse), ("b", references):
        write_decode_directory(tmp_path / run / "exp/decode/test/av/clean", references, hypotheses, utt2spk)
    output = speechread("compare", tmp_path / "a", tmp_path / "b/exp").stdout
    _, _, change, _, _, _, p_value, *better = output.splitlines()[-1].split()
    assert "A: av" in output and "B: av" in output and float(change) == -100 / speakers
    assert float(p_value) == pytest.approx(expected, abs=0.03) and better == ([] if expected else ["B"])
    assert "no system matches" in speechread("compare", "--pair", "av", "x", *tmp_path.iterdir(), fails=True).stderr
