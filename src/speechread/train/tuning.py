"""Tuning the stream weights, the language-model weight and the insertion penalty on held-out data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any, Literal, NamedTuple

import numpy as np

from speechread.data.examples import Example, sample_examples
from speechread.decode.decoder import Decoder, DecodingResult
from speechread.errors import InputError
from speechread.evaluate.wer import count_word_errors
from speechread.io.datadir import STREAM_NAMES
from speechread.model.fusion import Fusion, StreamWeights
from speechread.model.system import DecodingConfig, System
from speechread.parallel.executor import Executor
from speechread.pipeline.code_digest import compute_code_digest
from speechread.search.beam_search import SearchSettings
from speechread.settings import setting
from speechread.train.lattice_tuning import (
    MAX_HELD_OUT_LATTICES,
    HeldOutLattices,
    are_weights_close,
    find_smoothed_minimum,
)
from speechread.train.stream_weights import HeldOutNBestLists, get_probe_settings

log = logging.getLogger(__name__)

MAX_DECODING_PASSES = 5
# A lattice lacks the paths that a very different stream weight would find, so the lattices of these are pooled.
PROBE_AUDIO_WEIGHTS = (0.01, 0.4, 0.98)  # a severely corrupted stream dominates even at 0.1
MAX_SINGLE_STREAM_FRACTION = 0.05  # of the held-out frames, for tuning the audio weight on lattices
INITIAL_BATCH_SIZE = 4  # utterances
VALIDATION_SAMPLE_SIZE = 32  # utterances, on which weights from GPD are compared with each stream alone


@dataclass(frozen=True)
class TuningSettings:
    weights: Literal["search", "gpd", "gpd-phone", "automatic"] = setting(
        "search",
        "Stream weights: one by grid search, one by GPD, one for each phone by GPD, "
        "or automatic, which sets them frame by frame from each stream's reliability.",
    )
    tune_graph_weights: bool = setting(
        True, "Also tune --lm-weight and --insertion-penalty, starting from their values."
    )


class TuningOptions(NamedTuple):
    """The options that `decode`, `train-weights` and `make-final-model` share."""

    search: SearchSettings  # tuning starts from its LM weight and insertion penalty
    settings: TuningSettings
    fusion: Fusion | None = None  # replaces the model's strategy; its candidates are searched, whatever `settings` say

    def get_stamp_settings(self, systems: Sequence[System]) -> dict[str, Any]:
        """Return a step's settings. They include the code of external plug-ins, which no model file contains."""
        plugins: list[object] = [self.fusion] if self.fusion else []
        for system in systems:
            plugins += [scorer for am in system.acoustic_models for scorer in am.scorers.values()]
            plugins += [config.fusion for config in system.decoding_configs.values()]
            plugins += filter(None, (front_end.source.extractor for front_end in system.front_ends.values()))
        modules = {type(plugin).__module__ for plugin in plugins}
        settings = {"search": self.search, "tuning": self.settings, "fusion": self.fusion and self.fusion.describe()}
        if external_modules := sorted(name for name in modules if not name.startswith("speechread.")):
            return settings | {"plug-ins": compute_code_digest(external_modules)}
        return settings


class TunedConfig(NamedTuple):
    config: DecodingConfig
    wer: float  # in percent, on the held-out data


