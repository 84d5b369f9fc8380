"""Recognise speech from audio and lip video together."""

import importlib
from typing import TYPE_CHECKING, Any

from speechread.errors import InputError

if TYPE_CHECKING:
    from speechread.acoustic.scorer import Scorer
    from speechread.data.frame_dataset import UNLABELLED, FrameDataset
    from speechread.features.extractors import AudioExtractor, VideoExtractor
    from speechread.features.transforms import Features, Transform
    from speechread.features.video.crops import MouthCrops
    from speechread.model.fusion import Fusion
    from speechread.recognition.clip_reader import Arrays
    from speechread.recognition.offset_estimation import estimate_offset
    from speechread.recognition.recognizer import Recognizer
    from speechread.recognition.transcript import Span, Transcript
    from speechread.settings import setting
    from speechread.train.torch_dataset import UtteranceDataset as UtteranceDataset  # not in __all__: it needs torch

__all__ = ["Arrays", "InputError", "Recognizer", "Span", "Transcript", "estimate_offset"]
__all__ += ["AudioExtractor", "Features", "Fusion", "Scorer", "Transform", "VideoExtractor", "setting"]  # for plug-ins
__all__ += ["UNLABELLED", "FrameDataset", "MouthCrops"]

# Imported on first use, so that commands which recognise nothing start quickly.
_EXPORT_MODULES = {
    "Arrays": "recognition.clip_reader",
    "Recognizer": "recognition.recognizer",
    "Span": "recognition.transcript",
    "Transcript": "recognition.transcript",
    "estimate_offset": "recognition.offset_estimation",
    "AudioExtractor": "features.extractors",
    "VideoExtractor": "features.extractors",
    "Features": "features.transforms",
    "Transform": "features.transforms",
    "MouthCrops": "features.video.crops",
    "FrameDataset": "data.frame_dataset",
    "UNLABELLED": "data.frame_dataset",
    "Scorer": "acoustic.scorer",
    "Fusion": "model.fusion",
    "setting": "settings",
    "UtteranceDataset": "train.torch_dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
