"""Compares the memory of the client histories with their budget.

It connects once with each of many client ids. A shorter run without a history gives the memory
growth that has other causes. Exits 1 if the history exceeds its budget.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from testkit import flags
from testkit.figures.output import print_figures
from testkit.mqtt import bulk
from testkit.report import EXIT_PASSED, EXIT_VIOLATION
from testkit.servers.broker import Batonmq
from testkit.servers.process import free_port, get_json

_IDS_PER_SAMPLE = 4096
_BASELINE_IDS_MAX = 20_000
# Resident memory also changes by whole pages, and with the broker's other work.
_TOLERANCE_BYTES = 1 << 20


class _Sample(NamedTuple):
    history_bytes: int
    resident_growth_bytes: int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_broker(parser)
    count = flags.count_up_to(10_000_000)
    add("--count", type=count, default=1_000_000, help="client ids; default: %(default)s")
    add("--budget", type=flags.count, default=64 << 20, help="history.bytes; default: %(default)s")
    add("--id-bytes", type=flags.count, default=16, help="client id length; default: %(default)s")
    add("--username", help="the user name of every client; default: none")
    add("--threads", type=flags.count, default=2, help="broker threads; default: %(default)s")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    baseline = _samples(options, min(options.count, _BASELINE_IDS_MAX), budget=0)
    other_growth = max(sample.resident_growth_bytes for sample in baseline)
    samples = list(_samples(options, options.count, options.budget))
    peak_history = max(sample.history_bytes for sample in samples)
    peak_growth = max(sample.resident_growth_bytes for sample in samples)
    figures = {
        "client_ids": options.count,
        "threads": options.threads,
        "budget_bytes": options.budget,
        "peak_history_bytes": peak_history,
        "peak_resident_growth_bytes": peak_growth,
        "growth_without_history_bytes": other_growth,
    }
    print_figures(figures, as_json=options.json)
    is_all_counted = peak_growth - other_growth <= peak_history + _TOLERANCE_BYTES
    return EXIT_PASSED if is_all_counted and peak_history <= options.budget else EXIT_VIOLATION


def _samples(options: argparse.Namespace, count: int, budget: int) -> Iterator[_Sample]:
    """Connects `count` client ids to a new broker, and yields a sample after every few thousand."""
    # The log's buffers would add to the resident memory.
    config = f'storage = "memory"\nhistory.bytes = {budget}\n'
    admin_port = free_port()
    with (
        tempfile.TemporaryDirectory(prefix="history-figures-") as folder,
        Batonmq(
            options.broker,
            Path(folder),
            config=config,
            threads=options.threads,
            admin_port=admin_port,
        ) as broker,
    ):
        broker.start()
        broker.wait_until(broker.has_logged_ready, "start")
        token = (broker.data_dir / "admin-token").read_text().strip()

        def get_status() -> dict[str, Any]:
            return get_json(admin_port, "/api/v1/status", bulk.TIMEOUT_SECONDS, token)

        resident_bytes = get_status()["memory_bytes"]
        for first in range(0, count, _IDS_PER_SAMPLE):
            numbers = range(first, min(count, first + _IDS_PER_SAMPLE))
            client_ids = ((b"%d" % number).rjust(options.id_bytes, b"d") for number in numbers)
            bulk.connect_each(broker.port, client_ids, options.username)
            status = get_status()
            yield _Sample(status["history_bytes"], status["memory_bytes"] - resident_bytes)
