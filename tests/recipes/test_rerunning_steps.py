"""The real steps and recipes rerun only what has changed. The corpus is one of tones."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from media_files import RATE, write_media, write_wav
from recipe_process import Recipe, create_toy_recipe, find_executed_steps, stat_files
from recipe_runs import ROOT

from speechread.io.datadir import Utterance, read_data_dir, write_data_dir

TEMPLATE = ROOT / "egs/template/run.sh"


@pytest.fixture(scope="module")
def tone_corpus(tmp_path_factory):
    """WAV files with transcripts beside them. Each word is a tone."""
    directory = tmp_path_factory.mktemp("tones")
    rng = np.random.default_rng(0)
    frequencies = {"a": 400, "b": 1500, "": 0}
    times = np.arange(RATE // 5) / RATE
    for index in range(20):
        words = rng.choice(["a", "b"], 3)
        tones = [np.sin(2 * np.pi * frequencies[word] * times) for word in ("", *words, "")]
        samples = 0.3 * np.concatenate(tones) + rng.normal(0, 0.01, len(tones) * len(times))
        write_wav(directory / f"{index:02}.wav", samples)
        (directory / f"{index:02}.txt").write_text(" ".join(words))
    return directory


@pytest.fixture(scope="module")
def run_pipeline(speechread):
    """Runs the real steps from a corpus to a report, and returns the names of those that were not up to date."""

    def run_steps(corpus, work_directory, gaussian_count=20):
        data = work_directory / "data"
        exp = work_directory / "exp"
        commands = [
            ("import-corpus", corpus, data),
            ("prepare-dict", data / "train", data / "dict"),
            ("prepare-lang", data / "dict", data / "lang"),
            ("train-lm", "--lang", data / "lang", data / "train", data / "lm/lm.arpa.gz"),
            ("format-lm", data / "lang", data / "lm/lm.arpa.gz", data / "lang_test"),
            ("mkgraph", data / "lang_test", exp / "graph"),
            ("make-mfcc", data / "train", data / "test"),
            ("train-mono", "--num-iters", 3, "--totgauss", gaussian_count, data / "train", data / "lang", exp / "mono"),
            ("decode", "--model", exp / "mono", "--system", "audio-mono", exp / "graph", data / "test", exp / "decode"),
            ("score", exp),
            ("report", work_directory),
        ]
        arguments = [argument for command in commands for argument in (*command, "+")]
        return find_executed_steps(speechread("chain", *arguments).stderr)

    return run_steps


@pytest.fixture(scope="module")
def reference_work(run_pipeline, tone_corpus, tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("work")
    corpus_stats = stat_files(tone_corpus)
    run_pipeline(tone_corpus, work_directory)
    assert stat_files(tone_corpus) == corpus_stats
    return work_directory


@pytest.fixture
def work_directory(reference_work, tmp_path):
    """A copy of the reference run, with new modification times."""
    return shutil.copytree(reference_work, tmp_path / "work", symlinks=True, copy_function=shutil.copyfile)


def test_changed_setting_reruns_only_later_steps(run_pipeline, tone_corpus, work_directory):
    model_path = work_directory / "exp/mono/final.mdl"
    expected_model = model_path.read_bytes()
    assert run_pipeline(tone_corpus, work_directory) <= {"report"}
    executed_steps = run_pipeline(tone_corpus, work_directory, gaussian_count=40)
    assert {"train-mono", "decode"} <= executed_steps <= {"train-mono", "decode", "score", "report"}
    assert model_path.read_bytes() != expected_model
    run_pipeline(tone_corpus, work_directory)
    assert model_path.read_bytes() == expected_model


def test_changed_recording_reruns_feature_extraction(speechread, tone_corpus, tmp_path):
    corpus = shutil.copytree(tone_corpus, tmp_path / "clips")
    command = ("chain", "import-corpus", corpus, tmp_path / "data", "+", "make-mfcc", tmp_path / "data/train")
    speechread(*command)
    assert not find_executed_steps(speechread(*command).stderr)
    source, target, *_ = read_data_dir(tmp_path / "data/train")
    shutil.copy(source.audio, target.audio)
    assert "sound-features" in find_executed_steps(speechread(*command).stderr)


def test_report_rejects_results_of_retrained_model(speechread, work_directory):
    report_path = work_directory / "exp/report.html"
    expected_report = report_path.read_bytes()
    speechread(
        "train-mono", "--num-iters", 2, *(work_directory / name for name in ("data/train", "data/lang", "exp/mono"))
    )
    assert "out of date" in speechread("report", work_directory, fails=True).stderr
    assert report_path.read_bytes() == expected_report


def test_score_rejects_failed_decode(speechread, work_directory):
    exp = work_directory / "exp"
    mismatched_data = work_directory / "data/mismatched"
    write_data_dir(mismatched_data, read_data_dir(work_directory / "data/test"))
    speechread("make-mel-cepstra", mismatched_data)
    options = ("--set", "test", "--system", "audio-mono", "--model", exp / "mono")
    speechread("decode", *options, exp / "graph", mismatched_data, exp / "decode", fails=True)
    assert "did not finish" in speechread("score", exp, fails=True).stderr


def test_score_replaces_edited_results_only_with_overwrite(speechread, work_directory):
    results_path = work_directory / "exp/results.tsv"
    expected_results = results_path.read_bytes()
    results_path.write_text("edited")
    assert "results.tsv: has changed" in speechread("score", results_path.parent, fails=True).stderr
    assert results_path.read_text() == "edited"
    speechread("score", "--overwrite", results_path.parent)
    assert results_path.read_bytes() == expected_results


def test_recipe_relocates_tables_of_moved_work_directory(speechread, work_directory, reference_work, tmp_path, kaldi):
    moved_directory = work_directory.rename(tmp_path / "moved")
    Recipe(create_toy_recipe(tmp_path / "toy").script, moved_directory).run("--stage", "5")
    assert not any(str(reference_work) in path.read_text() for path in moved_directory.rglob("*.scp"))
    assert kaldi("feat-to-len", f"scp:{moved_directory}/data/train/feats.scp", "ark,t:-")
    (moved_directory / "exp/report.html").unlink()
    speechread("report", moved_directory)
    assert "audio-mono" in (moved_directory / "exp/report.html").read_text()


@pytest.mark.parametrize(("table", "features"), [("video.scp", "lips/feats.scp"), ("wav.scp", "feats.scp")])
def test_import_removes_features_of_absent_stream(speechread, tmp_path, table, features):
    rng = np.random.default_rng(0)
    frames = [(index / 25, rng.integers(0, 255, (48, 64), np.uint8)) for index in range(10)]
    samples = rng.normal(0, 0.1, RATE * 2 // 5).astype(np.float32)
    clip = str(write_media(tmp_path / "clip.mkv", frames, [(0, samples)]))
    set_names = ("train", "dev", "test")
    for name in set_names:
        write_data_dir(tmp_path / "corpus" / name, [Utterance(name, name, ("a",), name, audio=clip, video=clip)])
    data_directories = [tmp_path / "data" / name for name in set_names]
    speechread("import-corpus", tmp_path / "corpus", tmp_path / "data")
    speechread("make-mfcc", *data_directories)
    speechread("track-mouths", "--mode", "whole-frame", *data_directories)
    speechread("make-dct", *data_directories)
    assert all((directory / features).exists() for directory in data_directories)

    for name in set_names:
        (tmp_path / "corpus" / name / table).unlink()
    speechread("import-corpus", tmp_path / "corpus", tmp_path / "data")

    assert not any((directory / features).exists() for directory in data_directories)


@pytest.mark.parametrize("names", [("good", "bad", "worse"), ("bad", "worse", "good")])
def test_make_mfcc_finishes_valid_directory_beside_invalid_ones(speechread, tmp_path, names):
    write_media(tmp_path / "good.wav", [], [(0, np.random.default_rng(0).normal(0, 0.1, RATE).astype(np.float32))])
    for name in names:
        write_data_dir(tmp_path / name, [Utterance(name, name, ("a",), name, audio=str(tmp_path / f"{name}.wav"))])
    stderr = speechread("make-mfcc", "--nj", 1, *(tmp_path / name for name in names), fails=True).stderr
    assert "bad: no utterance gave features" in stderr and "worse: no utterance gave features" in stderr
    assert "is up to date" in speechread("make-mfcc", "--nj", 1, tmp_path / "good").stderr


@pytest.mark.full
def test_template_resumes_after_full_disk_and_kills(tone_corpus, tmp_path):
    reference = Recipe(TEMPLATE, tmp_path / "reference")
    reference.run("--corpus", tone_corpus)
    template = Recipe(TEMPLATE, tmp_path / "work")
    for byte_count in (10_000, 50_000):
        assert "error: " in template.run_with_file_size_limit(byte_count, "--corpus", tone_corpus)
    for step_name in ("train-mono", "train-deltas", "train-lda-mllt", "decode"):
        template.kill_after_message(f"{step_name}: wrote", "--corpus", tone_corpus)
    template.run("--corpus", tone_corpus)
    for name in ("final.model", "results.tsv"):
        assert template.read_output(name) == reference.read_output(name)
    assert find_executed_steps(template.run("--corpus", tone_corpus)) <= {"report"}


@pytest.mark.full
def test_template_keeps_stored_lm_in_later_stage(speechread, tone_corpus, tmp_path):
    (tmp_path / "lexicon.txt").write_text("a a\nb b\n")
    (tmp_path / "lm.txt").write_text("a a b\nb a\nb\n")
    speechread("train-lm", tmp_path / "lm.txt", tmp_path / "lm/lm.arpa.gz")
    template = Recipe(TEMPLATE, tmp_path / "work")
    options = ("--corpus", tone_corpus, "--lexicon", tmp_path / "lexicon.txt")
    template.run(*options, "--stop-stage", "1")
    template.run(*options, "--lm", tmp_path / "lm/lm.arpa.gz", "--stop-stage", "6")
    assert not find_executed_steps(template.run("--stage", "6", "--stop-stage", "6"))


@pytest.mark.full
def test_m2vts_prepares_data_directory_once(tiny_corpus, tmp_path):
    utterances = read_data_dir(tiny_corpus / "train_00")[::12]
    write_data_dir(tmp_path / "words", [replace(utterance, words=("yes",)) for utterance in utterances])
    m2vts = Recipe(ROOT / "egs/m2vts/run.sh", tmp_path / "work")
    options = ("--corpus", tmp_path / "words", "--conditions", "clean", "--mouth-mode", "whole-frame")
    assert find_executed_steps(m2vts.run(*options, "--stop-stage", "4"))
    assert not find_executed_steps(m2vts.run(*options, "--stop-stage", "4"))
