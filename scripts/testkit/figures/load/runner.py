"""Runs a load on each broker in turn, so that noise from the machine affects them equally."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from testkit import bench
from testkit.bench import BenchError, Figures
from testkit.servers.broker import Broker, temporary_broker

# The figures of each broker. They are empty for a broker that failed.
Results = dict[str, Figures]


class Failure(NamedTuple):
    broker: str
    scenario: str
    cause: str


@dataclass
class Runner:
    brokers: Sequence[str]
    rounds: int
    seconds: float
    size: int
    sockets: int
    failures: list[Failure] = field(default_factory=list)

    @property
    def load_core(self) -> int:
        return max(os.sched_getaffinity(0))

    def flow_arguments(self, arguments: str, share: float = 1) -> str:
        """Returns the arguments for a flow that lasts `share` of the usual time."""
        seconds = self.seconds * share
        return f"flow --warmup {seconds / 8} --seconds {seconds} --keep {arguments}"

    def run(self, broker: Broker, arguments: str) -> Figures:
        return bench.run(broker, arguments, self.load_core)

    def medians(
        self,
        scenario: str,
        load: str | Callable[[Broker], Figures],
        *,
        only: str | None = None,
        tls: bool = False,
    ) -> Results:
        """Runs `load` on a new broker in each round, and returns the medians for each broker.

        A broker with one failed run gets no figures.
        """
        runs: dict[str, list[Figures]] = {name: [] for name in self.brokers if only in (None, name)}
        failed: set[str] = set()
        core = min(os.sched_getaffinity(0))
        for name in list(runs) * self.rounds:
            if name in failed:
                continue
            with temporary_broker(name, threads=1, core=core, tls=tls) as broker:
                try:
                    runs[name].append(
                        self.run(broker, load) if isinstance(load, str) else load(broker)
                    )
                except BenchError as error:
                    failed.add(name)
                    self.failures.append(Failure(name, scenario, str(error)))
        return {name: {} if name in failed else _medians(found) for name, found in runs.items()}


def _medians(runs: list[Figures]) -> Figures:
    keys = {key for run in runs for key in run}
    return {key: statistics.median(run[key] for run in runs if key in run) for key in keys}
