"""How the steps scale with cores and with data."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Benchmark, Command, Cost, Row, build_growth_row, log
from benchmarks.tasks import (
    build_audio_training_commands,
    build_av_training_commands,
    build_word_training_commands,
    prepare_grid_digits,
    prepare_grid_recipe,
    prepare_grid_task,
    repeat_data_dir,
)

CORE_SCALING_COPIES = 10  # on GRID's list itself, no step but tracking takes more than a few seconds
GROWTH_COPIES = 10
TRAINING_COPIES = 50
Steps = dict[str, Command]


def _name_steps(*commands: Command) -> Steps:
    return {f"{command[0]} ({Path(str(command[-1])).name})": command for command in commands}


def _build_media_steps(benchmark: Benchmark, copy_count: int, exp_directory: Path) -> Steps:
    media = repeat_data_dir(
        prepare_grid_task(benchmark).data_directory / "train", copy_count, exp_directory / "media", with_features=False
    )
    return {name: [name, media] for name in ("make-mfcc", "track-mouths", "make-dct")}


def _build_training_steps(benchmark: Benchmark, train_directory: Path, exp_directory: Path) -> Steps:
    lang = prepare_grid_task(benchmark).data_directory / "lang"
    graph = prepare_grid_recipe(benchmark) / "exp/graph"
    return _name_steps(
        *build_audio_training_commands(train_directory, lang, exp_directory),
        *build_av_training_commands(train_directory, lang, exp_directory, ("boundary",)),
        [
            "train-mce",
            "--streams",
            "video",
            train_directory,
            graph,
            exp_directory / "video",
            exp_directory / "video-mce",
        ],
    )


def _build_neural_step(
    benchmark: Benchmark, train_directory: Path, exp_directory: Path, audio_epochs: int, video_epochs: int
) -> Steps:
    epochs = ("--audio-epochs", audio_epochs, "--video-epochs", video_epochs)
    lang = prepare_grid_task(benchmark).data_directory / "lang"
    command: Command = [
        "train-neural",
        *epochs,
        train_directory,
        lang,
        exp_directory / "tri_ali",
        exp_directory / "neural",
    ]
    return {"train-neural": command} if find_spec("torch") else {}


def _build_test_steps(benchmark: Benchmark, data_directory: Path, exp_directory: Path) -> Steps:
    graph = prepare_grid_recipe(benchmark) / "exp/graph"
    model = prepare_grid_task(benchmark).prepare_models() / "av-boundary"
    return {
        "decode": ["decode", "--model", model, graph, data_directory, exp_directory / "decode"],
        "train-weights": ["train-weights", graph, data_directory, model, exp_directory / "weights"],
    }


def _run_step(benchmark: Benchmark, name: str, steps: Steps, num_jobs: int) -> Cost:
    subcommand, *arguments = steps[name]
    cost = benchmark.run_speechread([subcommand, "--nj", num_jobs, *arguments], core_count=num_jobs)
    log.info("%s: %.1f s, %.0f MB", name, *cost)
    return cost


def benchmark_core_scaling(benchmark: Benchmark) -> Iterator[Row]:
    """Run each step on two cores and immediately after on one, so that both see the same machine load."""
    step_sets = []
    for name in "run", "run-alone":
        exp_directory = benchmark.make_empty_directory(name)
        train_directory = repeat_data_dir(
            prepare_grid_task(benchmark).data_directory / "train", CORE_SCALING_COPIES, exp_directory
        )
        media_steps = {
            name: _build_media_steps(benchmark, copy_count, exp_directory)[name]
            for name, copy_count in (("make-mfcc", CORE_SCALING_COPIES), ("track-mouths", 1))
        }
        neural_step = _build_neural_step(
            benchmark,
            repeat_data_dir(prepare_grid_task(benchmark).data_directory / "train", 1, exp_directory),
            exp_directory,
            14,
            6,
        )  # a tenth
        step_sets.append(
            media_steps
            | _build_training_steps(benchmark, train_directory, exp_directory)
            | neural_step
            | _build_test_steps(benchmark, train_directory, exp_directory)
        )
    for name in step_sets[0]:
        parallel_seconds = _run_step(benchmark, name, step_sets[0], num_jobs=2).seconds
        serial_seconds = _run_step(benchmark, name, step_sets[1], num_jobs=1).seconds
        result = f"{serial_seconds / parallel_seconds:.2f}x as fast"
        yield Row(
            f"Two cores beside one: {name}", f"{parallel_seconds:.2f} s", f"{serial_seconds:.2f} s", result, "1.7x"
        )


def benchmark_data_scaling(benchmark: Benchmark) -> Iterator[Row]:
    """Run every step on 1 and 10 copies of GRID's train list, and training also on 50 copies, with one worker."""
    baseline_costs: dict[str, Cost] = {}
    for copy_count in 1, 1, GROWTH_COPIES, TRAINING_COPIES:  # the very first run may have to compile
        exp_directory = benchmark.make_empty_directory("growth")
        train_directory = repeat_data_dir(
            prepare_grid_task(benchmark).data_directory / "train", copy_count, exp_directory
        )
        steps = _build_training_steps(benchmark, train_directory, exp_directory) | _build_neural_step(
            benchmark, train_directory, exp_directory, 1, 1
        )
        steps |= _name_steps(
            *build_word_training_commands(
                repeat_data_dir(prepare_grid_digits(benchmark), copy_count, exp_directory), exp_directory
            )
        )
        if copy_count <= GROWTH_COPIES:
            steps |= _build_media_steps(benchmark, copy_count, exp_directory) | _build_test_steps(
                benchmark, train_directory, exp_directory
            )
        for name in steps:
            cost = _run_step(benchmark, name, steps, num_jobs=1)
            if copy_count == 1:
                baseline_costs[name] = cost
                continue
            yield build_growth_row(f"GRID, {name}", copy_count, cost, baseline_costs[name])
