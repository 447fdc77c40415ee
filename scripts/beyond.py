#!/usr/bin/env python3
"""Measures batonmq beside FlashMQ with `batonmq bench`, and prints Markdown tables of medians.

The programs are those that the variables BATONMQ and FLASHMQ name. Each run has a fresh broker with
one thread on loopback, and the broker and the load have a core each. See docs/bench.md.
"""

import argparse
import os
import resource
import signal
import sys
import time

from loadkit import brokers
from loadkit.contest import Contest
from loadkit.growth import GROWTH, show_growth
from loadkit.rates import RATES, show_rates, show_sockets
from loadkit.tails import TAILS, show_tails
from stormkit import flags
from stormkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, RunError

GROUPS = {"sockets": ["sockets"], "rates": [*RATES], "tails": [*TAILS], "growth": [*GROWTH]}
SCENARIOS = [scenario for group in GROUPS.values() for scenario in group]
SPARE_FILES = 200
# Generous for both ends of a connection, the broker and the load.
SOCKET_BYTES = 64 << 10


def main() -> int:
    options = parse_options()
    wanted = {name for given in options.scenarios or GROUPS for name in GROUPS.get(given, [given])}
    chosen = {group: [name for name in names if name in wanted] for group, names in GROUPS.items()}
    contest = Contest(
        options.brokers, options.rounds, options.seconds, options.size, options.sockets
    )
    began, status = time.monotonic(), EXIT_PASSED
    try:
        for name in (brokers.BATONMQ, *contest.brokers):
            brokers.program(name)
        # First, while the kernel has nothing of other runs to free.
        if chosen["sockets"]:
            show_sockets(contest)
        if chosen["rates"]:
            show_rates(contest, chosen["rates"])
        if chosen["tails"]:
            show_tails(contest, chosen["tails"], options.rate)
        if chosen["growth"]:
            show_growth(contest, chosen["growth"])
    except RunError as error:
        print(f"beyond.py: {error}", file=sys.stderr)
        status = EXIT_ERROR
    print(f"\nMedians of {contest.rounds}, in {time.monotonic() - began:.0f} s.")
    for name, scenario, cause in contest.failures:
        print(f"FAILED {name}, {scenario}: {cause}")
    has_failed = any(name == brokers.BATONMQ for name, _, _ in contest.failures)
    return status or (EXIT_VIOLATION if has_failed else EXIT_PASSED)


def parse_options() -> argparse.Namespace:
    groups = "; ".join(f"{group}: {', '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", help=f"scenarios or their groups, by default all. {groups}")
    add("--brokers", type=broker_names, default="batonmq,flashmq", help="default: %(default)s")
    add("--rounds", type=flags.count, default=3, help="runs for each figure (3)")
    add("--seconds", type=flags.seconds, default=2, help="length of a flow (2)")
    add("--size", type=flags.count, default=10**6, help="topics, filters and retained (1000000)")
    add("--sockets", type=flags.count, default=most_sockets(), help="idle clients (%(default)s)")
    add("--rate", type=flags.count, help="for the tails (half of FlashMQ's top rate)")
    options = parser.parse_args()
    if unknown := [name for name in options.scenarios if name not in (*GROUPS, *SCENARIOS)]:
        parser.error(f'no scenario "{unknown[0]}"; there are {groups}')
    return options


def broker_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if not set(names) <= {brokers.BATONMQ, brokers.FLASHMQ}:
        raise argparse.ArgumentTypeError("use batonmq, flashmq or batonmq,flashmq")
    return names


def most_sockets() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    return max(1, min(brokers.file_limit() - SPARE_FILES, memory // SOCKET_BYTES))


if __name__ == "__main__":
    # As an exception, it ends the child processes on its way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
