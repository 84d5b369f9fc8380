"""The first pass over a recording: one search of the recording graph, which finds its sentences and their words."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speechread.acoustic.scores import MultiStreamScores
from speechread.acoustic.tree import CENTRAL_PHONE
from speechread.decode.decoder import Decoder
from speechread.decode.fmllr import get_first_pass_settings
from speechread.decode.state_scores import StatePosteriors, boost_states
from speechread.features.speaker_stats import SpeakerStats
from speechread.features.transforms import Features
from speechread.io.datadir import StreamName
from speechread.search.alignment import Alignment
from speechread.search.beam_search import BeamSearch, SearchPath
from speechread.search.phone_loop import compute_phone_state_scores
from speechread.search.recording_graph import RecordingGraph
from speechread.search.scored_utterance import ScoredUtterance
from speechread.search.unit_graph import add_break_arcs

CLEAN_AUDIO_CONFIDENCE = 0.3  # about 15 dB
MIN_NOISY_SECONDS = 0.2
SHORT_CLIP_RESTART_COST = 20.0  # a negative log-probability, for a graph without break arcs

# Costs and bonuses are in units of the scores' contrast.
RESTART_COST = 4.0
MIN_COST_UNIT = 2.5  # a log-probability: in loud noise the contrast is less than a break saves in word probabilities
# The less the model fits the speech, the more states compete in a frame, and the more often a break wins by chance.
COMPETING_STATES_RANGE = (5.0, 10.0)
ADDED_BREAK_COST_RANGE = (0.0, 9.0)
SPEECH_PENALTY = 0.6  # for silence in a frame that the VAD takes for speech
PAUSE_BONUS = 1.0  # for silence in a frame that it does not
RELIABLE_VAD_CONFIDENCE = 0.6  # about 30 dB; below it both shrink, as the VAD misses weak sounds in noise
VIDEO_VAD_RELIABILITY = 0.3


class Phrase(NamedTuple):
    """A part of a recording that is normalised as one."""

    utterance: ScoredUtterance
    speech_probabilities: np.ndarray | None = None  # [frames], from the VAD


class _PhraseScores(NamedTuple):
    scores: MultiStreamScores  # with the VAD's evidence
    speech_frame_count: float
    contrast: float
    competing_states: float


class AlignedSentence(NamedTuple):
    word_ids: tuple[int, ...]
    word_spans: np.ndarray  # [words, 2]: start and end frames
    is_complete: bool


class FirstPass:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    @cached_property
    def graph(self) -> RecordingGraph:
        system = self.decoder.system
        return RecordingGraph.build(system.am, self.decoder.search_graphs[0], system.lang.silence_id)

    @cached_property
    def has_break_arcs(self) -> bool:
        """An n-gram model has none, and its graph is then built only for a recording that needs a first pass."""
        graph = self.decoder.search_graphs[0].graph
        return add_break_arcs(graph, self.decoder.system.lang.silence_id) is not graph

    def select_streams(
        self, raw: dict[StreamName, Features], utterance: ScoredUtterance, speaker: SpeakerStats, detect_offset: bool
    ) -> ScoredUtterance:
        """Return `utterance`, which scores `raw`, with the video only where the audio is noisy or missing.

        Clean audio alone gives the best times: the lips move before a word is audible, and also in a hesitation.
        """
        if len(utterance.features) == 2:
            is_noisy = utterance.features["audio"].confidence < CLEAN_AUDIO_CONFIDENCE
            if is_noisy.sum() * self.decoder.system.frame_shift < MIN_NOISY_SECONDS:
                return utterance.select_stream("audio")
        utterance, _ = self.decoder.synchronize_streams(raw, utterance, speaker, detect_offset)
        if len(utterance.features) == 1:
            return utterance
        audio = utterance.features["audio"]
        video = utterance.features["video"]
        video = video._replace(confidence=video.confidence * (audio.confidence < CLEAN_AUDIO_CONFIDENCE))
        return replace(utterance, features={"audio": audio, "video": video})

    def find_sentences(
        self, phrases: Sequence[Phrase], is_short: bool = False, min_break_cost: float | None = None
    ) -> tuple[Alignment, list[AlignedSentence]] | None:
        """Search the concatenated `phrases`. Return None if they have too few frames for any path.

        `is_short` says that the recording seldom holds two sentences. `min_break_cost` replaces the stored one.
        """
        settings = self.decoder.select_config(phrases[0].utterance).search
        settings = replace(settings, beam=0, max_active=0, retries=0, lm_weight=settings.lattice_weights.temperature)
        if self.decoder.needs_first_pass:
            settings = get_first_pass_settings(self.graph.hclg)
        if not self.has_break_arcs:
            chunks = [self.decoder.system.combine_scores(phrase.utterance) for phrase in phrases]
            hclg = self.graph.apply_costs(0, SHORT_CLIP_RESTART_COST) if is_short else self.graph.hclg
        else:
            scored_phrases = list(map(self._add_vad_evidence, phrases))
            chunks = [phrase.scores for phrase in scored_phrases]
            break_cost, restart_cost = self._compute_costs(scored_phrases, settings.lm_weight, min_break_cost)
            hclg = self.graph.apply_costs(break_cost / settings.lm_weight, restart_cost / settings.lm_weight)
            settings = replace(settings, beam=settings.get_pruning_limits(hclg)[0] + break_cost + restart_cost)
        search = BeamSearch(hclg)
        search.init(settings)
        for chunk in chunks:
            search.advance(chunk)
        return self.split_path(path) if (path := search.finalize()) else None

    def allow_break(self, phrase: Phrase) -> ScoredUtterance:
        """Return the utterance of `phrase`, to be searched as one sentence that may be broken off."""
        settings = self.decoder.select_config(phrase.utterance).search
        lm_weight = settings.lattice_weights.temperature
        scored_phrase = self._add_vad_evidence(phrase)
        break_cost, _ = self._compute_costs([scored_phrase], lm_weight)
        hclg = self.graph.apply_costs(break_cost / lm_weight, np.inf)
        search = BeamSearch(hclg, self.decoder.system.lang)
        scores = {stream: getattr(scored_phrase.scores, stream) for stream in phrase.utterance.features}
        return replace(phrase.utterance, scores=scores, searches=dict.fromkeys(scores, search))

    def split_path(self, path: SearchPath) -> tuple[Alignment, list[AlignedSentence]]:
        """Return the alignment of a `path` through the recording graph, and those of its sentences that have words."""
        alignment = Alignment.from_path(path, self.graph.hclg.graph, self.decoder.system.am.topology)
        phones = alignment.get_phone_segments()
        last_phones, are_complete = self.graph.find_sentence_ends(path.units[phones.ends - 1])
        spans = np.array(alignment.get_word_spans(), int).reshape(-1, 2)[: len(path.word_ids)]
        word_ends = np.searchsorted(spans[:, 0], phones.ends[last_phones])
        sentences = [
            AlignedSentence(path.word_ids[start:end], spans[start:end], bool(is_complete) or not self.has_break_arcs)
            for start, end, is_complete in zip([0, *word_ends], word_ends, are_complete, strict=False)
            if start < end
        ]
        return alignment, sentences

    def _add_vad_evidence(self, phrase: Phrase) -> _PhraseScores:
        """Raise the score of silence where the VAD finds none of the phrase's speech, and lower it elsewhere.

        Every silence also scores as the best one, because training has long pauses only at an utterance's edges.
        """
        utterance, probabilities = phrase
        system = self.decoder.system
        scores = system.combine_scores(utterance)
        is_present = scores.frame_weights.any(axis=1)
        posteriors = StatePosteriors.from_scores(compute_phone_state_scores(system.am, scores), is_present)
        weights = (1 if probabilities is None else probabilities + 1e-6) * is_present + 1e-12
        bonus = np.zeros(len(is_present))
        if probabilities is not None:
            reliability = VIDEO_VAD_RELIABILITY
            if audio := utterance.features.get("audio"):
                reliability = min(np.average(audio.confidence, weights=weights) / RELIABLE_VAD_CONFIDENCE, 1) ** 2
            penalty = SPEECH_PENALTY * max(reliability, 0.5)
            bonus = reliability * PAUSE_BONUS * (1 - probabilities) - penalty * probabilities
        hclg = self.graph.hclg
        silence_states = hclg.states[hclg.graph.contexts[:, CENTRAL_PHONE] == system.lang.silence_id]
        scores = boost_states(scores, silence_states, posteriors.contrast * bonus)
        return _PhraseScores(scores, weights.sum(), posteriors.contrast, posteriors.count_competing_states(weights))

    def _compute_costs(
        self, phrases: Sequence[_PhraseScores], lm_weight: float, min_break_cost: float | None = None
    ) -> tuple[float, float]:
        """Return the log-likelihood costs of a break and of a restart."""
        frame_counts = [phrase.speech_frame_count for phrase in phrases]
        mean_contrast = np.average([phrase.contrast for phrase in phrases], weights=frame_counts)
        cost_unit = max(mean_contrast, MIN_COST_UNIT * lm_weight)
        # Speakers may take turns, so the worst fit among the longer phrases sets the cost.
        min_frame_count = max(frame_counts) / 2
        worst_fit = max(phrase.competing_states for phrase in phrases if phrase.speech_frame_count >= min_frame_count)
        added_cost = np.interp(np.log(worst_fit), np.log(COMPETING_STATES_RANGE), ADDED_BREAK_COST_RANGE)
        if min_break_cost is None:
            min_break_cost = self.decoder.system.thresholds.break_cost
        return float(cost_unit * (min_break_cost + added_cost)), float(cost_unit * RESTART_COST)
