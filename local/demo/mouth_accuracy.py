"""Accuracy of the tracked mouths of the demo corpus against the ground truth."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.features.video.boxes import read_box_tracks
from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import Utterance, read_data_dir

TOLERANCE = 0.2  # mouth widths


def build_accuracy_table(corpus: Path, directories: Sequence[Path]) -> list[str]:
    """Return TSV lines with each view's percentage of frames within TOLERANCE. An undetected mouth is a miss."""
    truth = {
        video: (path.stem.removeprefix("mouths_"), track)
        for path in corpus.glob("truth/mouths_*.tsv")
        for video, track in read_box_tracks(path).items()
    }
    frame_counts: Counter[str] = Counter()
    hit_counts: Counter[str] = Counter()
    for directory in directories:
        boxes = read_scp(directory / "mouths" / "boxes.scp")
        for utterance in read_data_dir(directory):
            if (video := Path(utterance.video or "").resolve()) not in truth:
                raise InputError(f"{corpus / 'truth'}: has no mouths for {video}")
            view, track = truth[video]
            is_hit = _compute_hits(utterance, track, boxes.get(utterance.id))
            frame_counts[view] += len(is_hit)
            hit_counts[view] += int(is_hit.sum())
    rows = [
        f"{view}\t{frame_counts[view]}\t{100 * hit_counts[view] / frame_counts[view]:.2f}"
        for view in sorted(frame_counts)
    ]
    return [f"view\tframes\twithin_{TOLERANCE}_widths", *rows]


def _compute_hits(utterance: Utterance, track: np.ndarray, boxes_entry: str | None) -> np.ndarray:
    """Return bool [frames], from the start of the audio on. `track` is [frames, (time, x, y, width)]."""
    times, x, y, width = track[track[:, 0] + utterance.video_offset >= 0].T
    if boxes_entry is None:
        return np.zeros(len(times), bool)
    boxes = read_array(boxes_entry)
    nearest_boxes = boxes[np.abs(boxes[:, 0] - (times[:, None] + utterance.video_offset)).argmin(axis=1)]
    return (nearest_boxes[:, 5] > 0) & (np.hypot(nearest_boxes[:, 1] - x, nearest_boxes[:, 2] - y) <= TOLERANCE * width)
