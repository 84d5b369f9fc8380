"""Stream weights for state-level fusion, fitted by GPD on held-out N-best lists decoded under several weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from speechread.data.augmented_examples import distort_examples
from speechread.data.examples import Example, sample_examples
from speechread.decode.decoder import UTTERANCES_PER_SHARD, Decoder
from speechread.evaluate.wer import count_word_errors
from speechread.model.fusion import StreamWeights, sigmoid
from speechread.parallel.executor import Executor, map_shards
from speechread.search.beam_search import SearchSettings
from speechread.train.gpd import GpdSchedule, NBestLists, StreamWeightFitter

NBEST_AUDIO_WEIGHTS = (0.1, 0.45, 0.8, 0.98)  # without competitors near an end, GPD can run to that end
FALLBACK_AUDIO_WEIGHT = 0.01  # used if no other weight finds the reference, as when the audio is severely corrupted
NBEST_SIZE = 8
NBEST_MAX_ACTIVE = 500  # replaces the automatic max_active, whose further paths do not change the fitted weights
PROBE_BEAM = 70.0
PROBE_BEAM_PER_LM_WEIGHT = 10.0
MAX_UTTERANCES = 2000  # enough for so few parameters; the lists are held in memory
RELATIVE_SLOPE = 4.0  # the loss's slope, times the median distance from the decision boundary
GLOBAL_SCHEDULE = GpdSchedule(0.5, 60)
POLICY_SCHEDULE = GpdSchedule(0.2, 250)
PHONE_SCHEDULE = GpdSchedule(0.05, 60)  # small steps, as the paper advises for weights that start from the global ones
MISMATCH_STRIDE = 4  # of this many utterances, one is copied with distorted video and one with a second voice


class NBestStreamScores(NamedTuple):
    """One utterance's paths. A log ratio is the audio log-likelihood minus the video log-likelihood."""

    errors: np.ndarray  # [paths]
    base_scores: np.ndarray  # [paths]: the score at audio weight 0
    phone_log_ratios: np.ndarray  # [paths, base phones]
    frame_log_ratios: np.ndarray  # [paths, frames]: relative to the first path's, so that most are 0
    reliability_features: np.ndarray  # [frames, FRAME_RELIABILITY_FEATURES]


@dataclass(frozen=True)
class HeldOutNBestLists:
    """The N-best lists of the held-out utterances whose paths differ in their number of errors."""

    utterances: Sequence[NBestStreamScores]

    @staticmethod
    def from_examples(
        decoder: Decoder, examples: Sequence[Example], search: SearchSettings, executor: Executor, per_frame: bool
    ) -> HeldOutNBestLists:
        """Decode the two-stream `examples`. `per_frame` adds the frame data and the copies that `fit_policy` needs."""
        examples = [example for example in examples if len(example.feature_entries) == 2]
        if per_frame:
            examples += _make_mismatched_copies(decoder, examples)
        sample = sorted(sample_examples(examples, MAX_UTTERANCES), key=lambda example: example.original_id)
        decode_shard = partial(_decode_shard, decoder, search, per_frame)
        return HeldOutNBestLists(list(map_shards(executor, decode_shard, sample, UTTERANCES_PER_SHARD, "N-best lists")))

    def fit_global_weight(self) -> StreamWeights:
        return StreamWeights(float(sigmoid(self._global_logit)[0]))

    def fit_phone_weights(self) -> StreamWeights:
        """Fit one weight per phone, starting from the global weight."""
        fitter = self._create_fitter(self._concatenate_field("phone_log_ratios"))
        phone_count = fitter.design_matrix.shape[1]
        global_weight = self.fit_global_weight().audio
        logits = np.repeat(self._global_logit, phone_count)
        weights = sigmoid(fitter.fit(logits, np.eye(phone_count), self._compute_slope(global_weight), PHONE_SCHEDULE))
        factors = np.stack([weights / global_weight, (1 - weights) / (1 - global_weight)], axis=1)
        return StreamWeights(global_weight, phone_weights=factors)

    def fit_policy(self) -> StreamWeights:
        """Fit the map from a frame's reliability features to its audio weight, starting from the global weight."""
        from scipy import sparse

        blocks = [sparse.coo_array(utterance.frame_log_ratios) for utterance in self.utterances]
        fitter = self._create_fitter(sparse.block_diag(blocks, "csr", float))
        features = self._concatenate_field("reliability_features")
        global_weight = self.fit_global_weight().audio
        slope = self._compute_slope(global_weight)
        return StreamWeights(global_weight, fitter.fit_policy(self._global_logit[0], features, slope, POLICY_SCHEDULE))

    @cached_property
    def _global_logit(self) -> np.ndarray:
        return self._global_fitter.fit(np.zeros(1), np.ones((1, 1)), self._compute_slope(0.5), GLOBAL_SCHEDULE)

    @cached_property
    def _global_fitter(self) -> StreamWeightFitter:
        return self._create_fitter(self._concatenate_field("phone_log_ratios").sum(axis=1, keepdims=True))

    def _compute_slope(self, audio_weight: float) -> float:
        scores, _ = self._global_fitter.compute_scores(np.array([audio_weight]), None)
        return RELATIVE_SLOPE / self._global_fitter.nbest_lists.compute_median_margin(scores)

    def _create_fitter(self, design_matrix: Any) -> StreamWeightFitter:
        lists = NBestLists.from_errors([utterance.errors for utterance in self.utterances])
        return StreamWeightFitter(lists, self._concatenate_field("base_scores"), design_matrix)

    def _concatenate_field(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(utterance, name) for utterance in self.utterances])


