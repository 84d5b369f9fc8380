"""Steps, stamps and ownership records, on tiny files."""

import importlib
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

from speechread.errors import InputError, OverwriteError
from speechread.io.archive import read_array, read_scp, write_ark, write_scp
from speechread.io.datadir import Utterance, write_data_dir
from speechread.io.files import write_text
from speechread.pipeline import code_digest
from speechread.pipeline.ownership import enable_write_guard
from speechread.pipeline.staleness import StalenessChecker
from speechread.pipeline.step import Step


def run_join_step(output, *inputs, settings=None, fails=False):
    """Concatenate `inputs` in a step. Return whether the step ran."""

    def write_output():
        if fails:
            raise InputError("failed")
        write_text(output, "".join(path.read_text() for path in inputs) + str(settings))

    callback = mock.Mock(side_effect=write_output)
    Step("join", output.parent, inputs, [output], settings).run(callback)
    return callback.called


def get_stale_reason(path):
    return StalenessChecker().get_file_stale_reason(path)


@pytest.fixture
def pipeline(tmp_path):
    """Three files, of which each later one is a step's output from the one before."""
    source = tmp_path / "source"
    model = tmp_path / "work/exp/model/file"
    result = tmp_path / "work/exp/result/file"
    source.write_text("a")
    run_join_step(model, source)
    run_join_step(result, model)
    return source, model, result


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """A function that writes a module of the importable package `user_package`."""

    def write_source(name, source):
        write_text(tmp_path / "user_package" / f"{name}.py", source)
        code_digest._analyze_source.cache_clear()

    write_source("__init__", "")
    monkeypatch.syspath_prepend(tmp_path)
    yield write_source
    code_digest.find_source_files.cache_clear()
    for name in [name for name in sys.modules if name.startswith("user_package")]:
        del sys.modules[name]


def test_staleness_propagates_and_names_earliest_step(pipeline, tmp_path):
    source, model, result = pipeline
    assert not get_stale_reason(result)
    source.write_text("b")
    assert get_stale_reason(result) == f"{source} has changed since join in {model.parent} read it"
    with pytest.raises(InputError, match="is out of date"):
        run_join_step(tmp_path / "work/exp/more/file", result)
    assert run_join_step(model, source) and get_stale_reason(result)
    assert run_join_step(result, model) and not get_stale_reason(result)


def test_outputs_of_failed_step_are_stale(pipeline):
    source, model, result = pipeline
    with pytest.raises(InputError, match="failed"):
        run_join_step(model, source, settings=2, fails=True)
    assert "did not finish" in get_stale_reason(result)
    assert run_join_step(model, source) and not run_join_step(result, model)


def test_deleting_source_makes_nothing_stale(pipeline):
    source, _, result = pipeline
    source.unlink()
    assert not get_stale_reason(result)


def test_output_edited_after_failure_is_not_replaced(pipeline):
    source, model, _ = pipeline
    with pytest.raises(InputError, match="failed"):
        run_join_step(model, source, settings=2, fails=True)
    model.write_text("corrected")
    with pytest.raises(OverwriteError, match="has changed since speechread wrote it"):
        run_join_step(model, source)
    assert model.read_text() == "corrected"


@pytest.mark.parametrize("keep_original", [False, True])
def test_moved_or_copied_work_directory_is_up_to_date_and_independent(tmp_path, keep_original):
    def run_steps(work_directory):
        data = work_directory / "data/train"
        recordings = {"a": str(work_directory / "clips/a b.wav")}
        features = [("a", np.ones((2, 3), np.float32))]
        extract = mock.Mock(
            side_effect=lambda: write_scp(data / "feats.scp", write_ark(data / "ark", "feats", features))
        )
        Step("list", data, [], [data / "wav.scp"]).run(lambda: write_scp(data / "wav.scp", recordings))
        Step("extract", data, [data / "wav.scp"], [data / "feats.scp"], {"in": data}).run(extract)
        return extract.called, run_join_step(work_directory / "exp/model/file", data / "feats.scp")

    original = tmp_path / "work"
    copy = tmp_path / "deeper/my work 2"
    write_text(original / "clips/a b.wav", "audio")
    assert run_steps(original) == (True, True)
    shutil.copytree(original, copy, copy_function=shutil.copyfile)  # with new mtimes
    if not keep_original:
        shutil.rmtree(original)
    original_mtimes = {path: path.stat().st_mtime_ns for path in original.rglob("*")}
    assert not get_stale_reason(copy / "exp/model/file")
    assert run_steps(copy) == (False, False)
    entry = read_scp(copy / "data/train/feats.scp")["a"]
    assert entry.startswith(f"{copy}/") and read_array(entry).shape == (2, 3)
    assert original_mtimes == {path: path.stat().st_mtime_ns for path in original.rglob("*")}
    (copy / "clips/a b.wav").write_text("other")
    assert "wav.scp has changed" in get_stale_reason(copy / "exp/model/file")


def test_any_array_element_in_settings_reruns_step(tmp_path):
    @dataclass
    class Projection:
        matrix: np.ndarray

    matrix = np.zeros(5000)
    assert run_join_step(tmp_path / "file", settings=Projection(matrix))
    assert not run_join_step(tmp_path / "file", settings=Projection(matrix))
    matrix[2500] = 1
    assert run_join_step(tmp_path / "file", settings=Projection(matrix))


