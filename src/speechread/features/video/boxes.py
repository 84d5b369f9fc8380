"""Mouth boxes that the user supplies: one per speaker, or one per frame from an external tracker."""

from array import array
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.io.spreadsheet import SpreadsheetRow, read_spreadsheet_rows

MOUTH_BOX_COLUMNS = ("file", "frame", "time", "x", "y", "width", "found")
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def parse_box(text: str) -> np.ndarray:
    """Parse X,Y,WIDTH into float64 [3]."""
    with suppress(ValueError):
        x, y, width = map(float, text.split(","))
        if 1 <= width < 1e5 and abs(x) + abs(y) < 1e5:
            return np.array([x, y, width])
    raise InputError(f"box must be X,Y,WIDTH, the mouth's midpoint and width in pixels, got '{text}'")


def read_speaker_boxes(path: Path) -> dict[str, str]:
    """Return each speaker's box as X,Y,WIDTH."""
    boxes = {}
    for row in read_spreadsheet_rows(path, ("speaker", "x", "y", "width")):
        if row["speaker"] in boxes:
            raise InputError(f"{row.location}: duplicate box for speaker {row['speaker']}")
        boxes[row["speaker"]] = ",".join(map(str, _parse_box_row(row)))
    if not boxes:
        raise InputError(f"{path}: no rows below the header")
    return boxes


def read_box_tracks(path: Path) -> dict[Path, np.ndarray]:
    """Map each resolved video path to float64 [frames, 4], sorted by time: time, x, y and width (0 for no mouth).

    A relative video path is resolved against the directory of `path` or, failing that, the current directory.
    """
    values_by_file: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for row in read_spreadsheet_rows(path, ("file", "time", "x", "y", "width"), ["found"]):
        has_mouth = _BOOLEANS.get(row.get("found", "1").lower().removesuffix(".0"))
        if has_mouth is None:
            raise InputError(f"{row.location}: found must be 1 or 0, got '{row['found']}'")
        values_by_file[row["file"]].extend([row.parse_number("time"), *(_parse_box_row(row) if has_mouth else [0] * 3)])
    tracks = {}
    for name, values in values_by_file.items():
        video_path = path.parent / name if (path.parent / name).exists() else Path(name)
        track = np.array(values).reshape(-1, 4)
        tracks[video_path.resolve()] = track[track[:, 0].argsort(kind="stable")]
    return tracks


def _parse_box_row(row: SpreadsheetRow) -> list[float]:
    if row.parse_number("width") < 1:
        raise InputError(f"{row.location}: width must be in pixels and >= 1, got {row['width']}")
    return [row.parse_number(column) for column in ("x", "y", "width")]
