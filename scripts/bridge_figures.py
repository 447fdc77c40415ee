#!/usr/bin/env python3
"""Times QoS 1 messages over a bridge between two batonmq on loopback, both with their logs on disk.

`batonmq pub -l` feeds one broker and `batonmq sub` reads the other. Every message has to arrive
once and in order. It prints the rate in each direction, and that of a backlog from disk.
"""

import argparse
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

PATIENCE_S = 300


@contextmanager
def running(command: list[str], folder: Path, name: str) -> Iterator[subprocess.Popen[bytes]]:
    """Its output goes to NAME.out and NAME.err."""
    with (folder / f"{name}.out").open("wb") as out, (folder / f"{name}.err").open("wb") as err:
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def await_line(path: Path, pattern: str) -> str:
    deadline = time.monotonic() + 60
    while not (found := re.search(pattern, path.read_text())):
        if time.monotonic() > deadline:
            raise SystemExit(f"{pattern!r} never came:\n{path.read_text()}")
        time.sleep(0.01)
    return found.group(0)


def measure(arguments: argparse.Namespace, direction: str, is_backlog: bool) -> float:
    binary = str(arguments.binary.resolve())
    window = arguments.inflight
    common = (
        f"threads = {arguments.threads}\n"
        f"mqtt = {{ inflight = {window}, receive_maximum = {window} }}\n"
        "queue = { messages = 100000000, bytes = '1GiB' }\n"
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.folder)))

        def broker(name: str, config: str) -> tuple[subprocess.Popen[bytes], str]:
            (folder / f"{name}.toml").write_text(common + config)
            flags = (
                f"--config {name}.toml --data-dir {name} --listen mqtt://127.0.0.1:0 --admin off"
            )
            process = stack.enter_context(running([binary, *flags.split()], folder, name))
            await_line(folder / f"{name}.err", "ready\n")
            return process, await_line(folder / f"{name}.err", r"(?<=listening on )mqtt://[\d.:]+")

        far, remote = broker("remote", "")
        _, local = broker(
            "local",
            f"[[bridge]]\nname = 'b'\nurls = ['{remote}']\nversion = '{arguments.version}'\n"
            f"inflight = {window}\nkeep_alive = '{PATIENCE_S}s'\n"
            f"[[bridge.topic]]\nfilter = 'load'\ndirection = '{direction}'\n",
        )
        await_line(folder / "local.err", "is connected to")
        source, target = (local, remote) if direction == "out" else (remote, local)
        lines = b"".join(b"%0*d\n" % (arguments.bytes, n) for n in range(arguments.count))
        (folder / "lines").write_bytes(lines)
        flags = ["-t", "load", "-q", "1", "-M", str(window), "-k", "0"]
        command = [binary, "sub", "-h", target, *flags, "-d", "-C", str(arguments.count)]
        subscriber = stack.enter_context(running(command, folder, "sub"))
        await_line(folder / "sub.err", "subscribed")

        if is_backlog:
            far.send_signal(signal.SIGSTOP)
        began = time.monotonic()
        with (folder / "lines").open("rb") as stdin:
            command = [binary, "pub", "-h", source, *flags, "-l"]
            subprocess.run(command, stdin=stdin, check=True, timeout=PATIENCE_S)
        if is_backlog:
            began = time.monotonic()
            far.send_signal(signal.SIGCONT)
        subscriber.wait(PATIENCE_S)
        seconds = time.monotonic() - began
        if (folder / "sub.out").read_bytes() != lines:
            raise SystemExit("messages were lost, repeated or out of order")
        return float(arguments.count / seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of batonmq")
    parser.add_argument("--count", type=int, default=2_000_000)
    parser.add_argument("--bytes", type=int, default=64, help="of each payload")
    parser.add_argument("--threads", type=int, default=1, help="of each broker")
    parser.add_argument("--inflight", type=int, default=1024, help="of the bridge and all clients")
    parser.add_argument("--version", choices=["3.1.1", "5"], default="5", help="of the bridge")
    parser.add_argument("--folder", type=Path, help="where the logs go; by default a temporary one")
    arguments = parser.parse_args()
    for name, direction in [("outbound", "out"), ("inbound", "in"), ("outbound backlog", "out")]:
        rate = measure(arguments, direction, is_backlog="backlog" in name)
        print(f"{name:<17}{rate:>10,.0f} messages/s", flush=True)


if __name__ == "__main__":
    main()
