"""The options that Kaldi users write after run.pl, slurm.pl, queue.pl and pbs.pl."""

import argparse
import re
import shlex
from dataclasses import dataclass
from typing import NoReturn

from speechread.errors import InputError


@dataclass(frozen=True)
class JobOptions:
    mem: str  # with a unit of one capital letter, such as 4G
    time: str | None
    num_threads: int
    gpu: int
    max_jobs_run: int
    interface: str | None
    config: str | None
    directives: list[str]  # other options, each with its values, for the queue's own submit command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"cmd {self.prog}: {message}")


def parse_job_options(program: str, arguments: list[str]) -> JobOptions:
    parser = _Parser(program, add_help=False, allow_abbrev=False)
    parser.add_argument("--mem", type=_parse_memory, default="4G")
    parser.add_argument("--num-threads", type=_parse_count, default=1)
    parser.add_argument("--gpu", type=_parse_count, default=0)
    parser.add_argument("--max-jobs-run", type=_parse_count, default=0)
    for name in ("--time", "--interface", "--config"):
        parser.add_argument(name)
    known_options, other_arguments = parser.parse_known_args(arguments)
    directives: list[str] = []
    for argument in other_arguments:
        if argument.startswith("-"):
            directives.append(shlex.quote(argument))
        elif directives:
            directives[-1] += f" {shlex.quote(argument)}"
        else:
            parser.error(f"expected an option, got '{argument}'")
    return JobOptions(**vars(known_options), directives=directives)


def _parse_memory(text: str) -> str:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([MGT])(?:I?B)?", text.upper())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a size such as 4G or 500M, got '{text}'")
    return match[1] + match[2]


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got '{text}'")
    return int(text)
