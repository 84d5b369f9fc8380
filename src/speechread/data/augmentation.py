"""Data augmentation. It is applied to the audio samples and the mouth crops, so it works with every extractor."""

import zlib
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from speechread.features.audio.noise import NOISE_GENERATORS, mix_noise
from speechread.features.extractors import Extractor, Signal
from speechread.features.signals import SignalEntry
from speechread.features.transforms import Features, interpolate_features
from speechread.features.video.crops import MouthCrops

# Standard deviations of the crop jitter.
JITTER_SHIFT = 0.04  # as a fraction of the crop, like the next two
JITTER_SCALE = 0.1
JITTER_WARP = 0.02
JITTER_GAIN = 0.1  # of the log brightness of the whole crop
JITTER_SHADING = 0.2  # of the log brightness at each grid point
SHADING_GRID_SIZE = 8
STRONG_JITTER_STRENGTH = 6.0
BLOCK_FRAMES = 32  # crops converted to float32 at a time

FEATURE_MIXING_STD = 0.6  # of what is added to a video feature, relative to its own standard deviation
MIXED_FEATURE_COUNT = 4
MAX_START_OFFSET_SECONDS = 0.04  # trimmed from the start, so that a strided network sees every frame phase
MAX_AUDIO_LOG_SPEED = 0.08
MAX_VIDEO_LOG_SPEED = 0.25
DROPOUT_PROB = 0.15
MAX_DROPOUT_FRACTION = 0.4  # of an utterance

INTERFERING_SPEECH_MAX_DB = 4.0  # maximum level difference between the speaker and an added voice
SNR_RANGE = (-10.0, 25.0)  # dB
NOISE_TYPE_PROBS = {"clean": 0.15, "white": 0.25, "pink": 0.1, "brown": 0.05, "shifting": 0.3, "speech-shaped": 0.15}
PARTIAL_NOISE_PROB = 0.15
MODULATION_HZ_RANGE = (1.0, 8.0)
MAX_MODULATION_STD_DB = 8.0

# Strong augmentation, for a slow extractor whose few cached copies must cover other voices and rooms.
MAX_VOICE_LOG_SPEED = 0.2  # also shifts the pitch and the formants
REVERB_PROB = 0.25
RT60_RANGE = (0.1, 0.6)  # seconds
DIRECT_TO_REVERB_DB_RANGE = (0.0, 15.0)
BABBLE_PROB = 0.25
BABBLE_VOICE_COUNT_RANGE = (4, 10)
BABBLE_SNR_RANGE = (-3.0, 15.0)  # dB

Distortion = Literal["jitter", "strong-jitter", "second-voice"]


class DistortedEntry(NamedTuple):
    """A `FeatureReader` that distorts the signal and extracts its features on every read."""

    signal_entry: SignalEntry
    extractor: Extractor
    distortion: Distortion
    seed_key: str

    def read(self, dims: int | None = None) -> Features:
        rng = np.random.default_rng(zlib.crc32(self.seed_key.encode()))
        signal: Signal = self.signal_entry.read()
        if self.distortion == "second-voice":
            interference = np.roll(signal[::-1], rng.integers(len(signal)))
            signal = mix_noise(signal, interference, rng.uniform(-INTERFERING_SPEECH_MAX_DB, INTERFERING_SPEECH_MAX_DB))
        else:
            signal = jitter_crops(signal, rng, STRONG_JITTER_STRENGTH if self.distortion == "strong-jitter" else 1.0)
        features = self.extractor.extract_features(signal)
        assert features is not None  # the undistorted signal has features
        return _mix_feature_dims(features, rng) if self.extractor.stream == "video" else features


class PerturbedFeatures(NamedTuple):
    """Features whose time t, in seconds, corresponds to `start_time + speed * t` in the original."""

    raw_features: Features
    start_time: float = 0.0
    speed: float = 1.0


