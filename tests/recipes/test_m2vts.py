"""egs/m2vts from end to end, on the demo corpus and on precomputed features, and its corpus preparation."""

import json
import tarfile

import numpy as np
import pytest
from recipe_runs import ROOT, read_tsv, read_wers, run_recipe

from corpora import m2vts, words
from corpora.grid_files import DIGITS
from speechread import Arrays, InputError, Recognizer
from speechread.evaluate.wer import count_word_errors
from speechread.io.archive import write_ark, write_scp
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.media.audio import read_audio
from speechread.recognition.formats import FORMATS

PAPER_CONFIG = ROOT / "egs/m2vts/conf/paper.conf"
SINGLE_STREAM_SYSTEMS = {"audio-ml", "audio-mce", "video-ml", "video-mce"}
FUSED_SYSTEMS = {"av-ml-global", "av-ml-word", "av-mce-global", "av-mce-word", "av-mce-auto"}
FINAL_SYSTEMS = {"video-final", "av-final-global", "av-final-word", "av-final-auto"}
NOISE_TRAINED_SYSTEMS = {"audio-mce-noisy", "av-mce-noisy-global", "av-mce-noisy-word"}
SHOT_COUNT = 10


def write_feature_corpus(directory, streams, noise_scale=1.0):
    """Four speakers say three words four times. A word is a noisy straight line between two 4-dimensional points."""
    rng = np.random.default_rng(0)
    endpoints = dict(zip(("audio", "video"), np.random.default_rng(1).normal(size=(2, 3, 2, 4)), strict=True))
    labels = {
        f"s{speaker}-{word}-{repetition}": word for speaker in range(4) for word in range(3) for repetition in range(4)
    }
    write_data_dir(directory, [Utterance(key, key[:2], (DIGITS[word].upper(),), key) for key, word in labels.items()])
    for stream in streams:
        stream_directory = directory if stream == "audio" else directory / "lips"
        means = {key: np.linspace(*endpoints[stream][word], rng.integers(3, 15)) for key, word in labels.items()}
        matrices = [(key, rng.normal(mean, noise_scale).astype(np.float32)) for key, mean in means.items()]
        write_scp(stream_directory / "feats.scp", write_ark(stream_directory, "custom", matrices))
        (stream_directory / "frame_shift").write_text("0.04\n")
    return directory


def test_demo_produces_every_system_figure_and_table(words_work):
    systems = SINGLE_STREAM_SYSTEMS | FUSED_SYSTEMS | NOISE_TRAINED_SYSTEMS | FINAL_SYSTEMS
    assert set(read_wers(words_work)) == {(system, condition) for system in systems for condition in ("clean", "9dB")}
    assert {int(row["words"]) for row in read_tsv(words_work / "exp/results.tsv")} == {SHOT_COUNT * len(DIGITS)}
    figure_names = {path.stem for path in (words_work / "exp/figures").iterdir()}
    assert figure_names >= {"figure2-sound", "figure2-lips", "figure3", "figure4", "figure5", "table1", "ablation"}


def test_each_stream_recognizes_new_speakers(words_work):
    """The chance WER is 90%."""
    wers = read_wers(words_work)
    assert wers["audio-ml", "clean"] < 25
    assert wers["audio-mce", "clean"] < 15
    assert wers["video-mce", "clean"] < 45
    assert wers["video-final", "clean"] < 25


def test_noisy_training_and_fusion_lower_wer_in_noise(words_work):
    wers = read_wers(words_work)
    assert wers["audio-ml", "9dB"] > wers["audio-ml", "clean"] + 20
    assert wers["audio-mce-noisy", "9dB"] < 0.75 * wers["audio-mce", "9dB"]
    for system in ("av-mce-global", "av-mce-auto"):
        assert wers[system, "clean"] < 10
        assert wers[system, "9dB"] < min(35, 0.75 * wers["audio-mce", "9dB"])
    assert wers["av-final-auto", "9dB"] < min(10, wers["audio-mce-noisy", "9dB"], wers["video-final", "9dB"])


def test_alignment_finds_true_word_boundaries(words_work):
    true_words = m2vts.read_boundaries(words_work / "corpus/truth/digits.ctm")
    tokens = read_data_dir(words_work / "data/words")
    margin = words.WordCorpusSettings().margin
    expected = [(word.start - margin, word.end + margin) for key in sorted(true_words) for word in true_words[key]]
    time_errors = np.abs(np.array([(token.start, token.end) for token in tokens]) - expected)
    assert [token.words[0] for token in tokens] == list(DIGITS) * SHOT_COUNT
    assert np.median(time_errors) < 0.025
    assert time_errors.max() < 0.15


