"""Features for word confidence: the lattice posterior, and how the frames score against a free phone loop."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from speechread.acoustic.model import AcousticModel
from speechread.acoustic.scores import MultiStreamScores
from speechread.decode.decoder import Decoder, LatticePath
from speechread.features.transforms import Features
from speechread.io.datadir import STREAM_NAMES, StreamName
from speechread.model.system import DecodingConfig, System
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchPath, SearchSettings
from speechread.search.lattice.word_strings import iter_best_strings
from speechread.search.phone_loop import PhoneLoop, PhoneLoopScores
from speechread.search.scored_utterance import ScoredUtterance

CONTEXT_SECONDS = 5.0  # on each side of a word; covers the whole of a short sentence
POSTERIOR_FLOOR = 1e-3  # about the probability mass that the lattice beam prunes
MAX_GAIN_OVER_SILENCE = 0.3  # larger gains carry no further information
MIN_COMPETING_HYPOTHESES = 20  # over which the alternatives' probabilities are normalised
WINDOW_FRAMES = 2000  # frames for which all densities are scored at once


class Hypothesis(NamedTuple):
    """The recognised path of an utterance, with its word posteriors."""

    config: DecodingConfig
    lattice_path: LatticePath
    path: SearchPath
    posteriors: np.ndarray  # [words]

    @staticmethod
    def from_utterance(decoder: Decoder, utterance: ScoredUtterance) -> Hypothesis | None:
        """Decode `utterance` with the stored configuration. Return None if no word is recognised."""
        config = decoder.select_config(utterance)
        if not config.search.lattice_beam:  # posteriors need competing paths, even for the Viterbi path's words
            config = replace(config, search=replace(config.search, lattice_beam=SearchSettings.lattice_beam, mbr=False))
        if not (lattice_path := decoder.find_lattice_path(utterance, config)):
            return None
        aligned, arcs, posteriors = lattice_path
        path = aligned.trace_path(arcs, aligned.lattice.compute_arc_scores(config.search.lattice_weights)[arcs].sum())
        is_word = aligned.lattice.words[arcs] > 0
        return Hypothesis(config, lattice_path, path, posteriors[is_word]) if path.word_ids else None

    def list_alternatives(
        self, decoder: Decoder, utterance: ScoredUtterance, count: int
    ) -> tuple[tuple[str, float], ...]:
        """Return the best string and the likeliest others, with probabilities. `count` > 1 needs a wider lattice."""
        wide_lattice = decoder.generate_lattice(utterance, self.config, np.inf) if count > 1 else None
        lattice = (wide_lattice or self.lattice_path.aligned_lattice).lattice
        weights = self.config.search.lattice_weights
        scores = {self.path.word_ids: self.path.score}
        best_strings = iter_best_strings(lattice, lattice.compute_arc_scores(weights))
        for score, arcs in islice(best_strings, max(count, MIN_COMPETING_HYPOTHESES)):
            scores[lattice.get_word_ids(arcs)] = score
        odds = np.exp((np.array([*scores.values()]) - max(scores.values())) / weights.temperature)
        texts = (" ".join(decoder.system.lang.words[word] for word in words) for words in scores)
        return tuple(zip(texts, (odds / odds.sum()).tolist(), strict=True))[:count]


def compute_isolated_word_posteriors(decoder: Decoder, utterance: ScoredUtterance) -> np.ndarray:
    """Return the posterior of each word id for `utterance`, which is one word; zeros if it is too short for any."""
    word_count = len(decoder.system.lang.words)
    config = decoder.select_config(utterance)
    if not (aligned := decoder.generate_lattice(utterance, config, np.inf)):
        return np.zeros(word_count)
    weights = config.search.lattice_weights
    posteriors = aligned.lattice.compute_arc_posteriors(
        aligned.lattice.compute_arc_scores(weights) / weights.temperature
    )
    return np.bincount(aligned.lattice.words, posteriors, word_count)


class AlignmentScores(NamedTuple):
    """An alignment's scores, and the phone loop's scores of the same frames."""

    alignment: Alignment
    log_likelihoods: np.ndarray  # [frames]: along the alignment, under the stream weights
    phone_loop: PhoneLoopScores

    @property
    def is_active(self) -> np.ndarray:
        """bool [frames]: the frame is in a word, or the phone loop labels it as speech."""
        is_active = self.phone_loop.is_speech.copy()
        for start, end in self.alignment.get_word_spans():
            is_active[start:end] = True
        return is_active

    @property
    def contrast(self) -> float:
        """The phone loop's mean contrast over the active frames."""
        return self._average_active_frames(self.phone_loop.contrast) + 1e-6

    @property
    def mismatch(self) -> float:
        """How far the active frames score below the phone loop on average, in units of the contrast."""
        return self._average_active_frames(self.phone_loop.best_path - self.log_likelihoods) / self.contrast

    def _average_active_frames(self, values: np.ndarray) -> float:
        is_active = self.is_active
        return float(values[is_active].sum() / max(is_active.sum(), 1))


