"""Whisper's log-mel front end and encoder (Radford and others, 2022), on the audio's own length.

The reference implementations require input padded to 30 s, which is ten times the work for a short clip.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.errors import InputError
from speechread.features.audio.encoder import checkpoint
from speechread.features.audio.encoder.checkpoint import SAMPLE_RATE, WHISPER_FFT_LENGTH, WHISPER_HOP_LENGTH
from speechread.features.layer_norm import normalize_rows
from speechread.kernels import kernel

Array = Any  # a numpy array or a torch tensor

# Abramowitz and Stegun, 7.1.28, highest power first: erfc(x) = polynomial(x) ** -16 to within 3e-7, for x >= 0
ERFC_POLYNOMIAL = np.array([4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1], "f4")
ERFC_MAX_ARGUMENT = 6.0  # erfc is negligible above it, and the power would overflow


def compute_log_mels(samples: np.ndarray, bin_count: int) -> np.ndarray:
    """Return float32 [frames, bin_count]: a frame centred on every 10 ms, floored at 80 dB below the maximum."""
    padded = np.pad(samples, WHISPER_FFT_LENGTH // 2, "reflect")
    frames = sliding_window_view(padded, WHISPER_FFT_LENGTH)[::WHISPER_HOP_LENGTH][:-1]
    powers = np.abs(np.fft.rfft(frames * np.hanning(WHISPER_FFT_LENGTH + 1)[:-1])) ** 2
    log_mels = np.log10(np.maximum(powers @ _build_mel_filters(bin_count).T, 1e-10))
    return ((np.maximum(log_mels, log_mels.max() - 8) + 4) / 4).astype(np.float32)


@cache
def _build_mel_filters(bin_count: int) -> np.ndarray:
    """Return [bin_count, FFT bins]: triangles of unit area on Slaney's scale, which is linear up to 1 kHz (15 mels)."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bin_count + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp(log_step * (mels - 15)))
    frequencies = np.fft.rfftfreq(WHISPER_FFT_LENGTH, 1 / SAMPLE_RATE)
    corners = sliding_window_view(edges, 3)
    return np.array([np.interp(frequencies, corner, [0, 2 / np.ptp(corner), 0]) for corner in corners])


class WhisperEncoder:
    """Runs on numpy, or with `torch_device` on torch: the layers use only the operations that both libraries share."""

    def __init__(self, directory: Path, torch_device: str | None = None) -> None:
        self.directory = directory
        self.device = torch_device
        self.array_library: Any = np
        if torch_device:
            import torch

            self.array_library = torch
        with checkpoint.report_load_errors(directory):
            self.head_count = int(checkpoint.read_config(directory)["encoder_attention_heads"])
        weights = checkpoint.read_weights(directory, "encoder.")
        self.weights = {name: self.array_library.asarray(array, device=torch_device) for name, array in weights.items()}

    def encode(self, samples: np.ndarray, layers: Sequence[int]) -> list[np.ndarray]:
        """Return the float32 output [frames, hidden size] of each of `layers`, which are counted from 1.

        A frame is 20 ms. The encoder's final normalisation, `layer_norm`, is not applied to the last layer.
        """
        log_mels = compute_log_mels(samples, bin_count=self._get_weight("conv1.weight").shape[1])
        hidden = self.array_library.asarray(log_mels, device=self.device)
        hidden = self._apply_gelu(self._apply_convolution("conv1", hidden, stride=1))
        hidden = self._apply_gelu(self._apply_convolution("conv2", hidden, stride=2))
        positions = self._get_weight("embed_positions.weight")
        if len(hidden) > len(positions):
            raise InputError(f"{self.directory}: max_source_positions is {len(positions)}; expected >= {len(hidden)}")
        hidden += positions[: len(hidden)]
        outputs = {}
        for index in range(max(layers)):
            hidden = self._apply_layer(f"layers.{index}", hidden)
            if index + 1 in layers:
                outputs[index + 1] = hidden.numpy(force=True) if self.device else hidden
        return [outputs[layer] for layer in layers]

    def _apply_layer(self, name: str, hidden: Array) -> Array:
        normalized = self._apply_layer_norm(f"{name}.self_attn_layer_norm", hidden)
        hidden = hidden + self._apply_attention(f"{name}.self_attn", normalized)
        normalized = self._apply_layer_norm(f"{name}.final_layer_norm", hidden)
        expanded = self._apply_gelu(self._apply_linear(f"{name}.fc1", normalized))
        return hidden + self._apply_linear(f"{name}.fc2", expanded)

    def _apply_attention(self, name: str, inputs: Array) -> Array:
        """Attend head by head, so that the scores [frames, frames] of a long window stay in the CPU cache."""
        queries = self._apply_linear(f"{name}.q_proj", inputs)
        keys = inputs @ self._get_weight(f"{name}.k_proj.weight").T  # it has no bias
        values = self._apply_linear(f"{name}.v_proj", inputs)
        head_size = inputs.shape[1] // self.head_count
        queries *= head_size**-0.5
        head_outputs = []
        for start in range(0, inputs.shape[1], head_size):
            columns = slice(start, start + head_size)
            scores = queries[:, columns] @ keys[:, columns].T
            scores -= self.array_library.amax(scores, axis=1, keepdims=True)
            self.array_library.exp(scores, out=scores)
            head_outputs.append(scores @ values[:, columns] / scores.sum(axis=1, keepdims=True))
        return self._apply_linear(f"{name}.out_proj", self.array_library.hstack(head_outputs))

    def _apply_convolution(self, name: str, inputs: Array, stride: int) -> Array:
        """Convolve `inputs` [frames, channels] over 3 frames, with a frame of zeros at each end."""
        zeros = self.array_library.zeros_like(inputs[:1])
        padded = self.array_library.vstack([zeros, inputs, zeros])
        taps = self.array_library.stack([padded[start : start + len(inputs) : stride] for start in range(3)], axis=-1)
        return self._apply_linear(name, taps.reshape(len(taps), -1))

    def _apply_linear(self, name: str, inputs: Array) -> Array:
        weight = self._get_weight(f"{name}.weight")
        outputs = inputs @ weight.reshape(len(weight), -1).T
        outputs += self._get_weight(f"{name}.bias")
        return outputs

    def _apply_layer_norm(self, name: str, inputs: Array) -> Array:
        return normalize_rows(inputs) * self._get_weight(f"{name}.weight") + self._get_weight(f"{name}.bias")

    def _apply_gelu(self, inputs: Array) -> Array:
        """Return the exact GELU of `inputs`, which may be overwritten."""
        if self.device:
            return self.array_library.nn.functional.gelu(inputs)
        apply_gelu_in_place(inputs.reshape(-1, copy=False))
        return inputs

    def _get_weight(self, name: str) -> Array:
        if name not in self.weights:
            raise InputError(f"{self.directory}: the encoder's weights lack encoder.{name}")
        return self.weights[name]


@kernel
def apply_gelu_in_place(values: np.ndarray) -> None:
    """Replace each float32 x by max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2. Unlike scipy's erf, this is vectorized."""
    for index in range(len(values)):
        value = values[index]
        argument = min(abs(value) * np.float32(0.5**0.5), np.float32(ERFC_MAX_ARGUMENT))
        denominator = np.float32(0)
        for power_index in range(len(ERFC_POLYNOMIAL)):
            denominator = denominator * argument + ERFC_POLYNOMIAL[power_index]
        for _ in range(4):
            denominator *= denominator
        values[index] = max(value, np.float32(0)) - np.float32(0.5**0.5) * argument / denominator
