"""Unsupervised adaptation of a SAT model's means to a speaker, after fMLLR, by structural MAP (Shinoda and Lee, 2001).

Each state of each phone is shifted towards the speaker's frames, and then each of its densities. So many parameters
would also fit the first pass's errors, and the second pass would repeat them. The utterances are therefore divided
into folds, and each fold gets the shifts that are estimated from the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, repeat

import numpy as np

from speechread.acoustic.gmm import DiagonalGmm
from speechread.acoustic.group_sums import sum_rows_by_group
from speechread.acoustic.linear_transforms import AlignedFrames
from speechread.decode.fmllr import RawFeatures, compute_aligned_frames
from speechread.features.speaker_stats import SpeakerStats
from speechread.model.system import System
from speechread.search.alignment import Alignment

FOLD_COUNT = 5
PRIOR_FRAMES = 20.0
MIN_FRAME_COUNT = 6000

FirstPassUtterance = tuple[RawFeatures, Alignment]


def iter_adapted_speakers(
    system: System, speaker: SpeakerStats, utterances: Sequence[FirstPassUtterance | None]
) -> Iterator[SpeakerStats]:
    """Yield `speaker`, who has fMLLR transforms, with mean shifts for each of `utterances` and for any that follow.

    An utterance is None if the first pass found no alignment.
    """
    if not speaker.fmllr or sum(len(alignment.labels) for _, alignment in filter(None, utterances)) < MIN_FRAME_COUNT:
        return repeat(speaker)
    system = system.adapt_to_speaker(speaker)
    aligned = [compute_aligned_frames(system, *utterance) if utterance else {} for utterance in utterances]
    folds = [aligned[index::FOLD_COUNT] for index in range(FOLD_COUNT)]
    shifts = {}
    for stream in speaker.fmllr:
        gmm = system.am.get_gmm(stream)
        stats = [_accumulate_residuals(gmm, [item[stream] for item in fold if stream in item]) for fold in folds]
        root_indexes = system.am.trees[stream].root_indexes
        shifts[stream] = [estimate_mean_shifts(sum(stats) - fold_stats, root_indexes) for fold_stats in stats]
    return cycle(
        replace(speaker, mean_shifts={stream: shifts[stream][index] for stream in shifts})
        for index in range(FOLD_COUNT)
    )


def estimate_mean_shifts(stats: np.ndarray, root_indexes: np.ndarray) -> np.ndarray:
    """Return float16 [densities, dims] from `stats` [densities, 1 + dims]: frame counts, and sums of the residuals.

    The shift that is common to the densities of a tree's root, by `root_indexes` [densities], is the prior of each.
    """
    root_stats = sum_rows_by_group(root_indexes, stats, root_indexes.max() + 1)
    root_shifts = root_stats[:, 1:] / (root_stats[:, :1] + PRIOR_FRAMES)
    shifts = (stats[:, 1:] + PRIOR_FRAMES * root_shifts[root_indexes]) / (stats[:, :1] + PRIOR_FRAMES)
    return np.asarray(shifts, np.float16)  # every speaker's are in memory at once


def _accumulate_residuals(gmm: DiagonalGmm, chunks: Sequence[AlignedFrames]) -> np.ndarray:
    """Return [densities, 1 + dims]: the frame count, and the sum of each frame less the mean of its Gaussian."""
    if not chunks:
        return np.zeros((gmm.num_densities, 1 + gmm.dims))
    frames, densities, weights = map(np.concatenate, zip(*chunks, strict=True))
    stats = gmm.accumulate_stats(frames, np.arange(len(frames)), densities, weights)[0][:, : 1 + gmm.dims]
    stats[:, 1:] -= stats[:, :1] * gmm.means
    return np.add.reduceat(stats, gmm.gaussian_offsets[:-1])
