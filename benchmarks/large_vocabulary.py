"""Decoding of synthetic audio and video with a large trigram model, for lack of a real corpus with both."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.decoding import (
    SearchConfig,
    SpeechreadDecoder,
    build_topology_row,
    load_or_tune_configs,
    make_dev_trial,
)
from benchmarks.harness import Benchmark, Row
from benchmarks.tasks import prepare_synthetic_task
from speechread.io.archive import read_array, read_scp

LM_WEIGHTS = (8, 11, 15, 19)
WIDE_BEAM = 30
WIDE_MAX_ACTIVE = 10_000


def benchmark_large_vocabulary(benchmark: Benchmark) -> Iterator[Row]:
    task = prepare_synthetic_task(benchmark)
    dev_directory = task.data_directory / "dev"
    test_directory = task.data_directory / "test"
    graph = task.data_directory / "graph"
    models = task.prepare_models()
    boundary, product = (SpeechreadDecoder(benchmark, graph, models / name) for name in ("av-boundary", "av-product"))
    trial = make_dev_trial(boundary.decode, dev_directory)
    candidates = list(map(SearchConfig.from_defaults, LM_WEIGHTS))
    (config,) = load_or_tune_configs(
        benchmark, "synthetic-two-streams", lambda: [min(candidates, key=lambda config: trial(config)[1])]
    )
    cost, wer = boundary.decode(test_directory, config)
    wide_config = SearchConfig(config.lm_weight, WIDE_BEAM, WIDE_MAX_ACTIVE)
    _, wide_wer = SpeechreadDecoder(benchmark, graph, boundary.model, core_count=2).decode(test_directory, wide_config)
    yield Row(
        "Synthetic: trigram decoding with av-boundary at the default beams, beside very wide ones",
        f"{cost.seconds:.2f} s, WER {wer:.1f}%",
        f"WER {wide_wer:.1f}%, beam {wide_config.beam:.3g}, max-active {wide_config.max_active}",
        f"{_compute_duration(test_directory) / cost.seconds:.0f}x real time, {wer - wide_wer:+.1f} points",
        "10x, within 0.5",
    )
    yield build_topology_row("Synthetic", (cost, wer), product.decode(test_directory, config))


def _compute_duration(data_directory: Path) -> float:
    return sum(len(read_array(entry)) for entry in read_scp(data_directory / "feats.scp").values()) / 100
