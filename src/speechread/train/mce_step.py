"""The `train-mce` step: generate competitor lattices, and refine each stream's Gaussians against them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from speechread.data.augmented_examples import jitter_video_of_copies, limit_copies
from speechread.data.examples import Example, list_example_files, read_examples_for_front_ends
from speechread.decode.decoder import Decoder
from speechread.decode.fmllr import attach_fmllr_transforms
from speechread.io.datadir import StreamName
from speechread.io.serialization import write_model
from speechread.lang.lang import LANG_FILE, Lang
from speechread.model.model_file import (
    MODEL_FILE,
    read_system,
    read_system_with_graph,
    resolve_graph_path,
    resolve_model_path,
)
from speechread.model.system import MODE_STREAMS, StreamMode, System
from speechread.parallel.executor import Executor, report_progress
from speechread.pipeline.step import Step
from speechread.search.beam_search import SearchSettings
from speechread.search.unit_graph import expand_context
from speechread.train.competitor_lattices import write_competitor_lattices
from speechread.train.em import EmSettings
from speechread.train.forced_alignment import align_examples
from speechread.train.mce import MceSettings, MceShard, run_mce
from speechread.train.shards import build_training_shards
from speechread.train.training_step import (
    ALIGNMENT_FAILURE_REASON,
    find_unalignable_examples,
    list_training_outputs,
    open_scratch_directory,
    report_skipped_utterances,
    write_training_history,
)


@dataclass(frozen=True)
class MceStep:
    """Refines the model at `model_path` on `data_directory`, into `exp_directory`/final.mdl."""

    data_directory: Path
    graph_directory: Path  # from mkgraph, or a lang directory for a unigram graph of the training transcripts
    model_path: Path
    exp_directory: Path
    mode: StreamMode | None  # None for all the model's streams
    settings: MceSettings
    search: SearchSettings
    executor: Executor
    _skip_reasons: dict[str, str] = field(default_factory=dict, init=False)  # by utterance id

    def run(self) -> None:
        """Train, unless the model in `exp_directory` is up to date."""
        requested_streams = MODE_STREAMS[self.mode] if self.mode else ()
        graph_path = resolve_graph_path(self.graph_directory)
        if (self.graph_directory / LANG_FILE).is_file() and not graph_path.exists():
            graph_path = self.graph_directory / LANG_FILE
            lang = Lang.read(self.graph_directory)
            system = replace(read_system(self.model_path, lang, requested_streams), lang=lang, graph=None)
        else:
            system = read_system_with_graph(self.model_path, self.graph_directory, requested_streams)
        streams = requested_streams or system.am.streams
        for stream in streams:  # both calls raise InputError for a stream that MCE cannot refine
            system.validate_mode(stream)
            system.am.get_gmm(stream)
        inputs, optional_inputs = list_example_files([self.data_directory], streams)
        inputs += [graph_path, resolve_model_path(self.model_path)]
        outputs = list_training_outputs(self.exp_directory)
        settings = {"streams": streams, "mce": self.settings, "search": self.search}
        step = Step("train-mce", self.exp_directory, inputs, outputs, settings, optional_inputs)
        step.run(partial(self._train_system, system, streams))

    def _train_system(self, system: System, streams: Sequence[StreamName]) -> None:
        data_directory = self.data_directory
        front_ends = {stream: system.front_ends[stream] for stream in streams}
        examples = read_examples_for_front_ends(data_directory, front_ends)
        self._skip_reasons.update(find_unalignable_examples(examples, streams, system.lang, data_directory))
        usable = [example for example in examples if example.id not in self._skip_reasons]
        settings = self.settings
        if settings.max_copies and usable:
            sample = limit_copies(usable, settings.max_copies)
            settings = replace(settings, damping=settings.damping * len(sample) / len(usable))  # keeps the step size
            usable = sample
        if system.graph is None and usable:
            from speechread.lang.decoding_graph import compile_unigram_graph  # `decode` must not load kaldifst

            graph = compile_unigram_graph(system.lang, [example.words for example in usable], data_directory / "text")
            system = replace(system, graph=expand_context(graph, system.lang))
        losses: dict[str, list[float]] = {}
        with open_scratch_directory(self.exp_directory) as scratch:
            if "video" in streams:
                usable = jitter_video_of_copies(usable, system.front_ends["video"].source, scratch, self.executor)
            for stream in streams if usable else ():
                system, losses[stream] = self._train_stream(system, stream, usable, settings, scratch)
        report_skipped_utterances(self._skip_reasons, len(examples), data_directory, self.exp_directory)
        history = [
            {"iteration": iteration, "objective": sum(stream_losses), **dict(zip(losses, stream_losses, strict=True))}
            for iteration, stream_losses in enumerate(zip(*losses.values(), strict=True), 1)
        ]
        write_training_history(self.exp_directory, history)
        write_model(self.exp_directory / MODEL_FILE, replace(system, graph=None, decoding_configs={}))

    def _train_stream(
        self, system: System, stream: StreamName, examples: Sequence[Example], settings: MceSettings, scratch: Path
    ) -> tuple[System, list[float]]:
        """Return `system` with the Gaussians of `stream` refined, or after SAT its adapted ones, and the losses."""
        am = system.am
        is_sat = stream in am.sat_scorers
        if is_sat:
            alignments = align_examples(system, examples, [stream], EmSettings.beam, scratch, self.executor)
            self._record_failures(example.id for example in examples if example.id not in alignments)
            aligned = [example for example in examples if example.id in alignments]
            examples = attach_fmllr_transforms(system, [stream], aligned, alignments, self.executor)
            system = system.with_am(am.with_sat_scorers([stream]))
        shards = self._generate_lattices(system, stream, examples, scratch)
        gmm, losses = run_mce(system.am.get_gmm(stream), shards, settings, self.executor)
        am = replace(am, sat_scorers={**am.sat_scorers, stream: gmm}) if is_sat else am.with_scorers({stream: gmm})
        return system.with_am(am), losses

    def _generate_lattices(
        self, system: System, stream: StreamName, examples: Sequence[Example], scratch: Path
    ) -> list[MceShard]:
        front_ends = {stream: system.front_ends[stream]}
        shards, _ = build_training_shards(system.lang, examples, front_ends, None, scratch, self.executor)
        write_lattices = partial(write_competitor_lattices, Decoder(system, stream), self.search, scratch)
        results = report_progress(self.executor.map(write_lattices, shards, holds_gil=True), len(shards), "lattices")
        mce_shards = []
        for shard, (lattice_path, skipped_ids) in zip(shards, results, strict=True):
            self._record_failures(skipped_ids)
            if lattice_path:
                mce_shards.append(MceShard(shard, lattice_path))
        return mce_shards

    def _record_failures(self, utterance_ids: Iterable[str]) -> None:
        self._skip_reasons.update(dict.fromkeys(utterance_ids, ALIGNMENT_FAILURE_REASON))
