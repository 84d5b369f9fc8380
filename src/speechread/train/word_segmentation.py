"""First segmentations into phones, from given word times or from word times that voice activity suggests."""

from collections.abc import Sequence

import numpy as np

from speechread.data.examples import Example
from speechread.features.front_end import FeatureSource
from speechread.io.datadir import StreamName
from speechread.lang.lang import Lang
from speechread.train.feature_activity import detect_feature_activity
from speechread.train.initialization import PhoneSegmentation, get_first_pronunciations

SPAN_RESOLUTION_SECONDS = 0.04
ACTIVITY_SCORE_PER_SECOND = 30.0  # log-probability that a word gains for covering speech, and loses for a pause
DURATION_SHAPE = 9.0  # of the gamma distribution: the standard deviation is a third of the mean
WORD_SIZE_OFFSET = 2  # a word's expected duration is proportional to its phone count plus this
MAX_DURATION_RATIO = 3
MAX_DRIFT_SECONDS = 20.0  # of speech, from a constant speaking rate; it bounds the work for a long recording
MIN_EDGE_SILENCE_SECONDS = 0.03


def segment_examples(
    lang: Lang, stream: StreamName, source: FeatureSource, examples: Sequence[Example]
) -> list[tuple[str, PhoneSegmentation]]:
    """Return each example's id and first segmentation: from its word times, or else from voice activity."""
    segmentations = []
    for example in examples:
        features = example.feature_entries[stream].read(source.dims)
        duration = len(features.frames) * source.frame_shift
        pronunciations = get_first_pronunciations(lang, example.words)
        word_spans = np.array(example.word_times).reshape(-1, 2)
        if not example.word_times:
            weights = detect_feature_activity(features, source.frame_shift).weights
            word_spans = estimate_word_spans(weights, source.frame_shift, [len(phones) for phones in pronunciations])
        segmentation = build_phone_segmentation(lang.silence_id, pronunciations, word_spans, duration)
        segmentations.append((example.id, segmentation))
    return segmentations


def estimate_word_spans(weights: np.ndarray, frame_shift: float, phone_counts: Sequence[int]) -> np.ndarray:
    """Return [words, 2], the start and end in seconds of words that have `phone_counts` phones.

    `weights` [frames] range from 0 in a pause to 1 in speech. Dynamic programming maximises the speech that the words
    cover, less the pauses that they cover, plus a gamma log-density of each duration. Thus a short pause may fall
    inside a word, a noise outside all words, and several words may share one run of speech.
    """
    stride = max(round(SPAN_RESOLUTION_SECONDS / frame_shift), 1)
    step_seconds = stride * frame_shift
    speech_seconds = np.r_[0, np.cumsum(weights if weights.any() else weights + 1)][::stride] * frame_shift
    pause_seconds = np.arange(len(speech_seconds)) * step_seconds - speech_seconds
    coverage = ACTIVITY_SCORE_PER_SECOND * (speech_seconds - pause_seconds)
    sizes = np.array(phone_counts) + WORD_SIZE_OFFSET
    durations = sizes / sizes.sum() * max(speech_seconds[-1], step_seconds)
    bands = np.searchsorted(speech_seconds, np.cumsum(durations)[:, None] + [-MAX_DRIFT_SECONDS, MAX_DRIFT_SECONDS])
    best_scores = np.zeros(len(coverage))  # of the previous words, if they end by each step
    backpointers = []
    for duration, (first_end, end_limit) in zip(durations / step_seconds, bands, strict=True):
        lengths = np.arange(int(MAX_DURATION_RATIO * duration) + 2)
        ratios = (lengths + 0.1) / duration
        ends = np.arange(first_end, end_limit)
        starts = np.maximum(ends[:, None] - lengths, 0)
        scores = (best_scores - coverage)[starts] + DURATION_SHAPE * (np.log(ratios) - ratios)
        end_scores = scores.max(axis=1) + coverage[ends]
        backpointers.append((ends, end_scores, starts[ends - first_end, scores.argmax(axis=1)]))
        best_scores = np.full(len(coverage), -np.inf)
        best_scores[ends] = end_scores
        best_scores = np.maximum.accumulate(best_scores)
    spans = [(len(coverage), 0)]
    for ends, end_scores, starts in reversed(backpointers):
        index = end_scores[ends <= spans[-1][0]].argmax()
        spans.append((starts[index], ends[index]))
    return np.array(spans)[:0:-1] * step_seconds


def build_phone_segmentation(
    silence_id: int,
    pronunciations: Sequence[Sequence[int]],
    word_boundaries: Sequence[np.ndarray] | np.ndarray,
    duration: float,
) -> PhoneSegmentation:
    """Give the gaps between words to silence, or to the next word if `silence_id` is 0. Times are in seconds.

    Each of `word_boundaries` is a word's start and end, which its phones divide equally, or all its phones' boundaries.
    """
    margin = min(MIN_EDGE_SILENCE_SECONDS, duration / 4)  # so that silence is trained even on tightly cut speech
    phones: list[int] = []
    boundaries = [0.0]
    for pronunciation, times in zip(pronunciations, word_boundaries, strict=True):
        times = np.clip(times, margin, duration - margin)
        if silence_id and times[0] - boundaries[-1] > 1e-6:
            phones.append(silence_id)
            boundaries.append(times[0])
        phones += pronunciation
        positions = np.linspace(0, len(times) - 1, len(pronunciation) + 1)[1:]
        boundaries += np.interp(positions, np.arange(len(times)), times).tolist()
    if silence_id:
        phones.append(silence_id)
        boundaries.append(duration)
    return PhoneSegmentation(phones, np.r_[boundaries[:-1], duration] / duration)
