"""Accuracy of mouth finding, beside Viola-Jones alone.

DATA holds faces/ and grid/, as for the tests.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

from speechread.cli.main import run_program
from speechread.cli.options import PATH_TYPE
from speechread.features.video.boxes import read_box_tracks
from speechread.features.video.detection import load_cascade
from speechread.features.video.geometry import Pose, compute_median_point
from speechread.features.video.mouth_finder import MouthFinder
from speechread.features.video.training_data import read_mouth_labels
from speechread.io.media.video import TimedFrame, read_frames


def detect_face(image: np.ndarray) -> Pose:
    """Return the box of the largest face that Viola-Jones (the peer) detects."""
    boxes = load_cascade("frontalface_default").detectMultiScale(image, 1.2, 3, minSize=(60, 60))
    left, top, side, _ = max(boxes, key=lambda box: box[2], default=(np.nan,) * 4)
    return Pose(complex(left, top), complex(side))


def estimate_mouth_offset(data_directory: Path) -> complex:
    """Return the peer's fixed offset: the median mouth position in the face box, on the London set."""
    labels = read_mouth_labels(data_directory / "faces/mouths.tsv", left_out={"imm"})
    mouths = [poses[0].relative_to(detect_face(next(read_frames(path)).image)) for path, poses in labels.items()]
    return compute_median_point([mouth.centre for mouth in mouths if np.isfinite(mouth.centre)])


def detect_mouth_centres(frames: Sequence[TimedFrame]) -> np.ndarray:
    """Return the mouth centres [frames] as x + iy in pixels, with NaN where none is detected."""
    crops = MouthFinder().crop_frames(frames)
    return np.where(crops.confidence > 0, crops.boxes[:, 0] + 1j * crops.boxes[:, 1], np.nan)


def print_accuracy(name: str, errors: Sequence[float] | np.ndarray, tolerance: float) -> None:
    fraction = np.mean(np.less(errors, tolerance))
    median_error = np.median(np.nan_to_num(errors, nan=np.inf))
    print(f"{name}: {fraction:.1%} of {len(errors)} within {tolerance} mouth widths, median error {median_error:.3f}")


def evaluate_still_images(data_directory: Path) -> None:
    labels = read_mouth_labels(data_directory / "faces/mouths.tsv", left_out={"london"})
    offset = estimate_mouth_offset(data_directory)
    for view in ("frontal", "turned"):  # IMM's third and fourth image of each person are turned
        mouths = {path: poses[0] for path, poses in labels.items() if (path.stem[3] in "34") == (view == "turned")}
        errors = []
        peer_errors = []
        for path, mouth in mouths.items():
            frames = list(read_frames(path))
            errors.append(abs(detect_mouth_centres(frames)[0] - mouth.centre) / mouth.width)
            peer_errors.append(abs(detect_face(frames[0].image).translate(offset).centre - mouth.centre) / mouth.width)
        print_accuracy(f"IMM {view}", errors, 0.1)
        print_accuracy(f"IMM {view}, Viola-Jones and a fixed offset", peer_errors, 0.1)


def evaluate_videos(data_directory: Path) -> None:
    errors = []
    for path, poses in read_mouth_labels(data_directory / "grid/mouths.tsv", left_out={"s1"}).items():
        if path.parent.name == "s4":
            centres = detect_mouth_centres(list(read_frames(path)))
            errors += [abs(centres[frame] - mouth.centre) / mouth.width for frame, mouth in poses.items()]
    print_accuracy("GRID s4", errors, 0.1)


def evaluate_demo_corpus(corpus: Path) -> None:
    for table in sorted(corpus.glob("truth/mouths*.tsv")):
        errors = [
            np.abs(detect_mouth_centres(list(read_frames(path))) - (track[:, 1] + 1j * track[:, 2])) / track[:, 3]
            for path, track in read_box_tracks(table).items()
        ]
        print_accuracy(f"Synthetic {table.name}", np.concatenate(errors), 0.2)


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=PATH_TYPE)
@click.option("--demo", type=PATH_TYPE, help="Also score a corpus that `python -m demo` wrote.")
def main(data_directory: Path, demo: Path | None) -> None:
    evaluate_still_images(data_directory)
    evaluate_videos(data_directory)
    if demo:
        evaluate_demo_corpus(demo)


if __name__ == "__main__":
    run_program(main)
