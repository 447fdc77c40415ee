"""`batonmq bench` as a child process."""

import contextlib
import json
import random
import subprocess
from collections.abc import Iterator

from . import brokers
from .brokers import Broker

Figures = dict[str, float]

# How long the broker may be silent before a load fails.
_SILENCE_SECONDS = 20


class LoadFailed(Exception):
    """The broker did not pass a load's checks."""


class Load:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._texts: tuple[str, str] | None = None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def figures(self) -> Figures:
        """Waits for its end. `behind` is 1 where the generator warned that it was."""
        output, errors = self._texts = self._texts or self._process.communicate()
        if self._process.returncode != 0:
            cause = " ".join(errors.split()).removeprefix("batonmq: ")
            raise LoadFailed(cause or f"the load ended with status {self._process.returncode}")
        figures = json.loads(output)
        is_behind = bool(figures.pop("warnings"))
        return {**figures, "behind": float(is_behind)}


@contextlib.contextmanager
def started(broker: Broker, arguments: str, core: int | None = None) -> Iterator[Load]:
    """A load in the background. It is killed afterwards."""
    command = [*brokers.pinned(core), brokers.program(brokers.BATONMQ), "bench", *arguments.split()]
    command += ["--url", broker.url, "--pid", str(broker.pid), "--json"]
    command += ["--timeout", str(_SILENCE_SECONDS)]
    if broker.cafile.exists():
        command += ["--cafile", str(broker.cafile)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield Load(process)
        finally:
            process.kill()


def run(broker: Broker, arguments: str, core: int | None = None) -> Figures:
    with started(broker, arguments, core) as load:
        return load.figures()


def idle(clients: int, seconds: float) -> str:
    """From fresh loopback addresses: the last run's ports stay in TIME_WAIT for a minute."""
    network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}.0/24"
    return f"idle --clients {clients} --seconds {seconds} --source {network}"