def get_probe_settings(decoder: Decoder, search: SearchSettings) -> SearchSettings:
    """Return `search` for one of several trial stream weights.

    The searches make up for each other's errors, so the beam can be narrow. Nothing is retried, because a bad weight
    would need every retry, and a partial path is still a valid competitor.
    """
    beam, _ = search.get_pruning_limits(decoder.search_graphs[0])
    return replace(search, beam=min(beam, PROBE_BEAM + PROBE_BEAM_PER_LM_WEIGHT * search.lm_weight), retries=0)


def _make_mismatched_copies(decoder: Decoder, examples: Sequence[Example]) -> list[Example]:
    """Return copies in which one stream is unlike the training data, which is rare in held-out data.

    Without them, the policy gives an unseen face or babble noise as much weight as matched input.
    """
    front_ends = decoder.system.front_ends
    return [
        *distort_examples(examples[::MISMATCH_STRIDE], "video", front_ends["video"].source, "strong-jitter"),
        *distort_examples(examples[1::MISMATCH_STRIDE], "audio", front_ends["audio"].source, "second-voice"),
    ]


def _decode_shard(
    decoder: Decoder, search: SearchSettings, per_frame: bool, examples: Sequence[Example]
) -> list[NBestStreamScores]:
    search = replace(get_probe_settings(decoder, search), max_active=search.max_active or NBEST_MAX_ACTIVE)
    phone_count = len(decoder.system.lang.base_phones)
    results = []
    for example, utterance in zip(examples, decoder.score_examples(examples), strict=True):
        has_both_streams = (utterance.features["audio"].confidence > 0) & (utterance.features["video"].confidence > 0)
        errors: list[int] = []
        path_scores = []
        for weight in (*NBEST_AUDIO_WEIGHTS, FALLBACK_AUDIO_WEIGHT):
            if weight == FALLBACK_AUDIO_WEIGHT and 0 in errors:
                break
            for path in utterance.search.find_n_best(utterance.combine_scores(weight), search, NBEST_SIZE, np.inf):
                states = utterance.search.hclg.states[path.units, path.states]  # audio density, video density, phone
                audio_scores = utterance.scores["audio"].score_alignment(states[:, 0])
                video_scores = utterance.scores["video"].score_alignment(states[:, 1])
                log_ratios = (audio_scores - video_scores) * has_both_streams
                errors.append(count_word_errors(example.words, decoder.get_words(path)))
                base_score = path.score - weight * log_ratios.sum()
                path_scores.append((base_score, np.bincount(states[:, 2], log_ratios, phone_count), log_ratios))
        if len(set(errors)) > 1:
            base_scores, phone_ratios, frame_ratios = map(np.array, zip(*path_scores, strict=True))
            frame_ratios = (frame_ratios - frame_ratios[0])[:, : None if per_frame else 0].astype(np.float32)
            features = utterance.reliability_features if per_frame else np.zeros((0, 0))
            results.append(NBestStreamScores(np.array(errors), base_scores, phone_ratios, frame_ratios, features))
    return results
