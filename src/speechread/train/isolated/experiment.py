"""Scoring each fold's tokens in each condition, fitting its stream weights, and classifying its test tokens."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speechread.decode.fusion_strategies import HypothesisScores, LateFusion, build_stream_weight_pairs
from speechread.errors import InputError
from speechread.features.front_end import FrontEnd
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import MODE_STREAMS, DecodingConfig, StreamMode, System
from speechread.parallel.executor import Executor, report_progress
from speechread.search.isolated_words import (
    build_isolated_word_graph,
    build_isolated_word_settings,
    build_whole_word_lang,
    expand_vocabulary,
)
from speechread.train.isolated.corpus import WordCorpus, read_word_models
from speechread.train.isolated.folds import FINAL_MODEL_NAME, Trial, collect_token_indices
from speechread.train.isolated.stream_weights import (
    LabelledWordScores,
    WordWeightSettings,
    find_min_error_weight,
    fit_softmax_temperature,
)
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_search import WordSearch

SCORING_BATCH_SIZE = 500  # tokens
Trials = tuple[Trial, ...]


class FoldWeights(NamedTuple):
    """The stream weights of one fold in one condition."""

    audio_weight: float
    min_error_weight: float
    word_weights: np.ndarray  # [2, words]
    surfaces: np.ndarray

    @staticmethod
    def from_scores(scores: LabelledWordScores) -> FoldWeights:
        surfaces = scores.compute_surfaces()
        return FoldWeights(scores.global_weight, find_min_error_weight(surfaces), scores.fit_word_weights(), surfaces)


class ConditionResult(NamedTuple):
    """One system in one condition, over the test tokens of all folds."""

    predictions: np.ndarray  # indices of words, or -1 for a token without features
    info: dict[str, Any] | None = None


@dataclass
class IsolatedWordExperiment:
    corpus: WordCorpus
    model_directories: Mapping[StreamName, Path]
    audio_tokens: Mapping[str, Tokens | None]  # by condition
    settings: WordWeightSettings
    executor: Executor
    _trial_scores: dict[Trial, dict[str, HypothesisScores]] = field(default_factory=dict)  # by trial and condition

    def __post_init__(self) -> None:
        self.conditions = list(self.audio_tokens)
        self._video_tokens = self.corpus.get_tokens("video")
        self.test_trials = tuple(fold.test_trial for fold in self.corpus.plan.folds)
        self._labels = np.searchsorted(self.corpus.vocabulary, self.corpus.references)
        self._score_trials(self.test_trials)

    def evaluate_single_stream(self, stream: StreamName, condition: str) -> ConditionResult:
        scores, _ = self._collect_scores(self.test_trials, [condition])
        column = STREAM_NAMES.index(stream)
        return ConditionResult(np.where(scores.has_stream[:, column], scores.scores[:, column].argmax(axis=1), -1))

    def evaluate_fixed_weights(self) -> dict[tuple[str, str], ConditionResult]:
        """Evaluate the systems "global" and "word" in each condition, with weights that are fitted in it."""
        fold_trials, weights_from = self._select_tuning_trials(self.settings.weights_from)
        keys = list(product(dict.fromkeys(fold_trials), self.conditions))
        jobs = (self._collect_tuning_scores(trials, [condition]) for trials, condition in keys)
        fitted = dict(zip(keys, self.executor.map(FoldWeights.from_scores, jobs, holds_gil=True), strict=True))
        labels = self._labels[collect_token_indices(self.test_trials)]
        results = {}
        for condition in self.conditions:
            folds = [fitted[trials, condition] for trials in fold_trials]
            mean = FoldWeights._make(np.mean(values, axis=0) for values in zip(*folds, strict=True))
            exhaustive_weights = [build_stream_weight_pairs(fold.min_error_weight) for fold in folds]
            info = {
                "weights_from": weights_from,
                "loss": "equation 18" if self.settings.global_slope else "rescaled",
                "audio_weight": round(mean.audio_weight, 4),
                "exhaustive_weight": round(mean.min_error_weight, 4),
                "exhaustive_wer": round(100 * np.mean(self._predict_words(condition, exhaustive_weights) != labels), 2),
                "loss_surface": mean.surfaces[0].round(5),
                "error_surface": mean.surfaces[1].round(5),
            }
            global_weights = [build_stream_weight_pairs(fold.audio_weight) for fold in folds]
            results["global", condition] = ConditionResult(self._predict_words(condition, global_weights), info)
            pairs = dict(zip(self.corpus.vocabulary, mean.word_weights.T.round(5), strict=True))
            predictions = self._predict_words(condition, [fold.word_weights for fold in folds])
            results["word", condition] = ConditionResult(predictions, {"weights_from": weights_from, "weights": pairs})
        return results

    def evaluate_automatic_weights(self) -> dict[tuple[str, str], ConditionResult]:
        """Evaluate the system "auto", which is fitted to all conditions together and has no input of the condition."""
        fold_trials, weights_from = self._select_tuning_trials("held-out")
        keys = list(dict.fromkeys(fold_trials))
        jobs = (self._collect_tuning_scores(trials, self.conditions) for trials in keys)
        fitted = self.executor.map(LabelledWordScores.fit_reliability_weights, jobs, holds_gil=True)
        fusions = {key: LateFusion(reliability_weights=weights) for key, weights in zip(keys, fitted, strict=True)}
        results = {}
        for condition in self.conditions:
            weights = [
                fusions[trials].compute_stream_weights(self._trial_scores[test_trial][condition])
                for test_trial, trials in zip(self.test_trials, fold_trials, strict=True)
            ]
            info = {"weights_from": weights_from, "audio_weight": round(np.concatenate(weights)[:, 0].mean(), 4)}
            results["auto", condition] = ConditionResult(self._predict_words(condition, weights), info)
        return results

    def build_final_system(self) -> System:
        """Join the final models of the streams, with automatic stream weights and calibrated word posteriors."""
        systems = {stream: read_word_models(directory) for stream, directory in self.model_directories.items()}
        front_ends = {stream: system.front_ends[stream] for stream, system in systems.items()}
        stream, front_end = next(iter(front_ends.items()))
        tokens = self._video_tokens if stream == "video" else self.corpus.get_tokens(stream)
        tokens = tokens[self.corpus.find_tokens(tokens, self.corpus.plan.training_indices[FINAL_MODEL_NAME])]
        lengths = [len(token.frames) for token in tokens.compute_features(FrontEnd(front_end.source))]
        min_duration, max_duration = np.quantile(lengths, [0.01, 0.99]) * front_end.frame_shift
        words = self.corpus.vocabulary
        ams = tuple(expand_vocabulary(system.am, system.lang.words[1:], words) for system in systems.values())
        lang = build_whole_word_lang(words)
        graph = build_isolated_word_graph(lang)
        configs = self._fit_decoding_configs()
        return System(lang, front_ends, ams, graph, configs, (min_duration, max_duration), isolated_words=True)

    def _fit_decoding_configs(self) -> dict[StreamMode, DecodingConfig]:
        trials = self.corpus.plan.final_held_out_trials or (self.corpus.plan.get_training_trial(FINAL_MODEL_NAME),)
        self._score_trials(trials)
        weights = None
        if len(self.model_directories) == 2:
            weights = self._collect_tuning_scores(trials, self.conditions).fit_reliability_weights()
        fusion = LateFusion(list_length=len(self.corpus.vocabulary), reliability_weights=weights)
        scores, labels = self._collect_scores(trials, self.conditions)
        fused_scores = scores.combine_streams(fusion.compute_stream_weights(scores))
        by_mode = {"audio": scores.scores[:, 0], "video": scores.scores[:, 1], "av": fused_scores}
        return {
            mode: DecodingConfig(build_isolated_word_settings(fit_softmax_temperature(by_mode[mode], labels)), fusion)
            for mode, streams in MODE_STREAMS.items()
            if set(streams) <= set(self.model_directories)
        }

    def _select_tuning_trials(self, weights_from: str) -> tuple[list[Trials], str]:
        """Return the scored trials that each fold's weights are fitted to, and whether they are held out, in words."""
        fold_trials = []
        sources = set()
        for test_trial, held_out_trials in self.corpus.plan.folds:
            source = weights_from if held_out_trials else "training"
            training_trial = self.corpus.plan.get_training_trial(test_trial.model_name)
            fold_trials.append(held_out_trials if source == "held-out" else (training_trial,))
            sources.add(source)
        self._score_trials(chain.from_iterable(fold_trials))
        return fold_trials, " and ".join(sorted(sources))

    def _predict_words(self, condition: str, fold_weights: Sequence[np.ndarray]) -> np.ndarray:
        predictions = []
        for trial, weights in zip(self.test_trials, fold_weights, strict=True):
            scores = self._trial_scores[trial][condition]
            best_words = scores.combine_streams(weights).argmax(axis=1)
            predictions.append(np.where(scores.has_stream.any(axis=1), best_words, -1))
        return np.concatenate(predictions)

    def _collect_scores(self, trials: Trials, conditions: Sequence[str]) -> tuple[HypothesisScores, np.ndarray]:
        """Return the scores and labels of the tokens of `trials`, in one condition after another."""
        scores = [self._trial_scores[trial][condition] for condition in conditions for trial in trials]
        labels = np.tile(self._labels[collect_token_indices(trials)], len(conditions))
        return HypothesisScores.concatenate(scores), labels

    def _collect_tuning_scores(self, trials: Trials, conditions: Sequence[str]) -> LabelledWordScores:
        scores, labels = self._collect_scores(trials, conditions)
        has_both = scores.has_stream.all(axis=1)
        if not has_both.any():
            raise InputError(f"{self.corpus.data_directory}: no training token has both streams to fit weights to")
        selected_scores = HypothesisScores(*(array[has_both] for array in scores))
        return LabelledWordScores(selected_scores, labels[has_both], self.settings)

    def _score_trials(self, trials: Iterable[Trial]) -> None:
        pending = [trial for trial in dict.fromkeys(trials) if trial not in self._trial_scores]
        tokens = self.audio_tokens, self._video_tokens
        score_trial = partial(_score_trial, self.model_directories, self.corpus.vocabulary, *tokens)
        results = report_progress(self.executor.map(score_trial, pending, holds_gil=True), len(pending), "word scores")
        self._trial_scores.update(zip(pending, results, strict=True))


