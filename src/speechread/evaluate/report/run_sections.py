"""The report's sections about the run: calibration, training, mouth tracking, skipped clips and settings."""

import csv
import importlib.metadata
import io
import json
import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speechread.errors import InputError, format_truncated_list
from speechread.evaluate.decode_directory import get_natural_sort_key, read_optional_json
from speechread.evaluate.figures import MAX_PANELS, plot_training_curves
from speechread.evaluate.report.blocks import ImageBlock, ReportBlock, TableBlock
from speechread.io.files import read_text
from speechread.io.tables import read_table

MAX_LISTED_MOUTH_TRACKS = 10
MAX_CONTACT_SHEETS = 3
MAX_LISTED_CLIPS = 200
CALIBRATION_SUFFIX = ".calibration.tsv"
_LIST_FILES = ("skipped", "suspects", "misaligned")
_PATTERNS = ["log/progress.tsv", "log/*.calibration.tsv", "log/*.json", *_LIST_FILES]
_PATTERNS += ["mouths/utt2confidence", "mouths/contact-sheet.jpg"]
_LIBRARIES = "speechread numpy scipy numba scikit-learn opencv-python-headless av kaldifst torch"


def find_run_files(work_directory: Path) -> list[Path]:
    """Return the files under data/ and exp/ of `work_directory` that describe how the results were made."""
    run_files = []
    for top_level in ("data", "exp"):
        for directory, _, names in os.walk(work_directory / top_level):
            is_run_directory = Path(directory).name in ("log", "mouths")
            paths = (Path(directory, name) for name in names if is_run_directory or name in _LIST_FILES)
            run_files += [path for path in paths if any(map(path.match, _PATTERNS)) and path.name != "report.json"]
    return sorted(run_files, key=lambda path: get_natural_sort_key(str(path)))


def build_run_sections(work_directory: Path, files: Sequence[Path]) -> dict[str, list[ReportBlock]]:
    """Return the blocks of each section by title, from the `files` that `find_run_files` lists."""
    return {
        "Confidence": list(_build_calibration_blocks(files)),
        "Training": [*_build_training_blocks(work_directory, files), *_build_suspect_blocks(work_directory, files)],
        "Recordings": [
            *_build_mouth_tracking_blocks(work_directory, files),
            *_build_skipped_blocks(work_directory, files),
        ],
        "Versions and settings": list(_build_settings_blocks(work_directory, files)),
    }


def _build_training_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    """With too many models for a panel each, those of one name share a panel, as the folds of one model do."""
    curve_files = (path for path in files if path.name == "progress.tsv")
    models = {path.parents[1].relative_to(work_directory): _read_training_curve(path) for path in curve_files}
    curves = defaultdict(list)
    for model, curve in models.items():
        curves[model.name if len(models) > MAX_PANELS else model.as_posix().removeprefix("exp/")].append(curve)
    if curves:
        names = list(curves)
        caption = "The training objective against the iteration."
        caption += f" Not drawn: {format_truncated_list(names[MAX_PANELS:])}" if names[MAX_PANELS:] else ""
        image = plot_training_curves({name: curves[name] for name in names[:MAX_PANELS]})
        yield ImageBlock("Training curves", caption, image)


def _read_training_curve(path: Path) -> np.ndarray:
    rows = csv.DictReader(io.StringIO(read_text(path)), delimiter="\t")
    try:
        return np.array([(float(row["iteration"]), float(row["objective"])) for row in rows]).reshape(-1, 2)
    except KeyError, TypeError, ValueError:
        raise InputError(f"{path}:{rows.line_num}: expected numbers in the columns iteration and objective") from None


def _build_mouth_tracking_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    directories: dict[tuple[float, str], Path] = {}  # noisy copies of a data directory repeat its tracks
    for path in (path for path in files if path.name == "utt2confidence"):
        try:
            for utterance, confidence in read_table(path).items():
                directories.setdefault((float(confidence), utterance), path.parent)
        except ValueError:
            raise InputError(f"{path}: expected an utterance and a number on each line") from None
    sorted_tracks = sorted(directories)
    rows = [
        [key[1], _format_relative_path(work_directory, directories[key].parent), f"{key[0]:.2f}"]
        for key in sorted_tracks[:MAX_LISTED_MOUTH_TRACKS]
    ]
    caption = f"The lowest mean confidence among {len(sorted_tracks)} tracks; 0 means that no mouth was found."
    yield TableBlock("Worst-tracked mouths", caption, ["utterance", "data", "confidence"], rows, text_columns=2)
    sheets = [directory / "contact-sheet.jpg" for directory in dict.fromkeys(directories[key] for key in sorted_tracks)]
    for index, sheet in enumerate([sheet for sheet in sheets if sheet.is_file()][:MAX_CONTACT_SHEETS]):
        title = f"Crops of {_format_relative_path(work_directory, sheet.parents[1])}"
        caption = "The worst come first. Red frames have no mouth."
        yield ImageBlock(title, caption, sheet.read_bytes(), "image/jpeg", folded=index > 0)


