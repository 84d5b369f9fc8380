"""Shared by all benchmarks: timed commands, cached preparation, and the rows of the result table."""

import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from speechread.errors import InputError

log = logging.getLogger("speechread.benchmarks")

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARK_DIRECTORY.parent
REPEAT_COUNT = 3  # repetitions of each timing against Kaldi
COLUMN_TITLES = ("Work", "Ours", "Peer", "Result", "Target")  # of the fields of Row
Command = Sequence[object]


class Row(NamedTuple):
    description: str
    speechread_cell: str
    peer_cell: str
    result: str
    target: str


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


@dataclass(frozen=True)
class Benchmark:
    data_directory: Path
    work_directory: Path
    cpu_time: bool  # instead of wall time, for a busy machine
    fraction: float = 1.0  # of LibriSpeech

    def read_clock(self) -> float:
        return time.process_time() if self.cpu_time else time.perf_counter()

    def run(self, *command: object, core_count: int = 2) -> Cost:
        """Run `command` in a new process that is pinned to `core_count` cores."""
        log_path = self.work_directory / f"{os.getpid()}.log"
        with log_path.open("w") as log_file:
            timer = [sys.executable, "-S", str(BENCHMARK_DIRECTORY / "timed.py"), str(core_count)]
            result = subprocess.run([*timer, *map(str, command)], stdout=subprocess.PIPE, stderr=log_file, text=True)
        if result.returncode:
            raise InputError(f"{log_path}: log of the failed command: {' '.join(map(str, command))}")
        log_path.unlink()
        wall_seconds, cpu_seconds, megabytes = map(float, result.stdout.split())
        return Cost(cpu_seconds if self.cpu_time else wall_seconds, megabytes)

    def run_speechread(self, *commands: Command, core_count: int = 2) -> Cost:
        """Run subcommands in one process."""
        arguments = [argument for command in commands for argument in ("+", *command)][1:]
        prefix = ["chain"] if len(commands) > 1 else []
        return self.run(sys.executable, "-m", "speechread", *prefix, *arguments, core_count=core_count)

    def make_empty_directory(self, name: str) -> Path:
        """Return the emptied subdirectory `name`, so that no step is skipped as up to date."""
        shutil.rmtree(self.work_directory / name, ignore_errors=True)
        (self.work_directory / name).mkdir(parents=True)
        return self.work_directory / name

    def prepare_once(self, name: str, fill_directory: Callable[[Path], object]) -> Path:
        """Return the subdirectory `name`, filled once by `fill_directory` and reused even if the library changes."""
        with FileLock(self.work_directory / f"{name}.lock"):
            if not (self.work_directory / name / ".done").exists():
                log.info("Preparing %s; this is done once", self.work_directory / name)
                fill_directory(self.make_empty_directory(name))
                (self.work_directory / name / ".done").touch()
        return self.work_directory / name


def build_speedup_row(
    description: str, seconds: float, peer_seconds: float, target: str, notes: tuple[str, str] = ("", "")
) -> Row:
    """Return a row that compares two times. `notes` are appended to speechread's cell and the peer's."""
    result = f"{peer_seconds / seconds:.1f}x as fast"
    return Row(description, f"{seconds:.2f} s{notes[0]}", f"{peer_seconds:.2f} s{notes[1]}", result, target)


def build_growth_row(description: str, copy_count: int, cost: Cost, baseline_cost: Cost) -> Row:
    """Return a row that compares the `cost` of a step on `copy_count` copies of its data with that on one."""
    cells = [f"{seconds:.1f} s, {megabytes:,.0f} MB" for seconds, megabytes in (cost, baseline_cost)]
    result = f"{cost.seconds / baseline_cost.seconds:.1f}x the time"
    target = f"at most {copy_count}x, under 2 GB"
    return Row(f"{description}: {copy_count} times the data, beside once", cells[0], cells[1], result, target)
