"""The `decode` and `train-weights` steps. They are in this layer because both can tune weights on held-out data."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from speechread.data.examples import Example, list_example_files, read_examples_for_front_ends
from speechread.decode.conditions import get_condition_directory
from speechread.decode.config_description import describe_decoding_config, format_decoding_info
from speechread.decode.decoder import Decoder, WordSequence
from speechread.decode.fusion_strategies import LateFusion
from speechread.errors import InputError
from speechread.evaluate.decode_directory import DECODE_FILES, write_decode_directory
from speechread.evaluate.lattice_directory import (
    LATTICE_FILES,
    LatticeDirectory,
    open_lattice_writer,
    remove_lattices,
)
from speechread.io.datadir import get_stream_dir
from speechread.io.files import read_text, write_lines, write_text
from speechread.io.serialization import write_model
from speechread.model.fusion import StreamWeights
from speechread.model.model_file import read_model, read_system_with_graph, resolve_graph_path, resolve_model_path
from speechread.model.system import MODE_STREAMS, DecodingConfig, StreamMode, System, get_stream_mode
from speechread.parallel.executor import Executor
from speechread.pipeline.staleness import list_step_inputs
from speechread.pipeline.step import Step, lock_stale_steps
from speechread.search.lattice.lattice import AUDIO_SCORE, VIDEO_SCORE
from speechread.train.lattice_tuning import flag_tuning_on_scored_set
from speechread.train.tuning import DecodingTuner, TuningOptions, with_search

log = logging.getLogger(__name__)

TUNING_FILE = "tuning"  # the DecodingConfig in each condition's directory from train-weights


def train_weights(
    graph_directory: Path,
    dev_directory: Path,
    model_path: Path,
    weights_directory: Path,
    conditions: Sequence[str],
    options: TuningOptions,
    executor: Executor,
) -> None:
    """Tune the model on `dev_directory` in each of `conditions`, into `weights_directory`/<condition>/."""
    system = read_system_with_graph(model_path, graph_directory)
    decoder = Decoder(system, get_stream_mode(system.front_ends))
    for condition in conditions:
        data_directory = get_condition_directory(dev_directory, condition)
        directory = weights_directory / condition
        inputs, optional_inputs = list_example_files([data_directory], system.front_ends)
        inputs = [resolve_model_path(model_path), resolve_graph_path(graph_directory), *inputs]
        outputs = [directory / name for name in (TUNING_FILE, "info.json", "search.conf")]
        step = Step("train-weights", directory, inputs, outputs, options.get_stamp_settings([system]), optional_inputs)
        step.run(partial(_write_tuned_weights, decoder, data_directory, directory, options, executor))


def _write_tuned_weights(
    decoder: Decoder, data_directory: Path, output_directory: Path, options: TuningOptions, executor: Executor
) -> None:
    examples = read_examples_for_front_ends(data_directory, decoder.system.front_ends)
    config = DecodingTuner(decoder, examples, executor).tune(options)
    write_text(output_directory / "info.json", json.dumps(describe_decoding_config(config, decoder), indent=1))
    lines = f"--lm-weight={config.search.lm_weight}", f"--insertion-penalty={config.search.insertion_penalty}"
    write_lines(output_directory / "search.conf", lines)
    write_model(output_directory / TUNING_FILE, config)


@dataclass(frozen=True)
class WeightSource:
    """Where `decode` gets its weights. With neither `tune_on` nor `tuned`, they are those stored in the model."""

    options: TuningOptions
    search_overrides: Mapping[str, Any]  # the fields of `options.search` that the user set explicitly
    tune_on: Path | None = None  # a held-out data directory
    tuned: Path | None = None  # the output directory of `train_weights`
    audio_weight: float | None = None  # a fixed stream weight, which `tune_on` does not change


class _DecodeJob(NamedTuple):
    data_directory: Path
    tuning_path: Path | None  # the file of tuned weights, or the held-out data directory


class DecodeStep:
    """Decodes data directories with one model, using the streams of `mode`, or with None all of them."""

    def __init__(
        self, graph_path: Path, model_path: Path, mode: StreamMode | None, weights: WeightSource, executor: Executor
    ) -> None:
        system = read_system_with_graph(model_path, graph_path, MODE_STREAMS[mode] if mode else ())
        options = weights.options
        mode = mode or get_stream_mode(system.front_ends)
        if weights.audio_weight is not None:
            options = options._replace(fusion=_create_fixed_fusion(system, mode, weights.audio_weight))
        # With its stored stream weights, a final model decodes exactly as in `transcribe`.
        check_av_sync = bool(system.decoding_configs) and not (weights.tune_on or weights.tuned or options.fusion)
        self._decoder = Decoder(system, mode, check_av_sync)
        self._front_ends = {stream: system.front_ends[stream] for stream in MODE_STREAMS[self._decoder.mode]}
        self._model_files = [resolve_model_path(model_path), resolve_graph_path(graph_path)]
        self._weights = replace(weights, options=options)
        self._executor = executor
        self._read_examples = cache(self._read_adapted_examples)
        self._get_config = cache(self._resolve_config)
        self._finished: dict[_DecodeJob, Path] = {}  # output directories

    def run(self, sets: Mapping[str, Path], conditions: Sequence[str], decode_root: Path, system_name: str) -> None:
        """Decode each data directory of `sets` in each condition, into `decode_root`/<set>/<system>/<condition>/.

        A set's conditions are decoded together, so that the video that they share is scored once. A failure leaves
        the finished sets up to date.
        """
        for set_name, clean_directory in sets.items():
            jobs = {
                decode_root / set_name / system_name / condition: _DecodeJob(
                    self._get_data_directory(clean_directory, condition), self._get_tuning_path(condition)
                )
                for condition in conditions
            }
            with lock_stale_steps([self._create_step(*job, directory) for directory, job in jobs.items()]) as steps:
                for step in steps:
                    (step.directory / "hyp").unlink(missing_ok=True)
                outputs = {jobs[step.directory]: step.directory for step in steps}
                self._decode_jobs({job: outputs[job] for job in outputs if job not in self._finished})
                for step in steps:
                    if (source := self._finished[jobs[step.directory]]) != step.directory:
                        _copy_decode_directory(source, step.directory)

    def _get_data_directory(self, clean_directory: Path, condition: str) -> Path:
        """Acoustic noise does not change the video, so video-only decoding reads the clean directory."""
        directory = get_condition_directory(clean_directory, condition)
        noisy_video, clean_video = (get_stream_dir(path, "video").resolve() for path in (directory, clean_directory))
        return clean_directory if self._decoder.mode == "video" and noisy_video == clean_video else directory

    def _get_tuning_path(self, condition: str) -> Path | None:
        """Return the file of tuned weights or the held-out data directory for `condition`, if there is either."""
        if self._weights.tuned:
            return self._weights.tuned / condition / TUNING_FILE
        return self._weights.tune_on and self._get_data_directory(self._weights.tune_on, condition)

    def _create_step(self, data_directory: Path, tuning_path: Path | None, directory: Path) -> Step:
        options = self._weights.options
        held_out = [tuning_path] if tuning_path and self._weights.tune_on else []
        inputs, optional_inputs = list_example_files([data_directory, *held_out], self._front_ends)
        inputs += self._model_files
        search = options.search if tuning_path else self._get_config(None).search
        settings = options.get_stamp_settings([self._decoder.system])
        settings |= {"streams": self._decoder.mode, "search": search, "tuning": options.settings if held_out else None}
        if tuning_path and self._weights.tuned:
            inputs.append(tuning_path)
            settings["overrides"] = sorted(self._weights.search_overrides)  # a default value overrides only if explicit
        if held_out and self._weights.audio_weight is not None:
            settings["is_fusion_fixed"] = True
        outputs = [directory / name for name in DECODE_FILES]
        lattice_files = [directory / name for name in LATTICE_FILES]
        if search.lattice_beam:
            return Step("decode", directory, inputs, outputs + lattice_files, settings, optional_inputs)
        return Step("decode", directory, inputs, outputs, settings, optional_inputs, removes=lattice_files)

    def _read_adapted_examples(self, data_directory: Path) -> Sequence[Example]:
        examples = read_examples_for_front_ends(data_directory, self._front_ends)
        return self._decoder.adapt_examples(examples, self._executor)

    def _resolve_config(self, tuning_path: Path | None) -> DecodingConfig:
        options = self._weights.options
        system = self._decoder.system
        if tuning_path is None:
            stored = system.get_decoding_config(self._decoder.mode)
            search = stored.search if system.decoding_configs else options.search
            config = replace(stored, search=search, fusion=options.fusion or stored.fusion)
            return with_search(config, **self._weights.search_overrides)
        if self._weights.tuned:
            overrides = {"lattice_beam": options.search.lattice_beam, **self._weights.search_overrides}
            return with_search(read_model(tuning_path, DecodingConfig), **overrides)
        tuner = DecodingTuner(self._decoder, self._read_examples(tuning_path), self._executor)
        config = tuner.tune(options, is_fusion_fixed=self._weights.audio_weight is not None)
        log.info("Best on %s: %s", tuning_path, format_decoding_info(describe_decoding_config(config, self._decoder)))
        return config

    def _list_tuning_directories(self, job: _DecodeJob) -> list[Path]:
        """Return the data directories that the weights of `job` were tuned on, by this step or by an earlier one."""
        if job.tuning_path and self._weights.tune_on:
            return [job.tuning_path]
        if job.tuning_path:
            inputs = list_step_inputs(job.tuning_path, "train-weights")
        else:
            inputs = list_step_inputs(self._model_files[0], "make-*-model")
        return [path.parent for path in inputs if path.name == "text"]

    def _decode_jobs(self, directories: Mapping[_DecodeJob, Path]) -> None:
        """Decode each job into its item of `directories`. Lattices are written as they come, to bound the memory."""
        system = self._decoder.system
        configs = {job: self._get_config(job.tuning_path) for job in directories}
        pairs = [(job, example) for job in directories for example in self._read_examples(job.data_directory)]
        pairs.sort(key=lambda pair: pair[1].original_id)
        hypotheses: dict[_DecodeJob, dict[str, WordSequence]] = {job: {} for job in directories}
        two_stream_jobs = set()
        with ExitStack() as stack:
            writers = {}
            for job, directory in directories.items():
                if configs[job].search.lattice_beam:
                    writers[job] = stack.enter_context(
                        open_lattice_writer(directory, system.lang.words, system.frame_shift)
                    )
                else:
                    remove_lattices(directory)
            examples = [example for _, example in pairs]
            results = self._decoder.decode_examples(examples, [configs[job] for job, _ in pairs], self._executor)
            for (job, example), (words, lattice) in zip(pairs, results, strict=True):
                if example.feature_entries:
                    hypotheses[job][example.id] = words
                if lattice:
                    writers[job](example.id, lattice)
                    if lattice.scores[:, [AUDIO_SCORE, VIDEO_SCORE]].any(axis=0).all():
                        two_stream_jobs.add(job)
        for job, directory in directories.items():
            info = describe_decoding_config(configs[job], self._decoder)
            info |= {"mbr": configs[job].search.mbr, "both_streams": job in two_stream_jobs}
            info |= flag_tuning_on_scored_set(self._list_tuning_directories(job), job.data_directory)
            references = {example.id: example.words for example in self._read_examples(job.data_directory)}
            speakers = {example.id: example.speaker for example in self._read_examples(job.data_directory)}
            write_decode_directory(directory, references, hypotheses[job], speakers, info)
            self._finished[job] = directory


def _create_fixed_fusion(system: System, mode: StreamMode, audio_weight: float) -> LateFusion | StreamWeights:
    if mode != "av" or system.has_early_fusion:
        reason = "an early-fusion model has no stream weights" if mode == "av" else f"only the {mode} stream is decoded"
        raise InputError(f"audio_weight={audio_weight:g} cannot be applied: {reason}")
    return LateFusion(audio_weight, len(system.lang.words)) if system.isolated_words else StreamWeights(audio_weight)


def _copy_decode_directory(source: Path, target: Path) -> None:
    if (source / "lat.scp").exists():
        lattices = LatticeDirectory(source)
        with open_lattice_writer(target, lattices.word_symbols, lattices.frame_shift) as write_lattice:
            for utterance_id, lattice in lattices.iter_lattices():
                write_lattice(utterance_id, lattice)
    else:
        remove_lattices(target)
    for name in reversed(DECODE_FILES):  # hyp is last, as it marks the directory complete
        write_text(target / name, read_text(source / name))
