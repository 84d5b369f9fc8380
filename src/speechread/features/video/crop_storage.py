"""The format of DATA/mouths: boxes and crops as Kaldi matrices, with the settings and model that produced them."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from speechread.errors import InputError
from speechread.features.video.crops import MouthCrops, MouthSettings
from speechread.io.archive import read_array
from speechread.io.files import read_text, write_text

MOUTH_SETTINGS_FILE = "settings.json"
MOUTH_MODEL_FILE = "mouth-model.npz"


def convert_crops_to_matrices(crops: MouthCrops) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 [frames, 6] (time, x, y, width, roll, confidence) and uint8 [frames, pixels]."""
    boxes = np.column_stack([crops.times, crops.boxes, crops.confidence]).astype(np.float32)
    return boxes, crops.images.reshape(len(boxes), -1)


def read_crops(boxes_entry: str, crops_entry: str, settings: MouthSettings) -> MouthCrops:
    """Read one utterance from its entries in boxes.scp and crops.scp. `settings` gives the crop size."""
    boxes = read_array(boxes_entry)
    pixels = read_array(crops_entry)
    if boxes.shape[1:] != (6,) or pixels.shape != (len(boxes), settings.crop_height * settings.crop_width):
        expected = f"boxes of shape {boxes.shape} and size {settings.crop_width}x{settings.crop_height}"
        raise InputError(f"{crops_entry}: shape {pixels.shape} does not match {expected}; run track-mouths again")
    images = pixels.astype(np.uint8).reshape(-1, settings.crop_height, settings.crop_width)
    return MouthCrops(boxes[:, 0].astype(np.float64), images, boxes[:, 5], boxes[:, 1:5])


def write_mouth_settings(directory: Path, settings: MouthSettings) -> None:
    write_text(directory / MOUTH_SETTINGS_FILE, json.dumps(dataclasses.asdict(settings), indent=1) + "\n")


def read_mouth_settings(directory: Path) -> MouthSettings:
    try:
        return MouthSettings(**json.loads(read_text(directory / MOUTH_SETTINGS_FILE)))
    except TypeError, ValueError:
        raise InputError(f"{directory / MOUTH_SETTINGS_FILE}: damaged; run track-mouths again") from None
