"""Measures QoS 1 messages over a bridge between two brokers.

Both brokers have their logs on disk. `batonmq pub -l` publishes to one, and `batonmq sub` reads
from the other. Every message must arrive once and in order. It prints the rate in each direction,
and the rate at which a backlog drains from disk.
"""

import argparse
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from testkit import flags
from testkit.report import EXIT_PASSED, EXIT_VIOLATION
from testkit.servers.broker import Batonmq
from testkit.servers.process import Process, run_program

_TIMEOUT_SECONDS = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_broker(parser)
    add("--count", type=flags.count, default=2_000_000, help="messages; default: %(default)s")
    add("--bytes", type=flags.count, default=64, help="payload size; default: %(default)s")
    add("--threads", type=flags.count, default=1, help="threads per broker; default: %(default)s")
    add(
        "--inflight",
        type=flags.count,
        default=1024,
        help="in-flight limit of the bridge and the clients; default: %(default)s",
    )
    add(
        "--version",
        choices=["3.1.1", "5"],
        default="5",
        help="the bridge's MQTT version; default: %(default)s",
    )
    add("--folder", type=Path, help="where to make the temporary data folders; default: TMPDIR")


def run(options: argparse.Namespace) -> int:
    for name, direction, is_backlog in (
        ("outbound", "out", False),
        ("inbound", "in", False),
        ("outbound backlog", "out", True),
    ):
        rate = _measure(options, direction, is_backlog=is_backlog)
        if rate is None:
            print(f"FAILED {name}: messages were lost, repeated or out of order")
            return EXIT_VIOLATION
        print(f"{name:<17}{rate:>10,.0f} messages/s", flush=True)
    return EXIT_PASSED


def _measure(options: argparse.Namespace, direction: str, *, is_backlog: bool) -> float | None:
    """Returns the messages per second, or None if they did not arrive once and in order."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder)))
        remote = stack.enter_context(_broker(options, folder, "remote", ""))
        remote.start()
        remote.wait_until(remote.is_ready, "start")
        bridge = (
            f"[[bridge]]\nname = 'b'\nurls = ['{remote.url}']\nversion = '{options.version}'\n"
            f"inflight = {options.inflight}\nkeep_alive = '{_TIMEOUT_SECONDS}s'\n"
            f"[[bridge.topic]]\nfilter = 'load'\ndirection = '{direction}'\n"
        )
        local = stack.enter_context(_broker(options, folder, "local", bridge))
        local.start()
        local.wait_until(lambda: local.has_logged(b"is connected to"), "connect its bridge")
        source = local if direction == "out" else remote
        target = remote if direction == "out" else local

        sent = folder / "sent"
        sent.write_bytes(b"".join(b"%0*d\n" % (options.bytes, n) for n in range(options.count)))
        received = folder / "received"
        common = f"-t load -q 1 -M {options.inflight} -k 0"
        subscriber = stack.enter_context(Process("subscriber", folder))
        subscriber.command = [str(options.broker.absolute())]
        subscriber.command += f"sub -h {target.url} {common} -d -C {options.count}".split()
        subscriber.start(stdout=received)
        subscriber.wait_until(lambda: subscriber.has_logged(b"subscribed"), "subscribe")

        if is_backlog:
            remote.send_signal(signal.SIGSTOP)
        start = time.monotonic()
        with sent.open("rb") as lines:
            arguments = f"pub -h {source.url} {common} -l"
            run_program(options.broker, arguments, stdin=lines, timeout_seconds=_TIMEOUT_SECONDS)
        if is_backlog:
            start = time.monotonic()
            remote.send_signal(signal.SIGCONT)
        subscriber.wait_until(lambda: not subscriber.is_running, "finish", _TIMEOUT_SECONDS)
        seconds = time.monotonic() - start
        return options.count / seconds if received.read_bytes() == sent.read_bytes() else None


def _broker(options: argparse.Namespace, folder: Path, name: str, extra_config: str) -> Batonmq:
    config = (
        f"mqtt = {{ inflight = {options.inflight}, receive_maximum = {options.inflight} }}\n"
        "queue = { messages = 100000000, bytes = '1GiB' }\n"
    )
    return Batonmq(
        options.broker, folder, name=name, config=config + extra_config, threads=options.threads
    )
