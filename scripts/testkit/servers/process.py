"""Child processes, and the ports, files and limits that they need."""

import contextlib
import http.client
import json
import os
import random
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self

from testkit.report import RunError

START_TIMEOUT_SECONDS = 120
# Below the kernel's ephemeral ports, so that no client takes a server's port during its restart.
_PORTS = range(20000, 30000)
_LOG_TAIL_LINES = 5
_allocated_ports: set[int] = set()


class Process:
    """A child process that logs to a file in `folder`, and that can be started repeatedly.

    Leaving its `with` block kills it.
    """

    # In its own process group Ctrl-C does not reach it, so the script chooses when it stops.
    own_group = False

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.command: list[str] = []
        self._folder = folder.absolute()
        self.data_dir = self._folder / name
        self.log_file = self.file(".log")
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def exit_status(self) -> int | None:
        """The exit status, from the end of the process until `kill` is called."""
        return None if self._process is None else self._process.poll()

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RunError(f"{self.name} is not running")
        return self._process.pid

    def file(self, suffix: str) -> Path:
        """Returns the path of a file that is named after this process."""
        return self._folder / f"{self.name}{suffix}"

    def start(self, *arguments: str, stdout: Path | None = None) -> None:
        """Runs `command` with `arguments` added. `stdout` keeps its output apart from its log."""
        command = [*self.command, *arguments]
        with self.log_file.open("ab") as log, (stdout or self.log_file).open("ab") as output:
            self._log_start = log.tell()
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=log,
                    process_group=0 if self.own_group else None,
                )
            except OSError as error:
                raise RunError(
                    f"cannot run {command[0]}: {error.strerror}; check its path"
                ) from error

    def wait_until(
        self, done: Callable[[], bool], action: str, seconds: float = START_TIMEOUT_SECONDS
    ) -> None:
        """Waits for `done`. Raises if the process exits first, or fails to `action` in time."""
        deadline = time.monotonic() + seconds
        while True:
            was_running = self.is_running
            if done():
                return
            if not was_running:
                raise RunError(self.kill())
            if time.monotonic() > deadline:
                raise RunError(
                    f"{self.name} did not {action} in {seconds} seconds: {self.log_tail()}"
                )
            time.sleep(0.002)

    def send_signal(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def kill(self) -> str | None:
        """Sends SIGKILL. If the process had already exited, returns a description of that."""
        if self._process is None:
            return None
        process = self._process
        self._process = None
        was_running = process.poll() is None
        process.kill()
        status = process.wait()
        if was_running and status == -signal.SIGKILL:
            return None
        return f"{self.name} exited with status {status}: {self.log_tail()}"

    def has_logged(self, text: bytes) -> bool:
        """Returns whether the process has logged `text` since its last start."""
        with self.log_file.open("rb") as log:
            log.seek(self._log_start)
            return text in log.read()

    def log_tail(self) -> str:
        with self.log_file.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            lines = log.read().decode(errors="replace").splitlines()
        return " | ".join(lines[-_LOG_TAIL_LINES:]) or "it logged nothing"

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * resource.getpagesize()

    def peak_resident_bytes(self) -> int:
        """Returns the highest resident memory since the last start."""
        _, _, peak = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")
        if not peak:
            raise RunError(f"{self.name} is not running")
        return int(peak.split()[0]) * 1024

    def total_cpu_seconds(self) -> float:
        """Returns the CPU time of the whole process, including the threads that have exited."""
        # The id that clock_getcpuclockid(3) returns on Linux. Python has no binding for it.
        return time.clock_gettime(~self.pid << 3 | 2)

    def cpu_seconds(self, thread_prefix: str = "") -> float:
        """Returns the CPU time of the threads whose names begin with `thread_prefix`."""
        nanoseconds = 0
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            if (thread / "comm").read_text().startswith(thread_prefix):
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
        return nanoseconds / 1e9


def run_program(
    program: Path,
    arguments: str,
    *,
    cwd: Path | None = None,
    stdin: IO[bytes] | None = None,
    timeout_seconds: float | None = None,
) -> str:
    """Runs a program to its end, and returns its output. Raises if it fails."""
    result = subprocess.run(
        [str(program.absolute()), *arguments.split()],
        cwd=cwd,
        stdin=stdin,
        capture_output=True,
        text=True,
        timeout=timeout_seconds,
        check=False,
    )
    if result.returncode != 0:
        raise RunError(
            f"`{program.name} {arguments}` exited with status {result.returncode}: "
            + result.stderr.strip()
        )
    return result.stdout


def pin_command(command: list[str], core: int | None) -> list[str]:
    """Returns a command that runs `command` on that CPU core only."""
    return command if core is None else ["taskset", "--cpu-list", str(core), *command]


def get_json(
    port: int, path: str, timeout_seconds: float, token: str | None = None
) -> dict[str, Any]:
    """Returns the reply of an HTTP server on loopback to a GET request."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout_seconds)
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        reply: dict[str, Any] = json.load(connection.getresponse())
    return reply


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def raise_file_limit() -> None:
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (file_limit(), file_limit()))


def free_port() -> int:
    """Returns a free port, never the same one twice: its user may not have bound it yet."""
    for port in random.sample(_PORTS, 50):
        if port not in _allocated_ports and is_free(port):
            _allocated_ports.add(port)
            return port
    raise RunError(f"no free port on 127.0.0.1 from {_PORTS.start} to {_PORTS.stop - 1}")


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def folder_bytes(folder: Path) -> int:
    while True:
        try:
            return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        except FileNotFoundError:
            continue  # A compaction has just removed a file.
