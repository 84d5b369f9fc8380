"""The minimum classification error (MCE) loss, and batch generalised probabilistic descent (GPD) of stream weights.

Equation numbers are the MCE paper's. Equations 12 to 19 serve both late and state-level fusion.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from speechread.kernels import inlined, kernel, to_contiguous
from speechread.model.fusion import sigmoid

FEATURE_STD_OFFSET = 0.05  # added to a reliability feature's standard deviation before dividing by it


class MceLoss(NamedTuple):
    """A sigmoid of the best wrong hypothesis's lead over the best correct one: equations 6 to 8, and 15 to 17.

    The hypotheses with the fewest errors count as correct.
    """

    slope: float
    use_soft_max: bool = False  # take a soft maximum over the scaled scores of all the wrong hypotheses
    error_margin: float = 0.0  # added to a wrong hypothesis's scaled score for each additional error


@inlined
def compute_mce_loss(
    loss: MceLoss, scores: np.ndarray, errors: np.ndarray, gradient: np.ndarray
) -> tuple[float, float]:
    """Return one list's misclassification measure and loss, and write the loss's gradient by `scores` to `gradient`.

    `scores`, `errors` and `gradient` are [hypotheses].
    """
    correct = 0
    for i in range(len(scores)):
        if errors[i] < errors[correct] or (errors[i] == errors[correct] and scores[i] > scores[correct]):
            correct = i
    competitor = -1
    for i in range(len(scores)):
        if errors[i] > errors[correct] and (competitor < 0 or scores[i] > scores[competitor]):
            competitor = i
    odds = 0.0  # of all the wrong hypotheses to the best of them
    for i in range(len(scores)):
        gradient[i] = i == competitor
        if loss.use_soft_max and errors[i] > errors[correct]:
            margin = loss.error_margin * (errors[i] - errors[competitor])
            gradient[i] = math.exp(loss.slope * (scores[i] - scores[competitor]) + margin)
        odds += gradient[i]
    if competitor < 0:
        return -np.inf, 0.0
    measure = scores[competitor] - scores[correct]
    logit = loss.slope * measure + loss.error_margin * (errors[competitor] - errors[correct]) + math.log(odds)
    value = 0.5 + 0.5 * math.tanh(0.5 * logit)
    for i in range(len(scores)):
        gradient[i] = loss.slope * value * (1 - value) * (gradient[i] / odds - (i == correct))
    return measure, value


class NBestLists(NamedTuple):
    """The concatenated hypothesis lists of some utterances. Each method's `scores` are [hypotheses]."""

    errors: np.ndarray  # int64 [hypotheses]
    offsets: np.ndarray  # int64 [utterances + 1]

    @staticmethod
    def from_errors(errors: Sequence[np.ndarray] | np.ndarray) -> NBestLists:
        return NBestLists(to_contiguous(np.concatenate(errors), np.int64), np.cumsum([0, *map(len, errors)]))

    def compute_misclassification(self, scores: np.ndarray) -> np.ndarray:
        """Return each utterance's misclassification measure, which is positive if a wrong hypothesis wins."""
        return self._evaluate_lists(scores, MceLoss(0.0))[0]

    def compute_median_margin(self, scores: np.ndarray) -> float:
        """Return the median distance from the decision boundary, by which slopes are scaled."""
        return max(float(np.median(np.abs(self.compute_misclassification(scores)))), 1e-6)

    def compute_loss(self, scores: np.ndarray, loss: MceLoss) -> tuple[float, np.ndarray]:
        """Return the empirical loss (equations 9 and 18), and its gradient by `scores`."""
        _, losses, gradient = self._evaluate_lists(scores, loss)
        return float(losses.mean()), gradient / len(losses)

    def _evaluate_lists(self, scores: np.ndarray, loss: MceLoss) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        measures, losses = np.empty((2, len(self.offsets) - 1))
        gradient = np.empty(len(scores))
        loss = loss._replace(slope=float(loss.slope))
        _compute_list_losses(loss, self, to_contiguous(scores, np.float64), gradient, measures, losses)
        return measures, losses, gradient


@kernel
def _compute_list_losses(
    loss: MceLoss, lists: NBestLists, scores: np.ndarray, gradient: np.ndarray, measures: np.ndarray, losses: np.ndarray
) -> None:
    for index in range(len(losses)):
        rows = slice(lists.offsets[index], lists.offsets[index + 1])
        measures[index], losses[index] = compute_mce_loss(loss, scores[rows], lists.errors[rows], gradient[rows])


class GpdSchedule(NamedTuple):
    """The step decreases linearly from `step_size` to zero."""

    step_size: float
    epochs: int
    normalize: bool = True  # use a unit gradient, so that steps do not depend on the scale of the scores


@dataclass(frozen=True)
class StreamWeightFitter:
    """A fixed path's score is linear in the weights: the hypotheses score `base_scores + design_matrix @ weights`.

    A weight may belong to a frame, an utterance, a phone or a word. With `features` [weights, parameters], the weights
    are sigmoid(features @ parameters), which keeps them in (0, 1). With None, they are the parameters themselves.
    """

    nbest_lists: NBestLists
    base_scores: np.ndarray  # [hypotheses]
    design_matrix: Any  # [hypotheses, weights], dense or sparse

    def compute_scores(self, parameters: np.ndarray, features: np.ndarray | None) -> tuple[np.ndarray, Callable]:
        """Return the [hypotheses] scores, and the function from a gradient by them to the gradient by `parameters`."""
        if features is None:
            return self.base_scores + self.design_matrix @ parameters, lambda gradient: gradient @ self.design_matrix
        weights = sigmoid(features @ parameters)
        derivatives = weights * (1 - weights)
        scores = self.base_scores + self.design_matrix @ weights
        return scores, lambda gradient: (gradient @ self.design_matrix * derivatives) @ features

    def fit(self, start: np.ndarray, features: np.ndarray | None, slope: float, schedule: GpdSchedule) -> np.ndarray:
        """Run batch GPD (equation 19) from the parameters `start`, and return those with the lowest loss."""
        parameters = best_parameters = start
        best_loss = np.inf
        for epoch in range(schedule.epochs + 1):
            scores, backpropagate = self.compute_scores(parameters, features)
            loss, score_gradient = self.nbest_lists.compute_loss(scores, MceLoss(slope))
            if loss < best_loss:
                best_loss = loss
                best_parameters = parameters
            gradient = backpropagate(score_gradient)
            norm = max(float(np.linalg.norm(gradient)), 1e-30) if schedule.normalize else 1
            parameters = parameters - schedule.step_size * (1 - epoch / schedule.epochs) * gradient / norm
        return best_parameters

    def fit_policy(self, logit: float, features: np.ndarray, slope: float, schedule: GpdSchedule) -> np.ndarray:
        """Like `fit` from a constant `logit`, with descent on standardised `features`, whose first column must be 1."""
        standardize = np.diag(1 / np.append(1, features[:, 1:].std(axis=0) + FEATURE_STD_OFFSET))
        standardize[0, 1:] = -features[:, 1:].mean(axis=0) * np.diag(standardize)[1:]
        return standardize @ self.fit(logit * np.eye(len(standardize))[0], features @ standardize, slope, schedule)
