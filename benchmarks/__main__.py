"""Time speechread beside its peers, and print one Markdown table. docs/performance.md has the method.

NAMES choose parts; by default, all but the two on growth run.
"""

import os
import pkgutil
import platform
import re
import shutil
from pathlib import Path

import click

from benchmarks.harness import COLUMN_TITLES, Benchmark, log
from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.errors import InputError, raise_problems
from speechread.io.files import check_output_outside_corpus

PARTS = {
    "training": "grid:benchmark_training",
    "alignment": "grid:benchmark_alignment",
    "grammar": "grid:benchmark_grammar",
    "topologies": "grid:benchmark_topologies",
    "librispeech": "librispeech:benchmark_librispeech",
    "large-vocabulary": "large_vocabulary:benchmark_large_vocabulary",
    "mfcc": "media:benchmark_mfcc",
    "isolated-words": "isolated_words:benchmark_isolated_words",
    "lips": "media:benchmark_lip_features",
    "transcribe": "media:benchmark_transcribe",
    "pretrained": "pretrained:benchmark_pretrained",
    "first-run": "media:benchmark_first_run",
    "plumbing": "infrastructure:benchmark_infrastructure",
    "cores": "scaling:benchmark_core_scaling",
    "growth": "scaling:benchmark_data_scaling",
    "librispeech-growth": "librispeech_growth:benchmark_librispeech_growth",
}
MARKER_FILE = ".speechread-benchmark"


def describe_hardware() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    cpu_names = re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else []
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cpu_name = cpu_names[0] if cpu_names else platform.machine()
    return (
        f"{cpu_name}, {os.cpu_count()} cores, {memory_gb:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.1f} at the start"
    )


def claim_work_directory(work_directory: Path) -> None:
    """Mark `work_directory` as the benchmark's. It must have no other files, since the parts delete subdirectories."""
    work_directory.mkdir(parents=True, exist_ok=True)
    if not (work_directory / MARKER_FILE).exists() and any(work_directory.iterdir()):
        raise InputError(f"{work_directory}: contains files that the benchmark did not write; use an empty directory")
    (work_directory / MARKER_FILE).touch()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--data", "data_directory", type=PATH_TYPE, required=True, help="Has grid/, librispeech/, fsdd/ and awkward/."
)
@click.option("--work", "work_directory", type=PATH_TYPE, required=True, help="Caches prepared data between runs.")
@click.option("--cpu-time", is_flag=True, help="Measure CPU time instead of wall time, for a busy machine.")
@click.option(
    "--share", "fraction", type=click.FloatRange(0.01, 1), default=1.0, help="Fraction of LibriSpeech to use."
)
def main(names: tuple[str, ...], data_directory: Path, work_directory: Path, cpu_time: bool, fraction: float) -> None:
    if not (data_directory / "grid").is_dir():
        raise InputError(f"{data_directory}: has no grid directory")
    if not shutil.which("gmm-est"):
        raise InputError("Kaldi's programs are not on PATH; benchmarks/run.sh finds or installs them")
    check_output_outside_corpus(data_directory, work_directory)
    claim_work_directory(work_directory)
    benchmark = Benchmark(data_directory.resolve(), work_directory.resolve(), cpu_time, fraction)
    click.echo(f"{describe_hardware()}. Times are {'CPU' if cpu_time else 'wall'} times.\n")
    click.echo(f"| {' | '.join(COLUMN_TITLES)} |\n{'|---' * len(COLUMN_TITLES)}|")
    problems = []
    for name in names or [name for name in PARTS if not name.endswith("growth")]:
        log.info("Running %s", name)
        try:
            for row in pkgutil.resolve_name(f"benchmarks.{PARTS[name]}")(benchmark):
                click.echo(f"| {' | '.join(row)} |")
        except InputError as error:
            problems.append(f"{name}: {error}")
    raise_problems(problems)


if __name__ == "__main__":
    run_program(main)
