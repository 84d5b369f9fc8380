"""The MCE paper's stream weights for late integration, fitted to word scores."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal

import numpy as np

from speechread.decode.fusion_strategies import HypothesisScores, build_stream_weight_pairs
from speechread.model.fusion import sigmoid
from speechread.settings import setting
from speechread.train.gpd import GpdSchedule, MceLoss, NBestLists, StreamWeightFitter

EXHAUSTIVE_WEIGHT_GRID = np.linspace(0, 1, 201)  # the audio weights of the exhaustive search
# The slopes and steps that are scaled from the data. A slope is relative to the median margin.
GLOBAL_SLOPE = 6.0
GLOBAL_STEP = 0.3
WORD_SLOPE = 3.0
WORD_STEP = 0.02
RELIABILITY_STEP = 0.1


@dataclass(frozen=True)
class WordWeightSettings:
    weights_from: Literal["held-out", "training"] = setting(
        "held-out", "The tokens to fit stream weights to. Training tokens overrate a stream that overfits them."
    )
    global_epochs: int = setting(100, "Epochs of GPD for the globally tied weight.", minimum=1)
    global_slope: float = setting(0.0, "Sigmoid slope for the global weight; 0 scales it from the data.", minimum=0)
    global_step: float = setting(0.0, "Initial step size for the global weight; 0 scales it from the data.", minimum=0)
    word_epochs: int = setting(50, "Epochs of GPD for the per-word weights.", minimum=1)
    word_slope: float = setting(0.0, "Sigmoid slope for the per-word weights; 0 scales it from the data.", minimum=0)
    word_step: float = setting(0.0, "Initial step size for per-word weights; 0 scales it from the data.", minimum=0)


@dataclass(frozen=True)
class LabelledWordScores:
    """The word scores of tokens that have both streams, and the stream weights that are fitted to them."""

    word_scores: HypothesisScores
    labels: np.ndarray  # [tokens]: the index of the reference word
    settings: WordWeightSettings

    @cached_property
    def global_weight(self) -> float:
        """The audio weight after GPD from 0.5. If the step is scaled from the data, the descent is on its logit."""
        epochs = self.settings.global_epochs
        if step := self.settings.global_step:
            slope = self.settings.global_slope or GLOBAL_SLOPE / self._stream_scales.mean()
            fitter = self._create_global_fitter(np.ones(2))
            return float(_run_plain_gpd(fitter, np.array([0.5]), slope, step, epochs, bounds=(0, 1))[0])
        fitter = self._create_global_fitter(self._stream_scales)
        schedule = GpdSchedule(GLOBAL_STEP, epochs)
        logit = fitter.fit(np.array([self._logit_offset]), np.ones((1, 1)), self._global_slope, schedule)
        return float(sigmoid(logit - self._logit_offset)[0])

    def compute_surfaces(self) -> np.ndarray:
        """Return the empirical loss and the error rate [2, EXHAUSTIVE_WEIGHT_GRID], as in the paper's figure 4."""
        scores = self.word_scores.scores
        leads = scores - np.take_along_axis(scores, self.labels[:, None, None], axis=2)  # over the reference word
        is_competitor = self.labels[:, None] != np.arange(scores.shape[2])
        leads = leads.transpose(1, 0, 2)[:, is_competitor].reshape(2, len(scores), -1).transpose(2, 0, 1).copy()
        pairs = build_stream_weight_pairs(EXHAUSTIVE_WEIGHT_GRID)[..., 0]
        pairs /= pairs @ self._stream_scales[:, None]
        measures = reduce(np.maximum, (pairs @ competitor_leads for competitor_leads in leads))  # [weights, tokens]
        return np.array([sigmoid(self._global_slope * measures).mean(axis=1), (measures >= 0).mean(axis=1)])

    def fit_word_weights(self) -> np.ndarray:
        """Return an unconstrained pair of weights for each word [2, words], starting from the global weights.

        Log-likelihoods are far larger than their differences, so a small change of one word's weight changes its
        rank. If the step is scaled from the data, the learning matrix U of equation 19 compensates for that: a unit
        step in either stream moves a word's score by about the median margin.
        """
        from scipy import sparse

        scores = self.word_scores.scores
        word_count = scores.shape[2]
        initial_weights = build_stream_weight_pairs(self.global_weight)
        totals = self._combine_streams(initial_weights)
        margin = self._nbest_lists.compute_median_margin(totals)
        step_unit = 1.0 if self.settings.word_step else margin / np.sqrt(np.square(scores).mean(axis=(0, 2)))[:, None]
        tokens, streams, words = np.indices(scores.shape).reshape(3, -1)
        coordinates = tokens * word_count + words, streams * word_count + words
        jacobian = sparse.csr_array(((step_unit * scores).ravel(), coordinates))
        fitter = StreamWeightFitter(self._nbest_lists, totals, jacobian)
        slope = self.settings.word_slope or WORD_SLOPE / margin
        deltas = np.zeros(2 * word_count)
        if self.settings.word_step:
            deltas = _run_plain_gpd(fitter, deltas, slope, self.settings.word_step, self.settings.word_epochs)
        else:
            deltas = fitter.fit(deltas, None, slope, GpdSchedule(WORD_STEP, self.settings.word_epochs))
        return initial_weights + step_unit * deltas.reshape(2, word_count)

    def fit_reliability_weights(self) -> np.ndarray:
        """Return the linear map [features] from a token's reliability features to the logit of its audio weight."""
        from scipy import sparse

        if self.settings != WordWeightSettings():  # the settings apply only to the paper's weights
            return replace(self, settings=WordWeightSettings()).fit_reliability_weights()
        audio_weight = np.clip(self.global_weight, 0.01, 0.99)
        logit = np.log(audio_weight / (1 - audio_weight)) + self._logit_offset
        features = self.word_scores.get_reliability_features()
        schedule = GpdSchedule(RELIABILITY_STEP, self.settings.global_epochs)
        fitter = self._create_global_fitter(self._stream_scales)
        hypotheses = np.arange(len(fitter.base_scores))
        tokens = hypotheses // self.word_scores.scores.shape[2]  # each has its own weight
        fitter = replace(fitter, design_matrix=sparse.csr_array((fitter.design_matrix[:, 0], (hypotheses, tokens))))
        weights = fitter.fit_policy(logit, features, self._global_slope, schedule)
        return weights - self._logit_offset * np.eye(len(weights))[0]

    def _create_global_fitter(self, scales: np.ndarray) -> StreamWeightFitter:
        """Return a fitter of one audio weight, on each stream's scores divided by its entry in `scales` [2]."""
        audio_scores, video_scores = (self.word_scores.scores / scales[:, None]).transpose(1, 0, 2).reshape(2, -1)
        return StreamWeightFitter(self._nbest_lists, video_scores, (audio_scores - video_scores)[:, None])

    @property
    def _global_slope(self) -> float:
        return self.settings.global_slope or GLOBAL_SLOPE

    @cached_property
    def _stream_scales(self) -> np.ndarray:
        """Each stream's median margin. The loss divides the scores by the weighted mean of these, since otherwise it
        would favour the stream with the larger scores. An explicit global_slope applies to unscaled scores."""
        if self.settings.global_slope:
            return np.ones(2)
        totals = (self._combine_streams(build_stream_weight_pairs(audio_weight)) for audio_weight in (1, 0))
        return np.array(list(map(self._nbest_lists.compute_median_margin, totals)))

    @property
    def _logit_offset(self) -> float:
        """From the logit of a weight to that of the equivalent weight on the scaled scores."""
        return float(np.log(self._stream_scales[0] / self._stream_scales[1]))

    @cached_property
    def _nbest_lists(self) -> NBestLists:
        return NBestLists.from_errors(self.labels[:, None] != np.arange(self.word_scores.scores.shape[2]))

    def _combine_streams(self, weights: np.ndarray) -> np.ndarray:
        return (self.word_scores.scores * weights).sum(axis=1).ravel()