def test_final_model_transcribes_whole_shots_and_single_words(words_work):
    recognizer = Recognizer.load(words_work / "exp/final.model")
    shot = words_work / "corpus/m2fdb/ab/ab_01_v.lcc"
    true_words = m2vts.read_boundaries(words_work / "corpus/truth/digits.ctm")["ab-01"]
    all_shots = sorted(shot.parents[1].glob("*/*.lcc"))
    assert len(all_shots) == SHOT_COUNT
    for streams in ("av", "audio"):
        transcript = recognizer.transcribe(shot, streams, n_best=3)
        assert transcript.text == transcript.alternatives[0][0] != transcript.alternatives[1][0]
        for actual, expected in zip(transcript.words, true_words, strict=True):
            assert actual.end == pytest.approx(expected.end, abs=0.15)
        assert all(transcript.words[7].text in formatter.render("shot", transcript) for formatter in FORMATS.values())
    for streams, max_errors in (("av", 5), ("audio", 5), ("video", 25)):  # of 100 training words
        hypotheses = [recognizer.transcribe(path, streams).text.split() for path in all_shots]
        assert sum(count_word_errors(DIGITS, hypothesis) for hypothesis in hypotheses) <= max_errors
    assert recognizer.align(shot, DIGITS).words[4].start == pytest.approx(true_words[4].start, abs=0.15)
    word_samples = read_audio(shot, 16000, true_words[5].start - 0.04, true_words[5].end + 0.04)
    leading_silence = np.tile(read_audio(shot, 16000, 0, 0.15), 8)
    for samples in (word_samples, np.r_[leading_silence, word_samples]):
        assert recognizer.transcribe(Arrays(samples)).text == "five"


def test_preparation_reads_tar_files_and_boundary_files(words_work, tmp_path):
    tar_directory = tmp_path / "tars"
    tar_directory.mkdir()
    with tarfile.open(tar_directory / "aa_01.tar", "w") as archive:
        for path in (words_work / "corpus/m2fdb/aa").glob("aa_01*"):
            archive.add(path, f"m2fdb/aa/{path.name}")
    ctm_path = tmp_path / "times.ctm"
    ctm_path.write_text("\ufeffAA_01 1 0.9\t0.2 un\r\n\r\naa_01 1 .3 0.4 Zéro\r\n", encoding="utf-8")
    settings = words.WordCorpusSettings(margin=0)
    tables = words.prepare_from_files(tar_directory, tmp_path / "data", ctm_path, settings).tables
    assert tables["segments"] == {"aa-01-0": "aa-01 0.3 0.7", "aa-01-1": "aa-01 0.9 1.1"}
    aligned_tables = words.prepare_from_files(tar_directory, tmp_path / "data", None, settings).tables
    assert " ".join(aligned_tables["text"].values()) == m2vts.FRENCH_DIGITS
    with (tar_directory / "aa_01.tar").open("r+b") as file:
        file.truncate(1 << 20)
    with pytest.raises(InputError, match=r"aa_01\.tar: .*\btar\b"):
        words.prepare_from_files(tar_directory, tmp_path / "other", None, settings)


def test_precomputed_features_then_one_stream_in_same_work_directory(tmp_path, recipe):
    corpus_directory = write_feature_corpus(tmp_path / "custom", ["audio", "video"], 0.3)
    work_directory = tmp_path / "work"
    write_feature_corpus(tmp_path / "custom_6dB", ["audio"], 3.0)
    stderr = recipe("m2vts", corpus=corpus_directory, work=work_directory, config=PAPER_CONFIG, stop_stage=7)
    assert "not testing 24dB" in stderr
    decode_directory = work_directory / "exp/decode/test"
    assert {path.name for path in decode_directory.iterdir()} == SINGLE_STREAM_SYSTEMS | FUSED_SYSTEMS
    assert json.loads((decode_directory / "av-mce-word/6dB/info.json").read_text())["weights_from"] == "training"

    video_corpus = write_feature_corpus(tmp_path / "video only", ["video"], 0.3)
    recipe("m2vts", corpus=video_corpus, work=work_directory, front_end="lda")
    wers = read_wers(work_directory)
    assert list(wers) == [("video-mce", "clean"), ("video-ml", "clean")]
    assert max(wers.values()) < 5


def test_recipe_rejects_sentences_and_stage_without_inputs(tmp_path):
    corpus_directory = write_feature_corpus(tmp_path / "custom", ["audio"])
    text_path = corpus_directory / "text"
    text_path.write_text(text_path.read_text().replace("ONE", "ONE MORE"))
    assert "one word" in run_recipe("m2vts", corpus=corpus_directory, work=tmp_path / "work", fails=True)
    assert "--stage 1" in run_recipe("m2vts", work=tmp_path / "work", stage=6, fails=True)


def test_preparation_reads_fsdd_and_grid_digits(real_data, tmp_path):
    fsdd = words.prepare_from_files(real_data / "fsdd", tmp_path, None, words.WordCorpusSettings())
    assert len(fsdd.utt2spk) == 1200
    assert fsdd.tables["text"]["theo-7-3"] == "seven"
    tokens, utt2set = words.find_grid_digits(real_data / "grid", words.WordCorpusSettings())
    assert len(tokens) == 224
    assert len({token.speaker for token in tokens}) == 8
    assert not utt2set
    assert all(token.words == (DIGITS["z123456789".index(token.recording[-2])],) for token in tokens)
    _, utt2set = words.find_grid_digits(real_data / "grid", words.WordCorpusSettings(split="lists"))
    assert list(utt2set.values()).count("test") == 125
