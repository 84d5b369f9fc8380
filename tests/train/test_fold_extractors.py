"""In isolated-word experiments, each model's trainable extractor is fitted to that model's training tokens."""

from pathlib import Path

import numpy as np
import pytest
from media_files import RATE, write_wav

from speechread.features.audio.mfcc import Mfcc
from speechread.features.extraction import is_trainable
from speechread.features.extractors import Transformed
from speechread.features.transforms import Cmvn, Deltas
from speechread.io.datadir import read_data_dir
from speechread.io.media.audio import read_audio
from speechread.io.tables import read_table, write_table
from speechread.train.isolated.corpus import read_word_models


@pytest.fixture
def word_directory(speechread, tmp_path, monkeypatch):
    """Three speakers with different noise levels say two words, which are tones, twice each."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    tables = {"wav.scp": {}, "text": {}, "utt2spk": {}}
    for speaker, noise_level in {"a": 0.001, "b": 0.01, "c": 0.05}.items():
        for index, (word, frequency) in enumerate([("low", 400), ("high", 2000)] * 2):
            times = np.arange(RATE // 4) / RATE
            samples = 0.3 * np.sin(2 * np.pi * frequency * times) * (times > 0.1) + rng.normal(
                0, noise_level, len(times)
            )
            key = f"{speaker}-{index}"
            tables["wav.scp"][key] = str(write_wav(tmp_path / f"{key}.wav", samples))
            tables["text"][key] = word
            tables["utt2spk"][key] = speaker
    for name, table in tables.items():
        write_table(tmp_path / "words" / name, table)
    speechread("add-noise", "--conditions", "10dB", "words")
    speechread("make-features", "--extractor", "mfcc + cmvn", "words", "words_10dB")
    return tmp_path / "words"


def read_extractor(directory, model_name):
    return read_word_models(Path(directory), model_name).front_ends["audio"].source.extractor


def test_only_extractor_that_reads_signals_is_trainable():
    assert is_trainable(Transformed(Mfcc(), (Deltas(), Cmvn())))
    assert not is_trainable(Transformed(Mfcc(), (Deltas(),)))


def test_fold_extractor_is_fitted_without_test_speaker(speechread, word_directory):
    speechread("train-words", "--gaussians", 1, word_directory, "ml")
    folds = read_table(Path("ml/folds"))
    assert len(folds) == 4
    for model_name, description in folds.items():
        utterances = [utt for utt in read_data_dir(word_directory) if utt.speaker not in description.split()[1:]]
        variances = [Mfcc().compute(read_audio(utterance.audio, RATE)).var(axis=0) for utterance in utterances]
        (cmvn,) = read_extractor("ml", model_name).transforms
        np.testing.assert_allclose(cmvn.typical_variance, np.mean(variances, axis=0), rtol=1e-4)
    speechread("train-words", "--gaussians", 1, "--refit-extractor", "false", word_directory, "ml")
    np.testing.assert_equal(
        *(read_extractor("ml", name).transforms[0].typical_variance for name in ("fold-1", "final"))
    )


def test_gpd_and_decoding_use_fold_extractor(speechread, word_directory, monkeypatch):
    used_variances = set()
    apply_cmvn = Cmvn.__call__

    def record_variance(self, features):
        if len(features.frames) == 23:  # a token, and not the input with which a loaded model is validated
            used_variances.add(self.typical_variance.tobytes())
        return apply_cmvn(self, features)

    speechread("train-words", "--gaussians", 1, word_directory, "ml")
    expected = {read_extractor("ml", f"fold-{fold}").transforms[0].typical_variance.tobytes() for fold in (1, 2, 3)}
    monkeypatch.setattr(Cmvn, "__call__", record_variance)
    for command in (
        "train-gpd --epochs 1 --conditions 10dB words ml mce",
        "decode-words --conditions 10dB words mce decode",
        "decode-words --final-model final.model words mce decode",
    ):
        used_variances.clear()
        speechread(*command.split())
        assert expected <= used_variances, command
    assert read_table(Path("decode/test/audio-ml/clean/hyp")) == read_table(word_directory / "text")
