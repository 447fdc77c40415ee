"""Compares batonmq with FlashMQ: rates, tail latency, and costs as the size grows.

It runs `batonmq bench`, and prints Markdown tables of medians. The variables BATONMQ and FLASHMQ
name the programs. Each run has a new broker with one thread, and the broker and the load have a
core each. See docs/internals/measuring.md.
"""

import argparse
import os
import resource
import time

from testkit import flags
from testkit.figures.load.growth import GROWTH, show_growth
from testkit.figures.load.rates import RATES, show_rates, show_sockets
from testkit.figures.load.runner import Runner
from testkit.figures.load.tails import TAILS, show_tails
from testkit.report import EXIT_PASSED, EXIT_VIOLATION
from testkit.servers.broker import BATONMQ, FLASHMQ, find_program
from testkit.servers.process import file_limit

_GROUPS = {"sockets": ["sockets"], "rates": [*RATES], "tails": [*TAILS], "growth": [*GROWTH]}
_SPARE_FILES = 200
# More than the kernel, the broker and the load need together for one connection.
_CONNECTION_BYTES = 64 << 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = "; ".join(f"{group}: {', '.join(names)}" for group, names in _GROUPS.items())
    add = parser.add_argument
    add(
        "scenarios",
        nargs="*",
        type=flags.one_of("scenario", [*_GROUPS, *RATES, *TAILS, *GROWTH]),
        metavar="SCENARIO",
        help=f"scenarios or groups of them; default: all. {groups}",
    )
    add("--brokers", type=_broker_names, default="batonmq,flashmq", help="default: %(default)s")
    add("--rounds", type=flags.count, default=3, help="runs per figure; default: %(default)s")
    add("--seconds", type=flags.seconds, default=2, help="length of a run; default: %(default)s")
    add(
        "--size",
        type=flags.count,
        default=1_000_000,
        help="topics, filters and retained messages; default: %(default)s",
    )
    add(
        "--sockets",
        type=flags.count,
        default=_connections_max(),
        help="idle clients; default: %(default)s",
    )
    add("--rate", type=flags.count, help="messages per second in tails; default: half of FlashMQ's")


def run(options: argparse.Namespace) -> int:
    for name in (BATONMQ, *options.brokers):
        find_program(name)
    runner = Runner(options.brokers, options.rounds, options.seconds, options.size, options.sockets)
    start = time.monotonic()
    try:
        # This runs first, while the kernel has no memory of other runs left to free.
        if _chosen("sockets", options):
            show_sockets(runner)
        if scenarios := _chosen("rates", options):
            show_rates(runner, scenarios)
        if scenarios := _chosen("tails", options):
            show_tails(runner, scenarios, options.rate)
        if scenarios := _chosen("growth", options):
            show_growth(runner, scenarios)
    finally:
        print(f"\nMedians of {runner.rounds}, in {time.monotonic() - start:.0f} s.")
        for failure in runner.failures:
            print(f"FAILED {failure.broker}, {failure.scenario}: {failure.cause}")
    has_failed = any(failure.broker == BATONMQ for failure in runner.failures)
    return EXIT_VIOLATION if has_failed else EXIT_PASSED


def _chosen(group: str, options: argparse.Namespace) -> list[str]:
    """Returns the scenarios of `group` that the command line asks for."""
    if not options.scenarios or group in options.scenarios:
        return _GROUPS[group]
    return [name for name in _GROUPS[group] if name in options.scenarios]


def _broker_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if not set(names) <= {BATONMQ, FLASHMQ}:
        raise argparse.ArgumentTypeError("use batonmq, flashmq or batonmq,flashmq")
    return names


def _connections_max() -> int:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    return max(1, min(file_limit() - _SPARE_FILES, memory_bytes // _CONNECTION_BYTES))