def jitter_crops(crops: MouthCrops, rng: np.random.Generator, strength: float = 1.0) -> MouthCrops:
    """Return `crops` under one random shift, warp and shading, scaled by `strength`: another face in other light."""
    import cv2  # slow to import

    strength *= rng.uniform(0, 1.5)
    height, width = crops.images.shape[1:3]
    log_scale = rng.normal(0, strength * JITTER_SCALE)
    row_warp = _sample_warp_matrix(height, log_scale, strength, rng)
    column_warp = _sample_warp_matrix(width, log_scale, strength / 2, rng)
    grid = rng.normal(0, strength * JITTER_SHADING, (SHADING_GRID_SIZE, SHADING_GRID_SIZE))
    grid_to_rows = _build_interpolation_matrix(np.linspace(0, SHADING_GRID_SIZE - 1, height), SHADING_GRID_SIZE)
    grid_to_columns = _build_interpolation_matrix(np.linspace(0, SHADING_GRID_SIZE - 1, width), SHADING_GRID_SIZE)
    shading = np.exp(grid_to_rows @ grid @ grid_to_columns.T + rng.normal(0, JITTER_GAIN)).astype(np.float32)
    images = np.empty_like(crops.images)
    source, target = (np.moveaxis(array, 3, 1) if array.ndim == 4 else array for array in (crops.images, images))
    for start in range(0, len(images), BLOCK_FRAMES):
        block = source[start : start + BLOCK_FRAMES].astype(np.float32)
        warped = row_warp @ (block.reshape(-1, width) @ column_warp.T).reshape(block.shape)
        warped *= shading
        rounded = cv2.convertScaleAbs(warped.reshape(-1, width))  # saturates, three times as fast as numpy
        target[start : start + BLOCK_FRAMES] = rounded.reshape(block.shape)
    return replace(crops, images=images)


