"""Creating an executor from a Kaldi-style `cmd` string."""

import re
import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from speechread.errors import InputError
from speechread.parallel.cluster import ClusterConnection, ClusterExecutor, ExternalSchedulerConnection
from speechread.parallel.executor import Executor, LocalExecutor
from speechread.parallel.job_options import JobOptions, parse_job_options

QUEUE_PROGRAMS = ("slurm.pl", "queue.pl", "pbs.pl")
CLUSTER_MODULES = ("distributed", "dask_jobqueue", "cryptography")


def create_executor(cmd: str, num_jobs: int) -> Executor:
    """Return the executor that `cmd` names (run.pl, a queue script or a scheduler's address), for `num_jobs` workers.

    No worker starts before the first `map`, so a step that is up to date submits no job.
    """
    try:
        target, *arguments = shlex.split(cmd) or ["run.pl"]
    except ValueError as error:
        raise InputError(f"cmd {cmd!r}: {error}") from None
    if not arguments and re.fullmatch(r"((tcp|tls)://)?([\w.-]+|\[[\w:]+\]):\d+/?", target):
        _require_cluster_extra(cmd)
        return ClusterExecutor(partial(ExternalSchedulerConnection, target.rstrip("/")), num_jobs)
    program = Path(target).name
    if program not in ("run.pl", *QUEUE_PROGRAMS):
        raise InputError(f"cmd {cmd!r}: expected run.pl, {', '.join(QUEUE_PROGRAMS)} or tls://HOST:PORT")
    options = parse_job_options(program, arguments)
    num_jobs = min(num_jobs, options.max_jobs_run or num_jobs)
    if program == "run.pl":
        return LocalExecutor(num_jobs)
    if options.config:
        raise InputError(
            f"cmd {cmd!r}: Kaldi's queue config file is not supported; pass the queue's own options, such as -p NAME"
        )
    _require_cluster_extra(cmd)
    return ClusterExecutor(partial(_connect_to_job_queue, program, options, num_jobs), num_jobs)


def _require_cluster_extra(cmd: str) -> None:
    if not all(map(find_spec, CLUSTER_MODULES)):
        raise InputError(f"cmd {cmd!r}: requires the cluster extra: . ./path.sh && require_extra cluster")


def _connect_to_job_queue(program: str, options: JobOptions, num_jobs: int) -> ClusterConnection:
    from speechread.parallel.job_queues import JobQueueConnection

    return JobQueueConnection(program, options, num_jobs)
