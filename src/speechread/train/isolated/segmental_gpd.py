"""Segmental GPD (MCE paper, equations 5 to 11): after each token, update the HMMs of its word and best competitor.

Every parameter is updated in coordinates that keep it valid (Juang, Chou and Lee, 1997): a mean in units of its
standard deviation, a standard deviation by its logarithm, and mixture weights and transitions as softmax logits.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from speechread.acoustic import simd
from speechread.acoustic.gmm import POSTERIOR_PRUNE_THRESHOLD, DiagonalGmm, compute_block_log_likelihoods
from speechread.acoustic.simd import SIMD_WIDTH
from speechread.errors import InputError
from speechread.kernels import inlined, kernel, subroutine
from speechread.model.system import System
from speechread.settings import setting
from speechread.train.gpd import MceLoss, compute_mce_loss
from speechread.train.isolated.tokens import Tokens
from speechread.train.isolated.word_search import WordSearch, load_token, search_word

# The two safeguards, which the paper lacks.
MAX_UPDATE = 0.5  # of any coordinate, for one token
MIN_STD_RATIO = 0.5  # to the smallest standard deviation in the initial models

NEGLIGIBLE_SLOPE = 1e-3  # of the sigmoid, whose maximum slope is 0.25
SCALE_ESTIMATION_TOKENS = 200
DIVERGENCE_LOG_STD = 30


@dataclass(frozen=True)
class GpdSettings:
    epochs: int = setting(20, "Training epochs.", minimum=1)
    slope: float = setting(0.0, "Sigmoid slope, alpha. With 0, it follows from the relative slope.", minimum=0)
    step: float = setting(0.0, "Initial step size, epsilon. With 0, it follows from the relative step.", minimum=0)
    relative_slope: float = setting(3.0, "The slope, times the median margin of the training tokens.", minimum=1e-3)
    relative_step: float = setting(1.0, "Median margins by which the first step moves a boundary token.", minimum=1e-6)
    seed: int = setting(0, "Seed of the token order.", minimum=0)
    safeguards: bool = setting(True, "Clip each update and floor the standard deviations. The paper does neither.")
    beam: float = setting(0.5, "A pruned word's assumed gain per epoch, in RMS changes; 0 prunes none.", minimum=0)


class GpdParameters(NamedTuple):
    """The Gaussians in the coordinates of GPD. The transitions are updated in the `WordSearch`."""

    log_weights: np.ndarray  # [gaussians], as is the next
    log_normalizers: np.ndarray  # -log of the density at the mean
    means: np.ndarray  # float32 [gaussians, dims], as are the next two
    log_stds: np.ndarray
    inverse_stds: np.ndarray
    min_log_stds: np.ndarray  # float32 [dims]
    max_update: np.float32
    exp_buffer: np.ndarray  # float32 [dims + SIMD_WIDTH]

    @staticmethod
    def from_gmm(gmm: DiagonalGmm, safeguards: bool = True) -> GpdParameters:
        means = gmm.means.astype(np.float32)
        log_stds = (0.5 * np.log(gmm.variances)).astype(np.float32)
        floor = log_stds.min(axis=0) + (math.log(MIN_STD_RATIO) if safeguards else -math.inf)
        limit = np.float32(MAX_UPDATE if safeguards else math.inf)
        normalizers = 0.5 * np.log(2 * np.pi * gmm.variances).sum(axis=1)
        buffer = np.zeros(gmm.dims + SIMD_WIDTH, np.float32)
        return GpdParameters(np.log(gmm.weights), normalizers, means, log_stds, np.exp(-log_stds), floor, limit, buffer)


class GpdGradient(NamedTuple):
    """The gradient of one word's score along its best path. Only the rows of that word's Gaussians are valid."""

    occupancies: np.ndarray  # [gaussians], in frames
    weights: np.ndarray  # [gaussians]
    means: np.ndarray  # [gaussians, dims], as is the next
    log_stds: np.ndarray
    transitions: np.ndarray  # [states, 2]

    @staticmethod
    def allocate(parameters: GpdParameters, search: WordSearch) -> GpdGradient:
        weights, means = parameters.log_weights, parameters.means
        return GpdGradient._make(map(np.zeros_like, (weights, weights, means, means, search.transitions[0])))


class EpochSearch(NamedTuple):
    """The words to search for each token in one epoch, and the results."""

    is_competitor: np.ndarray  # bool [tokens, words], as is the next: False for the reference word
    is_searched: np.ndarray
    scores: np.ndarray  # [tokens, words]; -inf where not searched
    score_gradients: np.ndarray  # [words], of the current token's loss


class CompetitorBeam:
    """Prunes the words that can be neither a token's best competitor nor near enough to its reference word to matter.

    A word's lead is its score less the reference word's. Until it is searched again, a word is assumed to gain, in
    each epoch, `width` times the RMS change of the leads that were last measured.
    """

    def __init__(self, is_competitor: np.ndarray, width: float) -> None:
        self._is_competitor = is_competitor
        self._width = width
        self._leads = np.full(is_competitor.shape, -np.inf)  # at each competitor's last search
        self._max_leads = np.full(is_competitor.shape, np.inf)

    def select_words(self, min_lead: float) -> EpochSearch:
        """Select the competitors that may reach both `min_lead` and the best lead, and their reference words."""
        cutoffs = self._leads.max(axis=1, keepdims=True, initial=min_lead)
        is_active = self._is_competitor & (self._max_leads >= cutoffs)
        is_searched = np.where(self._is_competitor, is_active, is_active.any(axis=1, keepdims=True))
        scores = np.full(is_searched.shape, -np.inf)
        return EpochSearch(self._is_competitor, is_searched, scores, np.zeros(scores.shape[1]))

    def record_scores(self, scores: np.ndarray) -> None:
        """Take the `scores` [tokens, words] of a finished epoch. Nothing is pruned until a change has been measured."""
        tokens, words = np.nonzero(self._is_competitor & np.isfinite(scores))
        leads = scores[tokens, words] - scores[~self._is_competitor][tokens]
        changes = leads - self._leads[tokens, words]
        changes = changes[np.isfinite(changes)]
        self._leads[tokens, words] = leads
        if self._width and len(changes):
            self._max_leads[tokens, words] = leads
            self._max_leads += self._width * np.sqrt(np.mean(changes**2))


def train_segmental_gpd(system: System, tokens: Tokens, settings: GpdSettings) -> tuple[System, list[float]]:
    """Refine `system` on `tokens`. Also return each epoch's mean loss (equation 9)."""
    words = system.lang.words[1:]
    if len(words) < 2:
        return system, [0.0] * settings.epochs
    ((stream, front_end),) = system.front_ends.items()
    gmm = system.am.get_gmm(stream)
    search = WordSearch.from_tokens(system, tokens.compute_features(front_end))
    parameters = GpdParameters.from_gmm(gmm, settings.safeguards)
    gradient = GpdGradient.allocate(parameters, search)
    word_ids = np.array(system.lang.get_word_ids(tokens.references))
    beam = CompetitorBeam(word_ids[:, None] != np.arange(1, len(words) + 1), settings.beam)
    rng = np.random.default_rng(settings.seed)

    def run_epoch(slope: float, steps: np.ndarray) -> np.ndarray:
        epoch = beam.select_words(math.log(NEGLIGIBLE_SLOPE) / slope)
        order = rng.permutation(len(tokens))[: len(steps)]
        is_visited = epoch.is_searched[order].any(axis=1)
        order, steps = order[is_visited], steps[: len(order)][is_visited]
        statistics = np.zeros((3, len(order)))
        _run_epoch(search, epoch, parameters, gradient, order, MceLoss(float(slope)), steps, statistics)
        beam.record_scores(epoch.scores)
        return statistics

    initial_statistics = run_epoch(1e-30, np.zeros(SCALE_ESTIMATION_TOKENS))
    _, margin, squared_norm = np.maximum(np.median(np.abs(initial_statistics), axis=1), 1e-6)
    slope = settings.slope or settings.relative_slope / margin
    # A token on the boundary moves by step * slope / 4 * |gradient of d|^2.
    step = settings.step or settings.relative_step * margin / (slope / 4 * squared_norm)
    steps = step * np.linspace(1, 0, settings.epochs * len(tokens), endpoint=False).reshape(settings.epochs, -1)
    losses = [float(run_epoch(slope, epoch_steps)[0].sum()) / len(tokens) for epoch_steps in steps]
    if not (np.isfinite(parameters.means).all() and np.abs(parameters.log_stds).max() < DIVERGENCE_LOG_STD):
        raise InputError(f"segmental GPD diverged with step={step:g}; lower step, or set safeguards to true")
    variances = np.exp(2 * parameters.log_stds, dtype=float)
    gmm = DiagonalGmm(np.exp(parameters.log_weights), parameters.means.astype(float), variances, gmm.gaussian_offsets)
    transitions = np.r_[system.am.transition_log_probs[:1], search.transitions.reshape(len(words), -1)].astype(float)
    return system.with_am(replace(system.am, transition_log_probs=transitions, scorers={stream: gmm})), losses


