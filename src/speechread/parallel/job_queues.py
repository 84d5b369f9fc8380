"""Dask workers as jobs of Slurm, Grid Engine or PBS, around a scheduler that lives in this process."""

import getpass
import logging
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import dask
from dask.utils import parse_bytes
from dask_jobqueue.pbs import PBSJob, pbs_format_bytes_ceil
from dask_jobqueue.sge import SGEJob
from dask_jobqueue.slurm import SLURMJob
from distributed import Client, SpecCluster
from distributed.utils import get_ip_interface

from speechread.errors import InputError
from speechread.parallel import nodes
from speechread.parallel.job_options import JobOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QueueSpec:
    job_class: Any
    list_command: list[str]  # followed by a user's name, lists that user's jobs, each line starting with an id
    directives: list[str]
    threads_directive: str | None
    gpu_directive: str | None


QUEUE_SPECS = {
    "slurm.pl": QueueSpec(SLURMJob, ["squeue", "-h", "-a", "-o", "%i", "-u"], ["--export=ALL"], None, "--gres=gpu:{}"),
    "queue.pl": QueueSpec(
        SGEJob, ["qstat", "-u"], ["-V", "-S /bin/bash", "-l mem_free={mem}"], "-pe smp {}", "-l gpu={}"
    ),
    "pbs.pl": QueueSpec(PBSJob, ["qstat", "-u"], ["-V", "-j oe"], None, None),
}
# Reads job ids until its input ends, which it does however this process ends, even by kill -9.
CLEANUP_SCRIPT = 'trap "" HUP INT TERM; ids=$(cat); rm -f -- "$2"; [ -z "$ids" ] || "$1" $ids'
INITIAL_POLL_SECONDS = 2.0
MAX_POLL_SECONDS = 30.0


