"""Plug-ins from other packages: through a recipe, the model file, `transcribe` and a cluster."""

import json
import os
import shutil
import sys
import zipfile

import av
import numpy as np
import pytest
from benchmarks.grid_clips import read_images
from recipe_runs import ROOT, join_chain, read_wers, run_recipe

from corpora.grid_files import DIGITS
from speechread import Arrays, Fusion, InputError, Recognizer, Scorer, Transform, plugins
from speechread.data.augmented_examples import jitter_video_of_copies
from speechread.data.examples import read_examples
from speechread.evaluate.wer import count_word_errors
from speechread.features.extractors import Extractor
from speechread.features.storage import read_feature_entries, read_feature_source
from speechread.io.datadir import Utterance, read_data_dir, write_data_dir
from speechread.io.serialization import compute_fingerprint
from speechread.io.tables import read_table
from speechread.parallel.executor import LocalExecutor

OUTSIDE_PACKAGE = ROOT / "tests/outside_package"
MODES = ("audio", "video", "av")


@pytest.fixture(scope="module", autouse=True)
def _install_outside_package():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(OUTSIDE_PACKAGE)
        patch.setenv("PYTHONPATH", str(OUTSIDE_PACKAGE), prepend=os.pathsep)
        plugins._load_entry_points.cache_clear()
        yield
    plugins._load_entry_points.cache_clear()


@pytest.fixture(scope="module")
def outside_work(recipe, demo_options, tmp_path_factory):
    work_directory = tmp_path_factory.mktemp("outside")
    options = {"audio_extractor": "bands --count 32 + standardize", "video_extractor": "redness", "fusion": "by-snr"}
    recipe("template", work=work_directory, conditions="clean", **options, **demo_options)
    return work_directory


@pytest.fixture(scope="module")
def example_work(recipe, demo_options, tmp_path_factory):
    pytest.importorskip("speechread_example", reason="the example is not installed: pip install -e examples")
    work_directory = tmp_path_factory.mktemp("example")
    options = {"video_extractor": "eigenlips --components 20", "scorer": "mlp --hidden 64 --epochs 12"}
    recipe("template", work=work_directory, conditions="clean", **options, **demo_options)
    return work_directory


def read_hypotheses(work_directory, system):
    return read_table(work_directory / "exp/decode/test" / system / "clean/hyp")


def concatenate_video_frames(examples):
    return np.concatenate([example.feature_entries["video"].read().frames for example in examples])


def test_every_builtin_entry_point_loads():
    base_classes = {base.plugin_type: base for base in (Extractor, Transform, Scorer, Fusion)}
    installed = plugins.list_installed_plugins()
    builtin_plugins = [(plugin_type, name) for plugin_type, name, package in installed if package == "speechread"]
    assert {plugin_type for plugin_type, _ in builtin_plugins} == base_classes.keys()
    for plugin_type, name in builtin_plugins:
        assert plugins.get_registration(plugins.find_plugin(base_classes[plugin_type], name)) == (name, "speechread")


def test_example_package_trains_and_transcribes(example_work, demo_recordings, speechread):
    wers = read_wers(example_work)
    assert wers.keys() == {(f"{mode}-{name}", "clean") for mode in MODES for name in ("final", "mlp")}
    assert wers["video-final", "clean"] < 45
    assert wers["av-final", "clean"] < 10
    assert wers["av-mlp", "clean"] < 15
    lines = speechread("transcribe", "--model", example_work / "exp/mlp.model", *demo_recordings).stdout.splitlines()
    references = [recording.text.split() for recording in demo_recordings.values()]
    hypotheses = [line.split("\t")[1].split() for line in lines]
    assert sum(map(count_word_errors, references, hypotheses, strict=True)) < 0.15 * sum(map(len, references))


def test_example_package_runs_on_cluster(example_work, speechread, tmp_path):
    distributed = pytest.importorskip("distributed")
    data_directory = tmp_path / "data/test"
    model = example_work / "exp/mlp.model"
    speechread("copy-data-dir", example_work / "data/test", data_directory)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        job_options = ("--cmd", cluster.scheduler_address, "--nj", 2)
        extract_command = ("make-features", *job_options, "--like", model, "--stream", "video", data_directory)
        decode_command = ("decode", *job_options, model, data_directory, tmp_path / "exp/decode")
        speechread(*join_chain(extract_command, decode_command))
        assert cluster.scheduler.n_tasks >= 2
    assert read_hypotheses(tmp_path, "mlp") == read_hypotheses(example_work, "av-mlp")


