"""A recipe as a process that tests can interrupt, and a toy recipe whose steps take no time."""

import os
import re
import resource
import signal
import subprocess
import sys
from functools import partial

from recipe_runs import ROOT

TOY_RECIPE = """#!/usr/bin/env bash
set -euo pipefail
corpus=
work=
stage=1
stop_stage=100
nj=
lm=
gaussians=1
beam=10
. "$(dirname "$0")/utils/parse_options.sh"
. "$(dirname "$0")/utils/stages.sh"
start_recipe lm
if stage 1 "Data" corpus lm; then
  python step.py prepare "" "$work/data/text" "$corpus/text"
fi
if stage 2 "Training" gaussians; then
  # One step.
  python step.py train "gaussians=$gaussians" "$work/exp/mono/model" "$work/data/text"
fi
if stage 3 "Decoding" beam; then
  python step.py decode "beam=$beam" "$work/exp/results.tsv" "$work/exp/mono/model" ${lm:+"$lm"}
fi
if stage 4 "Scoring"; then
  cat "$work/exp/results.tsv"
fi
"""

TOY_STEP = '''"""Concatenate INPUTS and SETTING into OUTPUT. Waits midway if TOY_PAUSED_STEP is NAME."""
import os
import sys
from pathlib import Path

import click

from speechread.cli.main import run_program
from speechread.pipeline.stages import note_in_stage
from speechread.pipeline.step import Step
from speechread.io.files import write_text


@click.command()
@click.argument("name")
@click.argument("setting")
@click.argument("output", type=Path)
@click.argument("inputs", type=Path, nargs=-1)
def command(name, setting, output, inputs):
    def concatenate():
        write_text(output, "".join(path.read_text() for path in inputs) + setting + "\\n")
        if os.environ.get("TOY_PAUSED_STEP") == name:
            print("paused", file=sys.stderr)
            sys.stdin.read()

    if name == "train":
        note_in_stage("config", Path("train.conf"))
    Step(name, output.parent, inputs, [output], setting).run(concatenate)


run_program(command)
'''


class Recipe:
    """A run.sh with a work directory."""

    def __init__(self, script, work_directory):
        self.script = script
        self.work_directory = work_directory

    def start(self, *options, paused_step="", **popen_options):
        command = ["bash", self.script, "--work", self.work_directory, "--nj", "1", *options]
        environment = {**os.environ, "SPEECHREAD_VENV": sys.prefix, "TOY_PAUSED_STEP": paused_step}
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **streams, **popen_options)

    def run(self, *options, fails=False, **popen_options):
        """Return the standard error of a whole run."""
        process = self.start(*options, **popen_options)
        stderr = process.communicate()[1]
        assert (process.returncode != 0) == fails and "Traceback" not in stderr, stderr
        return stderr

    def run_with_file_size_limit(self, byte_count, *options):
        """The limit fails a write as a full disk does."""
        set_limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (byte_count, byte_count))
        return self.run(*options, fails=True, preexec_fn=set_limit)

    def kill_after_message(self, message, *options, paused_step="", kill_signal=signal.SIGKILL):
        process = self.start(*options, paused_step=paused_step, start_new_session=True)
        assert any(message in line for line in process.stderr)
        os.killpg(process.pid, kill_signal)
        process.communicate()

    def read_output(self, name="results.tsv"):
        return (self.work_directory / "exp" / name).read_bytes()


def find_executed_steps(stderr):
    return set(re.findall(r"^([\w-]+): wrote", stderr, re.MULTILINE))


def stat_files(directory):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in directory.rglob("*")}


def create_toy_recipe(directory):
    directory.mkdir(exist_ok=True)
    (directory / "run.sh").write_text(TOY_RECIPE)
    (directory / "step.py").write_text(TOY_STEP)
    (directory / "train.conf").write_text("--num-iters=1\n")
    (directory / "path.sh").write_text(f". '{ROOT}/path.sh'\n")
    (directory / "utils").symlink_to(ROOT / "utils")
    return Recipe(directory / "run.sh", directory)
