"""Synthesis of audio and lip movement from phones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from demo.phones import PHONES, SILENCE, VISEMES
from demo.speakers import Speaker

SAMPLE_RATE = 16000
HOP_LENGTH = 80  # samples per tick, during which the synthesiser's parameters are constant
CONTROL_PERIOD = HOP_LENGTH / SAMPLE_RATE
LIP_RANGES = np.array([3, 0.06, 1.5, 0.2, 2])  # the unit by which each dimension of a lip shape varies
FORMANT_ACCENT = 0.04  # standard deviation between speakers, as a ratio
FORMANT_JITTER = 0.05  # standard deviation between tokens, as a ratio
LIP_ACCENT = 0.5  # standard deviation between speakers, in units of LIP_RANGES
LIP_JITTER = 0.8  # standard deviation between tokens, in units of LIP_RANGES
SOURCE_JITTER = (0.25, 0.4, 0.5, 0.12, 0.25)  # by token, for the fields of a Target from `voicing` on
MAX_REDUCTION = 0.85  # the largest fraction by which a phone's formants move towards a neutral vowel
TIMBRE_DB = 8  # standard deviation of a voice's level from band to band
NOISE_FLOOR = 0.0015


@dataclass(frozen=True)
class Speech:
    samples: np.ndarray  # float32 at SAMPLE_RATE
    lips: np.ndarray  # [ticks, 5]: a lip shape (see VISEMES) every CONTROL_PERIOD seconds
    sound_times: np.ndarray  # [phones + 1]: the phones' boundaries in seconds
    lip_times: np.ndarray  # the same for the lip movement

    def lips_at(self, times: np.ndarray) -> np.ndarray:
        """Return the lip shapes [times, 5] at `times` in seconds."""
        return self.lips[np.clip((times / CONTROL_PERIOD).astype(int), 0, len(self.lips) - 1)]


def speak(phones: Sequence[str], speaker: Speaker, rng: np.random.Generator) -> Speech:
    """Synthesise ARPAbet `phones`, ignoring stress marks. Each SIL is a pause of about 0.15 s; none is added."""
    names = [phone.upper().rstrip("012") for phone in phones]
    unknown = sorted(set(names) - set(PHONES))
    if unknown or not names:
        raise ValueError(f"not ARPAbet phones: {' '.join(unknown)}" if unknown else "phones is empty")
    targets = [target for name in names for target in PHONES[name]]
    phone_indexes = np.repeat(np.arange(len(names)), [len(PHONES[name]) for name in names])
    duration_scales = speaker.tempo * rng.lognormal(0, 0.15, len(names))
    seconds = np.array([target.duration_ms for target in targets]) / 1000 * duration_scales[phone_indexes]
    edges = np.append(0, np.cumsum(np.maximum(np.round(seconds / CONTROL_PERIOD), 1))).astype(int)
    lead = (speaker.lip_lead + rng.normal(0, 0.008, len(names)))[phone_indexes] / CONTROL_PERIOD
    lip_edges = np.append(np.round(edges[:-1] - lead), edges[-1]).astype(int)
    lip_edges[0] = 0
    edge_indexes = np.arange(len(edges))
    # Each target lasts at least one tick.
    lip_edges = np.minimum(np.maximum.accumulate(lip_edges - edge_indexes) + edge_indexes, edges[-1])

    formant_accent, lip_accent = _sample_accent(speaker.accent)
    formants = np.array([target.formants for target in targets]) * speaker.formant_scale
    formants *= np.array([formant_accent[name] for name in names])[phone_indexes]
    formants *= rng.lognormal(0, FORMANT_JITTER, (len(names), 3))[phone_indexes]
    reduction = (
        MAX_REDUCTION * ndtr(2.5 * gaussian_filter1d(rng.normal(size=len(names)), 1.5))[phone_indexes, None] ** 3
    )
    formants += reduction * (np.array(PHONES[SILENCE][0].formants) * speaker.formant_scale - formants)
    sources = np.array([target[3:] for target in targets], float)
    sources *= rng.lognormal(0, SOURCE_JITTER, (len(names), 5))[phone_indexes]
    sources[:, 1:3] *= 1 - reduction
    formants = _coarticulate_targets(formants, 0.03 + (sources[:, :3].sum(axis=1) > 0), edges, 0.018)
    sources = gaussian_filter1d(np.repeat(sources, np.diff(edges), axis=0), 0.8, axis=0)

    visemes = np.array([VISEMES[target.viseme] for target in targets])
    deviations = np.array([lip_accent[target.viseme] for target in targets])
    deviations += rng.normal(0, LIP_JITTER, (len(names), 5))[phone_indexes]
    lips = _coarticulate_targets(visemes[:, :5] + deviations * LIP_RANGES, visemes[:, 5], lip_edges, 0.03)
    lips = lips.clip((0, 0.6, -3, 0, 0), (22, 1.25, 10, 1, 14))

    starts = np.searchsorted(phone_indexes, np.arange(len(names) + 1))
    return Speech(
        _synthesise_audio(formants, sources, speaker, rng),
        lips,
        edges[starts] * CONTROL_PERIOD,
        lip_edges[starts] * CONTROL_PERIOD,
    )


def simulate_far_microphone(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `samples` with 0.4 s of reverberation as strong as the direct path, and noise at 20 dB SNR."""
    time = np.arange(int(0.4 * SAMPLE_RATE)) / SAMPLE_RATE
    impulse_response = rng.normal(size=len(time)) * 1000 ** (-time / 0.4) * (time > 0.005)
    impulse_response[0] = np.linalg.norm(impulse_response)
    fft_size = 1 << (len(samples) + len(impulse_response)).bit_length()
    reverberant = np.fft.irfft(
        np.fft.rfft(samples, fft_size) * np.fft.rfft(impulse_response / impulse_response[0] / 4, fft_size)
    )[: len(samples)]
    return reverberant + rng.normal(0, 0.1 * reverberant.std(), len(reverberant))


