"""Calibrating a tuned system's word confidences on held-out data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import chain, cycle
from typing import NamedTuple

import kaldialign
import numpy as np

from speechread.data.examples import Example
from speechread.data.mismatch import reverse_frames, shuffle_segments, simulate_speaker_mismatch
from speechread.decode.confidence import AlignmentScorer, AlignmentScores, Hypothesis
from speechread.decode.decoder import Decoder, StreamSearches
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.lang.lang import normalize_word
from speechread.model.calibration import CONFIDENCE_FEATURES, Calibration
from speechread.model.fusion import sigmoid
from speechread.model.system import MODE_STREAMS, StreamMode, System
from speechread.parallel.executor import Executor, map_shards
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchSettings
from speechread.search.search_graph import SearchGraph, has_large_vocabulary
from speechread.search.unit_graph import build_transcript_unit_graph

SECONDS_PER_PERTURBATION = 100  # total duration of the copies of each type
SHARD_SIZE = 50  # copies
SPEAKER_STRENGTH_RANGE = (0.3, 1.2)
SCRAMBLED_STRENGTH_RANGE = (0.0, 0.7)
SCRAMBLED_WEIGHT = 2.0  # a confident word in out-of-grammar speech is the worst error
SUBSTITUTION_RATES = (0.0, 0.0, 0.2, 1.0)  # of a transcript's words, to calibrate `align`
# [CONFIDENCE_FEATURES]: the strength of the prior in words. It is weak where the weight varies most between models.
PRIOR_WORD_COUNTS = np.array([0, 100, 100, 10, 100, 100])
CONFIDENCE_BINS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)


class Perturbation(Enum):
    NONE = auto()  # an utterance of the first condition
    NOISE = auto()  # an utterance of any other condition
    SPEAKER = auto()  # simulates an unseen speaker
    SCRAMBLED = auto()  # simulates out-of-grammar speech


class PerturbedExample(NamedTuple):
    example: Example
    perturbation: Perturbation
    substitute_words: Sequence[str]  # another utterance's transcript
    seed: int


class LabelledWords(NamedTuple):
    """Training data for the confidence model, with one row per word."""

    confidence_features: np.ndarray = np.zeros((0, len(CONFIDENCE_FEATURES)))
    is_correct: np.ndarray = np.zeros(0, bool)
    is_scrambled: np.ndarray = np.zeros(0, bool)

    @staticmethod
    def from_hypothesis(features: np.ndarray, words: Sequence[str], reference: Sequence[str] | None) -> LabelledWords:
        """Label `words` by aligning them with `reference`, which is None for scrambled speech."""
        pairs = kaldialign.align(list(map(normalize_word, reference or ())), list(map(normalize_word, words)), " ")
        is_correct = np.array([expected == actual for expected, actual in pairs if actual != " "], bool)
        return LabelledWords(features, is_correct, np.full(len(features), reference is None))

    @staticmethod
    def concatenate(batches: Sequence[LabelledWords]) -> LabelledWords:
        return LabelledWords(*map(np.concatenate, zip(LabelledWords(), *batches, strict=True)))

    def fit_logistic_weights(self, prior: np.ndarray) -> np.ndarray:
        """Logistic regression with a Gaussian prior of mean `prior`, so that a small set changes little."""
        from scipy.optimize import minimize

        if not len(self.confidence_features):
            return prior
        word_weights = np.where(self.is_scrambled, SCRAMBLED_WEIGHT, 1.0)
        precisions = PRIOR_WORD_COUNTS * self.confidence_features.var(axis=0) + 0.1

        def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = self.confidence_features @ weights
            cross_entropy = word_weights @ (np.logaddexp(0, logits) - self.is_correct * logits)
            gradient = word_weights * (sigmoid(logits) - self.is_correct) @ self.confidence_features
            prior_gradient = precisions * (weights - prior)
            return cross_entropy + prior_gradient @ (weights - prior) / 2, gradient + prior_gradient

        return minimize(compute_loss, prior, jac=True).x.round(4)

    def compute_reliability_bins(self, weights: np.ndarray) -> Iterator[tuple[float, int, float, float]]:
        """Yield each non-empty confidence bin's lower edge, word count, mean confidence and accuracy."""
        confidences = sigmoid(self.confidence_features @ weights)
        bins = np.digitize(confidences, CONFIDENCE_BINS) - 1
        for index in np.unique(bins):
            in_bin = bins == index
            yield CONFIDENCE_BINS[index], int(in_bin.sum()), confidences[in_bin].mean(), self.is_correct[in_bin].mean()


def calibrate_confidences(
    system: System, conditions: Sequence[Sequence[Example]], executor: Executor
) -> tuple[dict[StreamMode, Calibration], list[str]]:
    """Return a calibration for each tuned mode of `system`, and the lines of a TSV reliability table.

    `conditions` holds each condition's held-out examples. The calibrations are fitted on perturbed copies of them.
    """
    calibrations = {}
    lines = ["streams\tbin\twords\tconfidence\tright"]
    for mode in system.decoding_configs:
        decoder = Decoder(system, mode)
        copies = list(_sample_copies(decoder, conditions))
        label_shard = partial(_label_shard, decoder)
        pairs = list(map_shards(executor, label_shard, copies, SHARD_SIZE, "calibrating", decoder.has_small_graph))
        recognized = LabelledWords.concatenate([words for words, _ in pairs])
        aligned = LabelledWords.concatenate([words for _, words in pairs])
        prior = replace(system, calibrations={}).get_calibration(mode)
        weights = recognized.fit_logistic_weights(prior.recognition_weights)
        calibrations[mode] = Calibration(weights, aligned.fit_logistic_weights(prior.alignment_weights))
        rows = recognized.compute_reliability_bins(weights)
        lines += ["{}\t{}\t{}\t{:.3f}\t{:.3f}".format(mode, *row) for row in rows]
    return calibrations, lines