def test_plugin_code_reruns_step_and_comments_do_not(tmp_path, write_module):
    write_module("constants", "SCALE = 1\n")
    write_module(
        "extractor", "import dataclasses\nfrom .constants import SCALE\n@dataclasses.dataclass\nclass A: ...\n"
    )
    settings = importlib.import_module("user_package.extractor").A()
    assert run_join_step(tmp_path / "exp/file", settings=settings)
    write_module("constants", '"""Docstring."""\n\n# comment\nSCALE = (1)  # comment\n')
    assert not run_join_step(tmp_path / "exp/file", settings=settings)
    write_module("constants", "SCALE = 2\n")
    assert run_join_step(tmp_path / "exp/file", settings=settings)


@pytest.mark.parametrize(
    ("edited_module", "is_rerun"), [("creator_helper", True), ("caller_helper", True), ("unrelated", False)]
)
def test_step_depends_on_imports_of_its_creator_and_callers(tmp_path, write_module, edited_module, is_rerun):
    for name in ("creator_helper", "caller_helper", "unrelated"):
        write_module(name, "SCALE = 1\n")
    imports = "from speechread.pipeline.step import Step\nfrom . import creator_helper\n"
    write_module("creator", f"{imports}def create_step(path): return Step('step', path, [], [])\n")
    write_module("caller", "from . import caller_helper, creator\ndef run(path, f): creator.create_step(path).run(f)\n")
    run_step = importlib.import_module("user_package.caller").run
    callback = mock.Mock()
    run_step(tmp_path / "exp", callback)
    write_module(edited_module, "SCALE = 2\n")
    run_step(tmp_path / "exp", callback)
    assert callback.call_count == 1 + is_rerun


@pytest.mark.parametrize("prefix", [[], ["chain"]])
def test_mouth_tracking_depends_on_no_unrelated_code(speechread, tmp_path, prefix):
    (tmp_path / "a.mp4").touch()
    write_data_dir(tmp_path / "data", [Utterance("a", "a", ("hi",), "a", video=str(tmp_path / "a.mp4"))])
    with mock.patch("speechread.pipeline.step.compute_code_digest", side_effect=InputError("stop")) as compute_digest:
        speechread(*prefix, "track-mouths", tmp_path / "data", fails=True)
    paths = {path for module in compute_digest.call_args.args[0] for path in code_digest.find_source_files(module)}
    files = {path.relative_to(code_digest.PACKAGE_DIRECTORY).as_posix() for path in paths}
    assert {"features/video/mouth_finder.py", "io/media/video.py"} <= files
    assert not [
        file for file in files if file.startswith(("acoustic", "decode", "train", "lang", "features/audio/mfcc"))
    ]


def test_transcript_stays_replaceable_after_move_until_edited(tmp_path):
    with enable_write_guard():
        write_text(tmp_path / "transcripts/a.txt", "one")
        directory = (tmp_path / "transcripts").rename(tmp_path / "moved")
        write_text(directory / "a.txt", "two")
        assert [path.name for path in directory.iterdir()] == ["a.txt"]
        (directory / "a.txt").write_text("too")
        write_text(directory / "a.txt", "too")  # identical content is allowed, and does not change the owner
        with pytest.raises(OverwriteError, match=r"a\.txt: speechread did not write it"):
            write_text(directory / "a.txt", "three")
    assert (directory / "a.txt").read_text() == "too"


def test_spawned_worker_inherits_write_guard(tmp_path):
    (tmp_path / "a.txt").write_text("the user's")
    with enable_write_guard(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert isinstance(pool.submit(write_text, tmp_path / "a.txt", "output").exception(), OverwriteError)


def test_import_writes_no_set_if_one_is_refused(speechread, tmp_path):
    (tmp_path / "a.wav").touch()
    for name in ("train", "dev", "test"):
        write_data_dir(tmp_path / "corpus" / name, [Utterance(name, name, ("hi",), name, str(tmp_path / "a.wav"))])
    write_data_dir(tmp_path / "data/test", [Utterance("u", "s", ("mine",), "r", "r.wav", start=1, end=2)])
    original_contents = {path: path.read_bytes() for path in (tmp_path / "data/test").iterdir()}
    directories = tmp_path / "corpus", tmp_path / "data"
    stderr = speechread("import-corpus", *directories, fails=True).stderr
    assert "test/segments" in stderr and "--overwrite" in stderr
    speechread("import-corpus", "--overwrite", "false", *directories, fails=True)
    assert original_contents == {path: path.read_bytes() for path in original_contents}
    assert not (tmp_path / "data/train/text").exists()
    speechread("import-corpus", "--overwrite", "true", *directories)
    assert not (tmp_path / "data/test/segments").exists()


def test_fix_data_dir_leaves_tables_owned_by_user(speechread, tmp_path):
    for name in ("user", "other"):
        write_data_dir(tmp_path / name, [Utterance(key, "s", (name,), key, "true |") for key in "ab"])
    (tmp_path / "user/text").write_text("b two\na one\n")
    speechread("fix-data-dir", tmp_path / "user")
    assert "user/text" in speechread("copy-data-dir", tmp_path / "other", tmp_path / "user", fails=True).stderr
