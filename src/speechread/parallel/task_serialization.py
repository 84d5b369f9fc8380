"""Running a task in another process: the task is sent once, and each result returns with its log and error."""

import logging
import os
import pickle
import secrets
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from speechread.errors import InputError
from speechread.parallel.devices import get_requested_device, request_device

MAX_TASK_ATTEMPTS = 3  # a shard that kills so many workers would kill them all
_task_lock = threading.Lock()  # a Dask worker's threads share the working directory and the logger


class WorkerTraceback(Exception):
    """The `__cause__` of a worker's exception, so that the step's log shows the remote traceback."""


@dataclass
class TaskResult:
    log_messages: list[tuple[int, str]] = field(default_factory=list)
    value: Any = None
    error: Exception | None = None
    traceback_text: str = ""

    def unwrap(self) -> Any:
        """Replay the task's log messages, then return its value or raise its exception."""
        for level, message in self.log_messages:
            logging.getLogger("speechread").log(level, "%s", message)
        if self.error is not None:
            raise self.error from WorkerTraceback(self.traceback_text)
        return self.value


class SerializedTask:
    """A task with its shared arguments, pickled once for a whole map, and its working directory and device."""

    def __init__(self, task: Callable[[Any], Any]) -> None:
        self.task_id = secrets.token_hex(8)
        self.working_directory = Path.cwd()
        self.device = get_requested_device()
        self._pickled = pickle.dumps(task, pickle.HIGHEST_PROTOCOL)

    @cached_property
    def _task(self) -> Callable[[Any], Any]:
        try:
            return pickle.loads(self._pickled)
        except ModuleNotFoundError as error:
            raise InputError(f"the worker on {os.uname().nodename} lacks the Python module {error.name}") from error

    def run(self, item: Any) -> TaskResult:
        logger = logging.getLogger("speechread")
        handler = BufferingHandler(sys.maxsize)
        result = TaskResult()
        with _task_lock:
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            try:
                os.chdir(self.working_directory)
                with request_device(self.device):
                    result.value = self._task(item)
            except Exception as error:
                result.error = _make_picklable(error)
                result.traceback_text = traceback.format_exc()
            logger.removeHandler(handler)
        result.log_messages = [(record.levelno, handler.format(record)) for record in handler.buffer]
        return result


def _make_picklable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
