"""egs/multiview from end to end, and the alignment commands on its outputs."""

import json
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from recipe_runs import ROOT, read_tsv, read_wers

from speechread.features.storage import read_feature_entries
from speechread.io.tables import read_table


class CtmEntry(NamedTuple):
    recording: str
    label: str
    start: float


@pytest.fixture(scope="module")
def corpus_directory(make_digit_corpus, tmp_path_factory):
    """Smaller than `tiny_corpus`, as this recipe trains and decodes some twenty systems."""
    directory = tmp_path_factory.mktemp("multiview-corpus") / "tiny corpus & é"
    return make_digit_corpus(directory, ("00", "45", "90"), train_speakers=6, train_utterances=8, test_utterances=3)


@pytest.fixture(scope="module")
def work_directory(recipe, corpus_directory, digit_grammar, tmp_path_factory):
    directory = tmp_path_factory.mktemp("multiview") / "my work"
    sizes_path = directory.with_name("sizes.conf")
    sizes_path.write_text(
        "--states=130\r\n--audio-gaussians=1\r\n--video-gaussians=1\r\n--concat-gaussians=1\r\n--beam=300\r\n"
    )
    options = {"conditions": "clean", "sizes": sizes_path, "grammar": digit_grammar}
    recipe("multiview", corpus=corpus_directory, work=directory, **options)
    return directory


def parse_ctm(text):
    """Return the entries other than silence."""
    return [CtmEntry(row[0], row[4], float(row[2])) for row in map(str.split, text.splitlines()) if row[4] != "SIL"]


def test_every_experiment_is_scored(work_directory):
    conditions = ("clean", "far")
    systems = ("audio", "video", "av-concat", "av-sync", "av-product", "av-boundary")
    for set_name in ("test00-train00", "test45-train00", "test45-train45"):
        wers = read_wers(work_directory, set_name)
        assert {(system, condition) for system in systems for condition in conditions} <= wers.keys()
    for set_name in ("test90-train90", "test45-trainall"):
        assert ("av-boundary", "far") in read_wers(work_directory, set_name)
    assert "synthetic" in (work_directory / "exp/report.html").read_text(encoding="utf-8")
    assert all((work_directory / "exp/figures" / name).stat().st_size for name in ("figure6.png", "figure7.png"))


def test_fused_systems_recognize_matched_views(work_directory):
    """The chance WER is 71%."""
    for set_name in ("test00-train00", "test45-train45"):
        wers = read_wers(work_directory, set_name)
        for system in ("av-concat", "av-sync", "av-product", "av-boundary"):
            assert wers[system, "clean"] < 15


def test_decoding_uses_weights_stored_by_gpd(work_directory):
    for system in ("av-product", "av-boundary-phone"):
        info_path = f"test00-train00/{system}/far/info.json"
        training_info = json.loads((work_directory / "exp/weights" / info_path).read_text())
        decode_info = json.loads((work_directory / "exp/decode" / info_path).read_text())
        assert training_info.items() <= decode_info.items()
        assert ("weights" in decode_info) == system.endswith("phone")


def test_mouths_are_found_in_each_view(work_directory):
    rows = read_tsv(work_directory / "exp/mouth-accuracy.tsv")
    accuracies = {row["view"]: float(row["within_0.2_widths"]) for row in rows}
    assert accuracies.keys() == {"00", "45", "90"}
    assert min(accuracies.values()) >= 95
    assert (work_directory / "data/test_45_far/lips").resolve() == work_directory / "data/test_45/lips"


def test_ali_to_ctm_gives_true_phones_and_times(work_directory, corpus_directory, speechread):
    arguments = (work_directory / "data/train_00", work_directory / "exp/train00/audio_ali")
    phones = parse_ctm(speechread("ali-to-ctm", "--level", "phones", *arguments).stdout)
    true_phones = parse_ctm((corpus_directory / "truth/phones_sound.ctm").read_text())[: len(phones)]
    assert [entry[:2] for entry in phones] == [entry[:2] for entry in true_phones]
    start_errors = [actual.start - expected.start for actual, expected in zip(phones, true_phones, strict=True)]
    assert np.median(np.abs(start_errors)) <= 0.02
    words = [entry.label for entry in parse_ctm(speechread("ali-to-ctm", *arguments).stdout)]
    assert words == " ".join(read_table(work_directory / "data/train_00/text").values()).split()


def test_measured_lag_matches_true_lag(work_directory, corpus_directory):
    measured = read_tsv(work_directory / "exp/lag/onsets.tsv")[0]
    audio_phones = parse_ctm((corpus_directory / "truth/phones_sound.ctm").read_text())
    video_phones = parse_ctm((corpus_directory / "truth/phones_lips.ctm").read_text())
    true_lags_ms = [1000 * (audio.start - video.start) for audio, video in zip(audio_phones, video_phones, strict=True)]
    assert float(measured["median_ms"]) == pytest.approx(np.median(true_lags_ms[: int(measured["tokens"])]), abs=15)


def test_score_omits_decodes_of_changed_model(work_directory, tmp_path, speechread):
    options = ("--max-active", 50, "--retries", 0, "--model", tmp_path)
    arguments = (work_directory / "exp/graph", work_directory / "data/dev_00", tmp_path / "decode")
    for system, model_directory in (("audio", "exp/audio"), ("video", "exp/train00/video")):
        shutil.copyfile(work_directory / model_directory / "final.mdl", tmp_path / "final.mdl")
        speechread("decode", *options, "--system", system, *arguments)
    result = speechread("score", tmp_path)
    assert "video" in result.stdout
    assert "audio" not in result.stdout
    assert "dev_00/audio/clean" in result.stderr


def test_measure_lag_rejects_unsuitable_alignments(work_directory, speechread):
    audio_alignments = work_directory / "exp/train00/audio_ali"
    video_alignments = work_directory / "exp/train00/lips-alone_ali"
    assert "state-synchronous" in speechread("measure-lag", audio_alignments, fails=True).stderr
    assert "audio stream" in speechread("measure-lag", video_alignments, audio_alignments, fails=True).stderr


def test_video_flat_start_and_topology_comparison(recipe, corpus_directory, digit_grammar, tmp_path):
    work_directory = tmp_path / "work"
    options = {"conditions": "clean", "grammar": digit_grammar, "lips_alone": "true", "stop_stage": 5}
    recipe("multiview", corpus=corpus_directory, work=work_directory, **options)
    step_inputs = json.loads((work_directory / "exp/train45/video/log/train-lda-mllt.json").read_text())["inputs"]
    assert "../tri_ali/ali.scp" in step_inputs
    assert not any("audio" in name for name in step_inputs)

    command = [sys.executable, ROOT / "egs/multiview/local/compare_topologies.py"]
    command += shlex.split("--nj 1 --seeds 1 --view 00 --lips alone --pictures 80 --conditions clean")
    command += ["--audio-sizes", "130 260", "--video-sizes", "130 130", work_directory, tmp_path]
    stdout = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert stdout.splitlines()[1].split()[:2] == ["80", "alone"]
    original = next(iter(read_feature_entries(work_directory / "data/test_00/lips").values())).read()
    shifted = next(iter(read_feature_entries(tmp_path / "data/80/test/lips").values())).read()
    np.testing.assert_allclose(shifted.frames[:-2], original.frames[2:], atol=1e-2)  # 80 ms are two frames
