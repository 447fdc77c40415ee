#!/usr/bin/env python3
"""Connects distinct client ids, once each, to a broker that it starts on loopback, and compares the
memory of their histories with the budget.

A shorter run with no history gives the growth that is not the history's.

Exits 0 if the history kept its budget, 1 if it did not, or 2 if the run failed.
"""

import argparse
import http.client
import json
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any
from urllib.parse import urlsplit

from stormkit import flags, wire
from stormkit.report import EXIT_ERROR, EXIT_PASSED, RunError, show_figures

EXIT_OVER_BUDGET = 1
COUNT_MAX = 10_000_000
PATIENCE_SECONDS = 60
SOCKETS = 256
# Each loopback address has ports of its own, so that none is soon used twice.
IDS_PER_ADDRESS = 4096
ACCEPTED = b"\x20\x02\x00\x00"
# Resident memory also moves by whole pages, and with what a broker does meanwhile.
SLACK_BYTES = 1 << 20


class Subject:
    """A broker that is ready, and that stores nothing: a log's memory would blur the figures."""

    def __init__(self, options: argparse.Namespace, budget: int, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="history-figures-")))
        (folder / "broker.toml").write_text(f'storage = "memory"\nhistory.bytes = {budget}\n')
        command = [
            str(options.broker.absolute()),
            *("--config", "broker.toml", "--data-dir", ".", "--threads", str(options.threads)),
            *("--listen", "mqtt://127.0.0.1:0", "--admin", "127.0.0.1:0"),
        ]
        log = folder / "log"
        with log.open("wb") as stderr:
            process = stack.enter_context(Popen(command, cwd=folder, stdin=DEVNULL, stderr=stderr))
        stack.callback(process.kill)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while "ready\n" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"the broker did not start: {log.read_text().strip()}")
            time.sleep(0.01)
        self._admin = urlsplit((folder / "admin-url").read_text().strip()).netloc
        self._token = (folder / "admin-token").read_text().strip()
        self.port = int(self.status()["listeners"][0].rsplit(":", 1)[1])

    def status(self) -> dict[str, Any]:
        with closing(http.client.HTTPConnection(self._admin, timeout=PATIENCE_SECONDS)) as admin:
            admin.request("GET", "/api/v1/status", None, {"Authorization": f"Bearer {self._token}"})
            status: dict[str, Any] = json.load(admin.getresponse())
        return status


def visit(port: int, numbers: range, options: argparse.Namespace) -> None:
    dialect = wire.Dialect(v5=False, username=options.username)
    with ExitStack() as stack:
        links = []
        for number in numbers:
            source = number // IDS_PER_ADDRESS
            address = f"127.1.{source // 250}.{1 + source % 250}"
            link = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS, (address, 0))
            links.append(stack.enter_context(link))
            # A reset leaves neither side in TIME_WAIT.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client_id = (b"%d" % number).rjust(options.id_bytes, b"d")
            link.sendall(wire.connect(dialect, client_id) + wire.DISCONNECT_PACKET)
        for link in links:
            if (answer := link.recv(len(ACCEPTED))) != ACCEPTED:
                raise RunError(f"CONNECT was answered with {answer.hex() or 'a close'}")


def readings(options: argparse.Namespace, count: int, budget: int) -> Iterator[tuple[int, int]]:
    """The history's bytes and the growth of resident memory, after each few thousand ids."""
    with ExitStack() as stack:
        subject = Subject(options, budget, stack)
        resident = subject.status()["memory_bytes"]
        for first in range(0, count, SOCKETS):
            end = min(count, first + SOCKETS)
            visit(subject.port, range(first, end), options)
            if end % IDS_PER_ADDRESS == 0 or end == count:
                status = subject.status()
                yield status["history_bytes"], status["memory_bytes"] - resident


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        other = max(growth for _, growth in readings(options, min(options.count, 20_000), 0))
        counted, growths = zip(*readings(options, options.count, options.budget), strict=True)
    except (RunError, OSError, KeyboardInterrupt) as error:
        print(f"history_figures.py: {str(error) or 'interrupted'}", file=sys.stderr)
        return EXIT_ERROR
    figures = {
        "client_ids": options.count,
        "threads": options.threads,
        "budget_bytes": options.budget,
        "peak_history_bytes": max(counted),
        "peak_resident_growth_bytes": max(growths),
        "growth_without_history_bytes": other,
    }
    show_figures(figures, as_json=options.json)
    is_kept = max(counted) <= options.budget and max(growths) - other <= max(counted) + SLACK_BYTES
    return EXIT_PASSED if is_kept else EXIT_OVER_BUDGET


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--broker", type=Path, required=True, help="the batonmq program")
    add("--count", type=flags.count, default=1_000_000, help="client ids; default: %(default)s")
    add("--budget", type=flags.count, default=64 << 20, help="history.bytes; default: %(default)s")
    add("--id-bytes", type=flags.count, default=16, help="of each id; default: %(default)s")
    add("--username", help="what each client gives; default: none")
    add("--threads", type=flags.count, default=2, help="the broker's; default: %(default)s")
    add("--json", action="store_true", help="print the figures as one JSON object")
    options = parser.parse_args()
    if options.count > COUNT_MAX:
        parser.error(f"--count is at most {COUNT_MAX}")
    return options


if __name__ == "__main__":
    sys.exit(main())
