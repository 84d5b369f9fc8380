"""The grouped `speechread --help`, and misspelt command names."""

import re
from pathlib import Path

import pytest

from speechread.cli import commands


def test_help_lists_each_command_once_with_transcribe_first(speechread):
    help_text = speechread("--help").stdout
    listed_names = re.findall(r"^  ([a-z][a-z-]*)  +\S", help_text, re.MULTILINE)
    source = "".join(path.read_text() for path in Path(commands.__file__).parent.glob("*.py"))
    defined_names = [name.replace("_", "-") for name in re.findall(r"^def ([a-z]\w*)_command\(", source, re.MULTILINE)]
    assert sorted(listed_names) == sorted(defined_names) == sorted(set(listed_names))
    assert listed_names[0] == "transcribe"
    assert re.findall(r"^([A-Z].*):$", help_text, re.MULTILINE) == ["Options", *commands.SECTIONS]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["transcibe"], "transcribe"), (["train_mono"], "train-mono"), (["chain", "plugins", "+", "Decod"], "decode")],
)
def test_misspelt_command_suggests_nearest_name(speechread, arguments, expected):
    result = speechread(*arguments, fails=True)
    assert f"No such command '{arguments[-1]}'. Did you mean '{expected}'?" in result.stderr
    assert not result.stdout


def test_command_unlike_any_name_gets_no_suggestion(speechread):
    stderr = speechread("xyzzy", fails=True).stderr
    assert "No such command 'xyzzy'." in stderr and "Did you mean" not in stderr
