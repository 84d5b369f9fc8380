"""Reading the configuration and the weights of a checkpoint directory, as transformers saves it."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from speechread.errors import InputError
from speechread.io.files import read_text
from speechread.parallel.devices import require_torch

ENCODER_TYPES = ("whisper", "wav2vec2", "hubert", "wavlm")
CONFIG_FILE = "config.json"
PREPROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")  # in transformers' order of precedence

# The framing that a checkpoint must have. Lengths are in samples.
SAMPLE_RATE = 16000
HOP_LENGTH = 320
WHISPER_HOP_LENGTH = 160  # of the log-mel frames
WHISPER_FFT_LENGTH = 400


def has_safetensors(directory: Path) -> bool:
    return any(directory.glob("model*.safetensors"))


def list_weight_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("model*.safetensors" if has_safetensors(directory) else "pytorch_model*.bin"))


def list_missing_files(directory: Path) -> list[str]:
    is_present = {
        CONFIG_FILE: (directory / CONFIG_FILE).exists(),
        " or ".join(PREPROCESSOR_FILES): any((directory / name).exists() for name in PREPROCESSOR_FILES),
        "model.safetensors or pytorch_model.bin": bool(list_weight_files(directory)),
    }
    return [name for name in is_present if not is_present[name]]


def read_config(directory: Path) -> dict[str, Any]:
    """Return the content of config.json, which must describe one of ENCODER_TYPES."""
    path = directory / CONFIG_FILE
    config = _read_json_object(path)
    if (model_type := config.get("model_type")) not in ENCODER_TYPES:
        raise InputError(f"{path}: model_type is {model_type}; expected one of {', '.join(ENCODER_TYPES)}")
    return config


def read_encoder_size(directory: Path) -> tuple[int, int]:
    """Return the encoder's number of layers and its hidden size."""
    config = read_config(directory)
    keys = ("encoder_layers", "d_model") if config["model_type"] == "whisper" else ("num_hidden_layers", "hidden_size")
    with report_load_errors(directory):
        return int(config[keys[0]]), int(config[keys[1]])


def validate_settings(directory: Path) -> None:
    """Raise InputError for a setting that would be misread, such as another frame rate. Absent ones are standard."""
    settings = read_config(directory)
    for path in filter(Path.exists, (directory / name for name in reversed(PREPROCESSOR_FILES))):
        content = _read_json_object(path)
        settings |= content.get("feature_extractor") or content.get("audio_processor") or content
    expected_settings: dict[str, object] = {"sampling_rate": SAMPLE_RATE}
    if settings["model_type"] == "whisper":
        expected_settings |= {"hop_length": WHISPER_HOP_LENGTH, "n_fft": WHISPER_FFT_LENGTH}
        expected_settings["activation_function"] = "gelu"
    for name, expected in expected_settings.items():
        if settings.get(name, expected) != expected:
            raise InputError(f"{directory}: {name} is {settings[name]}; only {expected} is supported")
    if (hop_length := math.prod(settings.get("conv_stride", [HOP_LENGTH]))) != HOP_LENGTH:
        raise InputError(
            f"{directory}: conv_stride {settings['conv_stride']} gives a frame every "
            f"{1000 * hop_length / SAMPLE_RATE:g} ms; only {1000 * HOP_LENGTH / SAMPLE_RATE:g} ms is supported"
        )


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path}: invalid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object, got {type(content).__name__}")
    return content


@cache
def compute_weights_checksum(directory: Path) -> str:
    """Return the SHA-256 of the concatenated weight files."""
    digest = hashlib.sha256()
    for path in list_weight_files(directory):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def read_weights(directory: Path, prefix: str) -> dict[str, np.ndarray]:
    """Return the float32 weights whose names start with `prefix`, or with "model." and it, by the rest of the name."""
    prefixes = prefix, f"model.{prefix}"
    weights: dict[str, np.ndarray] = {}
    with report_load_errors(directory):
        for path in list_weight_files(directory):
            weights |= _read_weight_file(path, prefixes)
    return {name.partition(prefix)[2]: array for name, array in weights.items()}


def _read_weight_file(path: Path, prefixes: tuple[str, ...]) -> dict[str, np.ndarray]:
    is_safetensors = path.suffix == ".safetensors"
    if is_safetensors:
        with suppress(TypeError), safe_open(path, "numpy", backend="pread") as file:  # numpy has no bfloat16
            names = [name for name in file.offset_keys() if name.startswith(prefixes)]
            return {name: file.get_tensor(name).astype(np.float32, copy=False) for name in names}
    require_torch(f"{path}: reading pickled or bfloat16 weights")
    import safetensors.torch
    import torch

    tensors = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    return {name: tensor.float().numpy(force=True) for name, tensor in tensors.items() if name.startswith(prefixes)}


@contextmanager
def report_load_errors(directory: Path) -> Iterator[None]:
    """Turn the errors that a damaged checkpoint causes into InputError."""
    try:
        yield
    except UnpicklingError as error:  # torch's message would advise loading the file unsafely
        reason = "the pickled weights are damaged, contain code, or are in the format from before PyTorch 1.6"
        raise InputError(f"{directory}: {reason}; they cannot be loaded safely") from error
    except (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{directory}: the encoder cannot be loaded: {type(error).__name__}: {reason}") from error
