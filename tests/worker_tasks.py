"""Tasks for the executor tests, in a module that worker processes can import."""

import logging
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

from speechread.errors import InputError
from speechread.parallel.backends import create_executor
from speechread.parallel.devices import get_requested_device


class Model:
    """Appends a line to a file each time that it is unpickled."""

    def __init__(self, counter_file):
        self.counter_file = counter_file

    def __setstate__(self, state):
        self.__dict__.update(state)
        with self.counter_file.open("a") as file:
            print(os.getpid(), file=file)

    def square(self, value):
        return value * value


class SlowToSend:
    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        time.sleep(1.5)
        return int, (self.value,)


def get_process_id(_):
    return os.getpid()


def read_or_raise(name):
    logging.getLogger("speechread.test").warning("reading %s", name)
    if not Path(name).exists():
        raise InputError(f"{name}: not found")
    return Path(name).read_text()


def die_once_at_three(marker, value):
    if value == 3 and not marker.exists():
        marker.touch()
        kill_self(value)
    return value


def die_once_while_sending(marker, size):
    def send_half(connection, data):
        if len(data) < size:
            return send(connection, data)
        send(connection, data[: size // 2])
        kill_self(None)

    if not marker.exists():
        marker.touch()
        send = Connection._send
        Connection._send = send_half
    return bytes(size)


def kill_self(_):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(_):
    Path(f"{os.getpid()}.pid").touch()
    time.sleep(120)


def get_worker_device(_):
    return get_requested_device()


if __name__ == "__main__":
    import worker_tasks

    executor = create_executor(sys.argv[1], 2)
    try:
        list(executor.map(worker_tasks.hang, range(4), holds_gil=True))
    finally:
        executor.close()