def _run_plain_gpd(
    fitter: StreamWeightFitter,
    weights: np.ndarray,
    slope: float,
    initial_step: float,
    epochs: int,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> np.ndarray:
    """Apply equation 19 to the weights themselves, with U the identity and a linearly decreasing step."""
    for step in np.linspace(initial_step, 0, epochs, endpoint=False):
        scores, backpropagate = fitter.compute_scores(weights, None)
        _, score_gradients = fitter.nbest_lists.compute_loss(scores, MceLoss(slope))
        weights = np.clip(weights - step * backpropagate(score_gradients), *bounds)
    return weights


def find_min_error_weight(surfaces: np.ndarray) -> float:
    """Return the audio weight with the lowest error rate in `surfaces`; of several, the middle one."""
    best_weights = EXHAUSTIVE_WEIGHT_GRID[surfaces[1] == surfaces[1].min()]
    return float(best_weights[len(best_weights) // 2])


def fit_softmax_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the softmax temperature of held-out `scores` [tokens, words] with the least cross-entropy to `labels`."""
    logits = scores - scores.max(axis=1, keepdims=True)
    temperatures = (-np.median(logits[logits < 0]) if logits.any() else 1) * np.geomspace(1e-2, 10, 40)
    reference_logits = logits[np.arange(len(labels)), labels]

    def compute_cross_entropy(temperature: float) -> float:
        return np.sum(np.log(np.exp(logits / temperature).sum(axis=1)) - reference_logits / temperature)

    return float(min(temperatures, key=compute_cross_entropy))
