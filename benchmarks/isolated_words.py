"""Isolated digits, leaving one speaker out, beside hmmlearn: errors and CPU time on one core.

The data are the Free Spoken Digit Dataset's recordings. Both get the same features (14 MFCCs without c0, minus
their mean, with deltas) and train left-to-right HMMs of 8 states and 2 Gaussians for 10 iterations. The times are
those of training and testing, with our kernels compiled beforehand.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from hmmlearn.hmm import GMMHMM
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.harness import Benchmark, Row, build_speedup_row
from corpora.words import find_fsdd_digits
from speechread.errors import InputError
from speechread.features.audio.mfcc import Mfcc
from speechread.features.front_end import FeatureSource
from speechread.features.transforms import Deltas, Features, SubtractMean
from speechread.io.files import walk_files
from speechread.io.media.audio import read_audio
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_models import WordModelSettings, classify_tokens, train_word_models
from speechread.train.lda import LdaSettings

MFCC = Mfcc(sample_rate=8000, frame_length=0.032, frame_shift=0.008, window="blackman", num_ceps=14, c0="drop")
SETTINGS = WordModelSettings(states=8, gaussians=2, kmeans_iters=6, ml_iters=4, variance_floor=0.01, deltas=0)

Classifier = Callable[[Sequence[Features], Sequence[str], Sequence[Features]], list[str]]


def classify_with_speechread(
    train_tokens: Sequence[Features], labels: Sequence[str], test_tokens: Sequence[Features]
) -> list[str]:
    source = FeatureSource(MFCC.frame_shift, train_tokens[0].frames.shape[1])
    models, _ = train_word_models("audio", source, Tokens.from_entries(train_tokens, labels), SETTINGS, LdaSettings())
    return classify_tokens(models, Tokens.from_entries(test_tokens, [""] * len(test_tokens))).tolist()


def classify_with_hmmlearn(
    train_tokens: Sequence[Features], labels: Sequence[str], test_tokens: Sequence[Features]
) -> list[str]:
    models = {}
    state_count = SETTINGS.states
    for word in sorted(set(labels)):
        tokens = [
            token.frames.astype(float) for token, label in zip(train_tokens, labels, strict=True) if label == word
        ]
        # Its initialisation ignores frame order and leaves states empty, so k-means runs on a uniform segmentation.
        model = GMMHMM(state_count, SETTINGS.gaussians, covars_weight=0.01, n_iter=10, init_params="w", params="tmcw")
        segmentations = [np.array_split(token, state_count) for token in tokens]
        state_frames = [np.concatenate(segments) for segments in zip(*segmentations, strict=True)]
        kmeans = KMeans(SETTINGS.gaussians, random_state=0)
        model.means_ = np.array([kmeans.fit(frames).cluster_centers_ for frames in state_frames])
        model.covars_ = np.array([[frames.var(axis=0)] * SETTINGS.gaussians for frames in state_frames])
        transitions = np.eye(state_count) + np.eye(state_count, k=1)
        model.startprob_ = np.eye(state_count)[0]
        model.transmat_ = transitions / transitions.sum(axis=1, keepdims=True)
        models[word] = model.fit(np.concatenate(tokens), [len(token) for token in tokens])
    return [max(models, key=lambda word: models[word].score(token.frames)) for token in test_tokens]


def cross_validate(
    classify: Classifier, tokens: Sequence[Features], labels: np.ndarray, speakers: np.ndarray
) -> tuple[float, float]:
    """Leave out each of `speakers` in turn, and return the error rate in percent and the CPU seconds."""
    error_count = 0
    start_time = time.process_time()
    for speaker in np.unique(speakers):
        train_indexes = np.flatnonzero(speakers != speaker).tolist()
        test_indexes = np.flatnonzero(speakers == speaker).tolist()
        hypotheses = classify(
            [tokens[index] for index in train_indexes],
            labels[train_indexes].tolist(),
            [tokens[index] for index in test_indexes],
        )
        error_count += int(np.count_nonzero(hypotheses != labels[test_indexes]))
    return 100 * error_count / len(tokens), time.process_time() - start_time


def benchmark_isolated_words(benchmark: Benchmark) -> Iterator[Row]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    if not (digits := find_fsdd_digits(list(walk_files(benchmark.data_directory / "fsdd")))):
        raise InputError(f"{benchmark.data_directory / 'fsdd'}: holds no recordings such as 7_jackson_32.wav")
    cepstra = [MFCC.compute(read_audio(digit.audio or "", MFCC.sample_rate)) for digit in digits]
    tokens = [Deltas(1)(SubtractMean()(Features(frames, np.ones(len(frames), np.float32)))) for frames in cepstra]
    labels = np.array([digit.words[0] for digit in digits])
    speakers = np.array([digit.speaker for digit in digits])
    with threadpool_limits(1):
        classify_with_speechread(tokens[::10], labels[::10].tolist(), tokens[:1])
        error_rate, seconds = cross_validate(classify_with_speechread, tokens, labels, speakers)
        peer_error_rate, peer_seconds = cross_validate(classify_with_hmmlearn, tokens, labels, speakers)
    description = f"Isolated words: {len(tokens)} digits, leaving each speaker out, beside hmmlearn"
    yield build_speedup_row(
        description, seconds, peer_seconds, "50x", (f", {error_rate:.1f}% errors", f", {peer_error_rate:.1f}% errors")
    )
