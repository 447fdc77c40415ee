#!/usr/bin/env python3
"""Measures the store of a broker that it starts on loopback, in a temporary data folder.

backlog  fills an absent application's queue, restarts after SIGKILL, and drains it
restart  leaves persistent sessions and retained topics, and restarts after SIGKILL

Exits 0 with the figures, or 2 if the run failed. TMPDIR chooses the disk.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from stormkit import bulk, flags
from stormkit.process import BrokerProcess, folder_bytes
from stormkit.report import EXIT_ERROR, EXIT_PASSED, RunError, show_figures

# The default limit of 1 GiB would drop most of a backlog of ten million.
CONFIG = '[queue.application]\nclient_ids = ["application"]\nbytes = "1TiB"\n'
BACKLOG_PAYLOAD_BYTES = 256
RETAINED_PAYLOAD_BYTES = 32
COUNTS = {"backlog": 10_000_000, "restart": 1_000_000}
COUNT_MAX = 100_000_000
MEGABYTE = 1e6

Figures = Iterator[tuple[str, float]]


class Subject:
    """The broker being measured. Each restart resets its peak memory."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        config = folder / "broker.toml"
        config.write_text(CONFIG)
        self.process = BrokerProcess(options.broker, folder, config)
        self.port = self.process.port
        self._threads: int = options.threads
        self._data = folder / "data"

    def restart(self) -> float:
        """Returns the seconds from the start of the process to its first CONNACK."""
        if own_end := self.process.kill():
            raise RunError(own_end)
        start = time.monotonic()
        self.process.start(self._threads)
        while self.process.is_running and time.monotonic() - start < bulk.PATIENCE_SECONDS:
            try:
                bulk.connect(self.port, b"probe", persistent=False)[0].close()
            except ConnectionRefusedError:
                time.sleep(0.002)
            else:
                return time.monotonic() - start
        raise RunError("the broker did not start")

    def memory_mb(self, field: str) -> float:
        return self.process.memory_bytes(field) / MEGABYTE

    def disk_mb(self) -> float:
        return folder_bytes(self._data) / MEGABYTE


def backlog(subject: Subject, count: int) -> Figures:
    series = bulk.Series(b"backlog", BACKLOG_PAYLOAD_BYTES)
    bulk.leave_sessions(subject.port, iter([(b"application", b"backlog")]))
    yield "fill_per_second", count / publish(subject, series, count)
    yield "fill_peak_rss_mb", subject.memory_mb("VmHWM")
    yield "disk_mb", subject.disk_mb()

    yield "restart_seconds", subject.restart()
    yield "restart_peak_rss_mb", subject.memory_mb("VmHWM")

    start, cpu_start = time.monotonic(), time.process_time()
    with bulk.connect(subject.port, b"application", persistent=True)[0] as link:
        bulk.consume(link, series, count)
        seconds, cpu_seconds = time.monotonic() - start, time.process_time() - cpu_start
    yield "drain_per_second", count / seconds
    # Near 1, the rate above is this script's and not the broker's.
    yield "drain_client_cpu_share", cpu_seconds / seconds
    yield "restart_and_drain_peak_rss_mb", subject.memory_mb("VmHWM")


def restart(subject: Subject, count: int) -> Figures:
    series = bulk.Series(b"status", RETAINED_PAYLOAD_BYTES, retained=True)
    sessions = ((b"device-%d" % n, b"commands/%d" % n) for n in range(count))
    bulk.leave_sessions(subject.port, sessions)
    publish(subject, series, count)
    yield "fill_peak_rss_mb", subject.memory_mb("VmHWM")
    yield "disk_mb", subject.disk_mb()

    yield "restart_seconds", subject.restart()
    yield "restart_rss_mb", subject.memory_mb("VmRSS")
    yield "restart_peak_rss_mb", subject.memory_mb("VmHWM")

    for number in {count - 1, *range(0, count, 1 + count // 100)}:
        link, present = bulk.connect(subject.port, b"device-%d" % number, persistent=True)
        link.close()
        if not present:
            raise RunError(f"the session of device-{number} is gone")
    with bulk.connect(subject.port, b"reader", persistent=False)[0] as link:
        bulk.read_retained(link, series, b"status/#", count)


def publish(subject: Subject, series: bulk.Series, count: int) -> float:
    """Returns the seconds until the last PUBACK."""
    with bulk.connect(subject.port, b"publisher", persistent=False)[0] as link:
        start = time.monotonic()
        bulk.publish(link, series, count)
        return time.monotonic() - start


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    count = options.count or COUNTS[options.scenario]
    scenario = backlog if options.scenario == "backlog" else restart
    figures: dict[str, float] = {"count": count, "threads": options.threads}
    with tempfile.TemporaryDirectory(prefix="store-figures-") as folder:
        subject = Subject(options, Path(folder))
        try:
            subject.restart()
            figures.update((name, round(value, 3)) for name, value in scenario(subject, count))
        except (RunError, OSError, KeyboardInterrupt) as error:
            why = subject.process.kill() or str(error) or "interrupted"
            print(f"store_figures.py: {why}", file=sys.stderr)
            return EXIT_ERROR
        finally:
            subject.process.kill()
    show_figures(figures, as_json=options.json)
    return EXIT_PASSED


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("scenario", choices=COUNTS)
    add("--broker", type=Path, required=True, help="the batonmq program")
    add("--count", type=flags.count, help="default: 10000000 for backlog, 1000000 for restart")
    cores = len(os.sched_getaffinity(0))
    add("--threads", type=flags.count, default=cores, help="the broker's; default: %(default)s")
    add("--json", action="store_true", help="print the figures as one JSON object")
    options = parser.parse_args()
    if (options.count or 0) > COUNT_MAX:
        parser.error(f"--count is at most {COUNT_MAX}")
    return options


if __name__ == "__main__":
    sys.exit(main())
