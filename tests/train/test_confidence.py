"""The phone loop, the calibration and the list of wrong transcripts, on frames drawn from a known HMM."""

from dataclasses import replace

import numpy as np
import pytest
from generated_speech import LANG, build_system, generate_shard, generate_utterance, train_monophones, write_corpus
from sklearn.linear_model import LogisticRegression

from speechread.decode.confidence import AlignmentScorer
from speechread.io.datadir import read_data_dir, write_data_dir
from speechread.io.serialization import write_model
from speechread.io.tables import read_table
from speechread.model.calibration import CONFIDENCE_FEATURES
from speechread.model.fusion import sigmoid
from speechread.search.phone_loop import PhoneLoop
from speechread.train import calibration
from speechread.train.calibration import LabelledWords


@pytest.fixture(scope="module")
def system():
    return build_system(train_monophones(*generate_shard(60), "audio").am)


def test_phone_loop_finds_best_sequence_of_whole_phones(system):
    frames = generate_utterance(np.random.default_rng(1), noise=(3, 3))[1]["audio"]
    scores = AlignmentScorer(system).score_features({"audio": frames})
    table = scores.audio.compute_matrix().reshape(len(frames.frames), -1, 3)
    best = np.full(table.shape[1:], -np.inf)
    for frame_index, row in enumerate(table):
        entering = np.full(len(best), best[:, -1].max() if frame_index else 0.0)
        best = np.maximum(best, np.c_[entering, best[:, :-1]]) + row
    actual = PhoneLoop(system.am, LANG).compute_scores(scores).best_path.sum()
    assert actual == pytest.approx(best[:, -1].max(), rel=1e-5)


def test_calibration_stays_near_prior_on_few_words_and_matches_sklearn_without_it(monkeypatch):
    rng = np.random.default_rng(0)
    prior = np.zeros(len(CONFIDENCE_FEATURES))
    features = np.c_[np.ones(3000), rng.normal(size=(3000, len(CONFIDENCE_FEATURES) - 1))]
    is_correct = rng.random(3000) < sigmoid(features @ np.linspace(-1, 1, len(CONFIDENCE_FEATURES)))
    words = LabelledWords(features, is_correct, np.zeros(3000, bool))
    assert np.abs(LabelledWords(*(column[:20] for column in words)).fit_logistic_weights(prior)[1:]).max() < 0.25
    monkeypatch.setattr(calibration, "PRIOR_WORD_COUNTS", 0.0)
    expected = LogisticRegression(C=1e9, fit_intercept=False).fit(features, words.is_correct).coef_[0]
    assert words.fit_logistic_weights(prior) == pytest.approx(expected, abs=0.01)


def test_swapped_transcripts_are_listed(system, speechread, tmp_path):
    utterances = read_data_dir(data := write_corpus(tmp_path / "data", 100, seed=1))
    swapped = {utterance.id: utterances[i + 1].words for i, utterance in enumerate(utterances) if i % 20 == 0}
    write_data_dir(
        data, [replace(utterance, words=swapped.get(utterance.id, utterance.words)) for utterance in utterances]
    )
    write_model(tmp_path / "final.mdl", system)
    LANG.write(lang := tmp_path / "lang")
    align_command = "align-si", "--nj", 1, data, lang, tmp_path / "final.mdl", tmp_path / "ali"
    result = speechread(
        "chain", *align_command, "+", "find-bad-utts", "--nj", 1, data, tmp_path / "ali", tmp_path / "bad"
    )
    assert read_table(tmp_path / "bad/suspects").keys() == swapped.keys()
    assert "5 of 100 transcripts are probably wrong" in result.stderr
