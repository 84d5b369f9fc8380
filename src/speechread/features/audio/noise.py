"""Seeded additive noise, synthetic or recorded. The SNR is the mean power of the whole clip over that of the noise."""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from speechread.errors import InputError
from speechread.io.datadir import Utterance, read_data_dir
from speechread.io.importing.clips import AUDIO_SUFFIXES
from speechread.io.media.audio import read_audio
from speechread.io.media.probe import probe_media

CLEAN_CONDITION = "clean"
MAX_SNR = 200
BABBLE_TALKERS = 6
NOISE_SEGMENT_SECONDS = 30.0  # recorded noise is decoded in segments, so that memory does not grow with its duration
MAX_CACHED_SEGMENTS = 128
MAX_SAMPLING_ATTEMPTS = 50
CORNER_FREQUENCY_HZ = 50.0  # without a corner, most of the power of pink and brown noise would be inaudible
BURST_SECONDS = (0.1, 0.4)
BURST_GAP_SECONDS = (0.2, 0.8)
SHIFTING_KNOT_SECONDS = (0.05, 0.6)
SHIFTING_BAND_COUNTS = (4, 18)
SHIFTING_STD_DB = (1.0, 10.0)

NoiseSegment = tuple[str | Path, float, float]  # media, start and end in seconds


def _sample_recorded_noise(path: Path, rng: Generator, sample_count: int, sample_rate: int) -> np.ndarray:
    """Return float32 [sample_count] from random positions in the recordings at `path`, never all zeros."""
    segments, talker_count = _list_noise_segments(path)
    for _ in range(MAX_SAMPLING_ATTEMPTS):
        noise = np.sum([_sample_track(segments, rng, sample_count, sample_rate) for _ in range(talker_count)], axis=0)
        if noise.any():
            return noise
    raise InputError(f"{path}: the noise is silent")


@cache
def _list_noise_segments(path: Path) -> tuple[list[NoiseSegment], int]:
    """Return the segments to sample from, and the number of simultaneous tracks."""
    segments: list[NoiseSegment] = []
    if (path / "wav.scp").is_file():
        for utterance in read_data_dir(path):
            if utterance.audio:
                end = min(utterance.end or math.inf, utterance.start + NOISE_SEGMENT_SECONDS)
                segments.append((utterance.audio, utterance.start, end))
        return segments[:: math.ceil(len(segments) / MAX_CACHED_SEGMENTS)], BABBLE_TALKERS
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in AUDIO_SUFFIXES)
        if not files:
            raise InputError(f"{path}: the noise directory has neither audio files nor a wav.scp")
    for file in files:
        info = probe_media(file)
        if not info.has_audio or not info.duration:
            raise InputError(f"{file}: has no audio to use as noise")
        count = math.ceil(info.duration / NOISE_SEGMENT_SECONDS)
        segments += [(file, info.duration * i / count, info.duration * (i + 1) / count) for i in range(count)]
    return segments, 1


def _sample_track(segments: list[NoiseSegment], rng: Generator, sample_count: int, sample_rate: int) -> np.ndarray:
    """Concatenate random segments, starting at a random position in the first one."""
    chunks: list[np.ndarray] = []
    while sample_count > 0:
        samples = _read_normalized_segment(segments[rng.integers(len(segments))], sample_rate)
        start_index = 0 if chunks else rng.integers(len(samples))
        chunks.append(samples[start_index:][:sample_count])
        sample_count -= len(chunks[-1])
    return np.concatenate(chunks)


@lru_cache(maxsize=MAX_CACHED_SEGMENTS)
def _read_normalized_segment(segment: NoiseSegment, sample_rate: int) -> np.ndarray:
    """Return samples with zero mean and unit power, so that no talker or file dominates."""
    media, start, end = segment
    samples = read_audio(media, sample_rate, start, end, allow_truncated=True)
    if not len(samples):
        raise InputError(f"{media}: has no audio to use as noise")
    return (samples - samples.mean()) / (samples.std() or 1.0)


def _generate_white_noise(rng: Generator, sample_count: int, sample_rate: int) -> np.ndarray:
    return rng.standard_normal(sample_count, np.float32)


