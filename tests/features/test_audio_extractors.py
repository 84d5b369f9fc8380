import numpy as np
import pytest
import python_speech_features as psf
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.signal import lfilter

from speechread.errors import InputError
from speechread.features.audio.mel_cepstrum import MelCepstrum, compute_mel_cepstra
from speechread.features.audio.mfcc import LogMel, Mfcc

EXTRACTORS = [Mfcc(), Mfcc(raw_energy=True), LogMel(), MelCepstrum()]


def make_resonant_noise(sample_count, seed=0):
    return lfilter([0.02], [1, -1.5, 0.9], np.random.default_rng(seed).standard_normal(sample_count)).astype(np.float32)


@pytest.mark.parametrize(
    ("extractor", "reference_options", "columns"),
    [
        (Mfcc(), {"winfunc": np.hamming}, np.s_[:]),
        (Mfcc(48000, c0="keep"), {"winfunc": np.hamming, "nfft": 2048, "appendEnergy": False}, np.s_[:]),
        (
            Mfcc(8000, 0.032, 0.008, "blackman", num_ceps=14, c0="drop"),
            {"winlen": 0.032, "winstep": 0.008, "winfunc": np.blackman, "numcep": 15, "nfft": 256},
            np.s_[1:],
        ),
    ],
)
def test_mfcc_matches_python_speech_features(extractor, reference_options, columns):
    samples = make_resonant_noise(3 * extractor.sample_rate + 7)
    expected = psf.mfcc(samples.astype(float), extractor.sample_rate, **reference_options)[
        :-1, columns
    ]  # it pads a frame
    np.testing.assert_allclose(extractor.compute(samples), expected, atol=1e-3)


def test_log_mel_matches_python_speech_features():
    samples = make_resonant_noise(8000)
    expected = np.log(psf.fbank(samples.astype(float), nfilt=40, winfunc=np.hamming)[0])[:-1]
    np.testing.assert_allclose(LogMel().compute(samples), expected, atol=1e-3)


@given(st.integers(0, 1200), st.sampled_from(EXTRACTORS), st.sampled_from([0.0, 1.0]))
def test_frames_are_complete_and_finite(sample_count, extractor, gain):
    features = extractor.compute(gain * make_resonant_noise(1200)[:sample_count])
    length = round(extractor.frame_length * extractor.sample_rate)
    shift = round(extractor.frame_shift * extractor.sample_rate)
    assert len(features) == max(0, (sample_count - length) // shift + 1)
    assert features.dtype == np.float32 and features.ndim == 2 and np.isfinite(features).all()


def test_fractional_hop_length_does_not_drift():
    assert len(Mfcc(22050).compute(make_resonant_noise(22050 * 20))) == 1998


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_digital_silence_is_filled_with_pause_spectrum(extractor):
    original = make_resonant_noise(32000) * np.repeat([1e-3, 1, 1e-3, 1e-3], 8000).astype(np.float32)
    zero_padded = original.copy()
    zero_padded[:4000] = 0
    expected = extractor.compute(original)[:20]
    assert np.all(
        abs(extractor.compute(zero_padded)[:20].mean(axis=0) - expected.mean(axis=0)) < 3 * expected.std(axis=0)
    )


@pytest.mark.parametrize("extractor", [Mfcc(c0="drop"), MelCepstrum()])
def test_cepstra_without_c0_are_gain_invariant(extractor):
    samples = make_resonant_noise(4000)
    np.testing.assert_allclose(extractor.compute(samples * 1e-4), extractor.compute(samples), atol=2e-3)


def test_mel_cepstra_minimize_criterion():
    frame = make_resonant_noise(384) * np.blackman(384)
    alpha = 0.37
    periodogram = abs(np.fft.fft(frame, 512)) ** 2 / 512
    delay = np.exp(-2j * np.pi * np.arange(512) / 512)
    all_pass = (delay - alpha) / (1 - alpha * delay)

    def compute_criterion(cepstrum):
        residual = np.log(periodogram) - 2 * np.polyval(cepstrum[::-1], all_pass).real
        return np.mean(np.exp(residual) - residual - 1)

    expected = minimize(compute_criterion, np.zeros(15), jac="3-point", tol=1e-9).x
    np.testing.assert_allclose(MelCepstrum(use_c0=True).compute(make_resonant_noise(384))[0], expected, atol=1e-4)
    np.testing.assert_allclose(MelCepstrum().compute(make_resonant_noise(384))[0], expected[1:], atol=1e-4)


@given(st.integers(0, 256), st.floats(0, 0.6))
def test_newton_iteration_converges_on_single_spectral_line(line_bin, alpha):
    power = np.full((1, 257), 1e-8)
    power[0, line_bin] = 1
    frequencies = np.linspace(0, np.pi, 257)
    delay = np.exp(-1j * frequencies)
    cosines = (((delay - alpha) / (1 - alpha * delay)) ** np.arange(15)[:, None]).real
    residual = power[0] * np.exp(-2 * compute_mel_cepstra(power, 14, alpha)[0] @ cosines)
    assert abs(np.trapezoid((residual - 1) * cosines, frequencies)).max() < 1e-3


def test_inconsistent_settings_are_rejected():
    with pytest.raises(InputError, match="num_ceps=30"):
        Mfcc(num_ceps=30)
    with pytest.raises(InputError, match="empty"):
        LogMel(num_mel_bins=200).compute(make_resonant_noise(800))