def _score_trial(
    model_directories: Mapping[StreamName, Path],
    vocabulary: Sequence[str],
    audio_tokens: Mapping[str, Tokens | None],
    video_tokens: Tokens,
    trial: Trial,
) -> dict[str, HypothesisScores]:
    """Return the scores of `trial` in each condition of `audio_tokens`. The video is scored once for all of them."""
    systems = {stream: read_word_models(directory, trial.model_name) for stream, directory in model_directories.items()}

    def add_stream_scores(result: HypothesisScores, stream: StreamName, tokens: Tokens | None) -> HypothesisScores:
        if not (tokens and (system := systems.get(stream))):
            return result
        tokens = tokens[np.isin(tokens.indices, trial.token_indices)]
        for start in range(0, len(tokens), SCORING_BATCH_SIZE):
            batch = tokens[start : start + SCORING_BATCH_SIZE]
            features = batch.compute_features(system.front_ends[stream])
            scores = np.full((len(batch), len(vocabulary)), -np.inf)
            is_trained = np.isin(vocabulary, system.lang.words[1:])
            scores[:, is_trained] = WordSearch.from_tokens(system, features).compute_scores()
            rows = np.searchsorted(trial.token_indices, batch.indices).tolist()
            result.set_stream_scores(STREAM_NAMES.index(stream), rows, scores, features)
        result.scores[~result.has_stream] = 0  # a token whose frames are all missing has only transition scores
        return result

    video_scores = HypothesisScores.create_zeros(len(trial.token_indices), len(vocabulary))
    add_stream_scores(video_scores, "video", video_tokens)
    return {
        condition: add_stream_scores(deepcopy(video_scores), "audio", tokens)
        for condition, tokens in audio_tokens.items()
    }
