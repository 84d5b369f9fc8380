"""The device that networks run on. Importing this module does not load torch.

The request is an environment variable, so it covers recipes, commands and the Python API alike. It is resolved where a
job runs, as the machine that submits the job may have no GPU.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from speechread.errors import InputError

if TYPE_CHECKING:
    import torch

DEVICE_VARIABLE = "SPEECHREAD_DEVICE"


def get_requested_device() -> str:
    name = os.environ.get(DEVICE_VARIABLE) or "cpu"
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise InputError(f"device must be cpu, cuda, cuda:N or auto, got '{name}'")
    return name


@contextmanager
def request_device(name: str) -> Iterator[None]:
    """Request the device `name` within the block, for all threads and for the tasks that they submit."""
    previous_name = os.environ.get(DEVICE_VARIABLE, "")
    os.environ[DEVICE_VARIABLE] = name
    try:
        get_requested_device()
        yield
    finally:
        os.environ[DEVICE_VARIABLE] = previous_name


def select_device() -> str:
    """Return torch's name for the requested device. `auto` gives a CUDA GPU if torch finds one, or else the CPU."""
    name = get_requested_device()
    if name == "cpu" or (name == "auto" and not find_spec("torch")):
        return "cpu"
    require_torch(f"device {name}")
    import torch

    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return "cuda" if gpu_count else "cpu"
    if int(name.partition(":")[2] or 0) >= gpu_count:
        raise InputError(
            f"device {name}: torch {torch.__version__} finds {gpu_count} CUDA GPUs on {os.uname().nodename}"
        )
    return name


def select_dtype(device: str) -> torch.dtype:
    """Return bfloat16 for a CPU that supports it natively, or else float32."""
    import torch

    return torch.bfloat16 if device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def require_torch(purpose: str) -> None:
    if not find_spec("torch"):
        raise InputError(f"{purpose} needs the neural extra: . ./path.sh && require_extra neural")


@contextmanager
def report_gpu_errors(device: str) -> Iterator[None]:
    """Turn a failure of `device`, such as exhausted memory, into an InputError. Errors on the CPU pass unchanged."""
    try:
        yield
    except RuntimeError as error:
        if device == "cpu":
            raise
        reason = str(error).partition("\n")[0]
        raise InputError(f"device {device} failed; use fewer jobs, or the device cpu: {reason}") from error


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread. Jobs are the unit of parallelism, so results do not depend on the core count."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