def test_extractor_transform_and_fusion_are_stored_and_used(outside_work, find_disagreements):
    wers = read_wers(outside_work)
    assert wers["av-final", "clean"] < 10
    assert wers["video-final", "clean"] < 45
    system = Recognizer.load(outside_work / "exp/final.model").system
    source = system.front_ends["audio"].source
    assert (source.frame_shift, source.dims) == (0.016, 32)
    assert source.extractor.describe() == "bands --count=32 + standardize"
    decode_info = json.loads((outside_work / "exp/decode/test/av-final/clean/info.json").read_text())
    assert decode_info["fusion"] == system.get_decoding_config("av").fusion.describe()
    assert "--floor=0.0" not in decode_info["fusion"]
    assert find_disagreements(outside_work / "exp/final.model", outside_work / "data/test") == {}


def test_transform_is_fitted_on_clean_training_set_only(outside_work):
    data_root = outside_work / "data"
    frames = np.concatenate([entry.read().frames for entry in read_feature_entries(data_root / "train").values()])
    assert frames.std(axis=0) == pytest.approx(1, abs=1e-3)
    extractors = [read_feature_source(data_root / name).extractor for name in ("train", "train_multi", "test")]
    assert len(set(map(compute_fingerprint, extractors))) == 1


def test_colour_extractor_receives_rgb_crops(outside_work, speechread, tmp_path):
    """The demo corpus is greyscale, so one clip is tinted: red minus blue is 40."""
    grey_frames = np.array(read_images(read_data_dir(outside_work / "data/test")[0].video))
    green = grey_frames.clip(20, 235)
    tinted_frames = np.stack([green + 20, green, green - 20], axis=3)
    clip = tmp_path / "tinted.mkv"
    with av.open(clip, "w") as container:
        stream = container.add_stream("ffv1", 25, width=green.shape[2], height=green.shape[1], pix_fmt="bgr0")
        for image in tinted_frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    data_directory = tmp_path / "data"
    write_data_dir(data_directory, [Utterance("a-1", "a", ("one",), "a-1", video=str(clip))])
    speechread("track-mouths", data_directory)
    speechread("make-features", "--extractor", "redness", data_directory)
    recognizer = Recognizer.load(outside_work / "exp/final.model")

    def extract_redness(media):
        return recognizer.read_clip(media, "video").raw_features["video"].frames[:, 0]

    assert read_feature_entries(data_directory / "lips")["a-1"].read().frames[:, 0] == pytest.approx(40, abs=1)
    assert extract_redness(clip) == pytest.approx(40, abs=1)
    assert extract_redness(Arrays(frames=iter(tinted_frames))) == pytest.approx(40, abs=1)
    assert extract_redness(Arrays(frames=grey_frames)) == pytest.approx(0)


def test_plugin_dct_is_augmented_like_builtin_dct(demo_work, speechread, tmp_path):
    jittered_frames = {}
    for extractor in ("dct", "own-dct"):
        data_directory = tmp_path / extractor / "dev"
        speechread("copy-data-dir", demo_work / "data/dev", data_directory)
        speechread("make-features", "--extractor", extractor, data_directory)
        speechread("add-noise", "--copies", 2, "--conditions", "clean 0dB", data_directory)
        examples = read_examples(tmp_path / extractor / "dev_multi", ["video"])
        source = read_feature_source(data_directory / "lips")
        jittered_examples = jitter_video_of_copies(examples, source, tmp_path / extractor, LocalExecutor())
        jittered_frames[extractor] = concatenate_video_frames(jittered_examples)
    assert np.abs(jittered_frames["dct"] - jittered_frames["own-dct"]).max() < 0.05
    assert np.abs(jittered_frames["dct"] - concatenate_video_frames(examples)).mean() > 0.05


