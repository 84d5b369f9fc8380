"""A recipe that is rerun, resumed, killed or out of disk space gives the outputs of one uninterrupted run."""

import re
import shutil
import signal

import pytest
from recipe_process import TOY_RECIPE, Recipe, create_toy_recipe, find_executed_steps


@pytest.fixture(scope="module")
def toy_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toy corpus")
    (directory / "text").write_text("yes no\n" * 1000)
    return directory


@pytest.fixture(scope="module")
def reference_toy(toy_corpus, tmp_path_factory):
    """One uninterrupted run. The recipe's directory is the work directory, so a copy has its own scripts."""
    toy = create_toy_recipe(tmp_path_factory.mktemp("toy"))
    assert find_executed_steps(toy.run("--corpus", toy_corpus)) == {"prepare", "train", "decode"}
    return toy


@pytest.fixture
def toy(reference_toy, tmp_path):
    """A copy of the reference run."""
    directory = shutil.copytree(reference_toy.work_directory, tmp_path / "my work", symlinks=True)
    return Recipe(directory / "run.sh", directory)


def test_rerun_executes_only_affected_steps(toy, reference_toy, toy_corpus):
    user_file = toy.work_directory / "exp/mono/notes.txt"
    user_file.write_text("notes")
    assert not find_executed_steps(toy.run("--corpus", toy_corpus))
    assert find_executed_steps(toy.run("--corpus", toy_corpus, "--gaussians", "2")) == {"train", "decode"}
    assert toy.read_output() != reference_toy.read_output()
    toy.run("--corpus", toy_corpus)
    assert toy.read_output() == reference_toy.read_output()
    assert user_file.read_text() == "notes"


def test_run_resumes_after_full_disk_and_kills(reference_toy, toy_corpus, tmp_path):
    toy = create_toy_recipe(tmp_path)
    assert "error: " in toy.run_with_file_size_limit(5000, "--corpus", toy_corpus)
    toy.kill_after_message("paused", "--corpus", toy_corpus, paused_step="train")
    assert "did not finish" in toy.run("--stage", "3", fails=True)
    assert find_executed_steps(toy.run("--corpus", toy_corpus)) == {"train", "decode"}
    assert toy.read_output() == reference_toy.read_output()


def test_terminated_stage_is_not_recorded_as_complete(toy):
    record_path = toy.work_directory / ".speechread/stage-2"
    expected_record = record_path.read_bytes()
    toy.kill_after_message(
        "paused", "--stage", "2", "--gaussians", "2", paused_step="train", kill_signal=signal.SIGTERM
    )
    assert record_path.read_bytes() == expected_record


def test_skipping_names_first_stale_stage(toy, toy_corpus):
    assert "(--stage 1)" in toy.run("--stage", "3", "--lm", toy_corpus / "text", fails=True)
    stderr = toy.run("--stage", "3", "--gaussians", "2", fails=True)
    assert "--gaussians '1', not '2'" in stderr and "(--stage 2)" in stderr
    toy.run("--stage", "2", "--stop-stage", "2", "--gaussians", "2")
    assert "(--stage 3)" in toy.run("--stage", "4", fails=True)
    assert find_executed_steps(toy.run("--stage", "3", "--beam", "20")) == {"decode"}
    assert toy.read_output().endswith(b"gaussians=2\nbeam=20\n")


def test_omitted_option_takes_stored_value(toy, toy_corpus, tmp_path):
    lm_path = toy.work_directory / "it's $my.arpa"
    lm_path.write_text("trigrams\n")
    toy.run("--corpus", toy_corpus, "--lm", lm_path)
    expected = toy.read_output()
    assert b"trigrams" in expected
    moved_directory = toy.work_directory.rename(tmp_path / "moved")
    toy = Recipe(moved_directory / "run.sh", moved_directory)

    stderr = toy.run("--stage", "3")

    assert f"Using --lm '{moved_directory / lm_path.name}'" in stderr
    assert not find_executed_steps(stderr)
    assert toy.read_output() == expected
    (moved_directory / lm_path.name).write_text("bigrams\n")
    assert "arpa has changed; run it again first (--stage 1)" in toy.run("--stage", "3", fails=True)


def test_stage_is_stale_if_option_of_earlier_stage_changed(toy, toy_corpus):
    toy.run("--corpus", toy_corpus, "--lm", toy_corpus / "text", "--stop-stage", "1")
    assert "(--stage 2)" in toy.run("--stage", "4", fails=True)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "message"),
    [
        ("run.sh", "py train", "py train2", "its commands have changed; run it again first (--stage 2)"),
        ("run.sh", "gaussians=1", "gaussians=3", "--gaussians '1', not '3'; run it again first (--stage 2)"),
        ("train.conf", "1", "2", "train.conf has changed; run it again first (--stage 2)"),
        (".speechread/stage-2", '"step"', "step", "its record is unreadable; run it again first (--stage 2)"),
        ("run.sh", "# One step.", "\n# Another comment.\n", None),
        ("run.sh", 'cat "$work', 'wc "$work', None),
    ],
)
def test_edit_makes_only_its_own_stage_stale(toy, file_name, old_text, new_text, message):
    path = toy.work_directory / file_name
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))
    stderr = toy.run("--stage", "4", fails=bool(message))
    assert (message or "== Stage 4") in stderr


def test_recipe_without_declarations_warns_of_changed_option(toy, toy_corpus):
    toy.script.write_text(re.sub(r'(if stage \d "\w+").*;', r"\1;", TOY_RECIPE))
    toy.run("--corpus", toy_corpus, "--gaussians", "2")
    assert "warning" not in toy.run("--stage", "4")

    stderr = toy.run("--stage", "3", "--beam", "20")

    assert stderr.count("warning") == 1 and "may be out of date, as it ran with --beam '10', not '20'" in stderr
    assert toy.read_output().endswith(b"gaussians=2\nbeam=20\n")
    (toy.work_directory / "data/text").write_text("edited")
    assert "(--stage 2)" in toy.run("--stage", "3", fails=True)


def test_stage_record_of_earlier_release_asks_for_rerun(toy, toy_corpus):
    (toy.work_directory / ".speechread/stage-1").write_text(
        '{"option": "lm", "value": "", "digest": null, "given": false}\n{"script": "04952e0fd9a50ff3"}\n'
    )
    assert "(--stage 1)" in toy.run("--stage", "2", fails=True)
    assert not find_executed_steps(toy.run("--corpus", toy_corpus))


def test_recipe_replaces_edited_output_only_with_overwrite(toy, reference_toy):
    (toy.work_directory / "exp/results.tsv").write_text("edited")
    assert "results.tsv: has changed" in toy.run("--stage", "3", fails=True)
    assert toy.read_output() == b"edited"
    toy.run("--overwrite", "--stage", "3")
    assert toy.read_output() == reference_toy.read_output()
