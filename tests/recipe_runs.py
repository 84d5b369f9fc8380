"""Run the recipes in egs/ and read their results."""

import csv
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_recipe(name, fails=False, nj=1, **options):
    """Run egs/`name`/run.sh with `options` as command-line options, and return its standard error."""
    command = ["bash", ROOT / "egs" / name / "run.sh", "--nj", str(nj)]
    for option, value in options.items():
        command += ["--" + option.replace("_", "-"), str(value)]
    environment = {**os.environ, "SPEECHREAD_VENV": sys.prefix}
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    assert (result.returncode != 0) == fails, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def read_tsv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


def read_wers(work_directory, set_name="test"):
    """Return the WERs of one set in percent, keyed by (system, condition)."""
    rows = read_tsv(work_directory / "exp/results.tsv")
    return {(row["system"], row["condition"]): float(row["wer"]) for row in rows if row["set"] == set_name}


def join_chain(*commands):
    """Return the arguments of a `speechread chain` call that runs `commands`, each a sequence of arguments."""
    return ["chain", *(argument for command in commands for argument in (*command, "+"))]