@pytest.mark.full
def test_late_fusion_of_connected_words_beats_audio_in_noise(demo_work, speechread, tmp_path):
    data_root = demo_work / "data"
    model = tmp_path / "exp/late.model"
    tuning_inputs = (demo_work / "exp/graph", data_root / "dev", demo_work / "exp/robust/av-mce")
    speechread("make-final-model", "--fusion", "late", "--conditions", "clean 0dB", *tuning_inputs, model)
    speechread("decode", "--conditions", "clean 0dB", model, data_root / "test", tmp_path / "exp/decode")
    speechread("score", tmp_path / "exp")
    wers = read_wers(tmp_path)
    assert wers["late", "clean"] < 10
    assert wers["late", "0dB"] < read_wers(demo_work)["audio-final", "0dB"]
    recognizer = Recognizer.load(model)
    assert recognizer.system.get_decoding_config("av").fusion.describe().startswith("late ")
    transcribed = {
        utterance.id: recognizer.transcribe(utterance).text for utterance in read_data_dir(data_root / "test")
    }
    assert transcribed == read_hypotheses(tmp_path, "late")


def test_change_to_fusion_code_invalidates_decode(outside_work, speechread_process, tmp_path, monkeypatch):
    package_copy = shutil.copytree(OUTSIDE_PACKAGE, tmp_path / "package")
    monkeypatch.setenv("PYTHONPATH", str(package_copy))
    command = ("decode", outside_work / "exp/final.model", outside_work / "data/dev", tmp_path / "decode")
    assert "up to date" in speechread_process(*join_chain(command, command)).stderr
    module_path = package_copy / "outside.py"
    module_path.write_text(module_path.read_text().replace("floor, 0.9", "floor, 0.8"))
    assert "decode: wrote" in speechread_process(*command).stderr


def test_missing_package_is_named(outside_work, demo_recordings, speechread_process, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    model = outside_work / "exp/final.model"
    stderr = speechread_process("transcribe", "--model", model, next(iter(demo_recordings)), fails=True).stderr
    for fragment in ("final.model", "'bands'", "package outside", "not installed"):
        assert fragment in stderr


@pytest.mark.parametrize(("name", "package"), [("trap:Trap", "speechread"), ("trap", "trap"), ("gmm", "speechread")])
def test_model_file_loads_only_registered_plugins(demo_model, tmp_path, monkeypatch, name, package):
    (tmp_path / "trap.py").write_text("class Trap: ...")
    monkeypatch.syspath_prepend(tmp_path)
    original_reference = b'"plugin": "mfcc", "package": "speechread"'
    edited_reference = f'"plugin": "{name}", "package": "{package}"'.encode()
    with zipfile.ZipFile(demo_model) as original, zipfile.ZipFile(tmp_path / "edited.model", "w") as edited:
        for member in original.namelist():
            edited.writestr(member, original.read(member).replace(original_reference, edited_reference))
    with pytest.raises(InputError, match=f"edited.model: .*extractor '{name}'"):
        Recognizer.load(tmp_path / "edited.model")
    assert "trap" not in sys.modules


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"scorer": "mpl"}, ["'mpl'", "not installed", "gmm"]),
        ({"video_extractor": "bands"}, ["--video-extractor", "audio features"]),
        ({"audio_extractor": "bands --count 0"}, ["--count"]),
        ({"video_extractor": "dct", "video_feats": OUTSIDE_PACKAGE}, ["not both"]),
    ],
)
def test_recipe_rejects_invalid_plugin_before_first_stage(tmp_path, options, fragments):
    (tmp_path / "corpus").mkdir()
    stderr = run_recipe("template", fails=True, corpus=tmp_path / "corpus", work=tmp_path / "work", **options)
    for fragment in fragments:
        assert fragment in stderr
    assert not (tmp_path / "work/data").exists()


def test_isolated_word_recipe_accepts_extractors(recipe, words_work, tmp_path):
    """The chance WER is 90%."""
    recipe(
        "m2vts",
        corpus=words_work / "corpus",
        work=tmp_path,
        conditions="clean",
        audio_extractor="bands + standardize",
        video_extractor="redness",
        audio_gpd_opts="--epochs 1",
        video_gpd_opts="--epochs 1",
    )
    assert read_wers(tmp_path)["av-mce-auto", "clean"] < 20
    transcript = Recognizer.load(tmp_path / "exp/final.model").transcribe(words_work / "corpus/m2fdb/ab/ab_01_v.lcc")
    assert count_word_errors(DIGITS, transcript.text.split()) <= 2
