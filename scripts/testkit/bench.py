"""Runs `batonmq bench` as a child process."""

import contextlib
import json
import random
import subprocess
from collections.abc import Iterator

from testkit.servers.broker import BATONMQ, Broker, find_program
from testkit.servers.process import pin_command

Figures = dict[str, float]

# How long the broker may be silent before a load fails.
_TIMEOUT_SECONDS = 20


class BenchError(Exception):
    """The broker failed a check of `batonmq bench`."""


class BenchRun:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._output_and_errors: tuple[str, str] | None = None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def figures(self) -> Figures:
        """Waits for the run to end, and returns its figures.

        `behind` is 1 if the load generator warned that it fell behind.
        """
        if self._output_and_errors is None:
            self._output_and_errors = self._process.communicate()
        output, errors = self._output_and_errors
        if self._process.returncode != 0:
            cause = " ".join(errors.split()).removeprefix("batonmq: ")
            raise BenchError(cause or f"the load exited with status {self._process.returncode}")
        figures = json.loads(output)
        is_behind = bool(figures.pop("warnings"))
        return {**figures, "behind": float(is_behind)}


@contextlib.contextmanager
def start(broker: Broker, arguments: str, core: int | None = None) -> Iterator[BenchRun]:
    """Runs a load in the background, and kills it at the end of the `with` block."""
    command = pin_command([str(find_program(BATONMQ)), "bench", *arguments.split()], core)
    command += ["--url", broker.url, "--pid", str(broker.pid), "--json"]
    command += ["--timeout", str(_TIMEOUT_SECONDS)]
    if broker.certificate:
        command += ["--cafile", str(broker.certificate)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield BenchRun(process)
        finally:
            process.kill()


def run(broker: Broker, arguments: str, core: int | None = None) -> Figures:
    with start(broker, arguments, core) as load:
        return load.figures()


def idle_arguments(clients: int, seconds: float) -> str:
    """Returns the arguments for a load of idle clients.

    They connect from new loopback addresses, since the last run's ports stay in TIME_WAIT for a
    minute.
    """
    network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}.0/24"
    return f"idle --clients {clients} --seconds {seconds} --source {network}"
