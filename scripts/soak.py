#!/usr/bin/env python3
"""Keeps batonmq under moderate, changing load, and reports what its resident memory does.

A checked flow with subscription churn and takeovers runs throughout. Each cycle adds clients that
come and go, a storm, and a durable backlog that builds and drains; every third adds a burst of
connections, subscriptions and retained topics, which then go away. The program is the one that the
variable BATONMQ names. See docs/bench.md.
"""

import argparse
import signal
import sys
import time
from dataclasses import dataclass

from loadkit import bench, brokers
from loadkit.bench import Load, LoadFailed
from loadkit.brokers import Broker
from stormkit import flags
from stormkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, RunError

CYCLE_SECONDS = 60
CYCLES_PER_BURST = 3
# Two bursts, so that there are two like states to compare.
CYCLES_MIN = 2 * CYCLES_PER_BURST
SAMPLE_SECONDS = 0.05
GROWTH_ALLOWED, GROWTH_ALLOWED_MB = 0.1, 2
STEADY = "flow --clients 20 --qos 1 --persistent --topics 10000 --no-spin --warmup 0"
TRICKLE = "flow --clients 1 --rate 100 --no-spin --warmup 0 --seconds 0.2"


@dataclass
class Cycle:
    has_burst: bool
    peak_mb: float
    rest_mb: float


class Soak:
    def __init__(self, broker: Broker, steady: Load, size: int) -> None:
        self._broker, self._steady, self._size = broker, steady, size
        self._peak_mb = 0.0

    def cycle(self, end: float, *, has_burst: bool) -> Cycle:
        self._peak_mb = 0.0
        size = self._size
        self._run(bench.idle(max(1, size // 400), 0))
        rate, seconds = max(1, size // 200), min(3, size / 50_000)
        self._run(f"storm --clients 50 --rate {rate} --seconds {seconds} --mqtt 5")
        self._run(f"backlog --clients 10 --messages {max(1, size // 2)} --payload 256")
        if has_burst:
            self._run(bench.idle(max(1, min(size // 20, brokers.file_limit() // 2)), 0.2))
            self._run(f"{TRICKLE} --filters {size} --retained {size}")
        while time.monotonic() < end:
            self._sample()
        return Cycle(has_burst, self._peak_mb, self._sample())

    def _run(self, arguments: str) -> None:
        with bench.started(self._broker, arguments) as load:
            while not load.has_ended:
                self._sample()
            load.figures()

    def _sample(self) -> float:
        time.sleep(SAMPLE_SECONDS)
        if self._steady.has_ended:
            self._steady.figures()
        resident_mb = self._broker.resident_bytes() / 1e6
        self._peak_mb = max(self._peak_mb, resident_mb)
        return resident_mb


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=flags.seconds, default=30, help="default: 30")
    parser.add_argument("--threads", type=flags.count, default=2, help="the broker's (2)")
    parser.add_argument(
        "--size",
        type=flags.count,
        default=200_000,
        help="subscriptions and retained topics in a burst; the other loads follow it (200000)",
    )
    options = parser.parse_args()
    try:
        with brokers.running(brokers.BATONMQ, threads=options.threads, core=None) as broker:
            cycles = soak(broker, options.minutes * 60, options.size)
    except RunError as error:
        print(f"soak.py: {error}", file=sys.stderr)
        return EXIT_ERROR
    except LoadFailed as failure:
        print(f"FAILED: {failure}")
        return EXIT_VIOLATION
    return EXIT_PASSED if judge(cycles) else EXIT_VIOLATION


def soak(broker: Broker, seconds: float, size: int) -> list[Cycle]:
    count = max(CYCLES_MIN, round(seconds / CYCLE_SECONDS / CYCLES_PER_BURST) * CYCLES_PER_BURST)
    rates = f"--rate {size // 100 + 1} --churn {size // 1000 + 1} --storm {size // 10_000 + 1}"
    began, cycles = time.monotonic(), []
    print(f"At the start: {broker.resident_bytes() / 1e6:.1f} MB.")
    print("minute  peak MB  rest MB  disk MB  CPU s")
    with bench.started(broker, f"{STEADY} {rates} --seconds {seconds}") as steady:
        driver = Soak(broker, steady, size)
        for number in range(1, count + 1):
            end = began + seconds * number / count
            cycle = driver.cycle(end, has_burst=number % CYCLES_PER_BURST == 0)
            cycles.append(cycle)
            print(
                f"{(time.monotonic() - began) / 60:6.1f} {cycle.peak_mb:8.1f} {cycle.rest_mb:8.1f}"
                f" {broker.disk_bytes() / 1e6:8.1f} {broker.cpu_seconds():6.0f}"
                + "  burst"
                * cycle.has_burst,
                flush=True,
            )
        print(f"The steady flow had {steady.figures()['checked']:,.0f} deliveries, all correct.")
    return cycles


def judge(cycles: list[Cycle]) -> bool:
    """Prints the verdict, and returns whether memory levels off."""
    bursts = [at for at, cycle in enumerate(cycles) if cycle.has_burst]
    # Each is measured against the time before any, since a later one reuses what an earlier left.
    base = cycles[bursts[0] - 1].rest_mb
    for label, at in (("first", bursts[0]), ("last", bursts[-1])):
        peak, rest = cycles[at].peak_mb, cycles[at].rest_mb
        returned = f"{(peak - rest) / (peak - base):.0%}" if peak > base else "all"
        print(
            f"The {label} burst: {peak:.1f} MB, then {rest:.1f} MB;"
            f" {returned} of the way back to {base:.1f} MB."
        )
    third = len(cycles) // 3
    middle = max(cycle.rest_mb for cycle in cycles[third:-third])
    last = max(cycle.rest_mb for cycle in cycles[-third:])
    is_level = last <= middle * (1 + GROWTH_ALLOWED) + GROWTH_ALLOWED_MB
    print(
        f"Memory {'levels off' if is_level else 'STILL GROWS'}: at rest up to {middle:.1f} MB"
        f" in the middle third, and {last:.1f} MB in the last."
    )
    return is_level


if __name__ == "__main__":
    # As an exception, it ends the child processes on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
