"""Error rates with confidence intervals, paired comparisons, the chance baseline and the effective SNR gain."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from speechread.errors import InputError
from speechread.evaluate.bootstrap import compute_bootstrap_sums, compute_p_value, compute_wer_interval
from speechread.evaluate.decode_directory import (
    DecodeId,
    TranscriptPairs,
    WordSequence,
    deduplicate_decodes,
    read_transcript_pairs,
)
from speechread.evaluate.wer import ErrorCounts, count_errors

log = logging.getLogger(__name__)

CHANCE_SYSTEM = "chance"
POOLED_CONDITION = "pooled"
SIGNIFICANCE_LEVEL = 0.05


def build_chance_baseline(transcripts: TranscriptPairs) -> TranscriptPairs:
    """Give every utterance the best fixed hypothesis: the mode of each position, the modal sentence, or nothing."""
    references = transcripts.references
    sentences = Counter(references)
    length = median_low(map(len, references))
    position_counts = (Counter(words[index] for words in references if len(words) > index) for index in range(length))
    candidates = [tuple(counts.most_common(1)[0][0] for counts in position_counts), sentences.most_common(1)[0][0], ()]

    def count_total_errors(hypothesis: WordSequence) -> int:
        return sum(count * count_errors(sentence, hypothesis).errors for sentence, count in sentences.items())

    best_hypothesis = min(candidates, key=count_total_errors)
    return replace(transcripts, hypotheses=[best_hypothesis] * len(references), missing_count=0)


@dataclass(frozen=True)
class DecodeScore:
    """One system on one set in one condition."""

    transcripts: TranscriptPairs
    utterance_errors: np.ndarray  # int [utterances], word errors
    reference_lengths: np.ndarray  # int [utterances], words in the reference
    word_errors: ErrorCounts
    character_errors: ErrorCounts
    wer_low: float  # the 95% interval of the WER
    wer_high: float

    def format_lines(self) -> list[str]:
        """Return the three lines of Kaldi's compute-wer, then the character error rate and the interval."""
        wrong_count = np.count_nonzero(self.utterance_errors)
        total = len(self.utterance_errors)
        missing_count = self.transcripts.missing_count
        return [
            f"%WER {self.word_errors}" + (" [PARTIAL]" if missing_count else ""),
            f"%SER {100 * wrong_count / total:.2f} [ {wrong_count} / {total} ]",
            f"Scored {total} sentences, {missing_count} not present in hyp.",
            f"%CER {self.character_errors}",
            f"95% interval of WER [ {self.wer_low:.2f}, {self.wer_high:.2f} ]",
        ]


class PairedComparison(NamedTuple):
    """Two systems on the same utterances. `low` and `high` bound wer_a - wer_b, with 95% confidence."""

    condition: str
    system_a: str
    system_b: str
    wer_a: float
    wer_b: float
    low: float
    high: float
    p_value: float


