"""Fitting the thresholds with which a finished model handles faulty recordings, on held-out data without faults."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from speechread.data.examples import Example
from speechread.decode.av_sync import MIN_AV_OFFSET, MIN_COMPARED_SECONDS, AvSyncStats, measure_av_sync
from speechread.decode.decoder import Decoder
from speechread.decode.first_pass import FirstPass, Phrase
from speechread.model.system import System, get_stream_mode
from speechread.model.thresholds import ACCEPT_ANY_AGREEMENT, Thresholds
from speechread.parallel.executor import Executor, map_shards

SAMPLE_SIZE = 100
SHARD_SIZE = 50
OUTLIER_FRACTION = 0.02  # of the held-out utterances, which may really be faulty
AGREEMENT_THRESHOLD_LIMIT = 0.43  # a dub seldom reaches this, and matched video in unseen noise seldom has less
AGREEMENT_MARGIN = 0.05
BREAK_COSTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)


def fit_thresholds(system: System, conditions: Sequence[Sequence[Example]], executor: Executor) -> Thresholds:
    """Return thresholds at which nearly all held-out examples of `conditions` count as matched and complete."""
    # With early fusion a mismatch changes no word, only the confidences, so false alarms in noise cost little.
    examples = list(conditions[0] if system.has_early_fusion else chain.from_iterable(conditions))
    sample = examples[:: len(examples) // SAMPLE_SIZE + 1]
    decoder = Decoder(replace(system, thresholds=Thresholds()), get_stream_mode(system.front_ends))
    thresholds = Thresholds()
    if len(system.front_ends) == 2:
        all_stats = map_shards(executor, partial(_measure_sync, decoder), sample, SHARD_SIZE, "comparing streams", True)
        thresholds = _fit_sync_thresholds(
            [stats for stats in all_stats if stats and stats.seconds >= MIN_COMPARED_SECONDS]
        )
    if not FirstPass(decoder).has_break_arcs:
        return thresholds
    decoder = replace(decoder, system=replace(system, thresholds=thresholds))
    rows = map_shards(executor, partial(_measure_sentences, decoder), sample, SHARD_SIZE, "finding sentences", True)
    if not (measurements := list(filter(None, rows))):
        return thresholds
    break_costs, pauses = zip(*measurements, strict=True)
    return replace(
        thresholds,
        break_cost=float(np.quantile(break_costs, 1 - OUTLIER_FRACTION, method="higher")),
        max_pause=round(float(np.median(pauses)), 3),
    )


def _measure_sync(decoder: Decoder, examples: Sequence[Example]) -> list[AvSyncStats | None]:
    return [
        measure_av_sync(decoder.system.adapt_to_speaker(example.speaker_stats), decoder.read_features(example))
        for example in examples
    ]


def _fit_sync_thresholds(all_stats: Sequence[AvSyncStats]) -> Thresholds:
    """The weaker a model's video stream, the lower its threshold."""
    if not all_stats:
        return Thresholds(ACCEPT_ANY_AGREEMENT)
    agreements = [stats.compute_agreement(stats.find_offset(), MIN_AV_OFFSET) for stats in all_stats]
    min_agreement = float(np.quantile(agreements, OUTLIER_FRACTION, method="lower")) - AGREEMENT_MARGIN
    contrast = float(np.median([stats.video_contrast / stats.seconds for stats in all_stats]))
    return Thresholds(round(min(min_agreement, AGREEMENT_THRESHOLD_LIMIT), 3), round(contrast, 3))


def _measure_sentences(decoder: Decoder, examples: Sequence[Example]) -> list[tuple[float, float] | None]:
    """Return each example's least break cost that leaves it complete, and its longest pause in seconds."""
    first_pass = FirstPass(decoder)
    searches = decoder.create_searches()

    def measure_example(example: Example) -> tuple[float, float] | None:
        if not (raw_features := decoder.read_features(example)):
            return None
        utterance = decoder.score_raw_features(raw_features, searches, example.speaker_stats)
        utterance = first_pass.select_streams(raw_features, utterance, example.speaker_stats, detect_offset=True)
        for cost in BREAK_COSTS:
            if not (result := first_pass.find_sentences([Phrase(utterance)], min_break_cost=cost)):
                return None
            if all(sentence.is_complete for sentence in result[1]):
                pauses = [np.diff(sentence.word_spans.ravel())[1::2].max(initial=0) for sentence in result[1]]
                return cost, max(pauses, default=0) * decoder.system.frame_shift
        return None

    return list(map(measure_example, examples))