@dataclass
class DecodingTuner:
    """Evaluates and tunes the configurations of `decoder` on held-out `examples`."""

    decoder: Decoder
    examples: Sequence[Example]
    executor: Executor

    def count_errors(self, configs: Sequence[DecodingConfig]) -> np.ndarray:
        """Return the number of word errors under each of `configs`."""
        return self._count_errors(self._adapted_examples, configs)

    def compute_error_rates(self, configs: Sequence[DecodingConfig]) -> np.ndarray:
        """Return the WER in percent under each of `configs`."""
        return _compute_wer(self.count_errors(configs), self.examples)

    def tune(self, options: TuningOptions, is_fusion_fixed: bool = False) -> DecodingConfig:
        """Return the best configuration: the stream weights, unless `is_fusion_fixed`, and the graph weights."""
        config, tune_audio_weight = self._tune_fusion(options, is_fusion_fixed)
        if tune_audio_weight or options.settings.tune_graph_weights:
            return self._tune_on_lattices(config, tune_audio_weight, options.settings.tune_graph_weights).config
        return config

    def tune_with_wer(self, options: TuningOptions, is_fusion_fixed: bool = False) -> TunedConfig:
        """Like `tune`, but always with lattices, and also return their WER."""
        config, tune_audio_weight = self._tune_fusion(options, is_fusion_fixed)
        return self._tune_on_lattices(config, tune_audio_weight, options.settings.tune_graph_weights)

    @cached_property
    def _adapted_examples(self) -> list[Example]:
        """`examples` with their fMLLR transforms, each next to its copies in other conditions."""
        examples = self.decoder.adapt_examples(self.examples, self.executor)
        return sorted(examples, key=lambda example: example.original_id)

    def _decode(
        self, examples: Sequence[Example], configs: Sequence[DecodingConfig]
    ) -> list[tuple[DecodingResult, ...]]:
        """Return the results of each of `examples` under all `configs`."""
        repeated = [example for example in examples for _ in configs]
        results = self.decoder.decode_examples(repeated, [*configs] * len(examples), self.executor)
        return list(batched(results, len(configs), strict=True))

    def _count_errors(self, examples: Sequence[Example], configs: Sequence[DecodingConfig]) -> np.ndarray:
        decoded = zip(examples, self._decode(examples, configs), strict=True)
        errors = [[count_word_errors(example.words, words) for words, _ in results] for example, results in decoded]
        return np.sum(errors, axis=0)

    def _tune_fusion(self, options: TuningOptions, is_fusion_fixed: bool) -> tuple[DecodingConfig, bool]:
        """Return a configuration with the best fusion, or with True one whose audio weight is left to lattices."""
        search, settings, fusion = options
        system = self.decoder.system
        config = DecodingConfig(search, fusion or system.get_decoding_config(self.decoder.mode).fusion)
        if self.decoder.mode != "av" or is_fusion_fixed:
            return config, False
        if fusion and (system.has_early_fusion or system.isolated_words):
            reason = "an early-fusion or isolated-word model supports only the strategy that it was trained for"
            raise InputError(f"fusion '{fusion.describe()}' cannot be used: {reason}")
        if type(config.fusion) is not StreamWeights:
            return self._search_fusions(config), False
        if fusion or settings.weights == "search":
            return self._search_audio_weight(config)
        per_frame = settings.weights == "automatic"
        lists = HeldOutNBestLists.from_examples(self.decoder, self._adapted_examples, search, self.executor, per_frame)
        if not lists.utterances:
            reason = "no held-out utterance has a competing hypothesis, so the stream weight was found by grid search"
            return self._search_audio_weight(_record_fallback(config, settings.weights, reason))
        fitters = {"gpd": lists.fit_global_weight, "gpd-phone": lists.fit_phone_weights, "automatic": lists.fit_policy}
        return self._validate_weights(replace(config, fusion=fitters[settings.weights]()), settings.weights), False

    def _search_audio_weight(self, config: DecodingConfig) -> tuple[DecodingConfig, bool]:
        """As `_tune_fusion`. Lattices cannot serve if many frames have one stream, whose weight is then always 1."""
        utterances = self.decoder.score_examples(sample_examples(self._adapted_examples, VALIDATION_SAMPLE_SIZE))
        fractions = [
            np.mean((features["audio"].confidence > 0) != (features["video"].confidence > 0))
            for features in (utterance.features for utterance in utterances)
            if len(features) == 2
        ]
        if fractions and np.mean(fractions) > MAX_SINGLE_STREAM_FRACTION:
            return self._search_fusions(config), False
        return config, True

    def _tune_on_lattices(
        self, config: DecodingConfig, tune_audio_weight: bool, tune_graph_weights: bool
    ) -> TunedConfig:
        """Search once, and fit the weights on the lattices. Repeat if the graph weights end far from the search's."""
        examples = sample_examples(self._adapted_examples, MAX_HELD_OUT_LATTICES)
        lattice_beam = max(config.search.lattice_beam, SearchSettings.lattice_beam)
        for pass_number in range(1, MAX_DECODING_PASSES + 1):
            # Wider lattices allow larger steps.
            probes = [with_search(config, lattice_beam=pass_number * lattice_beam, mbr=False)]
            weights = search_weights = config.search.lattice_weights
            two_stream_examples = [example for example in examples if len(example.feature_entries) == 2]
            if tune_audio_weight := tune_audio_weight and bool(two_stream_examples):
                search = get_probe_settings(self.decoder, probes[0].search)
                probes = [DecodingConfig(search, StreamWeights(weight)) for weight in PROBE_AUDIO_WEIGHTS]
            sample = two_stream_examples if tune_audio_weight else examples
            decoded = zip(sample, self._decode(sample, probes), strict=True)
            lattices = [(example, [result.lattice for result in results]) for example, results in decoded]
            if not (usable := [(example, [*filter(None, row)]) for example, row in lattices if all(row)]):
                return TunedConfig(config, 100.0)
            references = [example.words for example, _ in usable]
            held_out = HeldOutLattices([row for _, row in usable], references, self.decoder.system.lang.words)
            if tune_audio_weight:
                weights = held_out.tune_audio_weight(weights, 0.5)
                config = replace(config, fusion=StreamWeights(weights.audio_weight or 0.0))
                tune_audio_weight = False
            if tune_graph_weights:
                weights = held_out.tune_graph_weights(weights)
                config = with_search(config, lm_weight=weights.lm_weight, insertion_penalty=weights.insertion_penalty)
            if are_weights_close(search_weights, weights):
                break
        deletion_count = sum(len(example.words) for example in sample) - sum(map(len, references))
        return TunedConfig(config, _compute_wer(held_out.count_errors(weights) + deletion_count, sample))

    def _validate_weights(self, trained: DecodingConfig, method: str) -> DecodingConfig:
        """N-best lists hide search errors, so GPD can favour an uninformative stream. Return the other one if so."""
        single_stream = [replace(trained, fusion=StreamWeights(audio_weight)) for audio_weight in (1.0, 0.0)]
        sample = sample_examples(self._adapted_examples, VALIDATION_SAMPLE_SIZE)
        trained_errors, *stream_errors = self._evaluate_with_early_stopping(sample, [trained, *single_stream])
        if np.isfinite(trained_errors):
            return trained
        index = int(np.argmin(stream_errors))
        reason = f"the {STREAM_NAMES[index]} stream alone was clearly better on held-out data, and has all the weight"
        return _record_fallback(single_stream[index], method, reason)

    def _search_fusions(self, config: DecodingConfig) -> DecodingConfig:
        """Return `config` with the best of its fusion's candidates; ties go to the one nearest to equal weights."""
        fusions = config.fusion.candidates()
        configs = [replace(config, fusion=fusion) for fusion in fusions]
        if len(configs) == 1:
            return configs[0]
        errors = self._evaluate_with_early_stopping(self._adapted_examples, configs)
        positions = [getattr(fusion, "audio", index / (len(fusions) - 1)) for index, fusion in enumerate(fusions)]
        return configs[find_smoothed_minimum(errors, np.array(positions) - 0.5)]

    def _evaluate_with_early_stopping(
        self, examples: Sequence[Example], configs: Sequence[DecodingConfig]
    ) -> np.ndarray:
        """Return the errors per utterance under each of `configs`, or infinity for one that was clearly worse.

        Bad weights are the slowest to decode with, so they are dropped after each batch. Batches double in size.
        """
        configs = [with_search(config, lattice_beam=0.0) for config in configs]
        order = np.random.default_rng(0).permutation(len(examples))
        errors = np.zeros(len(configs))
        active = np.arange(len(configs))
        decoded_count = 0
        while decoded_count < len(order) and len(active) > 1:
            batch = [examples[index] for index in order[decoded_count : max(2 * decoded_count, INITIAL_BATCH_SIZE)]]
            errors[active] += self._count_errors(batch, [configs[index] for index in active.tolist()])
            decoded_count += len(batch)
            min_errors = errors[active].min()
            active = active[errors[active] - min_errors <= 2 + 2 * np.sqrt(errors[active] + min_errors)]
        return np.where(np.isin(np.arange(len(configs)), active), errors / decoded_count, np.inf)


def _compute_wer(error_count: Any, examples: Sequence[Example]) -> Any:
    return 100 * error_count / max(sum(len(example.words) for example in examples), 1)


def with_search(config: DecodingConfig, **changes: Any) -> DecodingConfig:
    """Return `config` with these `changes` to its search settings."""
    return replace(config, search=replace(config.search, **changes))


def _record_fallback(config: DecodingConfig, method: str, reason: str) -> DecodingConfig:
    note = f"weights={method} was not used: {reason}"
    log.warning("%s", note)
    return replace(config, note=note)
