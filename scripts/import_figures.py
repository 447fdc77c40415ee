#!/usr/bin/env python3
"""Writes a large mosquitto.db in a temporary folder, and times `batonmq import mosquitto` on it.

Each session has two subscriptions and one queued message. The result is checked with
`batonmq store check`. Exits 0 with the figures, or 2 if the run failed. TMPDIR chooses the disk.
"""

import argparse
import re
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from stormkit import flags
from stormkit.report import EXIT_ERROR, EXIT_PASSED, RunError, show_figures

CONFIG = "listener 1883 127.0.0.1\nallow_anonymous true\npersistence true\n"
PAYLOAD = bytes(range(64))
COUNT_MAX = 100_000_000
MEGABYTE = 1e6

# The kinds of chunk in format 6, and the values of Mosquitto's that are used here.
SETTINGS, MESSAGE, CLIENT_MESSAGE, RETAIN, SUBSCRIPTION, CLIENT = range(1, 7)
NEVER = 0xFFFF_FFFF
QUEUED = 11
OUTGOING = 1


def chunk(kind: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">II", kind, len(body)) + body


def message(number: int, topic: bytes, *, retain: bool) -> bytes:
    source = b"publisher"
    sizes = struct.pack(">I5H2B", len(PAYLOAD), 0, len(source), 0, len(topic), 1883, 1, retain)
    return chunk(MESSAGE, struct.pack("=Qq", number, 0), sizes, source, topic, PAYLOAD)


def database(retained: int, sessions: int) -> Iterator[bytes]:
    """In Mosquitto's order. Ids and times are in the machine's byte order."""
    yield b"\x00\xb5\x00mosquitto db" + struct.pack(">II", 0, 6)
    yield chunk(SETTINGS, struct.pack("=QBB6x", retained + sessions, 1, 8))
    for number in range(1, retained + 1):
        yield message(number, b"site/%d/device/%d/status" % (number % 1000, number), retain=True)
    for number in range(1, sessions + 1):
        yield message(retained + number, b"commands/device-%d/set" % number, retain=False)
    for number in range(1, sessions + 1):
        name = b"device-%d" % number
        yield chunk(CLIENT, struct.pack(">qI4H4x", 0, NEVER, 1, len(name), 1883, 0), name)
        terms = struct.pack(">2H4B", 1, len(name), 1, QUEUED, 0, OUTGOING)
        yield chunk(CLIENT_MESSAGE, struct.pack("=Q", retained + number), terms, name)
    for number in range(1, sessions + 1):
        name = b"device-%d" % number
        for pattern in (b"commands/%s/#" % name, b"firmware/+"):
            terms = struct.pack(">I2H2B2x", 0, len(name), len(pattern), 1, 0)
            yield chunk(SUBSCRIPTION, terms, name, pattern)
    for number in range(1, retained + 1):
        yield chunk(RETAIN, struct.pack("=Q", number))


def run(broker: Path, folder: Path, arguments: str) -> str:
    command = [str(broker.absolute()), *arguments.split(), "--data-dir", "data"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RunError(f"`batonmq {arguments}` ended with {result.returncode}: {result.stderr}")
    return result.stdout


def measure(broker: Path, folder: Path, retained: int, sessions: int) -> dict[str, float]:
    (folder / "mosquitto.conf").write_text(CONFIG)
    with (folder / "mosquitto.db").open("wb") as file:
        file.writelines(database(retained, sessions))
    start = time.monotonic()
    run(broker, folder, "import mosquitto mosquitto.conf --out batonmq.toml")
    seconds = time.monotonic() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)

    report = run(broker, folder, "store check")
    expected = {
        "persistent sessions": sessions,
        "subscriptions": 2 * sessions,
        "waiting messages": sessions,
        "retained messages": retained,
    }
    for name, count in expected.items():
        if not re.search(rf"^{name} +{count}$", report, re.MULTILINE):
            raise RunError(f"the new log should have {count} {name}, and has:\n{report}")
    return {
        "retained": retained,
        "sessions": sessions,
        "database_mb": (folder / "mosquitto.db").stat().st_size / MEGABYTE,
        "import_s": seconds,
        "import_cpu_s": usage.ru_utime + usage.ru_stime,
        "import_peak_mb": usage.ru_maxrss * 1024 / MEGABYTE,
        "log_mb": sum(file.stat().st_size for file in (folder / "data").iterdir()) / MEGABYTE,
    }


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="import-figures-") as folder:
        try:
            measured = measure(options.broker, Path(folder), options.retained, options.sessions)
        except (RunError, OSError, KeyboardInterrupt) as error:
            print(f"import_figures.py: {str(error) or 'interrupted'}", file=sys.stderr)
            return EXIT_ERROR
    figures = {name: round(value, 2) for name, value in measured.items()}
    show_figures(figures, as_json=options.json)
    return EXIT_PASSED


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--broker", type=Path, required=True, help="the batonmq program")
    add("--retained", type=flags.count, default=1_000_000, help="default: %(default)s")
    add("--sessions", type=flags.count, default=100_000, help="default: %(default)s")
    add("--json", action="store_true", help="print the figures as one JSON object")
    options = parser.parse_args()
    if max(options.retained, options.sessions) > COUNT_MAX:
        parser.error(f"--retained and --sessions are at most {COUNT_MAX}")
    return options


if __name__ == "__main__":
    sys.exit(main())
