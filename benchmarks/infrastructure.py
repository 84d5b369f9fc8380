"""What speechread's SIMD kernels, kernel cache and process pool gain over plain numba and loky.

Run as a program, this is `speechread` with a peer substituted: -m benchmarks.infrastructure PEER SUBCOMMAND...
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from benchmarks.harness import REPEAT_COUNT, Benchmark, Row, build_speedup_row

DENSITY_COUNT = 2000
GAUSSIANS_PER_DENSITY = 8
DIM = 40
FRAME_COUNT = 4000


@numba.njit(fastmath=True)
def _score_with_plain_numba(
    constants: np.ndarray, scales: np.ndarray, shifts: np.ndarray, frames: np.ndarray, log_likelihoods: np.ndarray
) -> None:
    """Vectorised over the dimensions, which was faster than over a block's frames."""
    costs = np.empty(GAUSSIANS_PER_DENSITY, np.float32)
    for density in range(log_likelihoods.shape[1]):
        for frame in range(len(frames)):
            for component in range(GAUSSIANS_PER_DENSITY):
                gaussian = density * GAUSSIANS_PER_DENSITY + component
                cost = constants[gaussian]
                for dim in range(frames.shape[1]):
                    deviation = frames[frame, dim] * scales[gaussian, dim] + shifts[gaussian, dim]
                    cost += deviation * deviation
                costs[component] = cost
            min_cost = costs.min()
            total = np.float32(0)
            for cost in costs:
                if cost - min_cost < 16:
                    total += np.exp(min_cost - cost)
            log_likelihoods[frame, density] = np.log(total) - min_cost


def _measure_min_seconds(function: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEAT_COUNT + 1):  # the first run compiles
        start_time = time.process_time()
        function()
        seconds.append(time.process_time() - start_time)
    return min(seconds)


def _benchmark_scoring() -> Row:
    from speechread.acoustic.gmm import DiagonalGmm
    from speechread.acoustic.scores import score_stream

    rng = np.random.default_rng(0)
    gaussian_count = DENSITY_COUNT * GAUSSIANS_PER_DENSITY
    means = rng.normal(size=(gaussian_count, DIM))
    frames = rng.normal(size=(FRAME_COUNT, DIM)).astype(np.float32)
    gmm = DiagonalGmm(
        np.full(gaussian_count, 1 / GAUSSIANS_PER_DENSITY),
        means,
        np.ones_like(means),
        np.arange(0, gaussian_count + 1, GAUSSIANS_PER_DENSITY),
    )
    rows = gmm.packed.parameters
    log_likelihoods = np.empty((FRAME_COUNT, DENSITY_COUNT), np.float32)
    columns = rows[:, 0].copy(), rows[:, 1::2].copy(), rows[:, 2::2].copy()
    seconds = _measure_min_seconds(lambda: score_stream(gmm, frames).compute_matrix())
    peer_seconds = _measure_min_seconds(lambda: _score_with_plain_numba(*columns, frames, log_likelihoods))
    np.testing.assert_allclose(log_likelihoods, score_stream(gmm, frames).compute_matrix(), rtol=1e-4)
    return build_speedup_row(
        f"Scoring {gaussian_count:,} random Gaussians on {FRAME_COUNT} frames, beside plain numba",
        seconds,
        peer_seconds,
        "",
    )


def benchmark_infrastructure(benchmark: Benchmark) -> Iterator[Row]:
    from benchmarks.tasks import prepare_grid_recipe

    yield _benchmark_scoring()
    model = prepare_grid_recipe(benchmark) / "exp/final.model"
    clip = benchmark.data_directory / "awkward/reference.mp4"
    clips = sorted(clip.parent.glob("*.mpg"))
    for peer, description, arguments in (
        ("numba", "`transcribe` of one clip, beside numba's own cache", [clip]),
        ("loky", "`transcribe` of four clips on two cores, beside loky's workers", ["--nj", 2, *clips]),
    ):
        medians = []
        for implementation in "ours", peer:
            cache = f"NUMBA_CACHE_DIR={benchmark.work_directory / f'kernels-{implementation}'}"
            command = (
                "env",
                cache,
                sys.executable,
                "-m",
                __name__,
                implementation,
                "transcribe",
                "--model",
                model,
                *arguments,
            )
            _compiling, *seconds = (benchmark.run(*command).seconds for _ in range(1 + REPEAT_COUNT))
            medians.append(statistics.median(seconds))
        yield build_speedup_row(description, medians[0], medians[1], "")


class _LokyPool:
    """A stand-in for ProcessPool."""

    def __init__(self, num_jobs: int) -> None:
        import loky

        self._pool = loky.ProcessPoolExecutor(num_jobs)
        self.close = self._pool.shutdown

    def run_task(self, serialized_task: Any, item: Any) -> Any:
        return self._pool.submit(serialized_task.run, item).result()


if __name__ == "__main__":
    from speechread import kernels
    from speechread.cli.main import main
    from speechread.parallel import executor

    peer = sys.argv.pop(1)
    if peer == "numba":
        kernels.kernel = kernels._compile(nogil=True, cache=True)
    elif peer == "loky":
        executor.ProcessPool = _LokyPool  # type: ignore[assignment, misc]
    main()