class SetScores:
    """The scores of one set, by (system, condition). They share resamples, in which an utterance is drawn whole."""

    def __init__(self, decodes: Mapping[tuple[str, str], TranscriptPairs], utt2spk: Mapping[str, str] = {}) -> None:
        """With `utt2spk`, a speaker's utterances are drawn together."""
        utterances = sorted(set().union(*(decode.utterance_ids for decode in decodes.values())))
        sampling_units, rows = np.unique([utt2spk.get(key, key) for key in utterances], return_inverse=True)
        row_indexes = dict(zip(utterances, rows.tolist(), strict=True))
        counts = np.zeros((len(sampling_units), len(decodes), 2), np.int32)  # errors and words
        self._column_indexes = {key: column for column, key in enumerate(decodes)}
        score_fields = []
        for column, decode in enumerate(decodes.values()):
            edits = np.array(list(map(_count_edits, decode.references, decode.hypotheses, strict=True)))
            errors = edits[:, :3].sum(axis=1)
            lengths = edits[:, 3].copy()
            totals = edits.sum(axis=0).tolist()
            np.add.at(counts[:, column], [row_indexes[key] for key in decode.utterance_ids], np.c_[errors, lengths])
            score_fields.append((decode, errors, lengths, ErrorCounts(*totals[:4]), ErrorCounts(*totals[4:])))
        sums = compute_bootstrap_sums(counts.reshape(len(sampling_units), -1))
        self._sums = np.ascontiguousarray(sums.T).reshape(len(decodes), 2, -1)  # [decodes, 2, replicates]
        self.scores = {
            key: DecodeScore(*score_fields[column], *compute_wer_interval(*self._sums[column]))
            for key, column in self._column_indexes.items()
        }
        self.systems = list(dict.fromkeys(system for system, _ in decodes))
        self.recognizer_systems = [system for system in self.systems if system != CHANCE_SYSTEM]

    def get_distinct_decodes(self, system: str) -> list[TranscriptPairs]:
        decodes = [score.transcripts for key, score in self.scores.items() if key[0] == system]
        return deduplicate_decodes(system, decodes)

    def compare_all_systems(self) -> Iterator[PairedComparison]:
        for system_a, system_b in itertools.combinations(self.systems, 2):
            yield from self.compare_systems(system_a, system_b)

    def compare_systems(self, system_a: str, system_b: str) -> Iterator[PairedComparison]:
        """Compare two systems in each condition that both have, and then in all of those conditions pooled."""
        conditions = [condition for system, condition in self.scores if system == system_a]
        shared_conditions = [condition for condition in conditions if self._can_pair(system_a, system_b, condition)]
        for condition in shared_conditions:
            yield self._compare_conditions(system_a, system_b, condition, [condition])
        if len(shared_conditions) > 1:
            yield self._compare_conditions(system_a, system_b, POOLED_CONDITION, shared_conditions)

    def _can_pair(self, system_a: str, system_b: str, condition: str) -> bool:
        if (system_b, condition) not in self.scores:
            return False
        pairs_a, pairs_b = (self.scores[system, condition].transcripts for system in (system_a, system_b))
        if pairs_a.utterance_ids == pairs_b.utterance_ids and pairs_a.references == pairs_b.references:
            return True
        log.warning("%s and %s are not compared at %s, as their references differ", system_a, system_b, condition)
        return False

    def _compare_conditions(
        self, system_a: str, system_b: str, name: str, conditions: Sequence[str]
    ) -> PairedComparison:
        wer_a, (errors_a, word_counts) = self._pool_conditions(system_a, conditions)
        wer_b, (errors_b, _) = self._pool_conditions(system_b, conditions)
        low, high = compute_wer_interval(errors_a - errors_b, word_counts)
        return PairedComparison(name, system_a, system_b, wer_a, wer_b, low, high, compute_p_value(errors_a - errors_b))

    def _pool_conditions(self, system: str, conditions: Sequence[str]) -> tuple[float, np.ndarray]:
        """Return the WER over `conditions`, and the resampled errors and word counts [2, replicates]."""
        keys = [(system, condition) for condition in conditions]
        total = sum((self.scores[key].word_errors for key in keys), ErrorCounts())
        return total.wer, self._sums[[self._column_indexes[key] for key in keys]].sum(axis=0)


def score_sets(exp_directory: Path, names: Sequence[DecodeId]) -> Iterator[tuple[str, SetScores]]:
    """Score the decodes and the chance baseline, one set at a time. `names` are in the order of `find_decodes`."""
    for set_name in dict.fromkeys(name.set for name in names):
        set_decodes = (name for name in names if name.set == set_name)
        decodes = {(name.system, name.condition): name.load_transcripts(exp_directory) for name in set_decodes}
        baselines: dict[tuple[str, ...], TranscriptPairs] = {}  # conditions mostly share their utterances
        for (_, condition), decode in list(decodes.items()):
            if (utterances := tuple(decode.utterance_ids)) not in baselines:
                baselines[utterances] = build_chance_baseline(decode)
            decodes.setdefault((CHANCE_SYSTEM, condition), baselines[utterances])
        yield set_name, SetScores(decodes)


def score_transcript_files(reference_file: Path, hypothesis_file: Path, mode: str) -> DecodeScore:
    """Score two tables. A missing hypothesis counts as errors (`mode` "all"), is omitted ("present") or is an error."""
    transcripts = read_transcript_pairs(reference_file, hypothesis_file, only_present=mode == "present")
    if mode == "strict" and transcripts.missing_count:
        raise InputError(f"{hypothesis_file}: lacks {transcripts.missing_count} of the utterances of {reference_file}")
    return SetScores({("", ""): transcripts}).scores["", ""]


@lru_cache(maxsize=1 << 16)
def _count_edits(reference: WordSequence, hypothesis: WordSequence) -> tuple[int, ...]:
    """Return the fields of ErrorCounts for words, and then for characters. Spaces count as characters."""
    words = count_errors(reference, hypothesis)
    characters = count_errors(" ".join(reference), " ".join(hypothesis))
    return (*vars(words).values(), *vars(characters).values())


class SnrGain(NamedTuple):
    decibels: float
    bound: str = ""  # ">" or "<" if the curve ends before it reaches the target


def compute_effective_snr_gain(curve: Mapping[float, float], snr: float, target_wer: float) -> SnrGain:
    """Return how far below `snr` the piecewise linear `curve` of SNR -> WER first reaches `target_wer`.

    The gain is negative if the curve is worse at `snr`, which must be one of its points. Nothing is extrapolated.
    """
    is_better = curve[snr] <= target_wer
    previous_snr = snr
    for point in sorted((point for point in curve if (point < snr if is_better else point > snr)), reverse=is_better):
        if (curve[point] <= target_wer) != is_better:
            fraction = (target_wer - curve[previous_snr]) / (curve[point] - curve[previous_snr])
            return SnrGain(snr - (previous_snr + fraction * (point - previous_snr)))
        previous_snr = point
    return SnrGain(snr - previous_snr, ">" if is_better else "<")