@lru_cache(maxsize=32)
def _sample_accent(seed: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    rng = np.random.default_rng(seed)
    formants = {phone: rng.lognormal(0, FORMANT_ACCENT, 3) for phone in PHONES}
    return formants, {viseme: rng.normal(0, LIP_ACCENT, 5) for viseme in VISEMES}


def _coarticulate_targets(
    targets: np.ndarray, dominance: np.ndarray, edges: np.ndarray, smoothing_seconds: float
) -> np.ndarray:
    """Return [ticks, dims] means of `targets` [targets, dims], weighted by `dominance` and a Gaussian in time."""
    weighted = np.repeat(np.column_stack([targets * dominance[:, None], dominance]), np.diff(edges), axis=0)
    smooth = gaussian_filter1d(weighted, smoothing_seconds / CONTROL_PERIOD, axis=0)
    return smooth[:, :-1] / smooth[:, -1:]


def _synthesise_audio(
    formants: np.ndarray, sources: np.ndarray, speaker: Speaker, rng: np.random.Generator
) -> np.ndarray:
    """Filter voicing and aspiration by five resonators in cascade, and frication by a separate one."""
    tick_count = len(formants)
    voicing, aspiration, frication, frication_hz, damping = sources.T
    log_pitch_contour = gaussian_filter1d(rng.normal(0, 0.8, tick_count), 25) + np.linspace(0.08, -0.08, tick_count)
    phase = np.cumsum(np.repeat(speaker.pitch * np.exp(log_pitch_contour), HOP_LENGTH)) / SAMPLE_RATE % 1
    glottis = np.diff(np.where(phase < 0.6, phase**2 * (0.6 - phase), 0), prepend=0) * SAMPLE_RATE / speaker.pitch
    noise = rng.standard_normal((3, tick_count * HOP_LENGTH))
    source = glottis * np.repeat(voicing, HOP_LENGTH) + noise[0] * 0.06 * np.repeat(
        aspiration + speaker.breathiness * voicing, HOP_LENGTH
    )

    centres = np.column_stack([formants, np.full((tick_count, 2), (3500, 4500)) * speaker.formant_scale])
    bandwidths = damping[:, None] * (70, 95, 140, 250, 300)
    for centre, bandwidth in zip(centres.T.copy(), bandwidths.T.copy(), strict=True):
        source = _apply_resonator(source, centre, bandwidth)
    frication_hz = np.minimum(frication_hz * speaker.formant_scale, 0.45 * SAMPLE_RATE)
    frication_noise = _apply_resonator(np.diff(noise[1], prepend=0), frication_hz, 600 + 0.2 * frication_hz).reshape(
        tick_count, HOP_LENGTH
    )
    frication_noise *= 0.25 * frication[:, None] / frication_noise.std(axis=1, keepdims=True)
    gains = 10 ** (TIMBRE_DB * np.array(speaker.timbre) / 20)
    response = np.fft.fftshift(np.fft.irfft(gains)) * np.hanning(2 * len(gains) - 2)
    samples = np.convolve(source + frication_noise.ravel(), response, "same")
    samples *= rng.uniform(0.3, 0.6) / max(np.abs(samples).max(), 0.5)
    return (samples + NOISE_FLOOR * noise[2]).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _apply_resonator(signal: np.ndarray, centre: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
    """Filter `signal` by y[i] = (1 - b - c) x[i] + b y[i-1] + c y[i-2], with `centre` and `bandwidth` [ticks] in Hz."""
    output = np.empty_like(signal)
    previous = second_previous = 0.0
    for tick in range(len(centre)):
        radius = np.exp(-np.pi * bandwidth[tick] / SAMPLE_RATE)
        b = 2 * radius * np.cos(2 * np.pi * centre[tick] / SAMPLE_RATE)
        c = -radius * radius
        for i in range(tick * HOP_LENGTH, (tick + 1) * HOP_LENGTH):
            output[i] = (1 - b - c) * signal[i] + b * previous + c * second_previous
            second_previous = previous
            previous = output[i]
    return output
