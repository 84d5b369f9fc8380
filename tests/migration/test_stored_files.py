"""The files that earlier releases stored open, and give the results that those releases gave."""

import importlib.util
import json

import numpy as np
import pytest

from speechread import Recognizer
from speechread.features.storage import read_feature_entries, read_feature_source, read_signal_entries
from speechread.io.tables import read_table

HAS_TORCH = importlib.util.find_spec("torch") is not None
WEIGHT_KEYS = "lm_weight", "insertion_penalty", "audio_weight", "weights", "automatic_weights"
TRANSCRIPTION_CASES = [
    *(
        (version, name, mode)
        for version in (1, 2)
        for name in ("final", "neural", "words")
        for mode in ("av", "audio", "video")
    ),
    (2, "sat", "audio"),
    pytest.param(2, "head", "audio", marks=[pytest.mark.full, pytest.mark.skipif(not HAS_TORCH, reason="needs torch")]),
    (2, "early", "av"),
    (2, "late", "av"),
]
FEATURE_CASES = [
    *((version, directory) for version in (1, 2) for directory in ("test", "test/lips", "cepstra")),
    *((2, directory) for directory in ("vtln", "shape/lips", "transformed")),
]


@pytest.fixture(params=[1, 2])
def release(request, extract_release):
    return extract_release(request.param)


def assert_same_decodes(release, decode_directory, system_names, info_keys=()):
    """Compare the hypotheses, and the values of `info_keys` in info.json, with the release's."""
    assert {path.name for path in (decode_directory / "test").iterdir()} == system_names
    for name in system_names:
        actual = decode_directory / "test" / name / "clean"
        expected = release / "said/test" / name / "clean"
        assert read_table(actual / "hyp") == read_table(expected / "hyp"), name
        for key in info_keys:
            actual_info, expected_info = (json.loads((path / "info.json").read_text()) for path in (actual, expected))
            assert actual_info.get(key) == expected_info.get(key), (name, key)


def test_models_graphs_and_tunings_decode_as_released(release, speechread, tmp_path):
    model_arguments = {
        "mono": ["--model", release / "mono", release / "graph"],
        "av": ["--model", release / "av", "--tuned", release / "weights", release / "graph"],
        "final": [release / "final.model"],
        "network": ["--system", "network", release / "neural.model"],
        "adapted": [release / "adapted.model"],
    }
    for arguments in model_arguments.values():
        speechread("decode", *arguments, release / "test", tmp_path)
    assert_same_decodes(release, tmp_path, set(model_arguments), WEIGHT_KEYS)


def test_fold_word_models_decode_as_released(extract_release, speechread, tmp_path):
    release = extract_release(1)
    speechread("decode-words", release / "words", release / "audio_words", release / "video_words", tmp_path)
    assert_same_decodes(release, tmp_path, {"audio-ml", "video-ml", "av-ml-global", "av-ml-word"})


@pytest.mark.parametrize(("version", "name", "mode"), TRANSCRIPTION_CASES)
def test_final_model_transcribes_as_released_after_saving(extract_release, tmp_path, version, name, mode):
    release = extract_release(version)
    expected = dict(line.split("\t") for line in (release / f"said/{name}-{mode}.txt").read_text().splitlines())
    Recognizer.load(release / f"{name}.model").save(tmp_path / "saved.model")
    recognizer = Recognizer.load(tmp_path / "saved.model")
    assert {clip: recognizer.transcribe(release / clip, mode).text for clip in expected} == expected


def test_alignments_give_released_times_and_train_a_model(release, speechread, tmp_path):
    data = release / "test"
    alignments = release / "test_ali"
    ctm = speechread("ali-to-ctm", "--level", "phones", data, alignments).stdout
    assert ctm == (release / "said/phones.ctm").read_text()
    speechread("train-lda-mllt", "--stream", "video", 30, 30, data, release / "lang", alignments, tmp_path)
    assert Recognizer.load(tmp_path / "final.mdl", needs_graph=False).resolve_streams() == ["video"]


@pytest.mark.parametrize(("version", "directory"), FEATURE_CASES)
def test_stored_extractor_reproduces_stored_features(extract_release, version, directory):
    release = extract_release(version)
    extractor = read_feature_source(release / directory).extractor
    signals = read_signal_entries(release / directory.removesuffix("/lips"), extractor)
    for utterance_id, entry in read_feature_entries(release / directory).items():
        features = extractor.extract_features(signals[utterance_id].read())
        np.testing.assert_allclose(features.frames, entry.read().frames, atol=2e-3)
