"""Worker processes on this machine. Each has a pipe of its own, so that losing one costs only its shard.

The pools of loky and of the standard library deadlock if a worker is killed while it sends a result, and their
workers outlive a parent that is killed. Loky also starts each worker afresh and sends the task with every item: with
it, `transcribe --nj 2` of four clips takes 1.9 times the CPU time (benchmarks/run.sh --cpu-time plumbing).
"""

import logging
import multiprocessing
import os
import queue
import signal
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from speechread.parallel.task_serialization import MAX_TASK_ATTEMPTS, SerializedTask, TaskResult

log = logging.getLogger(__name__)


class ProcessPool:
    """`run_task` may be called from `num_jobs` threads at once."""

    def __init__(self, num_jobs: int) -> None:
        self._workers = [_Worker() for _ in range(num_jobs)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        self._closed = False
        # A fork needs no imports and is ready at once, but is safe only while there is no other thread.
        can_fork = len(list(Path("/proc/self/task").glob("*"))) == 1
        for worker in self._workers:
            if can_fork:
                worker.start("fork")
            self._idle.put(worker)

    def run_task(self, serialized_task: SerializedTask, item: Any) -> TaskResult:
        worker = self._idle.get()
        try:
            for attempt in range(1, MAX_TASK_ATTEMPTS + 1):
                try:
                    return worker.run(serialized_task, item)
                except EOFError, OSError:
                    exit_reason = worker.reap()
                    if self._closed or attempt == MAX_TASK_ATTEMPTS or exit_reason == "SIGINT":
                        break
                    log.warning("a worker process ended (%s); retrying its shard", exit_reason)
            raise ChildProcessError(f"a shard killed every worker ({exit_reason}); if memory is short, use fewer jobs")
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.kill()


class _Worker:
    def __init__(self) -> None:
        self._process: Any = None
        self._task_id: str | None = None

    def start(self, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._pipe, child_pipe = context.Pipe()
        process = context.Process(target=_serve_tasks, args=(child_pipe,), daemon=True)
        process.start()
        child_pipe.close()
        self._process = process
        self._task_id = None

    def run(self, serialized_task: SerializedTask, item: Any) -> TaskResult:
        if self._process is None:
            self.start("spawn")
        self._pipe.send((None if self._task_id == serialized_task.task_id else serialized_task, item))
        self._task_id = serialized_task.task_id
        return self._pipe.recv()

    def kill(self) -> None:
        if process := self._process:
            process.kill()

    def reap(self) -> str:
        """Clean up a process that has stopped responding, and return its exit reason."""
        process = self._process
        self._process = None
        if process is None:
            return "it could not be started"
        process.join(1)
        process.kill()
        process.join()
        self._pipe.close()
        exit_code = process.exitcode or 0
        return signal.Signals(-exit_code).name if exit_code < 0 else f"status {exit_code}"


def _serve_tasks(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logger = logging.getLogger("speechread")
    logger.handlers = []
    logger.propagate = False
    serialized_task: Any = None
    try:
        while True:
            new_task, item = pipe.recv()
            serialized_task = new_task or serialized_task
            pipe.send(serialized_task.run(item))
    except EOFError, ConnectionError:
        return


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
