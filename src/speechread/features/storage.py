"""The format of a feature directory: feats.scp, frame_shift and, for computed features, a record of the extractor."""

import dataclasses
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechread.errors import InputError
from speechread.features.extractors import Extractor
from speechread.features.front_end import FeatureSource
from speechread.features.signals import AudioEntry, CropsEntry, SignalEntry
from speechread.features.transforms import Features
from speechread.features.video.crop_storage import MOUTH_MODEL_FILE, MOUTH_SETTINGS_FILE, read_mouth_settings
from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import read_data_dir
from speechread.io.files import read_text, write_text
from speechread.io.serialization import (
    deserialize_value,
    list_stored_fields,
    read_archive,
    wrap_read_errors,
    write_model,
)
from speechread.io.tables import read_table
from speechread.plugins import get_registration
from speechread.settings import get_setting_values

MAX_RAW_DIMS = 4096
KALDI_FRAME_SHIFT = 0.01
FITTED_EXTRACTOR_FILE = "extractor.mdl"
# Format version 1 stored the class name of an extractor, and not its plug-in name.
VERSION_1_EXTRACTOR_NAMES = {
    "Mfcc": "mfcc",
    "LogMel": "log-mel",
    "MelCepstrum": "mel-cepstrum",
    "Dct": "dct",
    "LipImages": "lip-images",
}


class FeatureEntry(NamedTuple):
    """An utterance's entries in feats.scp and confidence.scp."""

    frames_entry: str
    confidence_entry: str | None = None

    def read(self, dims: int | None = None) -> Features:
        """Read and validate the frames, which must have `dims` columns if that is set. Confidences default to 1."""
        frames = np.asarray(read_array(self.frames_entry), np.float32)
        if frames.ndim != 2 or not frames.size or frames.shape[1] > MAX_RAW_DIMS:
            raise InputError(f"{self.frames_entry}: has shape {frames.shape}; expected (frames, 1 to {MAX_RAW_DIMS})")
        if dims and frames.shape[1] != dims:
            raise InputError(f"{self.frames_entry}: has {frames.shape[1]} values per frame; expected dims={dims}")
        if not np.isfinite(frames).all():
            raise InputError(f"{self.frames_entry}: holds a value that is not finite")
        confidence = read_array(self.confidence_entry) if self.confidence_entry else np.ones(len(frames), np.float32)
        if confidence.shape != frames.shape[:1]:
            expected = f"one value for each of the {len(frames)} frames of {self.frames_entry}"
            raise InputError(f"{self.confidence_entry}: has shape {confidence.shape}; expected {expected}")
        return Features(frames, confidence)


def list_feature_files(directory: Path) -> list[Path]:
    """Return the paths of all tables that the feature `directory` may hold."""
    names = "feats.scp", "confidence.scp", "frame_shift", "extractor.json", FITTED_EXTRACTOR_FILE, "skipped"
    return [directory / name for name in names]


def read_feature_entries(directory: Path) -> dict[str, FeatureEntry]:
    """Return the entry of each utterance id in the feature `directory`."""
    confidences = read_scp(directory / "confidence.scp") if (directory / "confidence.scp").exists() else {}
    return {key: FeatureEntry(entry, confidences.get(key)) for key, entry in read_scp(directory / "feats.scp").items()}


def read_optional_table(path: Path) -> dict[str, str]:
    return read_table(path) if path.exists() else {}


def read_utt2uniq(data_directory: Path) -> dict[str, str]:
    """Map the id of each noisy copy in `data_directory` to that of its original utterance."""
    return read_optional_table(data_directory / "utt2uniq")


def write_feature_source(directory: Path, extractor: Any, mouths_directory: Path | None) -> None:
    """Record `extractor` in `directory` and, for video, the `mouths_directory` that it read."""
    name, package = get_registration(type(extractor))
    settings = get_setting_values(extractor)
    stored_settings = {key: settings[key] for key in list_stored_fields(extractor) if key in settings}
    record = {"extractor": name, "package": package, "settings": stored_settings}
    record["mouths"] = os.path.relpath(mouths_directory.resolve(), directory.resolve()) if mouths_directory else ""
    if len(settings) < len(dataclasses.fields(extractor)):  # the other fields are fitted parameters
        write_model(directory / FITTED_EXTRACTOR_FILE, extractor)
    else:
        (directory / FITTED_EXTRACTOR_FILE).unlink(missing_ok=True)
    write_text(directory / "frame_shift", f"{extractor.frame_shift:g}\n")
    write_text(directory / "extractor.json", json.dumps(record, indent=1) + "\n")


