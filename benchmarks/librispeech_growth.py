"""Time and memory of training and decoding on ten times LibriSpeech's lists, locally and on two Dask workers."""

import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial

from distributed import Client, LocalCluster

from benchmarks.harness import ROOT, Benchmark, Command, Cost, Row, build_growth_row, log
from benchmarks.librispeech import LM_WEIGHT, SIZES, LibrispeechRecipe, prepare_librispeech_features
from benchmarks.tasks import repeat_data_dir

COPY_COUNT = 10
WORKER_COUNT = 2
DECODING_OPTIONS = "--lm-weight", LM_WEIGHT, "--max-active", 1000, "--retries", 0

StepRunner = Callable[[Command], Cost]


def benchmark_librispeech_growth(benchmark: Benchmark) -> Iterator[Row]:
    recipe = prepare_librispeech_features(benchmark)
    if not (recipe.work_directory / "exp/graph/graph").exists():
        recipe.run_stages(3, 5)
    yield from _measure_growth(recipe, "local jobs", partial(_run_step, benchmark, "run.pl"))
    cluster = LocalCluster(n_workers=WORKER_COUNT, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield from _measure_growth(recipe, "Dask workers", partial(_run_step_on_workers, benchmark, client))


def _measure_growth(recipe: LibrispeechRecipe, backend_name: str, run_step: StepRunner) -> Iterator[Row]:
    baseline_costs = [run_step(command) for command in _build_commands(recipe, 1)]
    for command, baseline_cost in zip(_build_commands(recipe, COPY_COUNT), baseline_costs, strict=True):
        description = f"LibriSpeech, {command[0]} on {WORKER_COUNT} {backend_name}"
        yield build_growth_row(description, COPY_COUNT, run_step(command), baseline_cost)


def _build_commands(recipe: LibrispeechRecipe, copy_count: int) -> list[Command]:
    """Return the recipe's first triphone training, and decoding with its model, on `copy_count` copies of the data."""
    output_directory = recipe.benchmark.make_empty_directory("growth")
    data_directory = recipe.work_directory / "data"
    exp_directory = recipe.work_directory / "exp"
    train_directory = repeat_data_dir(data_directory / "train", copy_count, output_directory)
    dev_directory = repeat_data_dir(data_directory / "dev", copy_count, output_directory)
    inputs = train_directory, data_directory / "lang"
    sizes = SIZES.scale_to_fraction(recipe.fraction)
    tree_options = "--config", ROOT / "egs/librispeech/conf/deltas.conf", sizes.leaves // 2, sizes.gaussians // 4
    decoding_inputs = "--model", output_directory / "tri", exp_directory / "graph", dev_directory
    return [
        ["align-si", *inputs, exp_directory / "mono", output_directory / "mono_ali"],
        ["train-deltas", *tree_options, *inputs, output_directory / "mono_ali", output_directory / "tri"],
        ["decode", *DECODING_OPTIONS, *decoding_inputs, output_directory / "decode"],
    ]


def _run_step(benchmark: Benchmark, cmd: str, command: Command) -> Cost:
    name, *arguments = command
    cost = benchmark.run_speechread([name, "--cmd", cmd, "--nj", WORKER_COUNT, *arguments])
    log.info("%s: %.1f s, %.0f MB", name, *cost)
    return cost


def _run_step_on_workers(benchmark: Benchmark, client: Client, command: Command) -> Cost:
    """Return the cost of `command` and of the workers of `client`, whose peak memory includes earlier steps."""
    start_seconds = sum(cost.seconds for cost in client.run(_get_process_cost).values())
    cost = _run_step(benchmark, client.scheduler.address, command)
    worker_seconds, worker_megabytes = zip(*client.run(_get_process_cost).values(), strict=True)
    added_seconds = sum(worker_seconds) - start_seconds if benchmark.cpu_time else 0
    return Cost(cost.seconds + added_seconds, max(cost.megabytes, *worker_megabytes))


def _get_process_cost() -> Cost:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
