"""Steps on one host and their workers on another: two network namespaces, joined to each other and to nothing else."""

import os
import shutil
import subprocess
import sys
import time
import wave
from pathlib import Path

import numpy as np
import pytest

from speechread.io.archive import read_array, read_scp
from speechread.io.datadir import Utterance, write_data_dir
from speechread.lang.lang import Lang

LINK = "cluster0"
TONES = {"low": 400, "high": 1500}  # Hz


def run_ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@pytest.fixture
def hosts(mock_queue, monkeypatch):
    """The names of the submitting host, and of the node on which the mock queue starts its jobs."""
    head, node = names = [f"speechread-{os.getpid()}-{role}" for role in ("head", "node")]
    try:
        for name in names:
            run_ip("netns", "add", name)
        run_ip("-n", head, "link", "add", LINK, "type", "veth", "peer", "name", LINK, "netns", node)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("network namespaces need root and iproute2")
    else:
        for index, name in enumerate(names, 1):
            run_ip("-n", name, "address", "add", f"192.0.2.{index}/30", "dev", LINK)
            run_ip("-n", name, "link", "set", "lo", "up")
            run_ip("-n", name, "link", "set", LINK, "up")
        monkeypatch.setenv("ON_NODE", f"ip netns exec {node}")
        yield names
    finally:
        for name in names if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def write_corpus(data, fault_command=None):
    """Sixteen utterances of two tones. Reading one of them runs the shell command `fault_command` first."""
    rng = np.random.default_rng(0)
    utterances = []
    data.mkdir(parents=True)
    for index in range(16):
        key = f"s{index % 2}-{index:02}"
        transcript = tuple(rng.choice(list(TONES), 3))
        pitch = np.repeat([0, *(TONES[word] for word in transcript), 0], 4000)
        samples = 8000 * np.sin(2 * np.pi * pitch * np.arange(len(pitch)) / 16000) + rng.normal(0, 300, len(pitch))
        with wave.open(str(data / f"{key}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(samples.astype("<i2").tobytes())
        audio = f"{fault_command}; cat {data}/{key}.wav |" if fault_command and index == 9 else f"{data}/{key}.wav"
        utterances.append(Utterance(key, key[:2], transcript, key, audio=audio))
    write_data_dir(data, utterances)


def build_chain_command(work_directory, *options):
    chain = [
        ["make-mfcc", *options, f"{work_directory}/data"],
        [
            "train-mono",
            *options,
            "--num-iters",
            "3",
            "--totgauss",
            "30",
            f"{work_directory}/data",
            "lang",
            f"{work_directory}/mono",
        ],
        ["align-si", *options, f"{work_directory}/data", "lang", f"{work_directory}/mono", f"{work_directory}/ali"],
    ]
    return [sys.executable, "-m", "speechread", "chain", *[word for step in chain for word in ("+", *step)][1:]]


def read_arrays(scp):
    return {key: read_array(entry).tolist() for key, entry in read_scp(scp).items()}


@pytest.mark.full
def test_link_failure_retries_only_running_shards(hosts, monkeypatch):
    head, node = hosts
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP", "11s")  # the least that Dask takes
    Lang.from_lexicon({"low": [["l"]], "high": [["h"]]}).write(Path("lang"))
    write_corpus(Path("here/data"))
    subprocess.run(build_chain_command("here", "--nj", "1"), check=True)

    on_node = f'[ "$(ip netns identify)" = {node} ]'
    write_corpus(Path("there/data"), f"{on_node} && mkdir cut 2>/dev/null && ip -n {node} link set {LINK} down")
    command = [
        "ip",
        "netns",
        "exec",
        head,
        *build_chain_command("there", "--nj", "2", "--cmd", f"slurm.pl --interface {LINK}"),
    ]
    log = Path("log")
    with log.open("w") as log_file, subprocess.Popen(command, stderr=log_file) as run:
        try:
            deadline = time.monotonic() + 120
            while "ended early" not in log.read_text():
                assert run.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            run_ip("-n", node, "link", "set", LINK, "up")
            assert run.wait(120) == 0, log.read_text()
        finally:
            run.kill()
    assert Path("cut").exists()
    for scp in ("data/feats.scp", "ali/ali.scp"):
        assert read_arrays(Path("there", scp)) == read_arrays(Path("here", scp))