def _generate_power_law_noise(rng: Generator, sample_count: int, sample_rate: int, exponent: float) -> np.ndarray:
    """Return noise whose power falls as 1 / frequency ** exponent."""
    fft_size = 1 << sample_count.bit_length()
    frequencies = np.maximum(np.fft.rfftfreq(fft_size, 1 / sample_rate), CORNER_FREQUENCY_HZ).astype(np.float32)
    white_spectrum = np.fft.rfft(rng.standard_normal(fft_size, np.float32), norm="ortho")  # the default is slower
    return np.fft.irfft(white_spectrum * frequencies ** (-exponent / 2), norm="ortho")[:sample_count]


def _generate_bursts(rng: Generator, sample_count: int, sample_rate: int) -> np.ndarray:
    """Return white noise with a duty cycle of about one third, and at least one burst."""
    noise = np.zeros(sample_count, np.float32)
    position = int(rng.uniform(0, min(BURST_GAP_SECONDS[1] * sample_rate, sample_count / 2)))
    while position < sample_count:
        length = min(int(rng.uniform(*BURST_SECONDS) * sample_rate), sample_count - position)
        noise[position : position + length] = rng.standard_normal(length, np.float32)
        position += length + int(rng.uniform(*BURST_GAP_SECONDS) * sample_rate)
    return noise


def _generate_shifting_noise(rng: Generator, sample_count: int, sample_rate: int) -> np.ndarray:
    """Return non-stationary noise: random gains on a time-frequency grid of knots, interpolated and overlap-added.

    It is meant for training: a model that is trained only on stationary noise labels every spectral change as speech.
    """
    hop = 1 << round(math.log2(0.016 * sample_rate))
    frame_count = sample_count // hop + 2
    frequencies = np.fft.rfftfreq(2 * hop, 1 / sample_rate)
    mels = np.log1p(frequencies / 700)
    band_count = int(rng.integers(*SHIFTING_BAND_COUNTS))
    filterbank = np.maximum(1 - np.abs(mels[:, None] / mels[-1] * (band_count - 1) - np.arange(band_count)), 0)
    knot_seconds = math.exp(rng.uniform(*np.log(SHIFTING_KNOT_SECONDS)))
    knot_positions = np.arange(frame_count) * hop / sample_rate / knot_seconds
    knots = rng.normal(0, rng.uniform(*SHIFTING_STD_DB), (int(knot_positions[-1]) + 2, band_count))
    knots += rng.normal(0, rng.uniform(*SHIFTING_STD_DB), (len(knots), 1)) + rng.normal(0, 4, band_count)
    knot_indexes = knot_positions.astype(int)
    fractions = knot_positions[:, None] % 1
    gains_db = (knots[knot_indexes] * (1 - fractions) + knots[knot_indexes + 1] * fractions) @ filterbank.T
    gains_db -= rng.uniform(0, 10) * np.log2(1 + frequencies / 500)  # spectral tilt
    white_spectra = rng.standard_normal(2 * gains_db.size, np.float32).view(np.complex64).reshape(frame_count, -1)
    window = np.sin(np.pi * (np.arange(2 * hop, dtype=np.float32) + 0.5) / (2 * hop))
    frames = np.fft.irfft(np.exp(gains_db.astype(np.float32) / 8.686) * white_spectra) * window  # 8.686 dB per neper
    return (frames[:-1, hop:] + frames[1:, :hop]).ravel()[:sample_count]


NOISE_GENERATORS: dict[str, Callable[[Generator, int, int], np.ndarray]] = {
    "white": _generate_white_noise,
    "pink": partial(_generate_power_law_noise, exponent=1.0),
    "brown": partial(_generate_power_law_noise, exponent=2.0),
    "bursts": _generate_bursts,
    "shifting": _generate_shifting_noise,
}


