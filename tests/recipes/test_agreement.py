"""`decode` and `transcribe` give the same hypotheses, so a reported WER is the one that a user gets."""

import pytest

from speechread.io.datadir import read_data_dir
from speechread.io.tables import read_table


def test_hypotheses_agree_with_grammar(demo_work, demo_model, find_disagreements):
    assert find_disagreements(demo_model, demo_work / "data/test") == {}


@pytest.mark.full
def test_hypotheses_agree_with_ngram_model(demo_work, find_disagreements, speechread, tmp_path):
    lang_directory = demo_work / "data/lang"
    model = tmp_path / "ngram.model"
    speechread("train-lm", "--lang", lang_directory, demo_work / "data/train", tmp_path / "lm.arpa")
    speechread("format-lm", lang_directory, tmp_path / "lm.arpa", tmp_path / "lang")
    speechread("mkgraph", tmp_path / "lang", tmp_path / "graph")
    speechread("make-final-model", tmp_path / "graph", demo_work / "data/dev", demo_work / "exp/robust/av-mce", model)
    assert find_disagreements(model, demo_work / "data/test") == {}


def test_hypotheses_agree_for_isolated_words(words_work, find_disagreements):
    assert find_disagreements(words_work / "exp/final.model", words_work / "data/words") == {}


@pytest.mark.parametrize("mode", ["av", "audio", "video"])
def test_hypotheses_agree_on_grid_test_set(grid_work, grid_model, speechread, mode):
    utterances = read_data_dir(grid_work / "data/test")
    clips = [utterance.video for utterance in utterances]
    lines = speechread("transcribe", "--model", grid_model, "--streams", mode, *clips).stdout.splitlines()
    transcribed = {utterance.id: line.split("\t")[1] for utterance, line in zip(utterances, lines, strict=True)}
    assert transcribed == read_table(grid_work / f"exp/decode/test/{mode}-final/clean/hyp")
