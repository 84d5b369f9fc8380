"""Framing of audio and short-time power spectra, computed in blocks of frames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechread.errors import InputError
from speechread.settings import setting

WindowType = Literal["hamming", "hanning", "povey", "blackman", "rectangular"]
WINDOW_FUNCTIONS: dict[str, Callable[[int], np.ndarray]] = {
    "hamming": np.hamming,
    "hanning": np.hanning,
    "povey": lambda size: np.hanning(size) ** 0.85,
    "blackman": np.blackman,
    "rectangular": np.ones,
}
BLOCK_FRAMES = 256  # small enough for the CPU cache
POWER_FLOOR = 1e-20
DIGITAL_SILENCE_RATIO = 1e-9  # a frame with at most this fraction of the peak frame energy is digital silence
MAX_FILL_ENERGY_RATIO = 1e-4  # digital silence is filled to at most this fraction of the peak frame energy


@dataclass(frozen=True)
class Framing:
    """Frame k covers k * frame_shift to k * frame_shift + frame_length seconds. A final partial frame is dropped."""

    sample_rate: int = setting(16000, "Sample rate in Hz to which audio is resampled.", minimum=4000, maximum=192000)
    frame_length: float = setting(0.025, "Window length in seconds.", minimum=0.004, maximum=0.5)
    frame_shift: float = setting(0.01, "Frame shift in seconds.", minimum=0.001, maximum=0.5)
    window: Literal[WindowType] = setting("hamming", "Window function.")

    preemphasis: ClassVar[float] = 0.97

    @property
    def window_size(self) -> int:
        return int(self.frame_length * self.sample_rate + 0.5)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window_size - 1).bit_length()

    def map_spectra(self, samples: np.ndarray, dims: int, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `function` to blocks of power spectra [frames, fft_size // 2 + 1]; return float32 [frames, dims].

        Digital silence (a dropout, a late start, a noise gate) is filled with the spectrum of the recording's pauses.
        Otherwise it would be an outlier for every model and would bias the cepstral mean.
        """
        samples = np.asarray(samples, np.float32)
        if samples.ndim != 1:
            raise InputError(f"samples has shape {samples.shape}; expected one dimension (mono audio)")
        starts = self._compute_frame_starts(len(samples))
        energies = self.compute_energies(samples)
        is_silent = self.find_digital_silence(energies)
        needs_fill = is_silent.any() and not is_silent.all()
        fill = self._estimate_pause_spectrum(samples, starts[~is_silent], energies[~is_silent]) if needs_fill else 0
        features = np.empty((len(starts), dims), np.float32)
        for block in _split_into_blocks(len(starts)):
            power = self._compute_power_spectra(samples, starts[block])
            power[is_silent[block]] += fill
            features[block] = function(power)
        return features

    def compute_energies(self, samples: np.ndarray, remove_dc: bool = False) -> np.ndarray:
        """Return [frames], the sum of squares of each frame of `samples`; if `remove_dc`, about the frame's mean."""
        starts = self._compute_frame_starts(len(samples))
        energies = np.empty(len(starts), np.float32)
        for block in _split_into_blocks(len(starts)):
            frames = sliding_window_view(samples, self.window_size)[starts[block]]
            if remove_dc:
                frames = frames - frames.mean(axis=1, keepdims=True)
            energies[block] = np.einsum("ij,ij->i", frames, frames)
        return energies

    def find_digital_silence(self, energies: np.ndarray) -> np.ndarray:
        """Return a bool [frames] mask of the frames that are digital silence or overlap it."""
        is_silent = energies <= DIGITAL_SILENCE_RATIO * energies.max(initial=0)
        for _ in range(int(self.frame_length / self.frame_shift)):
            is_silent[1:] |= is_silent[:-1]
            is_silent[:-1] |= is_silent[1:]
        return is_silent

    def _compute_frame_starts(self, sample_count: int) -> np.ndarray:
        hop_length = self.frame_shift * self.sample_rate  # may be fractional: rounding it would make the clock drift
        starts = np.rint(np.arange(sample_count / hop_length) * hop_length).astype(np.int64)
        return starts[starts + self.window_size <= sample_count]

    def _compute_power_spectra(self, samples: np.ndarray, starts: np.ndarray) -> np.ndarray:
        offset = max(0, starts[0] - 1)  # pre-emphasis needs the preceding sample
        span = samples[offset : starts[-1] + self.window_size].copy()
        span[1:] -= np.float32(self.preemphasis) * span[:-1]
        window = WINDOW_FUNCTIONS[self.window](self.window_size).astype(np.float32)
        frames = np.zeros((len(starts), self.fft_size), np.float32)
        np.multiply(sliding_window_view(span, len(window))[starts - offset], window, out=frames[:, : len(window)])
        spectra = np.fft.rfft(frames, norm="ortho")  # with the default norm, numpy takes 10 times as long on float32
        squares = np.square(spectra.view(np.float32))
        return squares[:, ::2] + squares[:, 1::2]

    def _estimate_pause_spectrum(self, samples: np.ndarray, starts: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Return the typical spectrum of up to 50 frames from the 10% with the lowest energy."""
        pause_indexes = np.argsort(energies)[: len(energies) // 10 + 1]
        pause_indexes = pause_indexes[:: len(pause_indexes) // 50 + 1]
        spectra = [self._compute_power_spectra(samples, starts[[index]])[0] for index in pause_indexes]
        spectrum = np.median(spectra, axis=0) / np.log(2)  # the median of noise power is log 2 times its mean
        return spectrum * min(1.0, MAX_FILL_ENERGY_RATIO * energies.max() / energies[pause_indexes].mean())


def _split_into_blocks(frame_count: int) -> list[slice]:
    return [slice(start, start + BLOCK_FRAMES) for start in range(0, frame_count, BLOCK_FRAMES)]
