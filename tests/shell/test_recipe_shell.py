"""parse_options.sh, stages.sh and path.sh, through a small recipe in a directory with a space in its name."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECIPE_SCRIPT = """#!/usr/bin/env bash
# A tiny recipe.
set -euo pipefail
corpus=         # the corpus
work=           # the work directory
stage=0         # the first stage
stop_stage=100  # the last stage
my_words="a b"  # some words
hold=false      # wait for standard input
. "$(dirname "$0")/utils/parse_options.sh"
. "$(dirname "$0")/utils/stages.sh"
start_recipe
if stage 1 "First"; then
  printf '%s\\n' "$corpus" "$work" "$my_words"
  touch "$work/one"
  if $hold; then read -r _; fi
fi
if stage 2 "Second"; then
  needs 1 "$work/one"
  python -c 'import corpora, sys; print(len(sys.argv[1]))' é
fi
"""


@pytest.fixture
def start_recipe(tmp_path):
    recipe = tmp_path / "my recipe"
    recipe.mkdir()
    (recipe / "run.sh").write_text(RECIPE_SCRIPT, encoding="utf-8")
    (recipe / "path.sh").write_text(f". '{ROOT}/path.sh'")
    (recipe / "utils").symlink_to(ROOT / "utils")
    (tmp_path / "my corpus").mkdir()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**os.environ, "SPEECHREAD_VENV": sys.prefix, "PYTHONPATH": ""}
    return lambda *arguments: subprocess.Popen(
        ["bash", "my recipe/run.sh", *arguments], cwd=tmp_path, env=environment, encoding="utf-8", **pipes
    )


@pytest.fixture
def run_recipe(start_recipe):
    def run_to_completion(*arguments, fails=False):
        process = start_recipe(*arguments)
        stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode != 0) == fails, stderr
        return stderr if fails else stdout.splitlines()

    return run_to_completion


def test_paths_are_relative_to_calling_directory(run_recipe, tmp_path):
    lines = run_recipe("--corpus", "my corpus", "--work=new/../w 1")
    assert lines == [str(tmp_path / "my corpus"), str(tmp_path / "w 1"), "a b", "1"]
    assert run_recipe()[1] == str(tmp_path / "my recipe")


@pytest.mark.parametrize("value", ["$(touch ran)", "`touch ran`; '\"", "*", "", "-5 0", "a=b"])
def test_option_values_are_not_evaluated(run_recipe, tmp_path, value):
    assert run_recipe("--my-words", value)[2] == run_recipe(f"--my-words={value}")[2] == value
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    "text",
    [
        "--my-words=x y\n--stop-stage=1\n",
        "\ufeff# Settings\r\n\r\n--My-Words = x y  # two\r\n  --stop-stage 1",
        "my_words='x y' # as in Kaldi\rstop_stage=\"1\"\r",
    ],
)
def test_config_file_sets_options(run_recipe, tmp_path, text):
    (tmp_path / "my.conf").write_bytes(text.encode())
    assert run_recipe("--config", "my.conf")[2:] == ["x y"]
    assert run_recipe("--my-words", "z", "--config", "my.conf")[2:] == ["z"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--wrok", "x"], "no option --wrok"),
        (["--PATH", "x"], "no option --PATH"),
        (["--a[$(id)]", "x"], "no option"),
        (["--work"], "--work needs a value"),
        (["--work", "--stage", "1"], "--work needs a value"),
        (["--hold", "maybe"], "true or false"),
        (["--stage", "one"], "must be integers >= 0, got 'one'"),
        (["my corpus"], "unexpected argument"),
        (["--config", "none.conf"], "none.conf: no such file"),
        (["--corpus", "none"], "none: no such file"),
        (["--corpus", "my corpus", "--work", "x/../my corpus/w"], "inside the corpus"),
        (["--stage", "2"], "run stage 1 first"),
    ],
)
def test_invalid_arguments_are_rejected(run_recipe, tmp_path, arguments, message):
    assert message in run_recipe(*arguments, fails=True)
    assert not list((tmp_path / "my corpus").iterdir())


def test_help_lists_options_with_defaults(run_recipe):
    lines = [" ".join(line.split()) for line in run_recipe("--help")]
    assert lines[0] == "A tiny recipe."
    assert "--my-words some words [default: a b]" in lines


def test_second_run_waits_until_first_is_killed(start_recipe):
    with start_recipe("--hold", "true") as first_run:
        first_run.stdout.readline()
        with start_recipe() as second_run:
            assert "waiting" in second_run.stderr.readline()
            first_run.send_signal(signal.SIGKILL)
            assert second_run.wait(timeout=60) == 0
