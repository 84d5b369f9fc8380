"""The `make-final-model` step: tune candidate models on held-out data, select the best, and calibrate it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from speechread.data.examples import Example, list_example_files, read_examples_for_front_ends, sample_examples
from speechread.decode.conditions import get_condition_directory
from speechread.decode.config_description import describe_decoding_config, format_decoding_info
from speechread.decode.decoder import Decoder
from speechread.decode.duration_range import estimate_duration_range
from speechread.io.files import write_lines
from speechread.io.serialization import write_model
from speechread.model.model_file import read_system, read_system_with_graph, resolve_graph_path, resolve_model_path
from speechread.model.system import DecodingConfig, StreamMode, System, get_stream_mode
from speechread.parallel.executor import Executor
from speechread.pipeline.step import Step
from speechread.train.calibration import calibrate_confidences
from speechread.train.threshold_fitting import fit_thresholds
from speechread.train.tuning import DecodingTuner, TuningOptions, TuningSettings

log = logging.getLogger(__name__)

# A model is not tuned if its WER on a sample exceeds ratio * best WER + margin, which neither tuning nor sampling
# error could make up.
SCREENING_SAMPLE_SIZE = 40
SCREENING_WER_RATIO = 1.3
SCREENING_WER_MARGIN = 5.0
NOISY_SAMPLE_SIZE = 32  # for a candidate's stream weight, and for its WER in noise, which only breaks ties
MAX_CONDITIONS_PER_UTTERANCE = 4  # on average, in tuning; further noisy copies of the same speech add little


class Candidate(NamedTuple):
    """WERs are in percent. If the conditions are not both clean and noisy, each is the WER on all of them."""

    clean_wer: float
    noisy_wer: float
    config: DecodingConfig
    path: Path
    system: System


@dataclass(frozen=True)
class FinalModelStep:
    """Stores the best of `model_paths` in `output_path`, judged on the `conditions` of `dev_directory`."""

    graph_directory: Path
    dev_directory: Path
    model_paths: Sequence[Path]
    output_path: Path
    conditions: Sequence[str]
    options: TuningOptions
    executor: Executor

    @property
    def _directories(self) -> list[Path]:
        return [get_condition_directory(self.dev_directory, condition) for condition in self.conditions]

    def run(self) -> None:
        """Write the model and its calibration table, unless they are up to date."""
        systems = list(map(read_system, self.model_paths))
        file_lists = zip(*(list_example_files(self._directories, system.front_ends) for system in systems), strict=True)
        inputs, optional_inputs = (list(dict.fromkeys(chain.from_iterable(lists))) for lists in file_lists)
        inputs += [resolve_graph_path(self.graph_directory), *map(resolve_model_path, self.model_paths)]
        output = self.output_path
        table_path = output.parent / "log" / f"{output.name}.calibration.tsv"
        settings = self.options.get_stamp_settings(systems)
        step = Step(f"make-{output.stem}-model", output.parent, inputs, [output, table_path], settings, optional_inputs)
        step.run(lambda: self._write_final_model(self._tune_single_streams(self._tune_best_model()), table_path))

    def _tune_best_model(self) -> System:
        """Tune on all conditions. Among several models, the graph weights for clean audio compete with those."""
        best = self._select_model() if len(self.model_paths) > 1 else None
        system = best.system if best else read_system_with_graph(self.model_paths[0], self.graph_directory)
        mode = get_stream_mode(system.front_ends)
        clean, noisy = self._read_clean_and_noisy(system)
        if best and clean is noisy and (mode != "av" or self.options.settings.weights == "search"):
            config = best.config
        else:
            search = best.config.search if best else self.options.search
            config = self._tune_mode(system, mode, self.options._replace(search=search))
        if best and best.config.search != config.search:
            configs = [config, replace(config, search=best.config.search)]
            config = configs[self._create_tuner(system, clean).count_errors(configs).argmin()]
        description = format_decoding_info(describe_decoding_config(config, Decoder(system, mode)))
        log.info("%s: %s", best.path if best else self.model_paths[0], description)
        return replace(system, decoding_configs={mode: config})

    def _select_model(self) -> Candidate:
        """Return the model with the lowest clean WER. Only the best so far is kept in memory."""
        systems = ((path, read_system_with_graph(path, self.graph_directory)) for path in self.model_paths)
        best = self._evaluate_model(*next(systems))
        best_in_noise = best.noisy_wer, best.path
        for path, system in systems:
            if self._exceeds_wer_threshold(system, best):
                log.info("%s: is far worse than %s on a sample, and is not tuned", path, best.path)
                continue
            candidate = self._evaluate_model(path, system)
            best = min(best, candidate, key=lambda model: (model.clean_wer, model.noisy_wer))
            best_in_noise = min(best_in_noise, (candidate.noisy_wer, path))
        if best_in_noise[0] < best.noisy_wer:
            message = "%s is best in clean audio and is stored, but its WER in noise is %.1f%%, against %.1f%% for %s"
            log.warning(message, best.path, best.noisy_wer, *best_in_noise)
        return best

    def _evaluate_model(self, path: Path, system: System) -> Candidate:
        """Tune one stream weight for all conditions, and the graph weights for clean audio.

        A weight for clean audio alone would favour a model whose audio stream is so weak in noise that the final
        weights must all but ignore it.
        """
        clean, noisy = self._read_clean_and_noisy(system)
        if clean is not noisy:  # a sample would have too little of each speaker for fMLLR
            decoder = Decoder(system, get_stream_mode(system.front_ends))
            clean, noisy = (list(decoder.adapt_examples(examples, self.executor)) for examples in (clean, noisy))
        options = self.options._replace(settings=replace(self.options.settings, weights="search"))
        if clean is not noisy:
            tuner = self._create_tuner(system, sample_examples(clean + noisy, NOISY_SAMPLE_SIZE))
            fusion = tuner.tune(options._replace(settings=TuningSettings("search", tune_graph_weights=False))).fusion
            options = options._replace(fusion=fusion)
        config, clean_wer = self._create_tuner(system, clean).tune_with_wer(options, is_fusion_fixed=clean is not noisy)
        noisy_wer = clean_wer
        if clean is not noisy:
            (noisy_wer,) = self._create_tuner(system, sample_examples(noisy, NOISY_SAMPLE_SIZE)).compute_error_rates(
                [config]
            )
        scored_data = self.dev_directory if "clean" in self.conditions else "all conditions"
        log.info("%s: WER %.2f%% on %s", path, clean_wer, scored_data)
        return Candidate(clean_wer, noisy_wer, config, path, system)

    def _exceeds_wer_threshold(self, system: System, best: Candidate) -> bool:
        """Decode a sample with the weights of `best`: of clean audio, or of the noisy if `best` has no clean errors."""
        if _describe_scorers(system) != _describe_scorers(best.system):
            return False
        clean, noisy = self._read_clean_and_noisy(system)
        sample = clean[:: len(clean) // SCREENING_SAMPLE_SIZE or 1]
        if not best.clean_wer:
            sample = sample_examples(noisy, NOISY_SAMPLE_SIZE)
        (wer,) = self._create_tuner(system, sample).compute_error_rates([best.config])
        return bool(wer > SCREENING_WER_RATIO * (best.clean_wer or best.noisy_wer) + SCREENING_WER_MARGIN)

    def _create_tuner(self, system: System, examples: Sequence[Example]) -> DecodingTuner:
        return DecodingTuner(Decoder(system, get_stream_mode(system.front_ends)), examples, self.executor)

    def _read_conditions(self, system: System) -> list[list[Example]]:
        return [read_examples_for_front_ends(directory, system.front_ends) for directory in self._directories]

    def _read_clean_and_noisy(self, system: System) -> tuple[list[Example], list[Example]]:
        """If one of the two lists would be empty, return the other twice."""
        examples = list(chain.from_iterable(self._read_conditions(system)))
        clean = [example for example in examples if example.data_directory == self.dev_directory.absolute()]
        noisy = [example for example in examples if example.data_directory != self.dev_directory.absolute()]
        return clean or noisy, noisy or clean

    def _tune_mode(self, system: System, mode: StreamMode, options: TuningOptions) -> DecodingConfig:
        """Tune the streams of `mode` on a sample of all conditions."""
        conditions = self._read_conditions(system)
        examples = list(chain.from_iterable(conditions))
        if mode == "video":  # noisy copies share their original's video
            examples = list({example.feature_entries.get(mode): example for example in examples}.values())
        decoder = Decoder(system, mode)
        adapted = decoder.adapt_examples(examples, self.executor)
        sample = sample_examples(adapted, MAX_CONDITIONS_PER_UTTERANCE * len(conditions[0]))
        return DecodingTuner(decoder, sample, self.executor).tune(options)

    def _tune_single_streams(self, system: System) -> System:
        """Add a configuration for each stream that can be decoded alone, starting from the graph weights of both."""
        configs = dict(system.decoding_configs)
        options = self.options._replace(search=configs[get_stream_mode(system.front_ends)].search, fusion=None)
        for stream in () if system.has_early_fusion else system.front_ends.keys() - configs.keys():
            configs[stream] = self._tune_mode(system, stream, options)
        return replace(system, decoding_configs=dict(sorted(configs.items())))

    def _write_final_model(self, system: System, table_path: Path) -> None:
        conditions = self._read_conditions(system)
        thresholds = fit_thresholds(system, conditions, self.executor)
        duration_range = estimate_duration_range(system, conditions[0])
        system = replace(system, thresholds=thresholds, duration_range=duration_range)
        calibrations, table_lines = calibrate_confidences(system, conditions, self.executor)
        write_lines(table_path, table_lines)
        write_model(self.output_path, replace(system, calibrations=calibrations))


def _describe_scorers(system: System) -> object:
    """Tuned weights carry over only between systems with the same streams and types of scorer."""
    scorer_types = [{name: type(scorer) for name, scorer in am.scorers.items()} for am in system.acoustic_models]
    return set(system.front_ends), scorer_types
