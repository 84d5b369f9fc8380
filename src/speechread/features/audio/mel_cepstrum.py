"""Mel-cepstral analysis (Fukada, Tokuda, Kobayashi and Imai, 1992): the audio features of the MCE paper."""

from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, Literal

import numpy as np

from speechread.errors import InputError
from speechread.features.audio.spectra import POWER_FLOOR, Framing, WindowType
from speechread.features.extractors import AudioExtractor
from speechread.settings import setting

DYNAMIC_RANGE = 1e-12  # below this fraction of its peak, a float32 spectrum holds only rounding noise
MAX_ITERATIONS = 50
MAX_NEWTON_STEP = 1.0
CONVERGENCE_TOLERANCE = 1e-3  # convergence is quadratic, so the error after such a step is about its square


@dataclass(frozen=True)
class MelCepstrum(Framing, AudioExtractor):
    sample_rate: int = setting(12000, "Sample rate in Hz to which audio is resampled.", minimum=4000, maximum=192000)
    frame_length: float = setting(0.032, "Window length in seconds.", minimum=0.004, maximum=0.5)
    frame_shift: float = setting(0.008, "Frame shift in seconds.", minimum=0.001, maximum=0.5)
    window: Literal[WindowType] = setting("blackman", "Window function.")
    order: int = setting(14, "Index of the last coefficient.", minimum=1, maximum=64)
    alpha: float = setting(0.37, "Warping: 0.31 at 8 kHz, 0.37 at 12 kHz, 0.42 at 16 kHz.", minimum=0, maximum=0.8)
    use_c0: bool = setting(False, "Start at c0, the gain, instead of c1.")

    preemphasis: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        if self.order * (1 + self.alpha) / (1 - self.alpha) > self.fft_size / 4:
            raise InputError(f"order={self.order} is too high for frame_length={self.frame_length}, alpha={self.alpha}")

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 [frames, order + use_c0] for `samples` at `sample_rate`."""
        dims = self.order + self.use_c0
        compute_cepstra = partial(compute_mel_cepstra, order=self.order, alpha=self.alpha)
        return self.map_spectra(samples, dims, lambda power: compute_cepstra(power)[:, -dims:])


def compute_mel_cepstra(power: np.ndarray, order: int, alpha: float) -> np.ndarray:
    """Return c [frames, order + 1] for the periodograms I = `power` [frames, bins], by batched Newton iteration.

    c minimises the mean over frequency w of exp R - R - 1, where R = log I(w) - 2 sum_m c[m] cos(m b(w)) and
    b is the phase of the all-pass filter (z^-1 - alpha) / (1 - alpha z^-1). That criterion is convex.
    """
    cosines, weighted_cosines, pseudo_inverse = _compute_bases(power.shape[1], order, alpha)
    log_spectrum_basis = 2 * cosines[: order + 1]
    flat_moments = weighted_cosines[:, : order + 1].sum(axis=0)  # those of a flat residual spectrum
    log_power = np.log(power.astype(np.float64) + DYNAMIC_RANGE * power.max(axis=1, keepdims=True) + POWER_FLOOR)
    cepstra = log_power @ pseudo_inverse
    rows, columns = np.indices((order + 1, order + 1))
    unconverged = np.arange(len(power))
    for _ in range(MAX_ITERATIONS):
        moments = np.exp(log_power[unconverged] - cepstra[unconverged] @ log_spectrum_basis) @ weighted_cosines
        gain = moments[:, 0].copy()  # the optimal c0 has a closed form, given the other coefficients
        moments /= gain[:, None]
        hessian = moments[:, rows + columns] + moments[:, abs(rows - columns)]
        step = np.linalg.solve(hessian, (moments[:, : order + 1] - flat_moments)[..., None])[..., 0]
        step_size = np.abs(step).max(axis=1)
        cepstra[unconverged] += step * (MAX_NEWTON_STEP / np.maximum(step_size, MAX_NEWTON_STEP))[:, None]
        cepstra[unconverged, 0] += np.log(gain) / 2
        unconverged = unconverged[step_size > CONVERGENCE_TOLERANCE]
        if not len(unconverged):
            break
    return cepstra


@cache
def _compute_bases(bin_count: int, order: int, alpha: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return cos(m b) [2 * order + 1, bins], its transpose with trapezoidal weights, and the map from log I to c."""
    frequencies = np.linspace(0, np.pi, bin_count)
    warped = frequencies + 2 * np.arctan2(alpha * np.sin(frequencies), 1 - alpha * np.cos(frequencies))
    cosines = np.cos(np.arange(2 * order + 1)[:, None] * warped)
    weights = np.full(bin_count, 1 / (bin_count - 1))
    weights[[0, -1]] /= 2
    return cosines, cosines.T * weights[:, None], np.linalg.pinv(2 * cosines[: order + 1])
