"""Training, alignment and grammar decoding on GRID, beside Kaldi."""

from collections.abc import Iterator
from statistics import median_low

from benchmarks.decoding import (
    SearchConfig,
    SearchGrid,
    SpeechreadDecoder,
    build_startup_row,
    build_topology_row,
    load_or_tune_configs,
    make_dev_trial,
    measure_decoding,
    tune_at_equal_wer,
)
from benchmarks.harness import REPEAT_COUNT, Benchmark, Row, build_speedup_row
from benchmarks.tasks import build_audio_training_commands, prepare_grid_recipe, prepare_grid_task, resize_data_dir

UTTERANCE_COUNT = 3000  # 2.5 hours
LM_WEIGHTS = (10, 17)


def benchmark_training(benchmark: Benchmark) -> Iterator[Row]:
    task = prepare_grid_task(benchmark)
    exp_directory = benchmark.make_empty_directory("run")
    kaldi = task.create_kaldi(exp_directory / "kaldi")
    test_directory = task.data_directory / "test"
    peer_cost = kaldi.run("train", core_count=2)
    directories = [exp_directory / str(index) for index in range(REPEAT_COUNT)]
    inputs = task.data_directory / "train", task.data_directory / "lang"
    cost = median_low(benchmark.run_speechread(*build_audio_training_commands(*inputs, path)) for path in directories)
    kaldi.run("graph")
    kaldi.add_data(test_directory)
    graph = prepare_grid_recipe(benchmark) / "exp/graph"
    decoders = SpeechreadDecoder(benchmark, graph, directories[0] / "audio"), kaldi
    note, peer_note = (f", test WER {decoder.decode(test_directory, SearchConfig())[1]:.1f}%" for decoder in decoders)
    description = "Monophones, triphones and LDA+MLLT on GRID, two cores, beside Kaldi"
    yield build_speedup_row(description, cost.seconds, peer_cost.seconds, "15x", (note, peer_note))


def benchmark_alignment(benchmark: Benchmark) -> Iterator[Row]:
    task = prepare_grid_task(benchmark)
    directory = benchmark.make_empty_directory("run")
    data_directories = [
        resize_data_dir(task.data_directory / "train", count, directory) for count in (UTTERANCE_COUNT, 1)
    ]
    kaldi = task.prepare_kaldi(*data_directories)
    lang_and_model = (task.data_directory / "lang", task.prepare_models() / "audio")
    seconds, startup_seconds = (
        benchmark.run_speechread(
            ["align-si", "--nj", 1, data_directory, *lang_and_model, data_directory / "ali"], core_count=1
        ).seconds
        for data_directory in data_directories
    )
    for data_directory in data_directories:
        kaldi.run("compile", data_directory.name)
    for peer_name, option in (
        ("compile-train-graphs and gmm-align-compiled", ""),
        ("gmm-align-compiled alone", "compiled"),
    ):
        peer_seconds, peer_startup_seconds = (
            kaldi.run("align", data_directory.name, option).seconds for data_directory in data_directories
        )
        description = f"Forced alignment of {UTTERANCE_COUNT:,} GRID clips, beside {peer_name}"
        yield build_startup_row(description, [(seconds, startup_seconds, ""), (peer_seconds, peer_startup_seconds, "")])


def benchmark_grammar(benchmark: Benchmark) -> Iterator[Row]:
    task = prepare_grid_task(benchmark)
    directory = benchmark.make_empty_directory("run")
    graph = prepare_grid_recipe(benchmark) / "exp/graph"
    dev_directory = task.data_directory / "dev"
    test_directory, single_utterance_directory = (
        resize_data_dir(task.data_directory / "test", count, directory) for count in (UTTERANCE_COUNT, 1)
    )
    decoders = (
        SpeechreadDecoder(benchmark, graph, task.prepare_models() / "audio").decode,
        task.prepare_kaldi(dev_directory, test_directory, single_utterance_directory).decode,
    )
    trial, peer_trial = (make_dev_trial(decoder, dev_directory) for decoder in decoders)
    configs = load_or_tune_configs(
        benchmark, "grid", lambda: tune_at_equal_wer(trial, peer_trial, LM_WEIGHTS, SearchGrid())
    )
    description = f"Grammar decoding of {UTTERANCE_COUNT:,} GRID clips"
    yield from measure_decoding(description, decoders, configs, test_directory, single_utterance_directory)


def benchmark_topologies(benchmark: Benchmark) -> Iterator[Row]:
    task = prepare_grid_task(benchmark)
    graph = prepare_grid_recipe(benchmark) / "exp/graph"
    data_directory = resize_data_dir(
        task.data_directory / "test", UTTERANCE_COUNT // 3, benchmark.make_empty_directory("run")
    )
    boundary, product = (
        SpeechreadDecoder(benchmark, graph, task.prepare_models() / name) for name in ("av-boundary", "av-product")
    )
    yield build_topology_row(
        "GRID", *(decoder.decode(data_directory, SearchConfig.from_defaults()) for decoder in (boundary, product))
    )
