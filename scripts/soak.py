#!/usr/bin/env python3
"""Runs a moderate, changing load on batonmq, and reports how its resident memory develops.

A checked flow with subscription churn and takeovers runs throughout. Each cycle adds clients that
connect and disconnect, a storm, and a durable backlog that fills and drains. Every third cycle adds
a temporary burst of connections, subscriptions and retained topics. The variable BATONMQ names the
program. See docs/internals/measuring.md.
"""

import argparse
import signal
import sys
import time
from dataclasses import dataclass

from testkit import bench, flags
from testkit.bench import BenchError, BenchRun
from testkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, RunError
from testkit.servers.broker import BATONMQ, Broker, temporary_broker
from testkit.servers.process import file_limit

CYCLE_SECONDS = 60
CYCLES_PER_BURST = 3
# Two bursts, so that there are two similar states to compare.
CYCLES_MIN = 2 * CYCLES_PER_BURST
SAMPLE_SECONDS = 0.05
GROWTH_ALLOWED = 0.1
GROWTH_ALLOWED_MB = 2
STEADY = "flow --clients 20 --qos 1 --persistent --topics 10000 --no-spin --warmup 0"
TRICKLE = "flow --clients 1 --rate 100 --no-spin --warmup 0 --seconds 0.2"


@dataclass
class Cycle:
    has_burst: bool
    peak_mb: float
    end_mb: float


class Soak:
    def __init__(self, broker: Broker, steady: BenchRun, size: int) -> None:
        self._broker = broker
        self._steady = steady
        self._size = size
        self._peak_mb = 0.0

    def cycle(self, end: float, *, has_burst: bool) -> Cycle:
        self._peak_mb = 0.0
        size = self._size
        self._run(bench.idle_arguments(max(1, size // 400), 0))
        rate = max(1, size // 200)
        seconds = min(3, size / 50_000)
        self._run(f"storm --clients 50 --rate {rate} --seconds {seconds} --mqtt 5")
        self._run(f"backlog --clients 10 --messages {max(1, size // 2)} --payload 256")
        if has_burst:
            self._run(bench.idle_arguments(max(1, min(size // 20, file_limit() // 2)), 0.2))
            self._run(f"{TRICKLE} --filters {size} --retained {size}")
        while time.monotonic() < end:
            self._sample()
        return Cycle(has_burst, self._peak_mb, self._sample())

    def _run(self, arguments: str) -> None:
        with bench.start(self._broker, arguments) as load:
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
    parser.add_argument("--minutes", type=flags.seconds, default=30, help="default: %(default)s")
    parser.add_argument(
        "--threads", type=flags.count, default=2, help="broker threads; default: %(default)s"
    )
    parser.add_argument(
        "--size",
        type=flags.count,
        default=200_000,
        help="subscriptions and retained topics in a burst, which also scales the other loads; "
        "default: %(default)s",
    )
    options = parser.parse_args()
    try:
        with temporary_broker(BATONMQ, threads=options.threads) as broker:
            cycles = soak(broker, options.minutes * 60, options.size)
    except RunError as error:
        print(f"soak.py: {error}", file=sys.stderr)
        return EXIT_ERROR
    except BenchError as failure:
        print(f"FAILED: {failure}")
        return EXIT_VIOLATION
    return EXIT_PASSED if report_memory(cycles) else EXIT_VIOLATION


def soak(broker: Broker, seconds: float, size: int) -> list[Cycle]:
    count = max(CYCLES_MIN, round(seconds / CYCLE_SECONDS / CYCLES_PER_BURST) * CYCLES_PER_BURST)
    rates = f"--rate {size // 100 + 1} --churn {size // 1000 + 1} --storm {size // 10_000 + 1}"
    start = time.monotonic()
    cycles = []
    print(f"At the start: {broker.resident_bytes() / 1e6:.1f} MB.")
    print("minute  peak MB   end MB  disk MB  CPU s")
    with bench.start(broker, f"{STEADY} {rates} --seconds {seconds}") as steady:
        driver = Soak(broker, steady, size)
        for number in range(1, count + 1):
            end = start + seconds * number / count
            cycle = driver.cycle(end, has_burst=number % CYCLES_PER_BURST == 0)
            cycles.append(cycle)
            print(
                f"{(time.monotonic() - start) / 60:6.1f} {cycle.peak_mb:8.1f} {cycle.end_mb:8.1f}"
                f" {broker.disk_bytes() / 1e6:8.1f} {broker.cpu_seconds():6.0f}"
                + ("  burst" if cycle.has_burst else ""),
                flush=True,
            )
        print(f"The steady flow had {steady.figures()['checked']:,.0f} deliveries, all correct.")
    return cycles


def report_memory(cycles: list[Cycle]) -> bool:
    """Prints how the memory developed, and returns whether it levels off."""
    bursts = [at for at, cycle in enumerate(cycles) if cycle.has_burst]
    # Both are compared with the time before the first, since a later burst reuses its memory.
    base = cycles[bursts[0] - 1].end_mb
    for label, at in (("first", bursts[0]), ("last", bursts[-1])):
        peak = cycles[at].peak_mb
        end = cycles[at].end_mb
        returned = f"{(peak - end) / (peak - base):.0%}" if peak > base else "all"
        print(
            f"The {label} burst: {peak:.1f} MB, then {end:.1f} MB;"
            f" {returned} of the way back to {base:.1f} MB."
        )
    third = len(cycles) // 3
    middle = max(cycle.end_mb for cycle in cycles[third:-third])
    last = max(cycle.end_mb for cycle in cycles[-third:])
    is_level = last <= middle * (1 + GROWTH_ALLOWED) + GROWTH_ALLOWED_MB
    print(
        f"Memory {'levels off' if is_level else 'STILL GROWS'}: cycles end at up to {middle:.1f} MB"
        f" in the middle third, and {last:.1f} MB in the last."
    )
    return is_level


if __name__ == "__main__":
    # SIGTERM raises an exception too, so that the child processes are killed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
