"""A broker or a server as a child process, restarted on one data folder."""

import contextlib
import os
import random
import resource
import signal
import socket
import subprocess
from pathlib import Path

from .report import RunError

# Below the range that the kernel gives to clients, so that none takes the port between two starts.
_PORTS = range(20000, 30000)
_LOG_TAIL_LINES = 5
_ports_given: set[int] = set()


class Process:
    def __init__(self, name: str, command: list[str], log: Path) -> None:
        self.name, self.log = name, log
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RunError(f"{self.name} is not running")
        return self._process.pid

    def launch(self, *arguments: str, own_group: bool = False) -> None:
        """With `own_group`, Ctrl-C does not reach it, so that the caller can stop it in turn."""
        command = [*self._command, *arguments]
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0 if own_group else None,
                )
            except OSError as error:
                raise RunError(
                    f"cannot run {command[0]}: {error.strerror}; check --broker"
                ) from error

    def has_logged(self, text: bytes) -> bool:
        """Since its last start."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return text in log.read()

    def send(self, number: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def kill(self) -> str | None:
        """Sends SIGKILL. If it had already ended by itself, says how."""
        if self._process is None:
            return None
        process, self._process = self._process, None
        was_running = process.poll() is None
        process.kill()
        status = process.wait()
        if was_running and status == -signal.SIGKILL:
            return None
        return f"{self.name} ended by itself with status {status}: {self.log_tail()}"

    @property
    def status(self) -> int | None:
        """The exit status, once it has ended and until `kill`."""
        return None if self._process is None else self._process.poll()

    def memory_bytes(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def log_tail(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            lines = log.read().decode(errors="replace").splitlines()
        return " | ".join(lines[-_LOG_TAIL_LINES:]) or "it logged nothing"


class BrokerProcess(Process):
    def __init__(self, program: Path, folder: Path, config: Path) -> None:
        self.port = free_port()
        command = [
            str(program.absolute()),
            *("--listen", f"mqtt://127.0.0.1:{self.port}"),
            *("--data-dir", str(folder / "data")),
            *("--admin", "off"),
            *("--config", str(config.absolute())),
        ]
        super().__init__("the broker", command, folder / "broker.log")

    def start(self, threads: int) -> None:
        self.launch("--threads", str(threads))


def raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def free_port() -> int:
    """Never the same one twice, since its taker may not have bound it yet."""
    for port in random.sample(_PORTS, 50):
        if port not in _ports_given and is_free(port):
            _ports_given.add(port)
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
            continue  # A compaction took it.
