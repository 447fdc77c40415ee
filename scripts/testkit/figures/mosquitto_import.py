"""Measures `batonmq import mosquitto` on a large mosquitto.db that it generates.

Each session has two subscriptions and one queued message. `batonmq store check` verifies the
result.
"""

import argparse
import re
import resource
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from testkit import flags
from testkit.figures.output import MEGABYTE, print_figures
from testkit.report import EXIT_PASSED, RunError
from testkit.servers.process import folder_bytes, run_program

_CONFIG = "listener 1883 127.0.0.1\nallow_anonymous true\npersistence true\n"
_PAYLOAD = bytes(range(64))

# Mosquitto's chunk types and other constants, in version 6 of its format.
_SETTINGS = 1
_MESSAGE = 2
_CLIENT_MESSAGE = 3
_RETAIN = 4
_SUBSCRIPTION = 5
_CLIENT = 6
_NEVER = 0xFFFF_FFFF
_QUEUED = 11
_OUTGOING = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count = flags.count_up_to(100_000_000)
    flags.add_broker(parser)
    add("--retained", type=count, default=1_000_000, help="retained messages; default: %(default)s")
    add("--sessions", type=count, default=100_000, help="persistent sessions; default: %(default)s")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="import-figures-") as folder:
        figures = _measure(options.broker, Path(folder), options.retained, options.sessions)
    print_figures({name: round(value, 2) for name, value in figures.items()}, as_json=options.json)
    return EXIT_PASSED


def _measure(broker: Path, folder: Path, retained: int, sessions: int) -> dict[str, float]:
    (folder / "mosquitto.conf").write_text(_CONFIG)
    with (folder / "mosquitto.db").open("wb") as file:
        file.writelines(_database(retained, sessions))
    start = time.monotonic()
    arguments = "import mosquitto mosquitto.conf --out batonmq.toml --data-dir data"
    run_program(broker, arguments, cwd=folder)
    seconds = time.monotonic() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)

    report = run_program(broker, "store check --data-dir data", cwd=folder)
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
        "log_mb": folder_bytes(folder / "data") / MEGABYTE,
    }


def _chunk(kind: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">II", kind, len(body)) + body


def _message(number: int, topic: bytes, *, retain: bool) -> bytes:
    source = b"publisher"
    sizes = struct.pack(">I5H2B", len(_PAYLOAD), 0, len(source), 0, len(topic), 1883, 1, retain)
    return _chunk(_MESSAGE, struct.pack("=Qq", number, 0), sizes, source, topic, _PAYLOAD)


def _database(retained: int, sessions: int) -> Iterator[bytes]:
    """Yields the chunks in Mosquitto's order. Ids and times are in the machine's byte order."""
    yield b"\x00\xb5\x00mosquitto db" + struct.pack(">II", 0, 6)
    yield _chunk(_SETTINGS, struct.pack("=QBB6x", retained + sessions, 1, 8))
    for number in range(1, retained + 1):
        yield _message(number, b"site/%d/device/%d/status" % (number % 1000, number), retain=True)
    for number in range(1, sessions + 1):
        yield _message(retained + number, b"commands/device-%d/set" % number, retain=False)
    for number in range(1, sessions + 1):
        name = b"device-%d" % number
        yield _chunk(_CLIENT, struct.pack(">qI4H4x", 0, _NEVER, 1, len(name), 1883, 0), name)
        fields = struct.pack(">2H4B", 1, len(name), 1, _QUEUED, 0, _OUTGOING)
        yield _chunk(_CLIENT_MESSAGE, struct.pack("=Q", retained + number), fields, name)
    for number in range(1, sessions + 1):
        name = b"device-%d" % number
        for pattern in (b"commands/%s/#" % name, b"firmware/+"):
            fields = struct.pack(">I2H2B2x", 0, len(name), len(pattern), 1, 0)
            yield _chunk(_SUBSCRIPTION, fields, name, pattern)
    for number in range(1, retained + 1):
        yield _chunk(_RETAIN, struct.pack("=Q", number))
