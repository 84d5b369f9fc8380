"""Models on an encoder: one with random weights, and the bundled English model if its encoder is available."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from benchmarks.grid_clips import REFERENCE_TEXT, read_grid_list, read_grid_words
from recipe_runs import ROOT
from tiny_encoders import make_encoder

from corpora.grid_files import DIGITS
from speechread import InputError, Recognizer
from speechread.acoustic.tdnn.head import Head
from speechread.data.frame_dataset import AlignedUtterance, FrameDataset
from speechread.evaluate.wer import count_word_errors
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.io.archive import read_array, read_scp
from speechread.io.tables import read_table
from speechread.recognition.english_model import ENGLISH_MODEL_PATH
from speechread.search.alignment import Alignment

GRID_GRAMMAR = ROOT / "local/corpora/grid_lang/grammar.txt"


@pytest.fixture(autouse=True)
def _isolate_graph_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("speechread.recognition.graph_cache.get_user_directory", lambda *_: tmp_path / "cache")


def test_head_learns_subframe_targets_and_scores_in_blocks(monkeypatch):
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    utterances = []
    for _ in range(30):
        classes = rng.integers(3, size=rng.integers(5, 200))
        frames = (np.eye(8)[classes] + rng.normal(0, 0.05, (len(classes), 8))).astype(np.float32)
        densities = (2 * classes[:, None] + [0, 1]).ravel()
        utterances.append(AlignedUtterance(Features(frames, np.ones(len(frames))), densities))
    front_end = FrontEnd(FeatureSource(0.02, 8)).with_frame_shift(0.01)
    dataset = FrameDataset("audio", front_end, 6, utterances[1:])
    head = Head(epochs=15, width=32, dropout=0, learning_rate=0.01).fit(dataset)
    frames = front_end(utterances[0].raw_features).frames
    scores = head.log_likelihoods(frames)
    assert (scores.argmax(axis=1) == utterances[0].densities).mean() > 0.95
    monkeypatch.setattr("speechread.acoustic.tdnn.network.BLOCK_STEPS", 7)
    np.testing.assert_allclose(head.log_likelihoods(frames[:-1]), scores[:-1], atol=0.2)  # bfloat16 rounding
    with pytest.raises(ValueError, match="weights"):
        replace(head, weights=head.weights[1:]).validate()


@pytest.mark.full
def test_model_on_local_encoder_is_trained_tuned_and_used(demo_work, demo_recordings, speechread, tmp_path):
    encoder = make_encoder(tmp_path / "encoder")
    data_root = tmp_path / "data"
    for name in ("train", "dev"):
        ignore = shutil.ignore_patterns("log", ".speechread")
        shutil.copytree(demo_work / "data" / name, data_root / name, ignore=ignore)
    mfcc_table = (data_root / "dev/feats.scp").read_bytes()
    model = tmp_path / "pretrained.model"
    options = ["--model", encoder, "--copies", 1, "--width", 64, "--epochs", 20]
    options += ["--lips-of", demo_work / "exp/final.model"]
    inputs = (data_root / "train", demo_work / "data/lang", demo_work / "exp/tri_ali")
    speechread("train-pretrained", *options, *inputs, tmp_path / "head")
    speechread("make-final-model", demo_work / "exp/graph", data_root / "dev", tmp_path / "head", model)
    speechread("decode", "--streams", "audio", model, data_root / "dev", tmp_path / "decode")
    assert (data_root / "dev/feats.scp").read_bytes() == mfcc_table
    cache_files = list(data_root.glob("train/feature-cache/*/*/*.npz"))
    assert len(cache_files) == 2 * len(read_table(data_root / "train/text"))
    recognizer = Recognizer.load(model)
    error_count = sum(
        recording.count_errors(recognizer.transcribe(clip, "audio")) for clip, recording in demo_recordings.items()
    )
    word_count = sum(len(recording.words) for recording in demo_recordings.values())
    assert error_count < 0.45 * word_count  # the encoder's weights are random; the chance WER is 71%

    shutil.move(encoder, tmp_path / "moved")
    clip = next(iter(demo_recordings))
    assert "encoder --model=" in speechread("info", model).stdout
    assert speechread("transcribe", "--model", model, "--streams", "video", clip).stdout
    assert f"{encoder}: no such" in speechread("transcribe", "--model", model, clip, fails=True).stderr


def test_trained_model_accepts_numerals_new_words_and_other_grammar(demo_model, demo_recordings, tmp_path, caplog):
    clip, recording = next(iter(demo_recordings.items()))
    words = recording.text.split()
    recognizer = Recognizer.load(demo_model)
    numerals = " ".join(str(DIGITS.index(word)) for word in words)
    numeral_alignment = recognizer.align(clip, numerals)
    assert numeral_alignment.text == numerals
    assert numeral_alignment.spoken_words == recognizer.align(clip, words).words
    new_word = words[-1] + "h"
    alignment = recognizer.align(clip, " ".join([*words[:-1], new_word]))
    assert alignment.words[-1].text == new_word
    assert "pronunciation" in alignment.notes[0]
    assert new_word in alignment.notes[0]

    grammar = tmp_path / "grammar.txt"
    grammar.write_text(f"{numerals} | good morning to you\n")
    with caplog.at_level("INFO"):
        for _ in range(2):
            assert Recognizer.load(demo_model, grammar=grammar).transcribe(clip).text == numerals
    assert caplog.text.count("building") == 1
    grammar.write_text(f"{recording.text}\n")
    assert Recognizer.load(demo_model, grammar=grammar).transcribe(clip).text == recording.text


def test_english_model_is_small_and_needs_grammar_or_lm(speechread):
    assert ENGLISH_MODEL_PATH.stat().st_size < 6e6
    stderr = speechread("transcribe", os.devnull, fails=True).stderr
    assert "--grammar" in stderr
    assert "--lm" in stderr


def test_english_model_transcribes_without_importing_torch(english_encoder, real_data):
    command = [sys.executable, "-X", "importtime", "-m", "speechread", "transcribe", "--grammar", GRID_GRAMMAR]
    result = subprocess.run([*command, real_data / "awkward/reference.mp4"], capture_output=True, text=True, check=True)
    assert result.stdout.endswith(f"\t{REFERENCE_TEXT}\n")
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in modules
    assert not {"torch", "transformers"} & modules


def test_english_model_aligns_unseen_speaker(english_encoder, real_data, speechread):
    clip = real_data / "awkward/reference.mp4"
    record = json.loads(speechread("align", "--format", "json", "--text", "Lay red in K 3 sooon!", clip).stdout)
    assert record["text"] == "Lay red in K 3 sooon!"
    expected_starts = [word.start for word in read_grid_words(real_data, "s1/lrik3s")]
    assert np.abs(np.subtract([word["start"] for word in record["words"]], expected_starts)).mean() < 0.08


def test_english_model_recognizes_unseen_speakers_with_grammar(english_encoder, real_data):
    recognizer = Recognizer.load(grammar=GRID_GRAMMAR)
    names = read_grid_list(real_data, "others")[::8]
    references = [[word.text for word in read_grid_words(real_data, name)] for name in names]
    hypotheses = [recognizer.transcribe(real_data / f"grid/{name}.mp4").text.split() for name in names]
    assert sum(map(count_word_errors, references, hypotheses, strict=True)) < 0.08 * sum(map(len, references))


def test_english_model_recognizes_with_arpa_model(english_encoder, real_data, tmp_path):
    arpa_path = tmp_path / "words.arpa"
    unigrams = "".join(f"-1 {word}\n" for word in ["<s>", "</s>", *REFERENCE_TEXT.split(), "blue", "now"])
    arpa_path.write_text(f"\\data\\\nngram 1=10\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    transcript = Recognizer.load(lm=arpa_path).transcribe(real_data / "awkward/reference.mp4")
    assert count_word_errors(REFERENCE_TEXT.split(), transcript.text.split()) <= 1


def test_adaptation_adds_video_stream_to_english_model(english_encoder, real_data, tmp_path):
    clips = [real_data / f"grid/{name}.mp4" for name in read_grid_list(real_data, "s4-adapt")]
    audio_recognizer = Recognizer.load(grammar=GRID_GRAMMAR)
    audio_recognizer.adapt(clips[:8]).save(tmp_path / "s4.model")
    adapted_recognizer = Recognizer.load(tmp_path / "s4.model")
    assert adapted_recognizer.transcribe(clips[-1]).streams == ("audio", "video")
    audio_words = audio_recognizer.transcribe(clips[0]).text.split()
    assert count_word_errors(audio_words, adapted_recognizer.transcribe(clips[0], "video").text.split()) <= 2
    with pytest.raises(InputError, match="speaking mouth"):
        audio_recognizer.adapt([real_data / "awkward/audio-only.wav"])


def test_monophones_from_english_model_keep_its_word_times(english_encoder, grid_work, speechread, tmp_path):
    """The lexicon is graphemic, so it shares no phones with the English model."""
    data_directory = tmp_path / "data"
    lang_directory = tmp_path / "lang"
    ignore = shutil.ignore_patterns("log", ".*", "ark", "mouths", "lips")
    shutil.copytree(grid_work / "data/train", tmp_path / "all", ignore=ignore)
    speechread("subset-data-dir", tmp_path / "all", 20, data_directory)
    speechread("prepare-dict", data_directory, tmp_path / "dict")
    speechread("prepare-lang", tmp_path / "dict", lang_directory)
    speechread("train-mono", "--from-ready", "true", data_directory, lang_directory, tmp_path / "mono")
    speechread("align-si", data_directory, lang_directory, tmp_path / "mono", tmp_path / "ali")
    subset_table = read_scp(tmp_path / "ali/ali.scp")
    assert len(subset_table) == 20
    actual_spans, expected_spans = (
        [Alignment(read_array(table[key])).get_word_spans() for key in subset_table]
        for table in (subset_table, read_scp(grid_work / "exp/audio_ali/ali.scp"))
    )
    assert np.abs(np.subtract(actual_spans, expected_spans)).mean() < 4  # frames
