"""Runs on fresh brokers that take turns, so that noise falls on all alike."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from . import bench, brokers
from .bench import Figures, LoadFailed
from .brokers import Broker

# For each broker. Those of one that failed are empty.
Results = dict[str, Figures]


@dataclass
class Contest:
    brokers: Sequence[str]
    rounds: int
    seconds: float
    size: int
    sockets: int
    # The broker, the scenario and the cause.
    failures: list[tuple[str, str, str]] = field(default_factory=list)

    @property
    def load_core(self) -> int:
        return max(os.sched_getaffinity(0))

    def flow(self, arguments: str, share: float = 1) -> str:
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
        """One failed run fails the broker."""
        runs: dict[str, list[Figures]] = {name: [] for name in self.brokers if only in (None, name)}
        failed: set[str] = set()
        core = min(os.sched_getaffinity(0))
        for name in list(runs) * self.rounds:
            if name in failed:
                continue
            with brokers.running(name, threads=1, core=core, tls=tls) as broker:
                try:
                    runs[name].append(
                        self.run(broker, load) if isinstance(load, str) else load(broker)
                    )
                except LoadFailed as failure:
                    failed.add(name)
                    self.failures.append((name, scenario, str(failure)))
        return {name: {} if name in failed else _medians(found) for name, found in runs.items()}


def _medians(runs: list[Figures]) -> Figures:
    keys = {key for run in runs for key in run}
    return {key: statistics.median(run[key] for run in runs if key in run) for key in keys}
