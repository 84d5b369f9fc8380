"""The steps that score a run's decode directories, and write its report, confusion matrices and figures.

Modules that load matplotlib are imported on use, so that scoring starts quickly.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from speechread.errors import InputError, format_truncated_list
from speechread.evaluate import confusions, results
from speechread.evaluate.decode_directory import DECODE_FILES, DecodeId, deduplicate_decodes, find_decodes
from speechread.io.files import write_atomically, write_text
from speechread.lang.lang import LANG_FILE
from speechread.lang.lexicon import read_lexicon
from speechread.pipeline.staleness import StalenessChecker
from speechread.pipeline.step import Step
from speechread.settings import setting

log = logging.getLogger(__name__)

Patterns = Mapping[str, Sequence[str]]  # wildcard patterns for any of set, system and condition


@dataclass(frozen=True)
class ReportSettings:
    title: str = setting("speechread report", "The page's heading.")
    note: str = setting("", "A remark below the heading, such as that the data is synthetic.")


def select_decodes(run_directory: Path, patterns: Patterns) -> tuple[Path, list[DecodeId]]:
    """Return the exp/ of `run_directory` (a work directory or its exp/), and its decodes that match `patterns`."""
    exp_directory = run_directory / "exp" if (run_directory / "exp").is_dir() else run_directory
    if not (names := find_up_to_date_decodes(exp_directory, StalenessChecker())):
        raise InputError(f"{run_directory}: has no exp/decode/<set>/<system>/<condition>/; expected a finished run")
    try:
        return exp_directory, results.select_results(names, patterns)
    except InputError as error:
        raise InputError(f"{run_directory}: {error}") from None


def find_up_to_date_decodes(exp_directory: Path, staleness: StalenessChecker) -> list[DecodeId]:
    """Return the decodes that are not stale. It is an error if all are stale."""
    names = find_decodes(exp_directory)
    stale_reasons = {}
    for name in names:
        reasons = (staleness.get_file_stale_reason(name.get_directory(exp_directory) / file) for file in DECODE_FILES)
        if reason := next(filter(None, reasons), None):
            stale_reasons[name] = reason
    if stale_reasons:
        directory = exp_directory / "decode"
        reason = next(iter(stale_reasons.values()))
        if len(stale_reasons) == len(names):
            raise InputError(f"{directory}: nothing to score: all is out of date, as {reason}")
        name_list = format_truncated_list(["/".join(name) for name in stale_reasons])
        log.warning("%s: left out, being out of date: %s\n  The first, as %s", directory, name_list, reason)
    return [name for name in names if name not in stale_reasons]


def score_experiment(exp_directory: Path) -> str:
    """Write the result tables for the decodes under `exp_directory`, and return the WERs as text."""
    names = find_up_to_date_decodes(exp_directory, StalenessChecker())
    if not names:
        raise InputError(
            f"{exp_directory}: nothing to score under decode/<set>/<system>/<condition>/; run decoding first"
        )
    directories = [name.get_directory(exp_directory) for name in names]
    inputs = [directory / file for directory in directories for file in ("text", "hyp")]
    outputs = [exp_directory / table for table in results.RESULT_TABLE_FILES] + [path / "wer" for path in directories]
    step = Step("score", exp_directory, inputs, outputs, ["/".join(name) for name in names])
    step.run(lambda: results.write_results(exp_directory, names))
    if tuned_names := ["/".join(name) for name in names if name.is_tuned_on_scored_set(exp_directory)]:
        name_list = format_truncated_list(tuned_names)
        log.warning("%s: tuned on the set that is scored, so these WERs are optimistic: %s", exp_directory, name_list)
    return results.format_results(results.read_results(exp_directory / results.INTERVALS_FILE))


def write_confusions(
    run_directory: Path, patterns: Patterns, lexicon: Path | None, max_labels: int, file_type: str
) -> str:
    """Write a table and a `file_type` image per unit type for each matching system. Return the directories as text."""
    from speechread.evaluate.figures import plot_confusion_matrix

    exp_directory, names = select_decodes(run_directory, patterns)
    entries = read_lexicon(lexicon) if lexicon else confusions.read_run_lexicon(exp_directory.resolve().parent)
    unit_lexicons = confusions.build_unit_lexicons(entries)
    lines = []
    for (set_name, system), group in groupby(sorted(names), lambda name: name[:2]):
        decodes = deduplicate_decodes(system, [name.load_transcripts(exp_directory) for name in group])
        directory = exp_directory / "confusions" / set_name / system
        for unit, unit_lexicon in unit_lexicons.items():
            matrix = confusions.ConfusionMatrix.from_counts(
                confusions.count_confusions(decodes, unit_lexicon), max_labels
            )
            rows = [[label, *counts] for label, counts in zip(matrix.labels, matrix.counts, strict=True)]
            results.write_tsv(directory / f"{unit}.tsv", [["said", *matrix.labels], *rows])
            with write_atomically(directory / f"{unit}.{file_type}") as temporary_path:
                temporary_path.write_bytes(plot_confusion_matrix(matrix, file_type, f"{set_name}, {system}: {unit}"))
        lines.append(f"{directory}: {', '.join(unit_lexicons)}")
    return "\n".join(lines)


def write_report(work_directory: Path, settings: ReportSettings) -> Path:
    """Write exp/report.html of `work_directory` from its up-to-date results, and return its path."""
    from speechread.evaluate.report.page import find_training_speaker_files, render_report
    from speechread.evaluate.report.run_sections import find_run_files

    exp_directory = work_directory / "exp"
    if not exp_directory.is_dir():
        raise InputError(f"{exp_directory}: not found; expected a work directory with a recipe's data/ and exp/")
    staleness = StalenessChecker()
    decodes = find_up_to_date_decodes(exp_directory, staleness)
    files = [*find_run_files(work_directory), *find_training_speaker_files(work_directory)]
    files = [path for path in files if not _is_stale(path, staleness)]
    inputs = [*files, *(name.get_directory(exp_directory) / file for name in decodes for file in DECODE_FILES)]
    inputs.append(work_directory / "data/lang" / LANG_FILE)
    names = [path.relative_to(work_directory).as_posix() for path in inputs]  # the page shows names as well as contents
    page = exp_directory / "report.html"
    step = Step("report", exp_directory, [], [page], {"report": settings, "files": names}, inputs)
    step.run(lambda: write_text(page, render_report(work_directory, decodes, files, settings.title, settings.note)))
    return page


def _is_stale(path: Path, staleness: StalenessChecker) -> bool:
    """A training curve or a list of skipped clips is stale if every step that ran in its directory is."""
    if path.suffix == ".json":
        return bool(staleness.get_step_stale_reason(path.resolve()))
    log_directory = path.parent if path.parent.name == "log" else path.parent / "log"
    reasons = [staleness.get_step_stale_reason(stamp) for stamp in log_directory.resolve().glob("*.json")]
    return bool(staleness.get_file_stale_reason(path) or (reasons and all(reasons)))


def write_results_figure(results_path: Path, figure_path: Path, patterns: Patterns, **plot_options: Any) -> None:
    """Plot the rows of `results_path` that match `patterns`. `plot_options` are those of `figures.plot_results`."""
    from speechread.evaluate.figures import plot_results

    file_type = figure_path.suffix.lower().removeprefix(".")
    if file_type not in ("png", "svg", "pdf"):
        raise InputError(f"{figure_path}: the figure's name must end in .png, .svg or .pdf")
    StalenessChecker().check_up_to_date([results_path])
    rows = results.read_results_with_intervals(results_path)
    try:
        image = plot_results(results.select_results(rows, patterns), file_type=file_type, **plot_options)
    except InputError as error:
        raise InputError(f"{results_path}: {error}") from None
    with write_atomically(figure_path) as temporary_path:
        temporary_path.write_bytes(image)