def _sample_warp_matrix(length: int, log_scale: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Return a [length, length] matrix that shifts, scales and smoothly warps one axis of an image."""
    positions = (np.arange(length) - (length - 1) / 2) / length
    phases = 2 * np.pi * positions
    basis = np.array([np.sin(phases), np.cos(phases), np.sin(2 * phases) / 2])
    shift, axis_log_scale = rng.normal(0, strength * np.array([JITTER_SHIFT, JITTER_SCALE / 2]))
    displacements = rng.normal(0, strength * JITTER_WARP, len(basis)) @ basis
    warped = positions * np.exp(log_scale + axis_log_scale) + shift + displacements
    return _build_interpolation_matrix(length * warped + (length - 1) / 2, length)


def _build_interpolation_matrix(positions: np.ndarray, length: int) -> np.ndarray:
    """Return the [positions, length] weights of linear interpolation along one axis, with replicated edges."""
    return np.maximum(1 - np.abs(np.clip(positions, 0, length - 1)[:, None] - np.arange(length)), 0).astype(np.float32)


def _mix_feature_dims(features: Features, rng: np.random.Generator) -> Features:
    """Add random multiples of other dimensions to each one, since faces articulate in different proportions."""
    frames = features.frames
    deviations = frames.std(axis=0) + np.float32(1e-10)
    standardized = (frames - frames.mean(axis=0)) / deviations
    weight_std = rng.uniform(0, 1.5) * FEATURE_MIXING_STD / MIXED_FEATURE_COUNT**0.5
    weights = rng.normal(0, weight_std, (MIXED_FEATURE_COUNT, frames.shape[1])).astype(np.float32)
    mixture = (standardized[:, rng.integers(frames.shape[1], size=weights.shape)] * weights).sum(axis=1)
    return features._replace(frames=frames + deviations * mixture)


def perturb_video_features(raw: Features, frame_shift: float, rng: np.random.Generator) -> PerturbedFeatures | None:
    """Apply feature mixing, a speed change and sometimes a dropout to `raw`. Return None if no frame is left."""
    start_time = rng.uniform(0, MAX_START_OFFSET_SECONDS)
    speed = float(np.exp(rng.uniform(-MAX_VIDEO_LOG_SPEED, MAX_VIDEO_LOG_SPEED)))
    frames = _mix_feature_dims(raw, rng).frames
    confidence = raw.confidence.copy()
    confidence[_sample_dropout(len(confidence), rng)] = 0
    is_present = confidence > 0
    times = np.arange(len(confidence)) * frame_shift
    new_times = np.arange(start_time, len(confidence) * frame_shift, speed * frame_shift)
    if not is_present.any() or not len(new_times):
        return None
    resampled = interpolate_features(Features(frames[is_present], confidence[is_present]), times[is_present], new_times)
    new_confidence = (np.interp(new_times, times, is_present) > 0.5).astype(np.float32)
    return PerturbedFeatures(Features(resampled.frames, new_confidence), start_time, speed)


def perturb_audio(samples: np.ndarray, extractor: Extractor, rng: np.random.Generator) -> PerturbedFeatures | None:
    """Extract features of `samples` after a speed change, noise and sometimes a dropout; None if there are none."""
    sample_rate = extractor.sample_rate
    start_time = rng.uniform(0, MAX_START_OFFSET_SECONDS)
    samples = samples[round(start_time * sample_rate) :].astype(np.float32)
    samples, speed = _perturb_speed(samples, sample_rate, MAX_AUDIO_LOG_SPEED, rng)
    noise_type = list(NOISE_TYPE_PROBS)[rng.choice(len(NOISE_TYPE_PROBS), p=list(NOISE_TYPE_PROBS.values()))]
    if noise_type != "clean" and samples[1:].any():
        if noise_type in NOISE_GENERATORS:
            noise = NOISE_GENERATORS[noise_type](rng, len(samples), sample_rate)
        else:
            noise = _generate_speech_shaped_noise(samples, sample_rate, rng)
        noisy_samples = mix_noise(samples, noise, rng.uniform(*SNR_RANGE))
        if rng.random() < PARTIAL_NOISE_PROB:
            boundary = rng.integers(len(samples))
            clean_range = slice(boundary) if rng.random() < 0.5 else slice(boundary, None)
            noisy_samples[clean_range] = samples[clean_range]
        samples = noisy_samples
    samples[_sample_dropout(len(samples), rng)] = 0
    features = extractor.extract_features(samples)
    return PerturbedFeatures(features, start_time, speed) if features else None


def perturb_audio_strongly(
    samples: np.ndarray, extractor: Extractor, rng: np.random.Generator
) -> PerturbedFeatures | None:
    """Apply a large speed change, sometimes reverberation, and then either babble or `perturb_audio`."""
    samples, speed = _perturb_speed(samples, extractor.sample_rate, MAX_VOICE_LOG_SPEED, rng)
    if not samples.any():
        return None
    if rng.random() < REVERB_PROB:
        samples = _add_reverberation(samples, extractor.sample_rate, rng)
    if rng.random() < BABBLE_PROB:
        babble = _generate_babble(samples, extractor.sample_rate, rng)
        features = extractor.extract_features(mix_noise(samples, babble, rng.uniform(*BABBLE_SNR_RANGE)))
        return PerturbedFeatures(features, 0.0, speed) if features else None
    result = perturb_audio(samples, extractor, rng)
    return result and PerturbedFeatures(result.raw_features, speed * result.start_time, speed * result.speed)


def _perturb_speed(
    samples: np.ndarray, sample_rate: int, max_log_speed: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    from speechread.io.media.samples import resample_audio

    speed = round(float(np.exp(rng.uniform(-max_log_speed, max_log_speed))), 2)
    return resample_audio(samples, sample_rate * speed, sample_rate), speed


def _sample_dropout(length: int, rng: np.random.Generator) -> slice:
    """Return a random range with probability `DROPOUT_PROB`, and otherwise an empty one."""
    start = rng.integers(length + 1)
    return slice(start, start + int(length * rng.uniform(0, MAX_DROPOUT_FRACTION) * (rng.random() < DROPOUT_PROB)))


def _generate_speech_shaped_noise(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise with the long-term spectrum of `samples`, amplitude-modulated at a syllable rate."""
    spectrum = np.abs(np.fft.rfft(samples, 1 << len(samples).bit_length()))
    coefficients = rng.standard_normal(2 * len(spectrum), np.float32).view(np.complex64)
    noise = np.fft.irfft(spectrum * coefficients)[: len(samples)]
    knots = np.arange(0, len(samples) + sample_rate, sample_rate / rng.uniform(*MODULATION_HZ_RANGE))
    gains = 10 ** (rng.normal(0, rng.uniform(0, MAX_MODULATION_STD_DB), len(knots)) / 20)
    return noise * np.interp(np.arange(len(samples)), knots, gains).astype(np.float32)


def _add_reverberation(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """The impulse response is the direct path followed by exponentially decaying noise."""
    length = round(rng.uniform(*RT60_RANGE) * sample_rate)
    response = rng.standard_normal(length) * np.logspace(0, -3, length)
    response *= 10 ** (-rng.uniform(*DIRECT_TO_REVERB_DB_RANGE) / 20) / np.linalg.norm(response)
    response[0] = 1
    fft_size = 1 << (len(samples) + length).bit_length()
    spectrum = np.fft.rfft(samples, fft_size) * np.fft.rfft(response.astype(np.float32), fft_size)
    return np.fft.irfft(spectrum)[: len(samples)]


def _generate_babble(samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sum of several time-reversed copies of `samples`, each with its own speed and rotation."""
    voices = []
    for _ in range(rng.integers(*BABBLE_VOICE_COUNT_RANGE)):
        voice, _ = _perturb_speed(samples[::-1].copy(), sample_rate, MAX_VOICE_LOG_SPEED, rng)
        voices.append(np.resize(np.roll(voice, rng.integers(len(samples))), len(samples)))
    return np.sum(voices, axis=0)
