"""Model-free estimation of the audio-video offset, by cross-correlating the audio level with lip opening and motion."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from speechread.errors import InputError
from speechread.features.signals import AudioEntry, CropsEntry
from speechread.features.vad import VAD_FRAME_SHIFT, compute_audio_activity
from speechread.features.video.crops import MouthCrops
from speechread.features.video.lip_motion import compute_lip_shapes
from speechread.io.archive import read_array
from speechread.io.datadir import Utterance
from speechread.parallel.executor import Executor

OFFSET_STEP_SECONDS = VAD_FRAME_SHIFT  # the resolution of the search
OFFSET_SAMPLE_RATE = 8000
FRAME_CENTRE_SECONDS = 0.016  # from the start of an audio activity frame
GRADIENT_SIGMA = 2  # of Gaussian smoothing, in steps
SYLLABLE_SIGMA = 15
SENTENCE_SIGMA = 150
DARK_PIXEL_RATIO = 0.7  # the oral cavity is darker than this fraction of the crop's median
MAX_OFFSET_SECONDS = 0.6  # in either direction
MAX_NATURAL_OFFSET = 0.1  # seconds; the lips of some speakers lead their audio by nearly this much
MIN_CORRELATION_GAIN = 1.3  # for 1 s of data; chance gains in the correlation fall with the square root of the duration
MIN_ANALYSIS_SECONDS = 2
MAX_ANALYSIS_SECONDS = 60
MIN_UTTERANCE_SECONDS = 1.2  # in a shorter utterance, audio and video may be uncorrelated
MIN_GROUP_SECONDS = 10.0  # a shorter recording is pooled by speaker, and a shorter speaker with all others like it

AvRecording = tuple[np.ndarray, int, MouthCrops]  # samples, sample rate, crops


def detect_av_offset(recordings: Iterable[AvRecording]) -> float:
    """Return the seconds by which video starts after audio in `recordings`; 0 if insignificant or natural."""
    max_lag = round(MAX_OFFSET_SECONDS / OFFSET_STEP_SECONDS)
    lags = np.arange(-max_lag, max_lag + 1)
    offsets = lags * OFFSET_STEP_SECONDS
    correlations = np.zeros(len(lags))
    duration = 0.0
    for samples, sample_rate, crops in recordings:
        if len(times := crops.times[crops.confidence > 0]) > 1:
            end = times[0] + MAX_ANALYSIS_SECONDS
            samples = samples[: round(end * sample_rate)]
            correlations += compute_av_correlations(samples, sample_rate, crops.select_frames(crops.times < end), lags)
            duration += min(times[-1], end) - times[0]
        if duration >= MAX_ANALYSIS_SECONDS:
            break
    best_index = int(correlations.argmax())
    gain = OFFSET_STEP_SECONDS * (correlations.max() - correlations[np.abs(offsets) <= MAX_NATURAL_OFFSET / 2].max())
    is_significant = duration >= MIN_ANALYSIS_SECONDS and gain > MIN_CORRELATION_GAIN * math.sqrt(duration)
    is_in_range = 0 < best_index < len(lags) - 1 and abs(offsets[best_index]) >= MAX_NATURAL_OFFSET
    return round(float(offsets[best_index]), 3) if is_significant and is_in_range else 0.0


def compute_av_correlations(samples: np.ndarray, sample_rate: int, crops: MouthCrops, lags: np.ndarray) -> np.ndarray:
    """Return [lags]: the sum of four correlations of `samples` with `crops`, times the clip's length in steps.

    `lags` are integer delays of the video, in steps of OFFSET_STEP_SECONDS.
    """
    from scipy.ndimage import gaussian_filter1d  # slow to import, and `transcribe` seldom needs it

    level = np.log1p(compute_audio_activity(samples, sample_rate))
    has_mouth = crops.confidence > 0
    if len(level) < 2 or has_mouth.sum() < 2:
        return np.zeros(len(lags))
    times = crops.times[has_mouth]
    step_count = max(len(level), round(times[-1] / OFFSET_STEP_SECONDS))
    step_times = np.arange(step_count) * OFFSET_STEP_SECONDS + FRAME_CENTRE_SECONDS
    opening = np.interp(step_times, times, [_measure_mouth_opening(image) for image in crops.images[has_mouth]])
    speeds = np.linalg.norm(np.diff(compute_lip_shapes(crops), axis=0), axis=1) / np.diff(times)
    motion = np.interp(step_times, (times[1:] + times[:-1]) / 2, speeds)
    level_change = np.abs(np.gradient(gaussian_filter1d(level, GRADIENT_SIGMA)))
    fft_size = 1 << (step_count + len(lags)).bit_length()

    def compute_spectrum(signal: np.ndarray, sigma: int) -> np.ndarray:
        high_passed = signal - gaussian_filter1d(signal, sigma)
        return np.fft.rfft(high_passed / (high_passed.std() + 1e-9), fft_size)

    pairs = [(opening, level, SYLLABLE_SIGMA), (opening, level, SENTENCE_SIGMA)]
    pairs += [(motion, level_change, SENTENCE_SIGMA), (np.sqrt(motion), level, SENTENCE_SIGMA)]
    spectra = [compute_spectrum(video, sigma).conj() * compute_spectrum(audio, sigma) for video, audio, sigma in pairs]
    return np.fft.irfft(np.sum(spectra, axis=0))[lags]


def _measure_mouth_opening(image: np.ndarray) -> float:
    height, width = image.shape
    centre_region = image[3 * height // 10 : 4 * height // 5, 3 * width // 10 : 7 * width // 10]
    return np.maximum(DARK_PIXEL_RATIO * np.median(image) - centre_region, 0).mean()


def detect_corpus_offsets(
    utterances: Sequence[Utterance], entries: Mapping[str, CropsEntry], executor: Executor
) -> dict[str, float]:
    """Return the offset in seconds of each utterance that is significantly out of sync."""
    utterances = [utterance for utterance in utterances if utterance.audio and utterance.id in entries]
    durations = {utt.id: float(np.ptp(read_array(entries[utt.id].boxes_entry)[:, 0])) for utt in utterances}
    groups = _group_by_shared_offset(utterances, durations)
    tasks = []
    for group in groups:  # shuffled, because only MAX_ANALYSIS_SECONDS are analysed
        shuffled = [group[index] for index in np.random.default_rng(0).permutation(len(group))]
        tasks.append([(utt, entries[utt.id]) for utt in shuffled if durations[utt.id] >= MIN_UTTERANCE_SECONDS])
    offsets = executor.map(_detect_group_offset, tasks, holds_gil=True)
    return {utt.id: offset for group, offset in zip(groups, offsets, strict=True) if offset for utt in group}


def _group_by_shared_offset(utterances: Sequence[Utterance], durations: Mapping[str, float]) -> list[list[Utterance]]:
    groups = []
    for attribute in ("recording", "speaker"):
        candidates = defaultdict(list)
        group_seconds: dict[str, float] = defaultdict(float)
        for utterance in utterances:
            candidates[getattr(utterance, attribute)].append(utterance)
            group_seconds[getattr(utterance, attribute)] += durations[utterance.id]
        groups += [group for name, group in candidates.items() if group_seconds[name] >= MIN_GROUP_SECONDS]
        utterances = [utt for utt in utterances if group_seconds[getattr(utt, attribute)] < MIN_GROUP_SECONDS]
    return [*groups, list(utterances)]


def _detect_group_offset(group: Sequence[tuple[Utterance, CropsEntry]]) -> float:
    def read_recordings() -> Iterator[AvRecording]:
        for utterance, entry in group:
            with suppress(InputError):  # audio feature extraction reports it
                yield AudioEntry(utterance, OFFSET_SAMPLE_RATE).read_clean(), OFFSET_SAMPLE_RATE, entry.read()

    return detect_av_offset(read_recordings())
