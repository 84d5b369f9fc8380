"""Selection of the device, and training and encoding on a CUDA GPU where there is one."""

import shutil
import sys
from contextlib import closing
from types import SimpleNamespace

import click
import numpy as np
import pytest
from tiny_encoders import make_audio, make_encoder
from worker_tasks import get_worker_device

from speechread.acoustic.tdnn.head import Head
from speechread.acoustic.tdnn.scorer import Tdnn
from speechread.cli.options import device_option
from speechread.data.frame_dataset import AlignedUtterance, FrameDataset
from speechread.errors import InputError
from speechread.features.audio.encoder.extractor import Encoder
from speechread.features.front_end import FeatureSource, FrontEnd
from speechread.features.transforms import Features
from speechread.parallel import devices
from speechread.parallel.devices import DEVICE_VARIABLE, get_requested_device, request_device, select_device
from speechread.parallel.executor import LocalExecutor


@pytest.fixture(autouse=True)
def _clear_requested_device(monkeypatch):
    monkeypatch.setenv(DEVICE_VARIABLE, "")


def mock_torch(monkeypatch, gpu_count):
    """With `gpu_count` None, torch is not installed."""
    cuda = SimpleNamespace(is_available=lambda: gpu_count > 0, device_count=lambda: gpu_count)
    torch = SimpleNamespace(__spec__=True, __version__="2", cuda=cuda)
    monkeypatch.setitem(sys.modules, "torch", None if gpu_count is None else torch)


@pytest.mark.parametrize(
    ("name", "gpu_count", "expected"),
    [
        ("", 1, "cpu"),
        ("cpu", 1, "cpu"),
        ("auto", 1, "cuda"),
        ("auto", 0, "cpu"),
        ("auto", None, "cpu"),
        ("cuda:1", 2, "cuda:1"),
    ],
)
def test_requested_device_is_selected(name, gpu_count, expected, monkeypatch):
    mock_torch(monkeypatch, gpu_count)
    with request_device(name):
        assert select_device() == expected


@pytest.mark.parametrize(
    ("name", "gpu_count", "message"),
    [
        ("gpu", 1, "device must be .* got 'gpu'"),
        ("cuda", 0, "finds 0 CUDA GPUs"),
        ("cuda:1", 1, "finds 1 CUDA GPUs"),
        ("cuda", None, "require_extra neural"),
    ],
)
def test_unavailable_device_is_rejected(name, gpu_count, message, monkeypatch):
    mock_torch(monkeypatch, gpu_count)
    with pytest.raises(InputError, match=message), request_device(name):
        select_device()
    assert get_requested_device() == "cpu"


def test_option_overrides_environment_for_one_command(monkeypatch):
    command = click.command(device_option(lambda: get_requested_device(), default="auto"))
    assert command([], standalone_mode=False) == "auto"
    monkeypatch.setenv(DEVICE_VARIABLE, "cuda:1")
    assert command(["--device", "cpu"], standalone_mode=False) == "cpu"
    assert command([], standalone_mode=False) == "cuda:1"


def test_running_workers_follow_requested_device():
    with closing(LocalExecutor(2)) as executor:
        for name in "cuda:1", "cpu":
            with request_device(name):
                assert list(executor.map(get_worker_device, [0], holds_gil=True)) == [name]


@pytest.mark.parametrize(("device", "expected"), [("cuda", InputError), ("cpu", RuntimeError)])
def test_only_gpu_failure_becomes_input_error(device, expected):
    with pytest.raises(expected, match="out of memory"), devices.report_gpu_errors(device):
        raise RuntimeError("out of memory")


@pytest.fixture
def run_on_gpu(monkeypatch):
    """Returns a function that calls its argument with the device cuda, and checks that the GPU was used."""
    if not shutil.which("nvidia-smi") or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # the CPU's results are then in float32 too

    def run_function(function):
        allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
        with request_device("cuda"):
            result = function()
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count
        return result

    return run_function


def make_dataset():
    rng = np.random.default_rng(0)
    utterances = []
    for _ in range(20):
        classes = rng.integers(3, size=rng.integers(50, 200))
        frames = (np.eye(8)[classes] + rng.normal(0, 0.3, (len(classes), 8))).astype(np.float32)
        utterances.append(AlignedUtterance(Features(frames, np.ones(len(frames))), classes.repeat(2)))
    return FrameDataset("audio", FrontEnd(FeatureSource(0.02, 8)).with_frame_shift(0.01), 3, utterances)


@pytest.mark.parametrize("scorer", [Tdnn(audio_epochs=3, width=64), Head(epochs=3, width=64)], ids=["tdnn", "head"])
def test_gpu_training_matches_cpu_training(scorer, run_on_gpu):
    frames = make_dataset().sample()[0]
    actual = run_on_gpu(lambda: scorer.fit(make_dataset())).log_likelihoods(frames)
    np.testing.assert_allclose(actual, scorer.fit(make_dataset()).log_likelihoods(frames), atol=1e-2)


@pytest.mark.parametrize("model_type", ["whisper", "wav2vec2", "hubert", "wavlm"])
def test_gpu_features_match_cpu_features(model_type, run_on_gpu, tmp_path):
    encoder = Encoder(str(make_encoder(tmp_path, model_type))).fit(())
    samples = make_audio(21)
    np.testing.assert_allclose(run_on_gpu(lambda: encoder.compute(samples)), encoder.compute(samples), atol=1e-2)
