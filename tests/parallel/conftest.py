import os
import shutil
import socket
from pathlib import Path

import pytest

# A queue that starts each job at once on this machine. A job's id is its process id.
# $ON_NODE, if set, is a command that the job is started through.
SUBMIT = r"""
mkdir -p "$QUEUE/jobs"
cp "$1" "$QUEUE/script" && cp "$1" "$QUEUE/script.$$"
if grep -q nowhere "$1"; then echo "invalid partition" >&2; exit 1; fi
$ON_NODE bash "$QUEUE/script.$$" > "$(sed -n 's/^#[^ ]* -o //p' "$1")" 2>&1 &
touch "$QUEUE/jobs/$!"
echo "$!"
"""
LIST = r"""
for job in "$QUEUE"/jobs/*; do
  case $(ps -o stat= -p "${job##*/}") in "" | Z*) ;; *) echo "${job##*/}" ;; esac
done
"""
CANCEL = 'echo "$@" >> "$QUEUE/cancelled"; kill "$@"'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    directory = tmp_path / "my work"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    return directory


@pytest.fixture
def loopback():
    return f"--interface {socket.if_indextoname(1)}"


@pytest.fixture
def mock_queue(tmp_path, monkeypatch):
    """Mock commands for all three queues. Returns the directory that holds their state."""
    pytest.importorskip("dask_jobqueue")
    directory = tmp_path / "queue"
    directory.mkdir()
    for names, body in (("sbatch qsub", SUBMIT), ("squeue qstat", LIST), ("scancel qdel", CANCEL)):
        for name in names.split():
            (directory / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
            (directory / name).chmod(0o755)
    monkeypatch.setenv("QUEUE", str(directory))
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    return directory


@pytest.fixture
def slurm(request, loopback):
    """A --cmd for the mock queue, or for a real one-node Slurm if SPEECHREAD_TEST_SLURM is set."""
    if not (os.environ.get("SPEECHREAD_TEST_SLURM") and shutil.which("sbatch")):
        request.getfixturevalue("mock_queue")
    return f"slurm.pl --mem 1G {loopback}"


@pytest.fixture(scope="module")
def running_scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address
