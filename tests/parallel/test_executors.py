import importlib
import itertools
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import worker_tasks

from speechread.errors import InputError
from speechread.parallel import backends
from speechread.parallel.backends import create_executor
from speechread.parallel.executor import LocalExecutor, prefetch_items, report_progress
from speechread.parallel.task_serialization import SerializedTask

SLURM = pytest.param("slurm", marks=pytest.mark.full)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.fixture
def cmd(request):
    return request.param if request.param == "run.pl" else request.getfixturevalue(request.param)


@pytest.mark.parametrize("cmd", ["run.pl", "running_scheduler", SLURM], indirect=True)
def test_every_backend_follows_executor_contract(cmd, working_directory, caplog):
    with closing(create_executor(cmd, 2)) as executor:
        run = partial(executor.map, holds_gil=True)

        counter_file = working_directory / "tally"
        assert list(run(worker_tasks.Model(counter_file).square, range(20))) == [n * n for n in range(20)]
        unpickling_pids = counter_file.read_text().split()
        assert len(unpickling_pids) == len(set(unpickling_pids)) <= 2

        workers = {pid for _ in range(3) for pid in run(worker_tasks.get_process_id, range(8))}
        assert len(workers) <= 2 and os.getpid() not in workers

        Path("relative").write_text("found")
        results = run(worker_tasks.read_or_raise, ["relative", "absent"])
        assert next(results) == "found"
        with pytest.raises(InputError, match="absent: not found") as failure:
            next(results)
        assert "read_or_raise" in str(failure.value.__cause__)
        assert [m for m in caplog.messages if m.startswith("reading")] == ["reading relative", "reading absent"]

        marker = working_directory / "died"
        assert list(run(partial(worker_tasks.die_once_at_three, marker), range(8))) == list(range(8))
        assert marker.exists()


def test_slow_result_transfer_is_not_cancelled(running_scheduler):
    with closing(create_executor(running_scheduler, 2)) as executor:
        assert list(executor.map(worker_tasks.SlowToSend, range(3))) == [0, 1, 2]


@pytest.mark.parametrize("cmd", ["run.pl", SLURM], indirect=True)
def test_shard_that_kills_every_worker_raises(cmd):
    with closing(create_executor(cmd, 2)) as executor, pytest.raises(ChildProcessError, match="memory") as failure:
        list(executor.map(worker_tasks.kill_self, [0], holds_gil=True))
    assert cmd == "run.pl" or Path(str(failure.value).partition("See ")[2]).is_file()


@pytest.mark.parametrize("cmd", ["run.pl", SLURM], indirect=True)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_and_key_are_removed_when_parent_dies(cmd, signal_number, working_directory):
    restore_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "worker_tasks", cmd]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=restore_ctrl_c) as run:
        try:
            wait_until(lambda: len(list(working_directory.glob("*.pid"))) == 2)
            run.send_signal(signal_number)
            run.wait(30)
        finally:
            run.kill()
    wait_until(lambda: not any(is_running(file.stem) for file in working_directory.glob("*.pid")))
    wait_until(lambda: not list(working_directory.glob("*/key.pem")))


@pytest.mark.full
def test_cluster_listens_only_with_mutual_tls(mock_queue, loopback, working_directory):
    import psutil

    def list_listening_addresses(pid):
        return {c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN}

    initial_addresses = list_listening_addresses(os.getpid())
    with closing(create_executor(f"queue.pl --mem 2G -q 'all.q' {loopback}", 1)) as executor:
        (worker,) = executor.map(worker_tasks.get_process_id, [0])
        addresses = (list_listening_addresses(os.getpid()) - initial_addresses) | list_listening_addresses(worker)
        assert [host for host, _ in addresses] == ["127.0.0.1"] * 2
        keyless_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        keyless_context.check_hostname = False
        keyless_context.verify_mode = ssl.CERT_NONE
        for address in addresses:
            with pytest.raises(OSError), keyless_context.wrap_socket(socket.create_connection(address)) as connection:
                if not connection.recv(1):
                    raise ConnectionResetError
        (key,) = working_directory.glob("*/key.pem")
        assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
    assert {"#$ -q all.q", "#$ -l mem_free=2G"} <= set((mock_queue / "script").read_text().splitlines())
    assert (mock_queue / "cancelled").read_text().split() == [str(worker)]
    assert not list(working_directory.iterdir())