def _sample_copies(decoder: Decoder, conditions: Sequence[Sequence[Example]]) -> Iterator[PerturbedExample]:
    rng = np.random.default_rng(0)
    streams = set(MODE_STREAMS[decoder.mode])
    usable = [
        [example for example in examples if example.words and streams <= example.feature_entries.keys()]
        for examples in conditions
    ]
    originals, *noisy_conditions = list(filter(None, usable)) or [[]]
    noisy = list(chain.from_iterable(noisy_conditions)) or originals
    perturbations = list(Perturbation)
    if has_large_vocabulary(decoder.search_graphs[0].graph):
        perturbations.remove(Perturbation.SCRAMBLED)  # a segment of scrambled speech may match a real word
    total_seconds = 0.0
    for index in rng.permutation(len(originals)):
        for perturbation in perturbations:
            is_speaker = perturbation is Perturbation.SPEAKER
            is_noisy = perturbation is Perturbation.NOISE or (is_speaker and rng.random() < 0.5)
            example = noisy[rng.integers(len(noisy))] if is_noisy else originals[index]
            substitute_words = originals[rng.integers(len(originals))].words
            yield PerturbedExample(example, perturbation, substitute_words, int(rng.integers(1 << 31)))
        stream, features = next(iter(decoder.read_features(originals[index]).items()))
        total_seconds += len(features.frames) * decoder.system.front_ends[stream].source.frame_shift
        if total_seconds >= SECONDS_PER_PERTURBATION:
            return


def _perturb_features(
    system: System, raw: dict[StreamName, Features], perturbation: Perturbation, rng: np.random.Generator
) -> dict[StreamName, Features]:
    if perturbation is Perturbation.SPEAKER:
        speaker_dependent = {stream: raw[stream] for stream in raw if stream == "video" or not system.has_encoder}
        return raw | simulate_speaker_mismatch(speaker_dependent, rng.uniform(*SPEAKER_STRENGTH_RANGE), rng)
    if perturbation is Perturbation.SCRAMBLED:
        frame_shifts = {stream: front_end.source.frame_shift for stream, front_end in system.front_ends.items()}
        scrambled = reverse_frames(raw) if rng.random() < 0.5 else shuffle_segments(raw, frame_shifts, rng)
        return simulate_speaker_mismatch(scrambled, rng.uniform(*SCRAMBLED_STRENGTH_RANGE), rng)
    return raw


def _label_shard(decoder: Decoder, copies: Sequence[PerturbedExample]) -> list[tuple[LabelledWords, LabelledWords]]:
    searches = decoder.create_searches()
    scorer = AlignmentScorer(decoder.system)
    return [_label_copy(decoder, searches, scorer, copy) for copy in copies]


def _label_copy(
    decoder: Decoder, searches: StreamSearches, scorer: AlignmentScorer, copy: PerturbedExample
) -> tuple[LabelledWords, LabelledWords]:
    """Label the words recognised in `copy`, and those of a force-aligned transcript with random substitutions."""
    system = decoder.system
    rng = np.random.default_rng(copy.seed)
    raw = _perturb_features(system, decoder.read_features(copy.example), copy.perturbation, rng)
    reference = None if copy.perturbation is Perturbation.SCRAMBLED else copy.example.words

    utterance = decoder.score_raw_features(raw, searches, decoder.estimate_speaker_stats([raw], searches))
    if not (hypothesis := Hypothesis.from_utterance(decoder, utterance)):
        return LabelledWords(), LabelledWords()
    scores = system.combine_scores(utterance)
    alignment = Alignment.from_path(hypothesis.path, utterance.search.hclg.graph, system.am.topology)
    alignment_scores = scorer.score_alignment(scores, alignment)
    features = scorer.compute_confidence_features(alignment_scores, hypothesis.posteriors)
    recognized = LabelledWords.from_hypothesis(features, decoder.get_words(hypothesis.path), reference)
    if reference is None:
        return recognized, LabelledWords()

    substitution_rate = rng.choice(SUBSTITUTION_RATES)
    word_pairs = zip(reference, cycle(copy.substitute_words))
    words = [substitute if rng.random() < substitution_rate else word for word, substitute in word_pairs]
    if not system.lang.oov_id and system.lang.find_oov_words(words):
        return recognized, LabelledWords()
    graph = build_transcript_unit_graph(system.lang, [words])
    path = BeamSearch(SearchGraph.build(system.am, graph)).find_best_path(scores, SearchSettings(lm_weight=1))
    if not path or not path.reached_final:
        return recognized, LabelledWords()
    alignment = Alignment.from_path(path, graph, system.am.topology)
    forced = AlignmentScores(alignment, scorer.gather_log_likelihoods(scores, alignment), alignment_scores.phone_loop)
    return recognized, LabelledWords.from_hypothesis(scorer.compute_confidence_features(forced), words, reference)
