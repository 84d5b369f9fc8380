"""MFCCs with vocal tract length normalisation (Wegmann, McAllaster, Orloff and Peskin, 1996).

A recording's warp factor comes from its likelihood under a GMM of all speech, so it needs no transcript or search.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np

from speechread.errors import InputError
from speechread.features.audio.mfcc import Mfcc, build_kaldi_filterbank
from speechread.features.audio.spectra import WindowType
from speechread.io.validation import require_valid
from speechread.settings import setting

LOG_WARP_FACTORS = np.linspace(-0.16, 0.16, 9)
UNWARPED_INDEX = len(LOG_WARP_FACTORS) // 2
WARP_LOG_PRIORS = -0.5 * (LOG_WARP_FACTORS / 0.08) ** 2  # keeps the factor of a single word near 1
WARP_CUTOFF_RATIO = 0.85  # knee of the piecewise linear warp, which maps the Nyquist frequency to itself
LOW_ENERGY_FRACTION = 0.4  # of the frames; they carry little speaker information and are dropped
SEARCH_FRAME_COUNT = 3000  # the warp search chooses its frame shift to get about this many frames
SEARCH_FRAME_SHIFT_RANGE = (0.02, 0.5)  # seconds
LIKELIHOOD_SCALE = 0.3  # neighbouring frames are not independent
MAX_GAUSSIANS = 64
MIN_FRAMES_PER_GAUSSIAN = 50
FIT_ITERATIONS = 3
FIT_FRAMES_PER_UTTERANCE = 100


@dataclass(frozen=True)
class VtlnMfcc(Mfcc):
    """MFCCs on a frequency axis that is warped for the speaker of each recording."""

    window: Literal[WindowType] = setting("hanning", "Window function.")
    num_mel_bins: int = setting(24, "Number of mel bands.", minimum=2, maximum=256)
    low_freq: float = setting(40.0, "Lower edge of the mel bands, in Hz.", minimum=0)
    high_freq: float = setting(-200.0, "Upper edge in Hz; if <= 0, an offset from the Nyquist frequency.")
    num_ceps: int = setting(13, "Number of coefficients in the output.", minimum=2, maximum=256)
    c0: Literal["keep"] = "keep"
    raw_energy: bool = False  # not a setting, because c0 is never the energy
    energy_floor: float = 0.0  # likewise
    # [2 * num_ceps - 1, Gaussians]. A weighted log-density is (1, x, x ** 2) @ column, for the cepstra x from c1.
    mixture: np.ndarray | None = None

    def fit(self, signals: Iterable[np.ndarray]) -> Self:
        """Alternate between fitting the GMM to `signals` and choosing the best warp for each of them."""
        from sklearn.mixture import GaussianMixture  # slow to import, and recognition does not need it

        all_cepstra = filter(len, map(self._compute_warped_cepstra, map(self._add_dither, signals)))
        utterances = [cepstra[:: len(cepstra) // FIT_FRAMES_PER_UTTERANCE + 1] for cepstra in all_cepstra]
        gaussian_count = min(sum(map(len, utterances)) // MIN_FRAMES_PER_GAUSSIAN, MAX_GAUSSIANS)
        if not gaussian_count:
            raise InputError("vtln-mfcc: the training set has less than 2 s of audio to fit the GMM")
        gmm = GaussianMixture(gaussian_count, covariance_type="diag", tol=0.01, random_state=0)
        fitted = self
        best_indexes = [UNWARPED_INDEX] * len(utterances)
        for _ in range(FIT_ITERATIONS):
            frames = [cepstra[:, index] for cepstra, index in zip(utterances, best_indexes, strict=True)]
            precisions = gmm.fit(np.concatenate(frames)).precisions_
            constants = np.log(gmm.weights_) + 0.5 * (np.log(precisions) - precisions * gmm.means_**2).sum(axis=1)
            mixture = np.column_stack([constants, precisions * gmm.means_, -0.5 * precisions]).T
            fitted = replace(self, mixture=np.ascontiguousarray(mixture, np.float32))
            best_indexes = [int(fitted._compute_warp_posteriors(cepstra).argmax()) for cepstra in utterances]
        return fitted

    def validate(self) -> None:
        shape = np.shape(self.mixture)  # type: ignore[arg-type]
        message = f"the VTLN mixture has shape {shape}; expected ({2 * self.num_ceps - 1}, Gaussians)"
        require_valid(len(shape) == 2 and shape[0] == 2 * self.num_ceps - 1 and shape[1], message)

    def compute(self, samples: np.ndarray) -> np.ndarray:
        samples = self._add_dither(samples)
        filterbank = self._build_warped_filterbank(self.estimate_warp_factor(samples))
        return self.map_spectra(samples, self.num_ceps, partial(self._compute_cepstra, filterbank))

    def estimate_warp_factor(self, samples: np.ndarray) -> float:
        """Return the frequency scale for `samples`: above 1 for a vocal tract longer than the training average."""
        return float(np.exp(self._compute_warp_posteriors(self._compute_warped_cepstra(samples)) @ LOG_WARP_FACTORS))

    def _compute_warped_cepstra(self, samples: np.ndarray) -> np.ndarray:
        """Return [high-energy frames, warps, cepstra from c1]. CMVN per warp substitutes for the warps' Jacobians."""
        frame_shift = float(np.clip(len(samples) / self.sample_rate / SEARCH_FRAME_COUNT, *SEARCH_FRAME_SHIFT_RANGE))
        filterbanks = [self._build_warped_filterbank(warp_factor) for warp_factor in np.exp(LOG_WARP_FACTORS)]

        def stack_warps(power: np.ndarray) -> np.ndarray:
            return np.hstack([self._compute_cepstra(filterbank, power) for filterbank in filterbanks])

        cepstra = replace(self, frame_shift=frame_shift).map_spectra(
            samples, len(filterbanks) * self.num_ceps, stack_warps
        )
        cepstra = cepstra.reshape(len(cepstra), len(filterbanks), self.num_ceps)
        indexes_by_energy = np.argsort(cepstra[:, UNWARPED_INDEX, 0])
        cepstra = cepstra[indexes_by_energy[round(LOW_ENERGY_FRACTION * len(cepstra)) :], :, 1:]
        return (cepstra - cepstra.mean(axis=0)) / (cepstra.std(axis=0) + 1e-6) if len(cepstra) else cepstra

    def _compute_warp_posteriors(self, cepstra: np.ndarray) -> np.ndarray:
        assert self.mixture is not None
        scores = self.mixture[0] + np.concatenate([cepstra, cepstra**2], axis=2) @ self.mixture[1:]
        peaks = scores.max(axis=2)
        log_likelihoods = (peaks + np.log(np.exp(scores - peaks[..., None]).sum(axis=2))).sum(axis=0, dtype=float)
        log_odds = LIKELIHOOD_SCALE * log_likelihoods + WARP_LOG_PRIORS
        odds = np.exp(log_odds - log_odds.max())
        return odds / odds.sum()

    def _build_warped_filterbank(self, warp_factor: float) -> np.ndarray:
        """Return [bins, bands]: Kaldi's filters on the frequency axis scaled by `warp_factor`."""
        nyquist = self.sample_rate / 2
        knee = WARP_CUTOFF_RATIO * nyquist / max(warp_factor, 1)
        frequencies = np.linspace(0, nyquist, self.fft_size // 2 + 1)
        warped_frequencies = np.interp(frequencies, [0, knee, nyquist], [0, knee * warp_factor, nyquist])
        return build_kaldi_filterbank(warped_frequencies, self.num_mel_bins, self.frequency_range)
