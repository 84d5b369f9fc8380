"""Labelled mouth corners, and the aligned portraits that are extracted from them to train a mouth model."""

import glob
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np

from speechread.errors import InputError, raise_problems
from speechread.features.video.geometry import ImagePatch, Pose, SamplingWindow
from speechread.io.media.video import read_frames
from speechread.io.spreadsheet import read_spreadsheet_rows

PORTRAIT_WINDOW = SamplingWindow(176, 176, 32, -0.4j)
PORTRAIT_POINTS = PORTRAIT_WINDOW.compute_grid_points()
PORTRAIT_POSE = Pose(complex(-PORTRAIT_POINTS[0, 0] * PORTRAIT_WINDOW.resolution), complex(PORTRAIT_WINDOW.resolution))
MAX_FILES_PER_PERSON = 60
MAX_FRAMES_PER_FILE = 15
MIN_MOUTH_WIDTH = 8  # pixels

MouthLabels = dict[Path, dict[int, Pose]]  # by file and frame index


def read_mouth_labels(table_path: Path, left_out: Collection[str] = ()) -> MouthLabels:
    """Read the labels in `table_path`, except those of the files or directories that `left_out` names.

    File names are relative to the table's directory, and may omit the suffix.
    """
    labels: dict[str, dict[int, Pose]] = defaultdict(dict)
    corner_columns = "left_x", "left_y", "right_x", "right_y"
    for row in read_spreadsheet_rows(table_path, corner_columns, ("file", "image", "clip", "frame")):
        name = row.get("file") or row.get("image") or row.get("clip")
        if not name:
            raise InputError(f"{row.location}: expected a file name in the column file, image or clip")
        if any(path.as_posix() in left_out for path in (PurePath(name), *PurePath(name).parents)):
            continue
        corners = [complex(row.parse_number(f"{side}_x"), row.parse_number(f"{side}_y")) for side in ("left", "right")]
        left, right = sorted(corners, key=lambda corner: corner.real)
        pose = Pose((left + right) / 2, right - left)
        if pose.width < MIN_MOUTH_WIDTH:
            raise InputError(f"{row.location}: the corners are {pose.width:g} px apart; expected >= {MIN_MOUTH_WIDTH}")
        labels[name][int(row.parse_number("frame")) if row.get("frame") else 0] = pose
    media_paths = {name: _resolve_media_path(table_path.parent / name) for name in labels}
    raise_problems([f"{table_path}: {path}: not found" for path in media_paths.values() if not path.exists()])
    return {media_paths[name]: poses for name, poses in labels.items()}


def _resolve_media_path(path: Path) -> Path:
    candidates = [path] if path.exists() else path.parent.glob(f"{glob.escape(path.name)}.*")
    return max(candidates, key=lambda file: file.stat().st_size, default=path)  # the video, not its transcript


def extract_portraits(labels: MouthLabels) -> list[np.ndarray]:
    """Return uint8 [portraits, rows, columns] per person. A person is a still image, or a directory of videos."""
    paths_by_person: dict[Path, list[Path]] = defaultdict(list)
    for path, poses in sorted(labels.items()):
        paths_by_person[path.parent if max(poses) else path].append(path)
    return [
        np.array([portrait for path in paths for portrait in _read_portraits(path, labels[path])])
        for paths in (_subsample_evenly(paths, MAX_FILES_PER_PERSON) for paths in paths_by_person.values())
    ]


def _subsample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    return items[:: math.ceil(len(items) / max_count)]


def _read_portraits(path: Path, poses: dict[int, Pose]) -> Iterator[np.ndarray]:
    # The model must predict the size of the face, which does not change as the lips spread and round.
    median_width = float(np.median([pose.width for pose in poses.values()]))
    pending_indexes = set(_subsample_evenly(sorted(poses), MAX_FRAMES_PER_FILE))
    for index, frame in enumerate(read_frames(path)):
        if index in pending_indexes:
            pose = Pose(poses[index].centre, poses[index].axis * median_width / poses[index].width)
            if not pose.is_inside(frame.image):
                raise InputError(f"{path}: the mouth labelled in frame {index} is outside the image")
            yield ImagePatch(frame.image, pose, 4, PORTRAIT_WINDOW.resolution).sample(pose, PORTRAIT_WINDOW)
            pending_indexes.remove(index)
        if not pending_indexes:
            return
    raise InputError(f"{path}: has no frame {min(pending_indexes)}, counting from 0")
