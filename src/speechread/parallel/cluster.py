"""The executor over Dask workers. Dask is optional, and like asyncio slow to import, so both are imported on use."""

import logging
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent import futures
from functools import partial
from typing import Any, Protocol
from urllib.parse import urlsplit

from speechread.errors import InputError
from speechread.parallel.executor import map_in_threads
from speechread.parallel.task_serialization import SerializedTask, TaskResult

log = logging.getLogger(__name__)

CLIENT_CONNECT_TIMEOUT_SECONDS = 10
TASK_CACHE_SIZE = 4
_CONNECTION_LOST = "the connection to the Dask scheduler was lost"


class ClusterConnection(Protocol):
    """A connection to a Dask scheduler, which may also manage its workers."""

    client: Any

    def check_health(self) -> None:
        """Raise if no result can arrive. Called about once a second while results are pending."""

    def record_failure(self, worker_name: str) -> str:
        """Record that a worker failed, and return the location of its log."""

    def close(self) -> None: ...


class ExternalSchedulerConnection:
    """A connection to a scheduler that the user started. Closing it leaves the scheduler running."""

    def __init__(self, address: str) -> None:
        from distributed import Client, Security

        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme == "tls" and not Security().get_tls_config_for_role("client")["ca_file"]:
            raise InputError(f"{address}: set the certificates under distributed.comm.tls in Dask's configuration")
        if url.scheme == "tcp" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
            log.warning("%s has no TLS: anyone who can reach it can run code as you", address)
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would add tracebacks to our one error
        try:
            self.client = Client(address, timeout=CLIENT_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except OSError as error:
            reason = str(error.__cause__ or error).rpartition(">: ")[2]
            raise InputError(f"{address}: cannot connect to a Dask scheduler: {reason}") from None
        self._address = address
        self._has_workers = True

    def check_health(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(_CONNECTION_LOST)
        had_workers = self._has_workers
        self._has_workers = bool(self.client.nthreads())
        if had_workers and not self._has_workers:
            log.warning("%s has no workers; waiting for one", self._address)

    def record_failure(self, worker_name: str) -> str:
        return f"the output of the Dask worker {worker_name}"

    def close(self) -> None:
        self.client.close()


class ClusterExecutor:
    """Connects at the first map, and keeps its workers until it is closed."""

    def __init__(self, connect: Callable[[], ClusterConnection], num_jobs: int) -> None:
        self.num_jobs = num_jobs
        self._connect = connect
        self._connection: ClusterConnection | None = None
        self._health_check_lock = threading.Lock()

    def map[Item, Result](
        self, task: Callable[[Item], Result], items: Iterable[Item], *, holds_gil: bool = False
    ) -> Iterator[Result]:
        from distributed.comm import CommClosedError

        connection = self._connection = self._connection or self._connect()
        serialized_task = SerializedTask(task)
        try:
            connection.client.run(_cache_task, serialized_task, on_error="ignore")
            thread_count = max(self.num_jobs, sum(connection.client.nthreads().values()))
            run_item = partial(self._run_item, connection, serialized_task)
            yield from map(TaskResult.unwrap, map_in_threads(run_item, items, thread_count))
        except (CommClosedError, futures.CancelledError) as error:
            raise ConnectionError(_CONNECTION_LOST) from error

    def _run_item(self, connection: ClusterConnection, serialized_task: SerializedTask, item: Any) -> TaskResult:
        """A worker that joined after the map began lacks the task, so the request is sent again with it."""
        request = _TaskRequest(serialized_task.task_id, item)
        while (result := self._submit_request(connection, request)) is None:
            request.serialized_task = serialized_task
        return result

    def _submit_request(self, connection: ClusterConnection, request: _TaskRequest) -> TaskResult | None:
        import asyncio

        from distributed import KilledWorker

        future = connection.client.submit(_run_request, request, key=f"shard-{secrets.token_hex(16)}")
        # A timeout on Dask's own future would cancel the result's transfer, and those batched with it.
        transfer = asyncio.run_coroutine_threadsafe(_await_future(future), connection.client.loop.asyncio_loop)
        while futures.wait([transfer], timeout=1).not_done:
            with self._health_check_lock:
                if self._connection is not connection:
                    raise ConnectionError(_CONNECTION_LOST)
                connection.check_health()
        try:
            return transfer.result()
        except KilledWorker as error:
            log_location = connection.record_failure(str(error.last_worker.name))
            raise ChildProcessError(f"a shard killed every worker; memory may be short. See {log_location}") from None

    def close(self) -> None:
        with self._health_check_lock:
            connection = self._connection
            self._connection = None
        if connection:
            connection.close()


async def _await_future(future: Awaitable[TaskResult | None]) -> TaskResult | None:
    return await future


class _TaskRequest:
    """An item and its task's id. This is a plain class, as Dask searches lists and dataclasses for nested tasks."""

    def __init__(self, task_id: str, item: Any) -> None:
        self.task_id = task_id
        self.item = item
        self.serialized_task: SerializedTask | None = None


_task_cache: dict[str, SerializedTask] = {}  # on a worker


def _cache_task(serialized_task: SerializedTask) -> None:
    _task_cache[serialized_task.task_id] = serialized_task
    for task_id in list(_task_cache)[:-TASK_CACHE_SIZE]:
        _task_cache.pop(task_id, None)


def _run_request(request: _TaskRequest) -> TaskResult | None:
    serialized_task = _task_cache.get(request.task_id, request.serialized_task)
    if serialized_task is None:
        return None
    _cache_task(serialized_task)
    return serialized_task.run(request.item)