class JobQueueConnection:
    """Keeps `num_jobs` workers queued. Their logs are in a private directory, which is kept only after a failure."""

    def __init__(self, program: str, options: JobOptions, num_jobs: int) -> None:
        self._queue = QUEUE_SPECS[program]
        self._options = options
        submit_command = self._queue.job_class.submit_command
        if not shutil.which(submit_command):
            raise InputError(
                f"cmd {program}: {submit_command} is not on PATH; use run.pl on a machine without this queue"
            )
        # Only what the site or the user has set: dask-jobqueue's own default would end every job after half an hour.
        self._site_config = (
            dask.config.get(f"jobqueue.{self._queue.job_class.config_name}", {}, dask.config.collect()) or {}
        )
        self._interface = options.interface or self._get_site_setting("interface", str)
        self._job_ids: dict[str, str] = {}  # by worker name, for the jobs not known to have ended
        self._submitted_count = 0
        self._retries_left = 3 * num_jobs  # for jobs that fail to join while a link or a node is down
        self._last_failure_log: str | None = None
        self._poll_seconds = INITIAL_POLL_SECONDS
        self._last_poll_time = time.monotonic()
        with ExitStack() as stack:
            self._start_scheduler(stack)
            for _ in range(num_jobs):
                self._submit_job()
            self._stack = stack.pop_all()
        log.info("%s: submitted %d jobs, which log to %s", program, num_jobs, self._log_directory)

    def _get_site_setting(self, name: str, expected_type: type) -> Any:
        """Check the type: YAML reads 8:00:00 without quotes as 28800, which Slurm would interpret as minutes."""
        value = dask.config.get(name, None, self._site_config)
        if value is not None and not isinstance(value, expected_type):
            expected = "a list" if expected_type is list else "text in quotes"
            raise InputError(f"Dask's jobqueue.yaml: {name}: expected {expected}, got {value!r}")
        return value

    def _start_scheduler(self, stack: ExitStack) -> None:
        host = _resolve_host(self._interface)
        self._log_directory = Path(tempfile.mkdtemp(prefix="jobs-", dir=".")).resolve()
        self._key_file = self._log_directory / "key.pem"
        stack.callback(self._remove_logs_unless_needed)
        cleanup = ["sh", "-c", CLEANUP_SCRIPT, "cleanup", self._queue.job_class.cancel_command, self._key_file]
        self._cleanup_process: Any = stack.enter_context(
            subprocess.Popen(cleanup, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, text=True, start_new_session=True)
        )
        nodes.write_tls_key(self._key_file)
        security = nodes.create_tls_security(self._key_file)
        stack.enter_context(dask.config.set(nodes.DASK_CONFIG))
        scheduler = {"cls": nodes.TlsScheduler, "options": {"host": host, "security": security}}
        cluster = SpecCluster(scheduler=scheduler, security=security, silence_logs=logging.CRITICAL + 1)
        self._scheduler = stack.enter_context(cluster).scheduler
        self.client = Client(self._scheduler.address, security=security, set_as_default=False)
        stack.callback(self.client.close)

    def _submit_job(self) -> None:
        self._submitted_count += 1
        name = f"job{self._submitted_count}"
        job = self._create_job(name)
        try:
            self.client.sync(job.start)
        except (RuntimeError, ValueError) as error:
            reason = " ".join(str(error).rpartition("stderr:")[2].split())
            raise InputError(f"{job.submit_command} rejected the job: {reason}") from None
        print(job.job_id, file=self._cleanup_process.stdin, flush=True)
        self._job_ids[name] = job.job_id

    def _create_job(self, name: str) -> Any:
        queue = self._queue
        options = self._options
        cores = max(1, options.num_threads)
        memory = parse_bytes(f"{options.mem}iB")
        directives = [directive.format(mem=options.mem) for directive in queue.directives]
        directives += self._get_site_setting("job-extra-directives", list) or []
        directives.append(f"-o {self._log_directory.name}/{name}.log")  # relative: a directive cannot contain spaces
        if options.num_threads > 1 and queue.threads_directive:
            directives.append(queue.threads_directive.format(options.num_threads))
        settings = {"walltime": options.time or self._get_site_setting("walltime", str)}
        if options.gpu and queue.gpu_directive:
            directives.append(queue.gpu_directive.format(options.gpu))
        elif options.gpu:  # PBS Pro takes GPUs only as a part of the select statement
            select = f"select=1:ncpus={cores}:mem={pbs_format_bytes_ceil(memory)}"
            settings["resource-spec"] = f"{self._get_site_setting('resource-spec', str) or select}:ngpus={options.gpu}"
        with dask.config.set({f"jobqueue.{queue.job_class.config_name}.{key}": settings[key] for key in settings}):
            return queue.job_class(
                self._scheduler.address,
                name=name,
                job_name="speechread",
                cores=cores,
                processes=1,
                memory=memory,
                interface=self._interface,
                python=f"exec {shlex.quote(sys.executable)}",
                worker_command=nodes.__name__,
                worker_extra_args=["--key-file", shlex.quote(str(self._key_file))],
                job_extra_directives=directives + options.directives,
            )

    def check_health(self) -> None:
        """Replace the jobs that have ended, unless none has ever joined, which indicates a configuration error."""
        if time.monotonic() < self._last_poll_time + self._poll_seconds:
            return
        if len(self._scheduler.workers) >= len(self._job_ids) > 0:
            self._poll_seconds = INITIAL_POLL_SECONDS
            return
        joined_workers = self._scheduler.joined_workers
        for name in self._list_ended_jobs():
            del self._job_ids[name]
            log.warning("%s ended early; its log is %s", name, self.record_failure(name))
            self._retries_left -= name not in joined_workers
            if name in joined_workers or (joined_workers and self._retries_left >= 0):
                self._submit_job()
        self._poll_seconds = min(1.3 * self._poll_seconds, MAX_POLL_SECONDS)
        self._last_poll_time = time.monotonic()
        if joined_workers and not self._job_ids:
            raise ChildProcessError(
                f"the nodes no longer reach {self._scheduler.address}. See {self._last_failure_log}"
            )
        if not self._job_ids:
            raise ChildProcessError(
                f"every job ended without reaching {self._scheduler.address}; the nodes must share this directory "
                f"and this Python, and cmd may need its interface option. See {self._last_failure_log}"
            )

    def _list_ended_jobs(self) -> list[str]:
        listing = subprocess.run([*self._queue.list_command, getpass.getuser()], capture_output=True, text=True)
        listed_ids = re.findall(r"^\s*(\d+)", listing.stdout, re.MULTILINE)
        ended_jobs = [name for name, job_id in self._job_ids.items() if job_id not in listed_ids]
        return [] if listing.returncode else ended_jobs

    def record_failure(self, worker_name: str) -> str:
        self._last_failure_log = str(self._log_directory / f"{worker_name}.log")
        return self._last_failure_log

    def close(self) -> None:
        self._stack.close()

    def _remove_logs_unless_needed(self) -> None:
        if self._last_failure_log is None:
            shutil.rmtree(self._log_directory, ignore_errors=True)


def _resolve_host(interface: str | None) -> str:
    """Return the address to listen on: that of `interface`, or else that of the host name."""
    try:
        return get_ip_interface(interface) if interface else socket.gethostbyname(socket.gethostname())
    except (OSError, ValueError) as error:
        raise InputError(f"set cmd's interface option to a network that the nodes share: {error}") from None