def read_feature_source(directory: Path) -> FeatureSource:
    """Return how the features in `directory` were produced."""
    first_entry = next(iter(read_scp(directory / "feats.scp").values()), None)
    if first_entry is None:
        raise InputError(f"{directory / 'feats.scp'}: is empty")
    frame_shift = read_frame_shift(directory, is_audio=(directory / "utt2spk").exists())
    dims = FeatureEntry(first_entry).read().frames.shape[1]
    if not (directory / "extractor.json").exists():
        return FeatureSource(frame_shift, dims)
    extractor, mouths_directory = _read_extractor(directory)
    if not mouths_directory:
        return FeatureSource(frame_shift, dims, extractor)
    from speechread.features.video.mouth_model import MouthModel  # OpenCV is slow to import

    if (directory.parent / "mouths" / MOUTH_SETTINGS_FILE).exists():  # a copied data directory has its own
        mouths_directory = directory.parent / "mouths"
    mouth_settings = read_mouth_settings(mouths_directory)
    mouth_model = MouthModel.load(mouths_directory / MOUTH_MODEL_FILE)
    return FeatureSource(frame_shift, dims, extractor, mouth_settings, mouth_model.to_arrays())


def _read_extractor(directory: Path) -> tuple[Extractor, Path | None]:
    """Return the extractor and, for video, the directory of its crops."""
    text = read_text(directory / "extractor.json")
    with wrap_read_errors(directory / "extractor.json"):
        record = json.loads(text)
        if "package" not in record:  # format version 1
            record |= {"extractor": VERSION_1_EXTRACTOR_NAMES[record["extractor"]], "package": "speechread"}
        mouths_directory = directory.resolve() / record["mouths"] if record["mouths"] else None
        if not (directory / FITTED_EXTRACTOR_FILE).exists():
            node = {"plugin": record["extractor"], "package": record["package"], "fields": record["settings"]}
            return deserialize_value(node, Extractor), mouths_directory
    return read_archive(directory / FITTED_EXTRACTOR_FILE, Extractor), mouths_directory


def read_frame_shift(directory: Path, is_audio: bool) -> float:
    """Return the frame shift of `directory` in seconds. Only if `is_audio` is there a default: Kaldi's."""
    path = directory / "frame_shift"
    if not path.exists() and is_audio:
        return KALDI_FRAME_SHIFT
    text = read_text(path).strip()
    with suppress(ValueError):
        if 0.001 <= float(text) <= 0.5:
            return float(text)
    raise InputError(f"{path}: expected a frame shift from 0.001 to 0.5 seconds, got '{text}'")


def read_signal_entries(data_directory: Path, extractor: Extractor) -> dict[str, SignalEntry]:
    """Return the input of `extractor` for each utterance that has its stream. A noisy copy has its original's crops."""
    utterances = read_data_dir(data_directory)
    if extractor.stream == "audio":
        return {utt.id: AudioEntry(utt, extractor.sample_rate) for utt in utterances if utt.audio}
    mouths_directory = data_directory / "mouths"
    if not (mouths_directory / "crops.scp").exists():
        return {}
    boxes_scp = read_scp(mouths_directory / "boxes.scp")
    crops_scp = read_scp(mouths_directory / "crops.scp")
    settings = read_mouth_settings(mouths_directory)
    offsets = read_optional_table(mouths_directory / "utt2offset")
    utt2uniq = read_utt2uniq(data_directory)
    entries: dict[str, SignalEntry] = {}
    for utterance in utterances:
        key = utterance.id if utterance.id in crops_scp else utt2uniq.get(utterance.id)
        if key in crops_scp:
            if key in offsets:
                utterance = dataclasses.replace(utterance, video_offset=float(offsets[key]))
            colour_utterance = utterance if extractor.colour else None
            entries[utterance.id] = CropsEntry(boxes_scp[key], crops_scp[key], settings, colour_utterance)
    return entries
