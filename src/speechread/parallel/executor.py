"""The executor interface, and its implementation on this machine's cores."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice, repeat
from time import monotonic
from typing import Protocol

from speechread.parallel.process_pool import ProcessPool
from speechread.parallel.task_serialization import SerializedTask, TaskResult

log = logging.getLogger(__name__)

PROGRESS_INTERVAL_SECONDS = 15


class Executor(Protocol):
    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], *, holds_gil: bool = False
    ) -> Iterator[Result]:
        """Yield `task(item)` for each item, in order, with only a few results buffered at any time.

        Tasks and items must pickle, and a task may run twice. `holds_gil` means that the task spends its time
        in Python rather than in numba or numpy, so that threads would not run it in parallel.
        """

    def close(self) -> None: ...


class LocalExecutor:
    """Threads, or processes for tasks that hold the GIL. With one job, tasks run in the calling thread."""

    def __init__(self, num_jobs: int = 1) -> None:
        self.num_jobs = num_jobs
        self._process_pool: ProcessPool | None = None

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], *, holds_gil: bool = False
    ) -> Iterator[Result]:
        if self.num_jobs == 1:
            yield from map(task, items)
        elif holds_gil:
            self._process_pool = self._process_pool or ProcessPool(self.num_jobs)
            run_item = partial(self._process_pool.run_task, SerializedTask(task))
            yield from map(TaskResult.unwrap, map_in_threads(run_item, items, self.num_jobs))
        else:
            yield from map_in_threads(task, items, self.num_jobs)

    def close(self) -> None:
        if self._process_pool:
            self._process_pool.close()
        self._process_pool = None


def map_in_threads[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield results in order, at most 2 * `thread_count` ahead of the consumer. Closing cancels the pending tasks."""
    pool = futures.ThreadPoolExecutor(thread_count)
    pending: deque[futures.Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(task, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items` unchanged, producing them in a background thread."""
    for batch in map_in_threads(lambda _: list(islice(items, 1)), repeat(None), 1):
        if not batch:
            return
        yield batch[0]


def split_into_shards[Item](items: Sequence[Item], max_size: int) -> list[Sequence[Item]]:
    """Split `items` into contiguous shards of at most `max_size` items, and into at least 8 if there are enough.

    The boundaries depend on the number of items alone, so that results do not depend on the number of jobs.
    """
    count = min(len(items), max(8, -(-len(items) // max_size)))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def map_shards[Item, Result](
    executor: Executor,
    task: Callable[[Sequence[Item]], Iterable[Result]],
    items: Sequence[Item],
    max_size: int,
    label: str,
    holds_gil: bool = True,
) -> Iterator[Result]:
    """Run `task` on shards of at most `max_size` items, and chain the results. Progress is logged under `label`."""
    shards = split_into_shards(items, max_size)
    return chain.from_iterable(report_progress(executor.map(task, shards, holds_gil=holds_gil), len(shards), label))


def report_progress[Result](results: Iterable[Result], total: int, label: str) -> Iterable[Result]:
    """Yield the `total` `results`, logging progress under `label` at intervals. A terminal also gets a progress bar."""
    suspend_bar: Callable[[], AbstractContextManager[object]] = nullcontext
    if sys.stderr.isatty():
        from tqdm import tqdm

        results = tqdm(results, total=total, desc=label, leave=False)
        suspend_bar = tqdm.external_write_mode
    start_time = last_log_time = monotonic()
    for done_count, result in enumerate(results, 1):
        yield result
        now = monotonic()
        if now - last_log_time >= PROGRESS_INTERVAL_SECONDS and done_count < total:
            last_log_time = now
            seconds_left = (now - start_time) / done_count * (total - done_count)
            time_left = f"{seconds_left:.0f} s" if seconds_left < 100 else f"{seconds_left / 60:.0f} min"
            with suspend_bar():
                log.info("%s: %d of %d done, about %s left", label, done_count, total, time_left)
