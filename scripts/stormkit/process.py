"""The broker as a child process, restarted on one data folder."""

import os
import random
import signal
import socket
import subprocess
from pathlib import Path

from .report import RunError

# Below the range that the kernel gives to clients, so that none takes the port between two starts.
_PORTS = range(20000, 30000)
_LOG_TAIL_LINES = 5


class BrokerProcess:
    def __init__(self, program: Path, folder: Path, config: Path) -> None:
        self.port = free_port()
        self._log = folder / "broker.log"
        self._command = [
            str(program.absolute()),
            *("--listen", f"mqtt://127.0.0.1:{self.port}"),
            *("--data-dir", str(folder / "data")),
            *("--admin", "off"),
            *("--config", str(config.absolute())),
        ]
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RunError("the broker is not running")
        return self._process.pid

    def start(self, threads: int) -> None:
        command = [*self._command, "--threads", str(threads)]
        with self._log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            except OSError as error:
                raise RunError(
                    f"cannot run {command[0]}: {error.strerror}; check --broker"
                ) from error

    def kill(self) -> str | None:
        """Sends SIGKILL. If the broker had already ended by itself, says how."""
        if self._process is None:
            return None
        process, self._process = self._process, None
        was_running = process.poll() is None
        process.kill()
        status = process.wait()
        if was_running and status == -signal.SIGKILL:
            return None
        return f"the broker ended by itself with status {status}: {self._log_tail()}"

    def _log_tail(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
            lines = log.read().decode(errors="replace").splitlines()
        return " | ".join(lines[-_LOG_TAIL_LINES:]) or "it logged nothing"


def free_port() -> int:
    for port in random.sample(_PORTS, 50):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise RunError(f"no free port on 127.0.0.1 from {_PORTS.start} to {_PORTS.stop - 1}")
