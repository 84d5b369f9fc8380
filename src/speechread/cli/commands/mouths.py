"""Commands that find and track mouths."""

import sys
from pathlib import Path

import click

from speechread.cli.options import PATH_TYPE, config_option, executor_options, settings_options
from speechread.errors import InputError
from speechread.features.video.contact_sheets import MAX_STRIPS
from speechread.features.video.crops import MouthSettings
from speechread.features.video.mouth_model import DEFAULT_MOUTH_MODEL_PATH
from speechread.features.video.tracking import CorpusTracker, write_mouth_boxes
from speechread.features.video.training import MouthTrainingConfig, train_mouth_model
from speechread.parallel.executor import Executor

mouth_model_option = click.option("--mouth-model", type=PATH_TYPE, help="Use this model from train-mouth-model.")


@click.command()
@click.argument("media", nargs=-1, required=True)
@mouth_model_option
@click.option("--contact-sheet", type=PATH_TYPE, help=f"Write an image of the {MAX_STRIPS} worst-tracked files here.")
def find_mouth_command(media: tuple[str, ...], mouth_model: Path | None, contact_sheet: Path | None) -> None:
    """Print the mouth's position in each frame of videos or still images.

    The table's columns are file, frame, time, x, y, width and found. x and y are the midpoint of the mouth corners in
    pixels of the upright image; they and the width are empty where found is 0.
    """
    failure_count = write_mouth_boxes(media, mouth_model or DEFAULT_MOUTH_MODEL_PATH, sys.stdout, contact_sheet)
    sys.exit(1 if failure_count else 0)


@click.command()
@click.argument("directories", metavar="DATA...", nargs=-1, required=True, type=PATH_TYPE)
@config_option
@settings_options(MouthSettings)
@click.option(
    "--boxes",
    type=PATH_TYPE,
    help="For --mode box, a table of speaker, x, y and width. For --mode tracked, a table as find-mouth prints it.",
)
@mouth_model_option
@click.option("--find-offsets", type=bool, default=True, help="Correct video that is out of sync with the audio.")
@executor_options
def track_mouths_command(
    directories: tuple[Path, ...],
    settings: MouthSettings,
    boxes: Path | None,
    mouth_model: Path | None,
    find_offsets: bool,
    executor: Executor,
) -> None:
    """Find and crop the mouth in every frame of each data directory, into DATA/mouths.

    Inspect DATA/mouths/contact-sheet.jpg afterwards: the worst-tracked utterances come first. Those that cannot be
    read, or show no mouth, are listed in DATA/mouths/skipped.

    Video that is 0.1 to 0.6 s out of sync with its audio is corrected, and listed in DATA/mouths/utt2offset. A
    directory with a reco2offset is assumed to be correct.
    """
    tracker = CorpusTracker(settings, mouth_model or DEFAULT_MOUTH_MODEL_PATH, executor, boxes, find_offsets)
    tracker.run_steps(directories)


@click.command()
@click.argument("label_paths", metavar="LABELS...", nargs=-1, required=True, type=PATH_TYPE)
@click.argument("model_path", metavar="MODEL", type=PATH_TYPE)
@config_option
@settings_options(MouthTrainingConfig)
@click.option("--leave-out", type=PATH_TYPE, help="A list of files or directories to exclude, as the tables name them.")
def train_mouth_model_command(
    label_paths: tuple[Path, ...], model_path: Path, settings: MouthTrainingConfig, leave_out: Path | None
) -> None:
    """Train a mouth model on labelled mouth corners, for --mouth-model.

    Each LABELS table has the columns file, left_x, left_y, right_x and right_y, in pixels, and for videos also frame,
    counted from 0. File names are relative to the table's directory. Label frontal faces: turned heads and profiles
    are simulated from them.
    """
    if model_path.suffix != ".npz":
        raise InputError(f"{model_path}: the last argument is the model to write, and its name must end in .npz")
    train_mouth_model(label_paths, model_path, settings, leave_out)