class AlignmentScorer:
    """Scores alignments against the phone loop of a connected-word `system`."""

    def __init__(self, system: System) -> None:
        self._system = system
        self.phone_loop = PhoneLoop(system.am, system.lang)
        self._min_duration_probs = _compute_min_duration_probs(system.am)

    def score_features(self, features: Mapping[StreamName, Features]) -> MultiStreamScores:
        """Return the weighted scores of `features` that have already passed through the front ends."""
        scores = {stream: self._system.am.score_frames(stream, features[stream].frames) for stream in features}
        searches = dict.fromkeys(features, BeamSearch(self.phone_loop.hclg))
        return self._system.combine_scores(ScoredUtterance(features, scores, searches))

    def score_alignment(self, scores: MultiStreamScores, alignment: Alignment) -> AlignmentScores:
        """Evaluate both `alignment` and the phone loop on the frames of `scores`."""
        log_likelihoods = self.gather_log_likelihoods(scores, alignment)
        return AlignmentScores(alignment, log_likelihoods, self.phone_loop.compute_scores(scores))

    def score_alignment_in_windows(
        self, features: Mapping[StreamName, Features], alignment: Alignment
    ) -> AlignmentScores:
        """Like `score_alignment`, from front-end output `features` of any length, in bounded memory."""
        densities = self._get_densities(alignment)
        frame_count = len(alignment.labels)
        log_likelihoods = []
        loop_scores = []
        for window in np.array_split(np.arange(frame_count), frame_count // WINDOW_FRAMES + 1):
            scores = self.score_features({stream: features[stream].select_frames(window) for stream in features})
            window_densities = {stream: densities[stream][window] for stream in densities}
            log_likelihoods.append(_sum_weighted_streams(scores, alignment.phones[window], window_densities))
            loop_scores.append(self.phone_loop.compute_scores(scores))
        return AlignmentScores(alignment, np.concatenate(log_likelihoods), PhoneLoopScores.concatenate(loop_scores))

    def gather_log_likelihoods(self, scores: MultiStreamScores, alignment: Alignment) -> np.ndarray:
        """Return the [frames] weighted log-likelihoods in `scores` of the states of `alignment`."""
        return _sum_weighted_streams(scores, alignment.phones, self._get_densities(alignment))

    def compute_confidence_features(self, scores: AlignmentScores, posteriors: np.ndarray | float = 0.5) -> np.ndarray:
        """Return the [words, CONFIDENCE_FEATURES] features of the aligned words, given their `posteriors` [words].

        A path that ends inside a word may not have its word label yet; that word has no posterior and gets no row.
        """
        word_spans = np.array(scores.alignment.get_word_spans(), int).reshape(-1, 2)
        return self.compute_span_features(
            scores, word_spans[: np.size(posteriors) if np.ndim(posteriors) else None], posteriors
        )

    def compute_span_features(
        self, scores: AlignmentScores, spans: np.ndarray, posteriors: np.ndarray | float = 0.5
    ) -> np.ndarray:
        """Like `compute_confidence_features`, for any `spans` [spans, 2] of frames, such as those of phones."""
        alignment, log_likelihoods, phone_loop = scores
        frame_count = len(log_likelihoods)
        context_width = round(CONTEXT_SECONDS / self._system.frame_shift)
        context_spans = np.clip(spans + np.array([-context_width, context_width]), 0, frame_count)
        is_in_word = ~self._system.lang.is_silence[alignment.phones]
        is_active = scores.is_active

        segments = alignment.get_phone_segments()
        has_min_duration = segments.ends - segments.starts <= self._system.am.topology.num_stream_states
        is_phone_start = np.zeros(frame_count, bool)
        is_phone_start[segments.starts] = True
        min_duration_excess = np.zeros(frame_count)
        min_duration_excess[segments.starts] = has_min_duration - self._min_duration_probs[segments.phones]

        contrast = _average_spans(phone_loop.contrast, context_spans, is_active) + 1e-6
        mismatch = phone_loop.best_path - log_likelihoods
        gain_over_silence = _average_spans(log_likelihoods - phone_loop.silence, context_spans, is_in_word) / contrast
        posteriors = np.clip(posteriors, POSTERIOR_FLOOR, 1 - POSTERIOR_FLOOR)
        columns = np.broadcast_arrays(
            1.0,
            np.log(posteriors / (1 - posteriors)),
            _average_spans(mismatch, spans, is_active) / contrast,
            _average_spans(mismatch, context_spans, is_active) / contrast,
            np.clip(gain_over_silence, -MAX_GAIN_OVER_SILENCE, MAX_GAIN_OVER_SILENCE),
            _average_spans(min_duration_excess, context_spans, is_phone_start & is_in_word),
        )
        return np.stack(columns, axis=1)

    def _get_densities(self, alignment: Alignment) -> dict[StreamName, np.ndarray]:
        return {
            stream: alignment.get_densities(tree, STREAM_NAMES.index(stream))
            for stream, tree in self._system.am.trees.items()
        }


def _sum_weighted_streams(
    scores: MultiStreamScores, phones: np.ndarray, densities: Mapping[StreamName, np.ndarray]
) -> np.ndarray:
    weights = scores.frame_weights * scores.phone_weights[phones]
    total = np.zeros(len(phones))
    for stream_index, stream in enumerate(STREAM_NAMES):
        if weights[:, stream_index].any():
            total += weights[:, stream_index] * getattr(scores, stream).score_alignment(densities[stream])
    return total


def _average_spans(values: np.ndarray, spans: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean of `values` [frames] in each of `spans` [spans, 2], over the frames where `mask` is true."""
    sums, counts = (np.diff(np.cumsum(np.r_[0.0, terms])[spans])[:, 0] for terms in (values * mask, mask))
    return sums / np.maximum(counts, 1)


def _compute_min_duration_probs(am: AcousticModel) -> np.ndarray:
    """Return each base phone's probability of spending one frame in each state, with the streams synchronous."""
    topology = am.topology
    exit_port = np.full((1, 2), topology.num_stream_states)  # port 0 acts as the state after the last
    stream_states = np.r_[topology.stream_states, exit_port]
    sources = stream_states[topology.sources]
    targets = stream_states[np.minimum(topology.targets, topology.num_states)]
    is_synchronous = (sources[:, 0] == sources[:, 1]) & (topology.targets <= topology.num_states)
    return np.exp(am.transition_log_probs[:, is_synchronous & (targets == sources + 1).all(axis=1)].sum(axis=1))
