"""The extractor: hidden layers of a frozen Whisper, wav2vec 2.0, HuBERT or WavLM encoder."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speechread.errors import InputError
from speechread.features.audio.encoder import checkpoint
from speechread.features.audio.encoder.checkpoint import HOP_LENGTH
from speechread.features.audio.encoder.download import DEFAULT_ENCODER, get_snapshot_commit, resolve_encoder_directory
from speechread.features.audio.encoder.whisper import WhisperEncoder
from speechread.features.extractors import AudioExtractor, Signal
from speechread.features.layer_norm import normalize_rows
from speechread.io.validation import require_valid
from speechread.parallel.devices import report_gpu_errors, select_device
from speechread.settings import setting

if TYPE_CHECKING:
    from speechread.features.audio.encoder.wav2vec import Wav2VecEncoder

WINDOW_FRAMES = 1000  # encoded in one forward pass
CONTEXT_FRAMES = 100  # discarded at each inner edge of a window
TARGET_RMS = 0.2  # the audio is scaled to this RMS over its loudest RMS_WINDOW_SAMPLES
RMS_WINDOW_SAMPLES = 1600

_loading_lock = threading.Lock()


@dataclass(frozen=True)
class Encoder(AudioExtractor):
    """Hidden layers of a frozen Whisper, wav2vec 2.0, HuBERT or WavLM encoder."""

    model: str = setting(DEFAULT_ENCODER, "A name on the Hugging Face hub, or a directory.")
    layers: str = setting("", "Layer numbers from 1, such as '4 6'. Default: the last, and the one at 2/3 depth.")
    checksum: str = ""  # of the weights
    dims: int = 0
    revision: str = setting("", "A branch, tag or commit on the hub. Default: main, or the default encoder's commit.")

    OPTIONAL_FIELDS = ("revision",)
    frame_shift = 0.02
    is_slow = True
    is_encoder = True

    def fit(self, signals: Iterable[Signal]) -> Encoder:
        """Return a copy with `layers`, `checksum`, `dims` and `revision` from the checkpoint. `signals` is unused."""
        model = str(Path(self.model).resolve()) if Path(self.model).is_dir() else self.model
        directory = resolve_encoder_directory(model, self.revision)
        checkpoint.validate_settings(directory)
        depth, hidden_size = checkpoint.read_encoder_size(directory)
        layers = self.layers.split() or list(dict.fromkeys([str(round(2 * depth / 3)), str(depth)]))
        if not all(layer.isdecimal() and 1 <= int(layer) <= depth for layer in layers):
            raise InputError(f"layers must be integers from 1 to {depth} for {model}, got '{self.layers}'")
        checksum = checkpoint.compute_weights_checksum(directory)
        dims = hidden_size * len(layers)
        revision = get_snapshot_commit(directory) or self.revision
        return replace(self, model=model, layers=" ".join(layers), checksum=checksum, dims=dims, revision=revision)

    def validate(self) -> None:
        layers = self.layers.split()
        require_valid(layers and all(map(str.isdecimal, layers)), f"layers must be integers, got '{self.layers}'")

    def has_output_dims(self, signal: Signal, dims: int) -> bool:
        return dims == self.dims  # a forward pass would take seconds, and need the weights

    def check_available(self) -> None:
        directory = resolve_encoder_directory(self.model, self.revision)
        if not _is_whisper(directory):
            require_pretrained_extra(f"the encoder {self.model}")
        if (checksum := checkpoint.compute_weights_checksum(directory)) != self.checksum:
            expected = f"the model was trained on those of {self.model} with the SHA-256 {self.checksum}"
            raise InputError(f"{directory}: holds other weights (SHA-256 {checksum}); {expected}")

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Return float16 [frames, dims] for `samples`. A long recording is encoded in overlapping windows."""
        device = select_device()
        with report_gpu_errors(device):
            with _loading_lock:
                self.check_available()
                network = _load_network(resolve_encoder_directory(self.model, self.revision), device)
            return self._encode_windows(network, samples)

    def _encode_windows(self, network: WhisperEncoder | Wav2VecEncoder, samples: np.ndarray) -> np.ndarray:
        layers = list(map(int, self.layers.split()))
        gain = np.float32(TARGET_RMS / _compute_peak_rms(samples))
        frame_count = len(samples) // HOP_LENGTH
        frames = np.empty((frame_count, self.dims), np.float16)  # the precision of the feature cache
        output_start = 0
        while output_start < frame_count:
            start = max(min(output_start - CONTEXT_FRAMES, frame_count - WINDOW_FRAMES), 0)
            end = min(start + WINDOW_FRAMES, frame_count)
            window = samples[start * HOP_LENGTH : end * HOP_LENGTH] * gain
            layer_outputs = network.encode(np.pad(window, (0, HOP_LENGTH)), layers)  # wav2vec drops a frame
            encoded = np.hstack([normalize_rows(output) for output in layer_outputs])
            output_end = end if end == frame_count else end - CONTEXT_FRAMES
            frames[output_start:output_end] = encoded[output_start - start : output_end - start]
            output_start = output_end
        return frames


def _compute_peak_rms(samples: np.ndarray) -> float:
    blocks = np.array_split(samples, max(len(samples) // RMS_WINDOW_SAMPLES, 1))
    return max(float(np.sqrt(np.mean(np.square(block), dtype=np.float64))) for block in blocks) or 1.0


def _is_whisper(directory: Path) -> bool:
    return checkpoint.read_config(directory)["model_type"] == "whisper"


def require_pretrained_extra(purpose: str) -> None:
    if not all(map(find_spec, ("torch", "transformers"))):
        raise InputError(f"{purpose} needs the pretrained extra: . ./path.sh && require_extra pretrained")


@cache
def _load_network(directory: Path, device: str) -> WhisperEncoder | Wav2VecEncoder:
    if _is_whisper(directory):
        return WhisperEncoder(directory, None if device == "cpu" else device)
    from speechread.features.audio.encoder.wav2vec import Wav2VecEncoder

    return Wav2VecEncoder(directory, device)