@dataclass(frozen=True)
class NoiseSpec:
    """A utt2noise value: "SNR SEED TYPE"."""

    snr: float  # dB
    seed: int
    noise_type: str  # a key of NOISE_GENERATORS, or a path: a recording, a directory of them, a data directory (babble)

    @classmethod
    def parse(cls, text: str) -> NoiseSpec:
        with suppress(ValueError):
            snr, seed, noise_type = text.strip().split(maxsplit=2)
            spec = cls(float(snr.lower().removesuffix("db")), int(seed), noise_type)
            if spec.seed >= 0 and abs(spec.snr) <= MAX_SNR:
                return spec
        raise InputError(f"utt2noise: expected SNR SEED TYPE, such as '10 1 white', got '{text}'")

    def __str__(self) -> str:
        return f"{self.snr:g} {self.seed} {self.noise_type}"

    def generate_samples(self, sample_count: int, sample_rate: int) -> np.ndarray:
        """Return float32 [sample_count] of noise at `sample_rate` Hz, at an arbitrary level."""
        sample_recordings = partial(_sample_recorded_noise, Path(self.noise_type))
        generate_noise = NOISE_GENERATORS.get(self.noise_type.lower(), sample_recordings)
        return generate_noise(np.random.default_rng(self.seed), sample_count, sample_rate)


def add_noise(samples: np.ndarray, sample_rate: int, spec_text: str) -> np.ndarray:
    """Return float32 `samples` plus the noise of the utt2noise value `spec_text`. The sum is not clipped."""
    spec = NoiseSpec.parse(spec_text)
    return mix_noise(samples, spec.generate_samples(len(samples), sample_rate), spec.snr) if samples.any() else samples


def mix_noise(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Return float32 `samples` plus `noise` of the same shape, scaled to `snr` dB."""
    signal_power, noise_power = (float(np.mean(np.square(audio), dtype=np.float64)) for audio in (samples, noise))
    gain = math.sqrt(signal_power / noise_power) * 10 ** (-snr / 20)
    return (samples + gain * noise).astype(np.float32, copy=False)


def parse_conditions(text: str) -> dict[str, float | None]:
    """Map each condition in `text`, such as "clean 20dB -5dB", to its SNR in dB, or to None for clean."""
    conditions: dict[str, float | None] = {}
    for token in re.sub(r"db\b,?|(?<!\d),|,(?!\d)", " ", text.lower().replace("\N{MINUS SIGN}", "-")).split():
        if token == CLEAN_CONDITION:
            conditions[CLEAN_CONDITION] = None
        elif re.fullmatch(r"[-+]?\d+(\.\d+)?", token) and abs(float(token)) <= MAX_SNR:
            snr = float(token) + 0  # turns -0.0 into 0.0
            conditions[f"{snr:g}dB"] = snr
        else:
            raise InputError(f"conditions: expected values such as clean, 20dB or -5dB, got '{token}'")
    if not conditions:
        raise InputError("conditions is empty; expected values such as clean, 20dB or -5dB")
    return conditions


def resolve_noise_type(name: str) -> str:
    """Return the TYPE field of utt2noise for `name`: a generator's key, or the absolute path of readable recordings."""
    if name.lower() in NOISE_GENERATORS:
        return name.lower()
    if not name or not Path(name).exists():
        raise InputError(f"noise '{name}' is neither an existing path nor one of {', '.join(NOISE_GENERATORS)}")
    path = Path(name).resolve()
    _sample_recorded_noise(path, np.random.default_rng(0), 800, 8000)  # raises InputError if it is unusable
    return str(path)


@dataclass(frozen=True)
class NoiseConfig:
    """The noise of one noisy copy of a data directory."""

    noise_types: Sequence[str]
    snrs: Sequence[float | None]  # dB; None for clean
    seed: int
    copy_count: int | None = None  # copies of each utterance, with suffixed ids; None keeps the original ids

    def assign_noise(self, utterance: Utterance) -> Utterance:
        """Return `utterance` with a noise type, an SNR and a noise seed that depend only on its id and `seed`."""
        digest = hashlib.sha256(f"{self.seed} {utterance.id}".encode()).digest()
        noise_seed, type_hash, snr_hash = (int.from_bytes(digest[start : start + 4]) for start in (0, 4, 8))
        snr = self.snrs[snr_hash % len(self.snrs)]
        noise_type = self.noise_types[type_hash % len(self.noise_types)]
        return replace(utterance, noise=None if snr is None else str(NoiseSpec(snr, noise_seed, noise_type)))
