"""Checking word times, from a corpus or from an alignment, against voice activity."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from speechread.data.examples import Example
from speechread.data.shards import TRAINING_SHARD_SIZE
from speechread.errors import format_truncated_list
from speechread.features.front_end import FeatureSource
from speechread.features.vad import find_speech_runs
from speechread.io.datadir import StreamName
from speechread.parallel.executor import Executor, map_shards
from speechread.train.feature_activity import FeatureActivity, detect_feature_activity

log = logging.getLogger(__name__)

MIN_PAUSE_SECONDS = 0.3
RUN_MARGIN_SECONDS = 0.1  # the VAD misses weak sounds at the edges of a word
MAX_MEDIAN_DISAGREEMENT = 0.15  # of a corpus; breaths and noise give up to 0.1
MAX_UTTERANCE_DISAGREEMENT = 0.35
MIN_WORD_COUNT = 10  # to judge an utterance on its own, as the VAD can fail on a short one


class ActivityDisagreement(NamedTuple):
    words_in_pauses: float  # fraction of the words' time
    speech_without_words: float  # fraction of the speech that is in runs without any word
    word_count: int

    @property
    def total(self) -> float:
        return self.words_in_pauses + self.speech_without_words


def measure_disagreement(activity: FeatureActivity, word_spans: ArrayLike) -> ActivityDisagreement:
    """Compare `word_spans` [words, 2], in seconds, with `activity`. Time after its last frame counts as a pause."""
    spans = np.rint(np.reshape(word_spans, (-1, 2)) / activity.frame_shift).astype(int)
    is_word = np.zeros(len(activity.weights), bool)
    for start, end in spans:
        is_word[start:end] = True
    is_speech = np.zeros_like(is_word)
    margin = round(RUN_MARGIN_SECONDS / activity.frame_shift)
    missed_weight = 0.0
    for start, end in find_speech_runs(activity.probabilities, activity.frame_shift, MIN_PAUSE_SECONDS):
        is_speech[max(start - margin, 0) : end + margin] = True
        missed_weight += 0 if is_word[start:end].any() else activity.weights[start:end].sum()
    if not len(spans) or not is_speech.any():
        return ActivityDisagreement(0.0, 0.0, len(spans))
    words_in_speech = np.count_nonzero(is_word & is_speech) / max(np.diff(spans).sum(), 1)
    return ActivityDisagreement(1 - words_in_speech, missed_weight / max(activity.weights.sum(), 1), len(spans))


def select_disagreeing_ids(disagreements: Mapping[str, ActivityDisagreement]) -> list[str]:
    """Return the ids in `disagreements` whose times are wrong. The limits are absolute, so all of them may be."""
    totals = {key: disagreement.total for key, disagreement in disagreements.items()}
    if totals and np.median(list(totals.values())) > MAX_MEDIAN_DISAGREEMENT:
        return [key for key in totals if totals[key] > MAX_MEDIAN_DISAGREEMENT]
    long_ids = (key for key in totals if disagreements[key].word_count >= MIN_WORD_COUNT)
    return [key for key in long_ids if totals[key] > MAX_UTTERANCE_DISAGREEMENT]


def drop_disagreeing_word_times(
    examples: Sequence[Example], stream: StreamName, source: FeatureSource, executor: Executor
) -> list[Example]:
    """Return `examples` without those word times that disagree with the voice activity in `stream`, and warn."""
    if not (timed := [example for example in examples if example.word_times]):
        return list(examples)
    measure_shard = partial(_measure_word_times, stream, source)
    invalid_ids = select_disagreeing_ids(
        dict(map_shards(executor, measure_shard, timed, TRAINING_SHARD_SIZE, "checking"))
    )
    path = timed[0].data_directory / "utt2times"
    if invalid_ids:
        message = "%s: the word times of %d of %d utterances disagree with voice activity, and are not used: %s"
        log.warning(message, path, len(invalid_ids), len(timed), format_truncated_list(invalid_ids))
    log.info("%s: %d of %d utterances start from word times", path, len(timed) - len(invalid_ids), len(examples))
    invalid_set = set(invalid_ids)
    return [replace(example, word_times=()) if example.id in invalid_set else example for example in examples]


def _measure_word_times(
    stream: StreamName, source: FeatureSource, examples: Sequence[Example]
) -> list[tuple[str, ActivityDisagreement]]:
    disagreements = []
    for example in examples:
        activity = detect_feature_activity(example.feature_entries[stream].read(source.dims), source.frame_shift)
        disagreements.append((example.id, measure_disagreement(activity, example.word_times)))
    return disagreements
