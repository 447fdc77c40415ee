"""Measures the store: filling and draining a backlog, and restarting.

backlog  fills an offline application's queue, restarts after SIGKILL, and drains the queue
restart  creates persistent sessions and retained topics, and restarts after SIGKILL
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from testkit import flags
from testkit.figures.output import MEGABYTE, Measurements, print_figures
from testkit.mqtt import bulk
from testkit.mqtt.client import accepts_connect
from testkit.report import EXIT_PASSED, RunError
from testkit.servers.broker import Batonmq

# The default limit of 1 GiB would drop most of a backlog of ten million.
_CONFIG = '[queue.application]\nclient_ids = ["application"]\nbytes = "1TiB"\n'
_BACKLOG_PAYLOAD_BYTES = 256
_RETAINED_PAYLOAD_BYTES = 32
_DEFAULT_COUNTS = {"backlog": 10_000_000, "restart": 1_000_000}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scenario", choices=_DEFAULT_COUNTS)
    flags.add_broker(parser)
    add(
        "--count",
        type=flags.count_up_to(100_000_000),
        help="messages, or sessions and topics; default: 10000000 for backlog, 1000000 for restart",
    )
    cores = len(os.sched_getaffinity(0))
    add("--threads", type=flags.count, default=cores, help="broker threads; default: %(default)s")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    count = options.count or _DEFAULT_COUNTS[options.scenario]
    measure = _measure_backlog if options.scenario == "backlog" else _measure_restart
    figures: dict[str, float] = {"count": count, "threads": options.threads}
    with (
        tempfile.TemporaryDirectory(prefix="store-figures-") as folder,
        Batonmq(options.broker, Path(folder), config=_CONFIG, threads=options.threads) as broker,
    ):
        try:
            _restart(broker)
            for name, value in measure(broker, count):
                figures[name] = round(value, 3)
        except RunError as error:
            raise RunError(broker.kill() or str(error)) from error
    print_figures(figures, as_json=options.json)
    return EXIT_PASSED


def _measure_backlog(broker: Batonmq, count: int) -> Measurements:
    series = bulk.Series(b"backlog", _BACKLOG_PAYLOAD_BYTES)
    bulk.create_sessions(broker.port, [(b"application", b"backlog")])
    yield "fill_per_second", count / bulk.publish(broker.port, series, count)
    yield "fill_peak_rss_mb", broker.peak_resident_bytes() / MEGABYTE
    yield "disk_mb", broker.disk_bytes() / MEGABYTE

    yield "restart_seconds", _restart(broker)
    yield "restart_peak_rss_mb", broker.peak_resident_bytes() / MEGABYTE

    start = time.monotonic()
    cpu_start = time.process_time()
    bulk.read_queue(broker.port, b"application", series, count)
    seconds = time.monotonic() - start
    cpu_seconds = time.process_time() - cpu_start
    yield "drain_per_second", count / seconds
    # If this is near 1, the rate above is the limit of this script and not of the broker.
    yield "drain_client_cpu_share", cpu_seconds / seconds
    yield "restart_and_drain_peak_rss_mb", broker.peak_resident_bytes() / MEGABYTE


def _measure_restart(broker: Batonmq, count: int) -> Measurements:
    series = bulk.Series(b"status", _RETAINED_PAYLOAD_BYTES, retained=True)
    bulk.create_sessions(
        broker.port, ((b"device-%d" % n, b"commands/%d" % n) for n in range(count))
    )
    bulk.publish(broker.port, series, count)
    yield "fill_peak_rss_mb", broker.peak_resident_bytes() / MEGABYTE
    yield "disk_mb", broker.disk_bytes() / MEGABYTE

    yield "restart_seconds", _restart(broker)
    yield "restart_rss_mb", broker.resident_bytes() / MEGABYTE
    yield "restart_peak_rss_mb", broker.peak_resident_bytes() / MEGABYTE

    sample = {count - 1, *range(0, count, 1 + count // 100)}
    bulk.resume_sessions(broker.port, (b"device-%d" % number for number in sample))
    bulk.read_retained(broker.port, b"status/#", series, count)


def _restart(broker: Batonmq) -> float:
    """Kills and starts the broker, and returns the seconds from its start to its first CONNACK."""
    if unexpected_exit := broker.kill():
        raise RunError(unexpected_exit)
    with bulk.event_loop(broker.port) as loop:
        start = time.monotonic()
        broker.start()
        broker.wait_until(lambda: accepts_connect(loop, b"probe"), "accept a CONNECT")
        return time.monotonic() - start
