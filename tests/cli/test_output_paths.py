"""A command whose output path the user names replaces no other command's file."""

import pytest

from speechread.io.files import write_text
from speechread.pipeline.ownership import enable_write_guard
from speechread.pipeline.step import Step

STEP_COMMANDS = [
    "train-lm text out.npz",
    "make-final-model graph dev model out.npz",
    "decode-words --final-model out.npz words models decode",
]
OTHER_COMMANDS = [
    "preview clip.mp4 out.npz",
    "measure-lag --output out.npz ali",
    "plot-results results.tsv out.npz",
    "find-mouth --contact-sheet out.npz clip.mp4",
    "train-mouth-model labels.csv out.npz",
    "adapt --output out.npz clip.mp4",
]


@pytest.mark.parametrize("is_in_stage", [False, True])
def test_output_of_another_command_is_refused(speechread, tmp_path, monkeypatch, is_in_stage):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, enable_write_guard(writer="confusions"):
        patch.setenv("SPEECHREAD_STAGE_FILE", "stage" * is_in_stage)
        write_text(tmp_path / "out.npz", "content")
    for command in STEP_COMMANDS + OTHER_COMMANDS:
        assert "did not write it but confusions" in speechread(*command.split(), fails=True).stderr, command
    assert "did not write" not in speechread(*OTHER_COMMANDS[1].split(), "--overwrite", fails=True).stderr


def test_output_of_a_step_is_refused(speechread, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Step("import-corpus", tmp_path, [], [tmp_path / "out.npz"]).run(lambda: write_text(tmp_path / "out.npz", "content"))
    for command in OTHER_COMMANDS:
        assert "did not write it but import-corpus" in speechread(*command.split(), fails=True).stderr, command
