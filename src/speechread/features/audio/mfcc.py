"""Log mel filterbank energies and MFCCs, with the filters, lifter and conventions of python_speech_features.

Its `mfcc` gives the same values, but holds every frame at once in float64 and pads a final partial frame.
"""

import importlib
import sys
import zlib
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any, Literal

import numpy as np

from speechread.errors import InputError
from speechread.features.audio.spectra import MAX_FILL_ENERGY_RATIO, POWER_FLOOR, Framing
from speechread.features.dct_basis import compute_dct_basis
from speechread.features.extractors import AudioExtractor
from speechread.settings import setting

CEPSTRAL_LIFTER = 22
INT16_SCALE = 32768  # Kaldi's dither and energy are in units of 16-bit samples
MIN_FILTER_WEIGHT = 1e-6  # a smaller weight is a rounding error at the corner of a triangle


@dataclass(frozen=True)
class LogMel(Framing, AudioExtractor):
    num_mel_bins: int = setting(40, "Number of mel bands.", minimum=2, maximum=256)
    low_freq: float = setting(0.0, "Lower edge of the mel bands, in Hz.", minimum=0)
    high_freq: float = setting(0.0, "Upper edge in Hz; if <= 0, an offset from the Nyquist frequency.")

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 [frames, num_mel_bins] for `samples` at `sample_rate`."""
        return self.map_spectra(samples, self.num_mel_bins, partial(_compute_log_mel, self._filterbank))

    @property
    def frequency_range(self) -> tuple[float, float]:
        """The lower and upper edges of the mel bands, in Hz."""
        nyquist = self.sample_rate / 2
        high_freq = self.high_freq if self.high_freq > 0 else nyquist + self.high_freq
        if not self.low_freq < high_freq <= nyquist:
            raise InputError(f"expected low_freq < high_freq <= {nyquist:g}, got {self.low_freq:g} and {high_freq:g}")
        return self.low_freq, high_freq

    @property
    def _filterbank(self) -> np.ndarray:
        return _build_filterbank(self.num_mel_bins, self.fft_size, self.sample_rate, self.frequency_range)


@dataclass(frozen=True)
class Mfcc(LogMel):
    OPTIONAL_FIELDS = ("raw_energy", "dither", "energy_floor")  # see `list_stored_fields`

    num_mel_bins: int = setting(26, "Number of mel bands.", minimum=2, maximum=256)
    num_ceps: int = setting(13, "Number of coefficients in the output.", minimum=1, maximum=256)
    c0: Literal["energy", "keep", "drop"] = setting("energy", "Replace c0 by log energy, keep it, or start at c1.")
    raw_energy: bool = setting(False, "Compute the energy for c0 as Kaldi does, before pre-emphasis and windowing.")
    dither: float = setting(0.0, "Standard deviation of added Gaussian noise, in 16-bit sample units.", minimum=0)
    energy_floor: float = setting(0.0, "Minimum energy for c0: a sum of squares of 16-bit samples.", minimum=0)

    def __post_init__(self) -> None:
        if self.num_ceps + (self.c0 == "drop") > self.num_mel_bins:
            raise InputError(f"num_ceps={self.num_ceps} is too large for num_mel_bins={self.num_mel_bins}")

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 [frames, num_ceps] for `samples` at `sample_rate`."""
        samples = self._add_dither(samples)
        cepstra = self.map_spectra(samples, self.num_ceps, partial(self._compute_cepstra, self._filterbank))
        if self.raw_energy and self.c0 == "energy":
            cepstra[:, 0] = self._compute_raw_log_energies(samples)
        return cepstra

    def _add_dither(self, samples: np.ndarray) -> np.ndarray:
        """Return `samples` plus noise that is seeded by them: reproducible, but different for each recording."""
        if not self.dither:
            return samples
        samples = np.ascontiguousarray(samples, np.float32)
        noise = np.random.default_rng(zlib.crc32(samples.data)).standard_normal(samples.shape, np.float32)
        return samples + self.dither / INT16_SCALE * noise

    def _compute_raw_log_energies(self, samples: np.ndarray) -> np.ndarray:
        """Return Kaldi's raw log energy, [frames]. Digital silence is filled to the level of the pauses."""
        energies = self.compute_energies(samples, remove_dc=True)
        is_silent = self.find_digital_silence(energies)
        if not is_silent.all():
            energies[is_silent] += min(np.quantile(energies[~is_silent], 0.05), MAX_FILL_ENERGY_RATIO * energies.max())
        return np.log(np.maximum(energies * INT16_SCALE**2, max(self.energy_floor, float(np.finfo(np.float32).eps))))

    def _compute_cepstra(self, filterbank: np.ndarray, power: np.ndarray) -> np.ndarray:
        start_index = int(self.c0 == "drop")
        dct_matrix = _build_liftered_dct(self.num_mel_bins)[:, start_index : start_index + self.num_ceps]
        cepstra = _compute_log_mel(filterbank, power) @ dct_matrix
        if self.c0 == "energy":
            min_power = self.energy_floor / INT16_SCALE**2 / 2  # a one-sided spectrum has half of the energy
            cepstra[:, 0] = np.log(np.maximum(power.sum(axis=1), min_power) + POWER_FLOOR)
        return cepstra


def _compute_log_mel(filterbank: np.ndarray, power: np.ndarray) -> np.ndarray:
    return np.log(power @ filterbank + POWER_FLOOR)


@cache
def _build_filterbank(band_count: int, fft_size: int, sample_rate: int, edges_hz: tuple[float, float]) -> np.ndarray:
    """Return float32 [bins, bands]. If rounding the corners to bins leaves a band empty, use Kaldi's filters."""
    filterbank = _import_python_speech_features().get_filterbanks(band_count, fft_size, sample_rate, *edges_hz).T
    if not filterbank.any(axis=0).all():
        filterbank = build_kaldi_filterbank(np.fft.rfftfreq(fft_size, 1 / sample_rate), band_count, edges_hz)
        if filterbank.max(axis=0).min() < MIN_FILTER_WEIGHT:
            raise InputError(f"num_mel_bins={band_count} leaves empty bands; reduce it, or increase frame_length")
    return np.ascontiguousarray(filterbank, np.float32)


def build_kaldi_filterbank(frequencies: np.ndarray, band_count: int, edges_hz: tuple[float, float]) -> np.ndarray:
    """Return float32 [bins, bands] for bins at `frequencies` Hz: mel-scale triangles with unrounded corners."""
    mels = np.log1p(frequencies / 700)
    low_mel, high_mel = np.log1p(np.array(edges_hz) / 700)
    corners, spacing = np.linspace(low_mel, high_mel, band_count + 2, retstep=True)
    return np.maximum(1 - np.abs(mels[:, None] - corners[1:-1]) / spacing, 0).astype(np.float32)


@cache
def _build_liftered_dct(band_count: int) -> np.ndarray:
    """Return float32 [bands, coefficients]."""
    dct_matrix = compute_dct_basis(band_count, band_count).T
    return _import_python_speech_features().lifter(dct_matrix, CEPSTRAL_LIFTER).astype(np.float32)


@cache
def _import_python_speech_features() -> ModuleType:
    """Import it with a proxy for scipy.fftpack, which only its `mfcc` calls and which takes 0.4 s to import."""
    name = "scipy.fftpack"
    proxy: Any = ModuleType(name)
    proxy.dct = lambda *args, **kwargs: importlib.import_module("scipy.fft").dct(*args, **kwargs)
    sys.modules.setdefault(name, proxy)
    try:
        import python_speech_features
    finally:
        if sys.modules.get(name) is proxy:
            del sys.modules[name]
    return python_speech_features