@kernel
def _run_epoch(
    search: WordSearch,
    epoch: EpochSearch,
    parameters: GpdParameters,
    gradient: GpdGradient,
    order: np.ndarray,
    loss: MceLoss,
    steps: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Apply equation 11 to each token. `statistics` [3, tokens] gets its loss and measure d, and where the step is 0,
    |gradient of d|^2."""
    score_gradients = epoch.score_gradients
    for index in range(len(order)):
        token = order[index]
        load_token(search, token)
        for word in range(len(score_gradients)):
            if epoch.is_searched[token, word]:
                epoch.scores[token, word] = search_word(search, token, word)
        measure, token_loss = compute_mce_loss(loss, epoch.scores[token], epoch.is_competitor[token], score_gradients)
        statistics[0, index] = token_loss
        statistics[1, index] = measure
        for word in range(len(score_gradients)):
            if abs(score_gradients[word]) > NEGLIGIBLE_SLOPE * loss.slope:
                compute_score_gradient(search, parameters, token, word, gradient)
                if steps[index]:
                    _update_word(search, parameters, word, gradient, -steps[index] * score_gradients[word])
                else:
                    statistics[2, index] += _compute_squared_norm(search, word, gradient)


@kernel
def compute_score_gradient(
    search: WordSearch, parameters: GpdParameters, token: int, word: int, gradient: GpdGradient
) -> None:
    """After `search_word`: fill in the `gradient` of equation 5 along the best path, from its end."""
    table = search.workspace.scores.audio
    state_count = len(gradient.transitions)
    offsets = search.gmm.gaussian_offsets[word * state_count :]
    t = search.offsets[token + 1] - search.offsets[token]
    for state in range(state_count - 1, -1, -1):
        first_gaussian, end_gaussian = offsets[state], offsets[state + 1]
        for gaussian in range(first_gaussian, end_gaussian):
            gradient.occupancies[gaussian] = 0
            for dim in range(gradient.means.shape[1]):
                gradient.means[gaussian, dim] = gradient.log_stds[gaussian, dim] = 0
        end_frame = t
        occupancy = 0.0
        while t > 0 and search.paths[word, t - 1, 1] == state:
            t -= 1
            frame_index = search.offsets[token] + t
            if t == end_frame - 1 or t % SIMD_WIDTH == SIMD_WIDTH - 1:
                block = table.frame_blocks[t // SIMD_WIDTH]
                compute_block_log_likelihoods(search.gmm, word * state_count + state, block, table.posterior_buffer)
            likelihoods = table.posterior_buffer[:, t % SIMD_WIDTH]
            for gaussian in range(first_gaussian, end_gaussian):
                posterior = likelihoods[gaussian - first_gaussian] / likelihoods[-1]
                if search.is_present[frame_index] and posterior > POSTERIOR_PRUNE_THRESHOLD:
                    occupancy += posterior
                    _accumulate_frame(parameters, gaussian, search.frames[frame_index], posterior, gradient)
        # The gradient by a softmax logit is the observed count less the expected one.
        for gaussian in range(first_gaussian, end_gaussian):
            expected_count = occupancy * math.exp(parameters.log_weights[gaussian])
            gradient.weights[gaussian] = gradient.occupancies[gaussian] - expected_count
        gradient.transitions[state, 1] = 1 - (end_frame - t) * math.exp(search.transitions[word, state, 1])
        gradient.transitions[state, 0] = -gradient.transitions[state, 1]


@inlined
def _accumulate_frame(
    parameters: GpdParameters, gaussian: int, frame: np.ndarray, posterior: np.float32, gradient: GpdGradient
) -> None:
    gradient.occupancies[gaussian] += posterior
    for dim in range(len(frame)):
        z_score = (frame[dim] - parameters.means[gaussian, dim]) * parameters.inverse_stds[gaussian, dim]
        gradient.means[gaussian, dim] += posterior * z_score
        gradient.log_stds[gaussian, dim] += posterior * (z_score * z_score - np.float32(1))


@subroutine
def _compute_squared_norm(search: WordSearch, word: int, gradient: GpdGradient) -> float:
    offsets = search.gmm.gaussian_offsets[word * len(gradient.transitions) :]
    total = 0.0
    for state in range(len(gradient.transitions)):
        total += gradient.transitions[state, 0] ** 2 + gradient.transitions[state, 1] ** 2
        for gaussian in range(offsets[state], offsets[state + 1]):
            total += gradient.weights[gaussian] ** 2
            for dim in range(gradient.means.shape[1]):
                total += gradient.means[gaussian, dim] ** 2 + gradient.log_stds[gaussian, dim] ** 2
    return total


@subroutine
def _update_word(search: WordSearch, parameters: GpdParameters, word: int, gradient: GpdGradient, step: float) -> None:
    """Add step * gradient to the word's parameters, and copy them to the `PackedGmm` that the search reads."""
    offsets = search.gmm.gaussian_offsets[word * len(gradient.transitions) :]
    limit = parameters.max_update
    for state in range(len(gradient.transitions)):
        start, end = offsets[state], offsets[state + 1]
        _update_logits(search.transitions[word, state], gradient.transitions[state], step, limit)
        _update_logits(parameters.log_weights[start:end], gradient.weights[start:end], step, limit)
        for gaussian in range(start, end):
            packed = search.gmm.parameters[gaussian]
            if gradient.occupancies[gaussian]:
                _update_gaussian(parameters, gaussian, gradient, np.float32(step), packed)
            packed[0] = parameters.log_normalizers[gaussian] - parameters.log_weights[gaussian]


@inlined
def _update_gaussian(
    parameters: GpdParameters, gaussian: int, gradient: GpdGradient, step: np.float32, packed: np.ndarray
) -> None:
    """The loops are separate so that they are vectorized. `simd.exp` takes -60 to 0, so its argument is shifted."""
    means = parameters.means[gaussian]
    log_stds = parameters.log_stds[gaussian]
    inverse_stds = parameters.inverse_stds[gaussian]
    buffer = parameters.exp_buffer
    for dim in range(len(means)):
        means[dim] += _clip_update(step * gradient.means[gaussian, dim], parameters.max_update) / inverse_stds[dim]
    for dim in range(len(means)):
        log_std = log_stds[dim] + _clip_update(step * gradient.log_stds[gaussian, dim], parameters.max_update)
        log_stds[dim] = max(log_std, parameters.min_log_stds[dim])
        buffer[dim] = -log_stds[dim] - np.float32(DIVERGENCE_LOG_STD)
    for start in range(0, len(means), SIMD_WIDTH):
        simd.store(buffer, start, simd.exp(simd.load(buffer, start)))
    for dim in range(len(means)):
        inverse_stds[dim] = buffer[dim] * np.float32(math.exp(DIVERGENCE_LOG_STD))
        packed[1 + 2 * dim] = scale = inverse_stds[dim] * np.float32(math.sqrt(0.5))
        packed[2 + 2 * dim] = -means[dim] * scale
    log_normalizer = 0.5 * math.log(2 * math.pi) * len(means)
    for dim in range(len(means)):
        log_normalizer += log_stds[dim]
    parameters.log_normalizers[gaussian] = log_normalizer


@subroutine
def _update_logits(log_probabilities: np.ndarray, gradient: np.ndarray, step: float, limit: np.float32) -> None:
    total = 0.0
    for index in range(len(gradient)):
        log_probabilities[index] += _clip_update(step * gradient[index], limit)
        total += math.exp(log_probabilities[index])
    for index in range(len(gradient)):
        log_probabilities[index] -= math.log(total)


@inlined
def _clip_update(update: float, limit: np.float32) -> np.float32:
    return min(max(np.float32(update), -limit), limit)
