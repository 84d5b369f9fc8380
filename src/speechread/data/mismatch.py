"""Mismatched copies of an utterance, for calibrating confidences.

They are computed from raw features [frames, dims], so they work with any extractor and need no extraction.
"""

from collections.abc import Mapping

import numpy as np

from speechread.features.transforms import Features
from speechread.io.datadir import StreamName

SHUFFLE_SEGMENT_SECONDS = 0.2  # about a syllable
MAX_MIXING_RANK = 32  # keeps high-dimensional features cheap

RawFeaturesByStream = Mapping[StreamName, Features]


def simulate_speaker_mismatch(
    streams: RawFeaturesByStream, strength: float, rng: np.random.Generator
) -> dict[StreamName, Features]:
    """Add a random linear map (fMLLR's speaker model) of `streams`, with `strength` standard deviations."""
    mismatched = {}
    for stream, features in streams.items():
        centred = features.frames - features.frames.mean(axis=0)
        dims = centred.shape[1]
        rank = min(dims, MAX_MIXING_RANK)
        mixed = centred @ rng.standard_normal((dims, rank), np.float32) @ rng.standard_normal((rank, dims), np.float32)
        distortion = strength * mixed * centred.std(axis=0) / (mixed.std(axis=0) + 1e-9)
        mismatched[stream] = features._replace(frames=(features.frames + distortion).astype(np.float32))
    return mismatched


def reverse_frames(streams: RawFeaturesByStream) -> dict[StreamName, Features]:
    """Return `streams` reversed in time."""
    return {name: features.select_frames(np.arange(len(features.frames))[::-1]) for name, features in streams.items()}


def shuffle_segments(
    streams: RawFeaturesByStream, frame_shifts: Mapping[StreamName, float], rng: np.random.Generator
) -> dict[StreamName, Features]:
    """Permute short segments of all `streams` alike, giving ungrammatical speech. `frame_shifts` are in seconds."""
    duration = min(len(features.frames) * frame_shifts[stream] for stream, features in streams.items())
    boundaries = np.arange(SHUFFLE_SEGMENT_SECONDS, duration, SHUFFLE_SEGMENT_SECONDS)
    order = rng.permutation(len(boundaries) + 1)
    shuffled = {}
    for stream, features in streams.items():
        segments = np.split(np.arange(len(features.frames)), np.rint(boundaries / frame_shifts[stream]).astype(int))
        shuffled[stream] = features.select_frames(np.concatenate([segments[index] for index in order]))
    return shuffled
