"""Fitting front ends: deltas, and the two LDA chains of the product-HMM paper, section 2."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from speechread.acoustic.group_sums import sum_rows_by_group
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Deltas, Features, Project, Select, Splice, SubtractMean, Transform
from speechread.io.datadir import StreamName
from speechread.parallel.executor import Executor
from speechread.settings import setting

LDA_RIDGE = 1e-4  # fraction of each dimension's variance; spliced and interpolated frames are nearly collinear
FLAT_START_VIDEO_DIM = 20
UTTERANCE_CMN = SubtractMean()

# Reads one shard through a front end, in batches of features with their classes [frames].
LabelledBatchReader = Callable[[FrontEnd], Iterable[tuple[Features, np.ndarray]]]


@dataclass(frozen=True)
class LdaSettings:
    dim: int = setting(42, "Dimensions after the last LDA.", minimum=1)
    audio_context: int = setting(5, "Audio frames spliced on each side.", minimum=0, maximum=30)
    video_context: int = setting(7, "Video frames, at the audio rate, spliced on each side.", minimum=0, maximum=30)
    coefficients: int = setting(100, "Number of highest-energy video coefficients to keep.", minimum=1)
    static_dim: int = setting(30, "Dimensions of a video frame after its first LDA.", minimum=1)


@dataclass(frozen=True)
class CmvnSettings:
    cmvn: Literal["utterance", "speaker"] = setting(
        "utterance", "Subtract each utterance's mean, or normalise each speaker's mean and variance."
    )


def fit_delta_front_end(
    source: FeatureSource,
    stream: StreamName,
    frame_shift: float,
    raw_sample: Iterable[Features],
    cmvn: Transform = UTTERANCE_CMN,
) -> FrontEnd:
    """Return a front end that needs no classes: `cmvn`, interpolation to `frame_shift` seconds, and deltas.

    For video, it keeps only the coefficients with the highest energy in `raw_sample`.
    """
    front_end = FrontEnd(source, (cmvn,))
    if stream == "video":
        energies = sum(np.square(front_end(features).frames).sum(axis=0) for features in raw_sample)
        front_end = front_end.append_transforms(_select_highest_energy(np.asarray(energies), FLAT_START_VIDEO_DIM))
    return front_end.with_frame_shift(frame_shift).append_transforms(Deltas())


def fit_lda_front_end(
    source: FeatureSource,
    stream: StreamName,
    frame_shift: float,
    readers: Sequence[LabelledBatchReader],
    class_count: int,
    settings: LdaSettings,
    executor: Executor,
    cmvn: Transform = UTTERANCE_CMN,
) -> FrontEnd:
    """Return the paper's front end for `stream`, at `frame_shift` seconds, fitted to the data of `readers`.

    Audio: `cmvn`, splicing, LDA. Video: `cmvn`, the highest-energy coefficients, LDA, interpolation, splicing, LDA.
    The paper subtracts the video mean last. Every transform is linear, so subtracting it first is equivalent, and keeps
    differences between clips out of the LDA statistics.
    """

    def accumulate_stats(front_end: FrontEnd) -> np.ndarray:
        shard_stats = executor.map(partial(_accumulate_shard, front_end, class_count), readers, holds_gil=True)
        return sum(shard_stats, np.zeros(()))

    front_end = FrontEnd(source, (cmvn,))
    if stream == "video":
        stats = accumulate_stats(front_end.with_frame_shift(frame_shift))
        selection = _select_highest_energy(np.diag(stats[class_count:, 1:]), settings.coefficients)
        rows = np.concatenate([np.arange(class_count), class_count + selection.columns])
        stats = stats[rows][:, np.append(0, 1 + selection.columns)]
        front_end = front_end.append_transforms(selection, estimate_lda(stats, settings.static_dim))
    context_width = settings.video_context if stream == "video" else settings.audio_context
    front_end = front_end.with_frame_shift(frame_shift).append_transforms(Splice(context_width))
    return front_end.append_transforms(estimate_lda(accumulate_stats(front_end), settings.dim))


def estimate_lda(stats: np.ndarray, output_dims: int) -> Project:
    """Return the projection onto the `output_dims` most discriminant directions, with unit within-class variance.

    `stats` is [classes + dims, 1 + dims]: each class's count and sum, then a zero column and the sum of outer products.
    """
    dims = stats.shape[1] - 1
    counts = stats[:-dims, :1]
    sums = stats[:-dims, 1:]
    mean = sums.sum(axis=0) / counts.sum()
    total_covariance = stats[-dims:, 1:] / counts.sum() - np.outer(mean, mean)
    between_covariance = sums.T @ (sums / np.maximum(counts, 1)) / counts.sum() - np.outer(mean, mean)
    variances = np.diag(total_covariance)
    ridge = LDA_RIDGE * np.maximum(variances, 1e-6 * variances.mean() + 1e-20)
    whitening = np.linalg.inv(np.linalg.cholesky(total_covariance - between_covariance + np.diag(ridge))).T
    _, eigenvectors = np.linalg.eigh(whitening.T @ between_covariance @ whitening)
    directions = whitening @ eigenvectors[:, ::-1][:, :output_dims]
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])])
    return Project(np.ascontiguousarray(directions * signs, np.float32))


def _accumulate_shard(front_end: FrontEnd, class_count: int, read_batches: LabelledBatchReader) -> np.ndarray:
    stats = np.zeros(())  # allocated when the first batch gives the dimension
    for (frames, confidence), classes in read_batches(front_end):
        if not confidence.all():
            frames = frames[confidence > 0]
            classes = classes[confidence > 0]
        if not stats.ndim:
            stats = np.zeros((class_count + frames.shape[1], 1 + frames.shape[1]))
        stats[:class_count, 0] += np.bincount(classes, minlength=class_count)
        stats[:class_count, 1:] += sum_rows_by_group(classes, frames, class_count)
        stats[class_count:, 1:] += frames.T @ frames
    return stats


def _select_highest_energy(energies: np.ndarray, column_count: int) -> Select:
    return Select(np.argsort(-energies, kind="stable")[:column_count])
