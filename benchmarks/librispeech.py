"""Training up to SAT and two-pass decoding of Mini LibriSpeech, beside Kaldi."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.decoding import (
    SearchConfig,
    SearchGrid,
    SpeechreadDecoder,
    load_or_tune_configs,
    make_dev_trial,
    measure_decoding,
    tune_at_equal_wer,
)
from benchmarks.harness import ROOT, Benchmark, Cost, Row, build_speedup_row, log
from benchmarks.kaldi import Kaldi, ModelSizes, prepare_kaldi_mfcc
from benchmarks.tasks import resize_data_dir
from speechread.io.files import read_text, write_lines, write_text
from speechread.lang.lang import Lang

# Those of Kaldi's mini_librispeech recipe.
SIZES = ModelSizes(1000, 2000, 10_000, 2500, 15_000, context=3, sat=True, mono_utterances=500)
LM_WEIGHT = 15
SEARCH_GRID = SearchGrid(beam_widths=(11, 12, 13), max_actives=(2000,))
WARM_UP_FRACTION = 0.02


@dataclass(frozen=True)
class LibrispeechRecipe:
    """egs/librispeech on `fraction` of the corpus, with the model sizes scaled to match."""

    benchmark: Benchmark
    work_directory: Path
    fraction: float

    def run_stages(self, first_stage: int, last_stage: int) -> Cost:
        source_corpus = self.benchmark.data_directory / "librispeech"
        corpus = self.benchmark.prepare_once(
            f"librispeech-{self.fraction}-corpus", partial(_link_corpus_subset, source_corpus, self.fraction)
        )
        sizes = SIZES.scale_to_fraction(self.fraction)
        return self.benchmark.run(
            ROOT / "egs/librispeech/run.sh",
            *("--corpus", corpus, "--work", self.work_directory),
            *("--states", sizes.leaves, "--gaussians", sizes.gaussians),
            *("--stage", first_stage, "--stop-stage", last_stage),
        )


def benchmark_librispeech(benchmark: Benchmark) -> Iterator[Row]:
    task_name = "LibriSpeech" if benchmark.fraction == 1 else f"{benchmark.fraction:.0%} of LibriSpeech"
    recipe = prepare_librispeech_features(benchmark)
    data_directory = recipe.work_directory / "data"
    exp_directory = recipe.work_directory / "exp"
    dev_directory = data_directory / "dev"
    test_directory = data_directory / "test"
    single_utterance_directory = resize_data_dir(test_directory, 1, benchmark.make_empty_directory("run"))

    kaldi, peer_training_cost, peer_graph_cost = _prepare_kaldi(benchmark, data_directory)
    for directory in dev_directory, test_directory, single_utterance_directory:
        kaldi.add_data(directory)
    peer_cost, peer_wer = kaldi.decode(test_directory, SearchConfig.from_kaldi_defaults(LM_WEIGHT), "lattices")
    log.info("Kaldi with lattices: WER %.2f%% in %.1f s", peer_wer, peer_cost.seconds)

    # Compiling the kernels is not to be timed.
    LibrispeechRecipe(benchmark, benchmark.make_empty_directory("warm-up"), WARM_UP_FRACTION).run_stages(1, 4)
    shutil.rmtree(exp_directory, ignore_errors=True)
    description = f"{task_name}: training up to SAT, two cores, beside Kaldi"
    yield build_speedup_row(description, recipe.run_stages(3, 4).seconds, peer_training_cost.seconds, "10x")
    graph_cost = recipe.run_stages(5, 5)
    memory_notes = f", {graph_cost.megabytes:,.0f} MB", f", {peer_graph_cost.megabytes:,.0f} MB"
    description = f"{task_name}: the graph from the ARPA model, beside compile-graph from G.fst"
    yield build_speedup_row(description, graph_cost.seconds, peer_graph_cost.seconds, "under 2 GB", memory_notes)

    decoder = SpeechreadDecoder(benchmark, exp_directory / "graph", exp_directory / "sat")
    replace(decoder, lattices=True).decode(single_utterance_directory, SearchConfig.from_defaults(LM_WEIGHT))
    cost, wer = replace(decoder, lattices=True).decode(test_directory, SearchConfig.from_defaults(LM_WEIGHT))
    description = f"{task_name}: two passes with lattices at the default beams, beside the programs of decode_fmllr.sh"
    yield build_speedup_row(
        description, cost.seconds, peer_cost.seconds, "5x", (f", WER {wer:.1f}%", f", WER {peer_wer:.1f}%")
    )

    decoders = decoder.decode, kaldi.decode
    trial, peer_trial = (make_dev_trial(decode, dev_directory) for decode in decoders)
    configs = load_or_tune_configs(
        benchmark,
        f"librispeech-{benchmark.fraction}",
        lambda: tune_at_equal_wer(trial, peer_trial, [LM_WEIGHT], SEARCH_GRID),
    )
    description = f"{task_name}: two passes without lattices"
    yield from measure_decoding(
        description, decoders, configs, test_directory, single_utterance_directory, repeat_count=1
    )


def prepare_librispeech_features(benchmark: Benchmark) -> LibrispeechRecipe:
    """Return the recipe, whose data and feature stages have been run."""

    def fill_directory(work_directory: Path) -> None:
        LibrispeechRecipe(benchmark, work_directory, benchmark.fraction).run_stages(1, 2)

    work_directory = benchmark.prepare_once(f"librispeech-{benchmark.fraction}", fill_directory)
    return LibrispeechRecipe(benchmark, work_directory, benchmark.fraction)


def _prepare_kaldi(benchmark: Benchmark, data_directory: Path) -> tuple[Kaldi, Cost, Cost]:
    """Return Kaldi with its models and graph, and the costs of building each. All three are kept for later runs."""

    def open_kaldi(directory: Path) -> Kaldi:
        feature_entries = prepare_kaldi_mfcc(benchmark, f"librispeech-{benchmark.fraction}", data_directory)
        sizes = SIZES.scale_to_fraction(benchmark.fraction)
        return Kaldi(benchmark, directory, Lang.read(directory / "lang_test"), feature_entries, sizes)

    def fill_directory(directory: Path) -> None:
        benchmark.run_speechread(
            ["format-lm", data_directory / "lang", data_directory / "local/lm.arpa.gz", directory / "lang_test"]
        )
        kaldi = open_kaldi(directory)
        kaldi.add_lang(directory / "lang_test")
        kaldi.add_training_data(data_directory / "train")
        write_text(directory / "costs.json", json.dumps([kaldi.run("train", core_count=2), kaldi.run("graph")]))

    directory = benchmark.prepare_once(f"librispeech-{benchmark.fraction}-kaldi-model", fill_directory)
    training_cost, graph_cost = (Cost(*values) for values in json.loads(read_text(directory / "costs.json")))
    return open_kaldi(directory), training_cost, graph_cost


def _link_corpus_subset(corpus: Path, fraction: float, output_directory: Path) -> None:
    """Link an evenly spaced `fraction` of the utterances of `corpus`, so that few readers are lost."""
    utterance_count = 0
    for transcripts in sorted(corpus.glob("*/*/*/*.trans.txt")):
        lines = read_text(transcripts).splitlines()
        directory = output_directory / transcripts.parent.relative_to(corpus)
        selected_lines = [
            line
            for index, line in enumerate(lines, utterance_count)
            if int((index + 1) * fraction) > int(index * fraction)
        ]
        utterance_count += len(lines)
        if selected_lines:
            write_lines(directory / transcripts.name, selected_lines)
        for line in selected_lines:
            recording = next(transcripts.parent.glob(f"{line.split()[0]}.*"))
            (directory / recording.name).symlink_to(recording)
    (output_directory / "lm").symlink_to(corpus / "lm")
