"""The training and decoding commands, on generated features where video is the more reliable stream."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from generated_speech import run_chain, write_corpus, write_dict_and_grammar

from speechread.evaluate.wer import count_errors
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.serialization import write_model
from speechread.io.tables import read_table, write_table
from speechread.model.model_file import read_model
from speechread.model.system import System


@pytest.fixture(scope="module")
def root(tmp_path_factory, speechread):
    """The root directory of a small trained experiment."""
    root = tmp_path_factory.mktemp("steps with spaces")
    write_corpus(root / "train", 120, noise=(0.5, 1.5))
    write_corpus(root / "dev", 40, seed=1, noise=(8, 1.5))
    write_corpus(root / "test", 40, seed=2, noise=(8, 1.5))
    write_dict_and_grammar(root)
    train_lda = "train-lda-mllt --dim 8 --audio-context 1 --video-context 1 30 60 @train @lang @ali"
    commands = f"""prepare-lang @dict @lang + format-grammar @lang @grammar @test_lang + mkgraph @test_lang @graph
        + train-mono --totgauss 30 @train @lang @mono + align-si @train @lang @mono @ali
        + {train_lda} @audio + {train_lda} @video --stream video
        + train-av --topology boundary @train @lang @audio @video @av"""
    run_chain(speechread, root, commands)
    return root


def run_decode(speechread, root, system_name, *options, data_set="test", model="av"):
    """Return the error count and the contents of info.json."""
    paths = root / "graph", root / data_set, root / "decode"
    speechread("decode", "--model", root / model, "--system", system_name, *options, *paths)
    directory = root / "decode" / data_set / system_name / "clean"
    references, hypotheses = (read_table(directory / name, allow_empty=True) for name in ("text", "hyp"))
    counts = [count_errors(words.split(), hypotheses.get(key, "").split()) for key, words in references.items()]
    return sum(count.errors for count in counts), json.loads((directory / "info.json").read_text())


@pytest.mark.parametrize("method", ["search", "gpd", "gpd-phone", "automatic"])
def test_trained_weights_favour_reliable_stream(speechread, root, method):
    baseline_error_count, _ = run_decode(speechread, root, "equal", "--audio-weight", 0.5)
    error_count, info = run_decode(speechread, root, method, "--weights", method, "--tune-on", root / "dev")
    assert error_count < baseline_error_count / 3
    assert "note" not in info  # a note would say that the trained weights were discarded
    assert method == "automatic" or info["audio_weight"] < 0.15


@pytest.mark.parametrize("graph", ["graph", "lang"])
def test_mce_decreases_loss(speechread, root, graph, tmp_path):
    noisy_set = write_corpus(tmp_path / "noisy", 60, seed=3, noise=(0.5, 2.5))
    paths = noisy_set, root / graph, root / "av", tmp_path / "mce"
    speechread("train-mce", "--streams", "video", "--slope", 0.1, *paths)
    losses = np.loadtxt(tmp_path / "mce/log/progress.tsv", skiprows=1)[:, 1]
    assert losses[-1] < 0.9 * losses[0]


def test_step_reruns_only_after_change_and_ignores_job_count(speechread, root, tmp_path):
    command = ["train-mono", "--totgauss", 30, root / "train", root / "lang", tmp_path]
    speechread(*command, "--nj", 1)
    assert (tmp_path / "final.mdl").read_bytes() == (root / "mono/final.mdl").read_bytes()
    assert "up to date" in speechread(*command, "--nj", 2).stderr
    assert "up to date" not in speechread(*command, "--seed", 1).stderr
    (tmp_path / "final.mdl").write_bytes(b"truncated")
    assert "up to date" not in speechread(*command, "--seed", 1, "--overwrite").stderr
    assert read_model(tmp_path / "final.mdl", System).am.streams == ["audio"]


def test_utterance_without_features_is_skipped_in_training_and_scored_as_errors(speechread, root):
    damaged_set = shutil.copytree(root / "train", root / "damaged")
    entries = read_scp(damaged_set / "feats.scp")
    missing_id, _ = entries.popitem()
    write_scp(damaged_set / "feats.scp", entries)
    assert missing_id in speechread("train-mono", damaged_set, root / "lang", root / "damaged_mono").stderr
    assert list(read_table(root / "damaged_mono/skipped")) == [missing_id]
    baseline_error_count, _ = run_decode(speechread, root, "audio", data_set="train", model="audio")
    error_count, _ = run_decode(speechread, root, "audio", data_set="damaged", model="audio")
    assert error_count == baseline_error_count + len(read_table(damaged_set / "text")[missing_id].split())


@pytest.mark.parametrize(("frames", "reason"), [(np.full((50, 4), np.nan), "finite"), (np.ones((50, 3)), "3 values")])
def test_invalid_features_error_names_archive(speechread, root, tmp_path, frames, reason):
    data_directory = shutil.copytree(root / "train", tmp_path / "data")
    entries = read_scp(data_directory / "feats.scp")
    entries |= write_ark(data_directory, "bad", [(list(entries)[7], frames.astype(np.float32))])
    write_scp(data_directory / "feats.scp", entries)
    message = speechread("train-mono", data_directory, root / "lang", tmp_path / "exp", fails=True).stderr
    assert reason in message
    assert "bad." in message
    assert not (tmp_path / "exp/final.mdl").exists()


def test_constant_features_are_rejected(speechread, root, tmp_path):
    scp_path = shutil.copytree(root / "train", tmp_path / "data") / "lips/feats.scp"
    constant_features = ((key, np.full_like(read_array(entry), 3)) for key, entry in read_scp(scp_path).items())
    write_scp(scp_path, write_ark(scp_path.parent, "constant", constant_features))
    paths = tmp_path / "data", root / "lang", root / "ali", tmp_path / "exp"
    message = speechread("train-lda-mllt", "--stream", "video", 30, 60, *paths, fails=True).stderr
    assert "lips/feats.scp: within each utterance all frames are the same" in message
    assert not (tmp_path / "exp/final.mdl").exists()


@pytest.mark.full
def test_tuning_and_mce_ignore_letter_case_and_punctuation(speechread, root, tmp_path):
    lower_set, upper_set = (write_corpus(tmp_path / name, 8, seed=3, noise=(3, 3)) for name in ("lower", "upper"))
    write_table(upper_set / "text", {key: f"{words.upper()}." for key, words in read_table(upper_set / "text").items()})
    for directory in (lower_set, upper_set):
        mce_directory = directory / "mce"
        speechread("train-mce", "--num-iters", 1, directory, root / "graph", root / "av", mce_directory)
        paths = root / "graph", directory, mce_directory, directory / "final.model"
        speechread("make-final-model", "--weights", "gpd", *paths)
    assert (lower_set / "final.model").read_bytes() == (upper_set / "final.model").read_bytes()


def test_step_does_not_overwrite_files_it_did_not_write(speechread, root, tmp_path):
    user_paths = [tmp_path / name for name in ("final.mdl", "words.txt", "clip.mp4")]
    for path in user_paths:
        path.write_text("user data")
    expected = {path: path.read_bytes() for path in (*user_paths, root / "av/final.mdl", root / "audio/final.mdl")}
    for reason, *command in [
        ("did not write", "train-mono", root / "train", root / "lang", tmp_path),
        ("did not write", "align-si", root / "train", root / "lang", root / "mono", root / "audio"),
        ("did not write", "make-final-model", root / "graph", root / "dev", root / "audio", root / "av/final.mdl"),
        ("did not write", "prepare-lang", root / "dict", tmp_path),
        ("did not write", "format-grammar", root / "lang", root / "grammar", tmp_path),
        ("its own input", "train-mce", root / "train", root / "graph", root / "av", root / "av"),
        ("did not write it", "adapt", "--model", root / "av/final.mdl", "--output", tmp_path / "clip.mp4", "other.mp4"),
    ]:
        assert reason in speechread(*command, fails=True).stderr
    assert {path: path.read_bytes() for path in expected} == expected


def test_decode_requires_graph_and_condition(speechread, root, tmp_path):
    paths = root / "test", tmp_path
    assert "without a decoding graph" in speechread("decode", root / "av/final.mdl", *paths, fails=True).stderr
    command = "decode", "--conditions", "", "--model", root / "av", root / "graph"
    assert "conditions is empty" in speechread(*command, *paths, fails=True).stderr


def test_kaldi_reads_alignments(root, kaldi):
    lines = kaldi("copy-int-vector", f"scp:{root / 'ali/ali.scp'}", "ark,t:-").decode().splitlines()
    key, *labels = lines[0].split()
    assert list(map(int, labels)) == read_array(read_scp(root / "ali/ali.scp")[key]).tolist()


def test_condition_uses_video_features_that_it_links_to(speechread, root, tmp_path):
    clean_set = write_corpus(tmp_path / "set", 10)
    blurred_set = write_corpus(tmp_path / "set_blurred", 10, noise=(0.5, 9))
    linked_set = shutil.copytree(blurred_set, tmp_path / "set_blurred_0dB", ignore=shutil.ignore_patterns("lips"))
    (linked_set / "lips").symlink_to(blurred_set / "lips")
    conditions = ["clean", "blurred", "blurred_0dB"]
    paths = root / "graph", clean_set, tmp_path
    speechread("decode", "--model", root / "video", "--conditions", " ".join(conditions), *paths)
    clean_hyp, blurred_hyp, linked_hyp = ((tmp_path / "set/video" / name / "hyp").read_text() for name in conditions)
    assert clean_hyp != blurred_hyp == linked_hyp


@pytest.mark.full
def test_final_model_skips_tuning_only_for_much_worse_candidate(speechread, root, tmp_path):
    dev_set = write_corpus(tmp_path / "dev", 160, seed=3, noise=(0.5, 1.5))
    good_model = root / "audio"
    bad_model = tmp_path / "bad.mdl"
    system = read_model(good_model / "final.mdl", System)
    gmm = system.am.get_gmm("audio")
    write_model(bad_model, system.with_am(system.am.with_scorers({"audio": replace(gmm, means=gmm.means[::-1])})))
    for index, (models, is_skipped) in enumerate([((good_model, bad_model), True), ((bad_model, good_model), False)]):
        output_path = tmp_path / f"{index}.model"
        result = speechread("make-final-model", root / "graph", dev_set, *models, output_path)
        assert ("is not tuned" in result.stderr) == is_skipped
        assert np.array_equal(read_model(output_path, System).am.get_gmm("audio").means, gmm.means)


@pytest.mark.full
def test_final_model_screens_two_stream_candidates_and_breaks_ties_in_noise(speechread, root, tmp_path):
    """A model with uninformative video ties in clean audio if it is tuned, and is far worse in noise."""
    dev_set = write_corpus(tmp_path / "dev", 8, seed=3, noise=(0.3, 0.5))
    write_corpus(tmp_path / "dev_0dB", 8, seed=4, noise=(9, 0.5))
    good_model = root / "av"
    bad_model = tmp_path / "bad.mdl"
    system = read_model(good_model / "final.mdl", System)
    gmm = system.am.get_gmm("video")
    flat_gmm = replace(gmm, means=np.zeros_like(gmm.means), variances=np.ones_like(gmm.variances))
    write_model(bad_model, system.with_am(system.am.with_scorers({"video": flat_gmm})))
    for models, is_skipped in [((good_model, bad_model), True), ((bad_model, good_model), False)]:
        output_path = tmp_path / f"{is_skipped}.model"
        options = "--conditions", "clean 0dB", "--tune-graph-weights", "false", "--lm-weight", 1
        stderr = speechread("make-final-model", *options, root / "graph", dev_set, *models, output_path).stderr
        assert stderr.count("WER 0.00%") == (1 if is_skipped else 2)
        assert ("is not tuned" in stderr) == is_skipped
        assert np.array_equal(read_model(output_path, System).am.get_gmm("video").means, gmm.means)
