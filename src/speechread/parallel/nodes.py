"""The Dask scheduler and workers that we start: TLS only, with one key per run, and no HTTP server.

Run as a program, this is one worker.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, Security, Worker

from speechread.parallel.task_serialization import MAX_TASK_ATTEMPTS

WORKER_CONNECT_TIMEOUT_SECONDS = 60
DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.allowed-failures": MAX_TASK_ATTEMPTS - 1,
    "distributed.admin.large-graph-warning-threshold": "1TB",
}
NO_DASHBOARD_OPTIONS: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def write_tls_key(path: Path) -> None:
    """Write a new private key and its certificate to a file that only its owner can read."""
    security = Security.temporary()
    path.touch(0o600, exist_ok=False)
    path.write_text(security.tls_client_key + security.tls_client_cert, encoding="ascii")


def create_tls_security(key_file: Path) -> Security:
    """Return mutual TLS settings: each side must hold the key in `key_file`."""
    names = [f"tls_{role}_{item}" for role in ("client", "scheduler", "worker") for item in ("key", "cert")]
    return Security(require_encryption=True, **dict.fromkeys(["tls_ca_file", *names], str(key_file)))


class TlsScheduler(Scheduler):
    """Records which workers have ever joined."""

    def __init__(self, **options: Any) -> None:
        self.joined_workers: set[str] = set()
        super().__init__(protocol="tls", port=0, **NO_DASHBOARD_OPTIONS, **options)
        self.http_server.stop()

    async def add_worker(self, comm: Any, **options: Any) -> None:
        self.joined_workers.add(str(options["name"]))
        await super().add_worker(comm, **options)


class TlsWorker(Worker):
    async def close(self, *_: Any, **options: Any) -> Any:
        """Exit at once: without a scheduler, the running shard's result has no receiver."""
        print(f"worker stops: {options.get('reason')}", file=sys.stderr, flush=True)
        os._exit(0)


async def _run_worker(address: str, name: str, key_file: Path, interface: str | None) -> None:
    worker = TlsWorker(
        address,
        name=name,
        nthreads=1,
        memory_limit=0,  # the queue enforces its own; Dask's would only pause the worker permanently
        death_timeout=WORKER_CONNECT_TIMEOUT_SECONDS,
        security=create_tls_security(key_file),
        interface=interface,
        **NO_DASHBOARD_OPTIONS,
    )
    await worker
    worker.http_server.stop()
    await worker.finished()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for argument in ("address", "--name", "--key-file", "--interface"):
        parser.add_argument(argument)
    arguments, _ = parser.parse_known_args()  # dask-jobqueue adds options meant for Dask's own worker program
    dask.config.set(DASK_CONFIG)
    asyncio.run(_run_worker(arguments.address, arguments.name, Path(arguments.key_file), arguments.interface))
