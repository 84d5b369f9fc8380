"""The tables that scoring writes: results.tsv, intervals.tsv and significance.tsv."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from speechread.errors import InputError
from speechread.evaluate.decode_directory import DecodeId, get_condition_sort_key, get_set_sort_key
from speechread.evaluate.scores import score_sets
from speechread.io.files import read_text, write_lines, write_text

log = logging.getLogger(__name__)

RESULTS_FILE = "results.tsv"
INTERVALS_FILE = "intervals.tsv"
RESULT_TABLE_FILES = (RESULTS_FILE, INTERVALS_FILE, "significance.tsv")


class WerResult(NamedTuple):
    set: str
    system: str
    condition: str
    wer: float
    low: float = math.nan  # the 95% interval, if it is known
    high: float = math.nan


def write_results(exp_directory: Path, names: Sequence[DecodeId]) -> None:
    """Score the decodes `names`, and write the tables and each decode directory's `wer` file."""
    results: list[Sequence[object]] = [[*DecodeId._fields, "errors", "words", "wer"]]
    intervals: list[Sequence[object]] = [[*WerResult._fields, "cer"]]
    pairs: list[Sequence[object]] = [["set", "condition", "system_a", "system_b", "wer_a", "wer_b", "low", "high", "p"]]
    for set_name, scores in score_sets(exp_directory, names):
        for key, score in scores.scores.items():
            name = DecodeId(set_name, *key)
            if name in names:  # chance has no directory
                write_lines(name.get_directory(exp_directory) / "wer", score.format_lines())
                results.append([*name, score.word_errors.errors, score.word_errors.word_count, score.word_errors.wer])
            intervals.append([*name, score.word_errors.wer, score.wer_low, score.wer_high, score.character_errors.wer])
        if missing_count := max(score.transcripts.missing_count for score in scores.scores.values()):
            log.warning("%s: up to %d utterances have no hypothesis, and count as errors", set_name, missing_count)
        pairs += [[set_name, *pair[:-1], f"{pair.p_value:.4f}"] for pair in scores.compare_all_systems()]
    for table, rows in zip(RESULT_TABLE_FILES, (results, intervals, pairs), strict=True):
        write_tsv(exp_directory / table, rows)


def write_tsv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    write_text(path, text.getvalue())


def _format_cell(value: object) -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, float):
        return f"{value:.2f}"
    text = str(value)
    return f"'{text}" if re.match(r"[=+@]|-(?![\d.]+dB$)", text) else text


def read_results(path: Path) -> list[WerResult]:
    """Return the rows of results.tsv, or of intervals.tsv with their intervals."""
    reader = csv.DictReader(io.StringIO(read_text(path)), delimiter="\t")
    try:
        return [_parse_result(row) for row in reader]
    except KeyError, ValueError, TypeError, AttributeError, csv.Error:
        raise InputError(f"{path}:{reader.line_num}: expected tab-separated set, system, condition and wer") from None


def _parse_result(row: Mapping[str, str]) -> WerResult:
    names = (row[field].removeprefix("'") for field in DecodeId._fields)
    return WerResult._make([*names, float(row["wer"]), float(row.get("low", "nan")), float(row.get("high", "nan"))])


def read_results_with_intervals(path: Path) -> list[WerResult]:
    """Return the rows of results.tsv, each with its interval if intervals.tsv beside it has the same row."""
    intervals = path.with_name(INTERVALS_FILE)
    rows_with_intervals = {row[:4]: row for row in read_results(intervals)} if intervals.is_file() else {}
    return [rows_with_intervals.get(row[:4], row) for row in read_results(path)]


def select_results[Row: (WerResult, DecodeId)](
    results: Sequence[Row], patterns: Mapping[str, Sequence[str]]
) -> list[Row]:
    """Return the `results` that match a wildcard pattern of each field in `patterns`, in the patterns' order."""
    if not results:
        raise InputError("no results")
    for field in reversed(DecodeId._fields):
        if not patterns.get(field):
            continue
        names = list(dict.fromkeys(getattr(result, field) for result in results))
        selected_names = []
        for pattern in patterns[field]:
            matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
            if not matches:
                raise InputError(f"no {field} matches '{pattern}'; there are: {' '.join(names)}")
            selected_names += matches
        results = [
            result for name in dict.fromkeys(selected_names) for result in results if getattr(result, field) == name
        ]
    return list(results)


def list_conditions(results: Iterable[WerResult]) -> list[str]:
    return sorted(dict.fromkeys(result.condition for result in results), key=get_condition_sort_key)


def build_wer_table(results: Sequence[WerResult]) -> list[list[str]]:
    """Return one set's WERs, systems by conditions. Only a system that has every condition gets a mean."""
    conditions = list_conditions(results)
    grid = [[results[0].set, *conditions, "mean"]]
    for system in dict.fromkeys(result.system for result in results):
        wers = {result.condition: result.wer for result in results if result.system == system}
        cells = [f"{wers[condition]:.2f}" if condition in wers else "-" for condition in conditions]
        grid.append([system, *cells, f"{fmean(wers.values()):.2f}" if len(wers) == len(conditions) else "-"])
    return grid


def format_results(results: Sequence[WerResult]) -> str:
    """Return a table in plain text for each set."""
    names = sorted({result.set for result in results}, key=get_set_sort_key)
    grids = (build_wer_table([result for result in results if result.set == name]) for name in names)
    return "\n\n".join(map(format_text_table, grids))


def format_text_table(grid: Sequence[Sequence[str]]) -> str:
    """Format `grid` as plain text, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in grid)
    return "\n".join(map(str.rstrip, lines))