@pytest.mark.full
def test_failed_job_start_reports_log_path(mock_queue, loopback, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with closing(create_executor(f"pbs.pl {loopback}", 1)) as executor, pytest.raises(ChildProcessError) as failure:
        list(executor.map(abs, [0]))
    assert "/no/such/python" in Path(str(failure.value).partition("See ")[2]).read_text()


@pytest.mark.full
def test_job_that_fails_to_join_is_resubmitted(mock_queue, loopback, monkeypatch):
    with closing(create_executor(f"slurm.pl {loopback}", 1)) as executor:
        (first_worker,) = executor.map(worker_tasks.get_process_id, [0])
        Path("fail-once").write_text('mkdir failed || exec "$@"')
        monkeypatch.setenv("ON_NODE", "sh fail-once")
        os.kill(first_worker, signal.SIGKILL)
        assert list(executor.map(abs, [-1])) == [1]
    assert Path("failed").exists()


def test_rejected_job_reports_queue_error(slurm, working_directory):
    with (
        closing(create_executor(f"{slurm} -p nowhere", 1)) as executor,
        pytest.raises(InputError, match="invalid part"),
    ):
        list(executor.map(abs, [0]))
    assert not list(working_directory.iterdir())


SITE_SETTINGS = """
jobqueue:
  slurm: {walltime: "02:00:00", job-extra-directives: ["--qos=long"]}
  sge: {walltime: "00:30:00", job_extra_directives: ["-l arch=*64"]}
  pbs: {job-extra-directives: ["-m n"]}
"""


@pytest.fixture
def job_header(mock_queue, loopback, tmp_path, monkeypatch):
    """Return a function that gives the job script submitted for a `cmd` and site settings, or the error."""
    import dask

    collect = dask.config.collect

    def submit_job(cmd, site_settings):
        (tmp_path / "jobqueue.yaml").write_text(site_settings)
        monkeypatch.setattr(dask.config, "collect", partial(collect, [str(tmp_path)]))
        executor = create_executor(f"{cmd} {loopback} -q nowhere", 1)  # which the queue refuses, so no worker starts
        with closing(executor), pytest.raises(InputError) as failure:
            list(executor.map(abs, [0]))
        script = mock_queue / "script"
        return script.read_text().splitlines() if script.exists() else str(failure.value)

    return submit_job


@pytest.mark.parametrize(
    ("cmd", "expected", "unexpected"),
    [
        ("slurm.pl", ["#SBATCH -t 02:00:00", "#SBATCH --qos=long", "#SBATCH --export=ALL"], "gpu"),
        ("slurm.pl --time 5:00 --gpu 2", ["#SBATCH -t 5:00", "#SBATCH --gres=gpu:2"], "02:00:00"),
        ("queue.pl", ["#$ -l h_rt=00:30:00", "#$ -l arch=*64"], "qos"),
        ("pbs.pl --gpu 1 --mem 16G", ["#PBS -l select=1:ncpus=1:mem=16GB:ngpus=1", "#PBS -m n"], "-l ngpus"),
        ("pbs.pl", ["#PBS -l select=1:ncpus=1:mem=4096MB"], "walltime"),
    ],
)
def test_options_and_site_settings_reach_job_script(job_header, cmd, expected, unexpected):
    lines = job_header(cmd, SITE_SETTINGS)
    assert set(expected) <= set(lines)
    assert not [line for line in lines if line.startswith("#") and unexpected in line]


def test_numeric_walltime_in_yaml_is_rejected(job_header):
    assert "walltime: expected text in quotes" in job_header("slurm.pl", "jobqueue: {slurm: {walltime: 8:00:00}}")


def test_worker_killed_while_sending_result_is_replaced(working_directory):
    with closing(LocalExecutor(2)) as executor:
        task = partial(worker_tasks.die_once_while_sending, working_directory / "died")
        assert [len(result) for result in executor.map(task, [30_000_000], holds_gil=True)] == [30_000_000]
    assert (working_directory / "died").exists()


def test_module_missing_on_worker_is_reported(tmp_path, monkeypatch):
    (tmp_path / "my_plug_in.py").write_text("def score(item): return item")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        serialized_task = SerializedTask(importlib.import_module("my_plug_in").score)
    del sys.modules["my_plug_in"]
    with pytest.raises(InputError, match="lacks the Python module my_plug_in"):
        serialized_task.run(0).unwrap()


@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_is_logged_only_for_long_loops(monkeypatch, caplog, on_terminal):
    caplog.set_level("INFO", "speechread")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    monkeypatch.setattr("speechread.parallel.executor.monotonic", itertools.count(step=6).__next__)
    assert list(report_progress("ab", 2, "short")) == ["a", "b"]
    assert list(report_progress(range(24), 24, "long")) == list(range(24))
    assert len(caplog.messages) == 7
    assert caplog.messages[::6] == ["long: 3 of 24 done, about 2 min left", "long: 21 of 24 done, about 18 s left"]


def test_run_pl_accepts_kaldi_options():
    assert create_executor("utils/run.pl --mem 4G --num-threads 2 -l arch=*64 --max-jobs-run 3", 8).num_jobs == 3


@pytest.mark.parametrize("cmd", ["ssh.pl", "slurm.pl --mem lots", "run.pl 4G", "queue.pl --config q.conf", "run.pl '"])
def test_invalid_cmd_is_rejected(cmd):
    with pytest.raises(InputError, match=r"^cmd "):
        create_executor(cmd, 2)


def test_missing_cluster_extra_is_reported(monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="cluster extra"):
        create_executor("slurm.pl", 2)


def test_threads_prefetch_bounded_number_of_items():
    items = itertools.count()
    assert list(itertools.islice(LocalExecutor(2).map(abs, items), 3)) == [0, 1, 2]
    assert next(items) < 10


def test_prefetch_preserves_order_and_exceptions():
    def yield_then_raise():
        yield from (None, 0, 1)
        raise InputError("no more")

    assert list(prefetch_items(iter(range(20)))) == list(range(20))
    items = prefetch_items(yield_then_raise())
    assert [next(items) for _ in range(3)] == [None, 0, 1]
    with pytest.raises(InputError, match="no more"):
        next(items)