def _build_skipped_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    locations: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in (path for path in files if path.name == "skipped"):
        for utterance, reason in read_table(path, allow_empty=True).items():
            clip = re.sub(r"-copy\d+$", "", utterance)  # add-noise's copies count as their clip
            directories = locations[clip, reason]
            directories += {_format_relative_path(work_directory, path.parent)} - set(directories)
    rows = [[*key, _format_locations(directories)] for key, directories in sorted(locations.items())]
    caption = "They are left out of training. In a scored set, an utterance with no hypothesis counts as errors."
    if len(rows) > MAX_LISTED_CLIPS:
        caption += f" These are the first {MAX_LISTED_CLIPS} of {len(rows)}; the files named skipped list them all."
    shown_rows = rows[:MAX_LISTED_CLIPS] or [["none", "", ""]]
    yield TableBlock("Skipped clips", caption, ["utterance", "reason", "data"], shown_rows, text_columns=3)


def _build_settings_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    locations = defaultdict(list)
    digests = set()
    for path in (path for path in files if path.suffix == ".json"):
        stamp = read_optional_json(path)
        if "step" in stamp:
            digests.add(str(stamp.get("code")))
            if text := " ".join(_flatten_settings(stamp.get("settings"))):
                locations[str(stamp["step"]), text].append(_format_relative_path(work_directory, path.parents[1]))
    installed = {(package.name or "").lower(): package.version for package in importlib.metadata.distributions()}
    versions = [[name, installed[name]] for name in _LIBRARIES.split() if name in installed]
    versions += [["Python", platform.python_version()], ["system", f"{platform.system()} {platform.machine()}"]]
    versions += [["source code of the steps (hash)", " ".join(sorted(digests))]] if digests else []
    yield TableBlock("Versions", "As installed when this report was written.", ["component", "version"], versions, 2)
    rows = [[step, _format_locations(directories), text] for (step, text), directories in locations.items()]
    yield TableBlock("Settings", "As each step recorded them.", ["step", "output", "settings"], rows, 3, folded=True)


def _flatten_settings(value: Any, name: str = "") -> Iterator[str]:
    """Yield name=value for each leaf of nested settings. Long values are truncated."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_settings(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for item in value:
            yield from _flatten_settings(item, name)
    elif value is not None:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield (f"{name}=" if name else "") + (text if len(text) < 200 else f"{text[:200]}…")


def _format_relative_path(work_directory: Path, path: Path) -> str:
    return path.relative_to(work_directory).as_posix()


def _format_locations(locations: Sequence[str]) -> str:
    return ", ".join(locations[:3]) + (f" and {len(locations) - 3} more" if len(locations) > 3 else "")


def _build_calibration_blocks(files: Sequence[Path]) -> Iterator[ReportBlock]:
    caption = (
        "The words that were recognised in the held-out data and in mismatched copies of it, to which the calibration"
        " was fitted, by their confidence. The last two columns should agree."
    )
    header = ["streams", "confidence from", "words", "mean confidence", "fraction correct"]
    for path in (path for path in files if path.name.endswith(CALIBRATION_SUFFIX)):
        rows = list(csv.reader(io.StringIO(read_text(path)), delimiter="\t"))[1:]
        yield TableBlock(f"Calibration of {path.name.removesuffix(CALIBRATION_SUFFIX)}", caption, header, rows)


def _build_suspect_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    for path in (path for path in files if path.name == "suspects"):
        lines = [(key, *line.partition(" ")[::2]) for key, line in read_table(path, allow_empty=True).items()]
        try:
            rows = [[key, text, mismatch] for key, mismatch, text in sorted(lines, key=lambda line: -float(line[1]))]
        except ValueError:
            raise InputError(f"{path}: expected an utterance, a number and words on each line") from None
        caption = "Their alignment scores are outliers; inf means that alignment failed. Listen to them."
        if len(rows) > MAX_LISTED_CLIPS:
            caption += f" {_format_relative_path(work_directory, path)} lists all {len(rows)}."
        header = ["utterance", "transcript", "mismatch"]
        shown_rows = rows[:MAX_LISTED_CLIPS] or [["none", "", ""]]
        yield TableBlock("Transcripts that are probably wrong", caption, header, shown_rows, text_columns=2)


def build_misalignment_blocks(work_directory: Path, files: Sequence[Path]) -> Iterator[ReportBlock]:
    """Yield a table for each file named `misaligned` among `files`. It has no rows if no alignment is flagged."""
    for path in (path for path in files if path.name == "misaligned"):
        rows = [[key, *value.split()] for key, value in read_table(path).items()]
        caption = (
            f"{_format_relative_path(work_directory, path)} lists {len(rows)} training utterances whose words are not"
            " aligned where there is speech. If that is much of the corpus, the models have learnt the wrong sounds."
            " Check the transcripts, cut the recordings into sentences, or give word times (docs/data.md)."
        )
        header = ["utterance", "fraction of word time in pauses", "fraction of speech without words"]
        yield TableBlock("Alignments disagree with voice activity", caption, header, rows[:MAX_LISTED_CLIPS])
