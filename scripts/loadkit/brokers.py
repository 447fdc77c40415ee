"""batonmq and FlashMQ as child processes on loopback."""

import contextlib
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stormkit.process import free_port
from stormkit.report import RunError

BATONMQ, FLASHMQ = "batonmq", "flashmq"
_START_SECONDS = 30

# Its queues are raised until it drops nothing. With no storage_dir it writes nothing to disk.
_FLASHMQ_CONFIG = """\
thread_count {threads}
allow_anonymous true
log_level error
rlimit_nofile {files}
max_qos_msg_pending_per_client 65000
max_qos_bytes_pending_per_client 100000000
client_max_write_buffer_size 268435456
listen {{
  protocol mqtt
  inet_protocol ip4
  inet4_bind_address 127.0.0.1
  port {port}
  tcp_nodelay true
{tls}}}
"""


@dataclass(frozen=True)
class Broker:
    url: str
    pid: int
    folder: Path

    @property
    def cafile(self) -> Path:
        return self.folder / "cert.pem"

    @property
    def data_dir(self) -> Path:
        return self.folder / "data"

    def resident_bytes(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * resource.getpagesize()

    def disk_bytes(self) -> int:
        total = 0
        for path in self.data_dir.rglob("*"):
            with contextlib.suppress(FileNotFoundError):  # A compaction has just removed it.
                total += path.stat().st_size
        return total

    def cpu_seconds(self, thread_name: str = "") -> float:
        """Of the threads whose names start so."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        chosen = (path for path in threads if (path / "comm").read_text().startswith(thread_name))
        return sum(int((path / "schedstat").read_text().split()[0]) for path in chosen) / 1e9


def program(name: str) -> str:
    path = shutil.which(os.environ.get(name.upper(), name))
    if path is None:
        raise RunError(f"no program {name}: set {name.upper()} to its path")
    return os.path.abspath(path)


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def pinned(core: int | None) -> list[str]:
    return [] if core is None else ["taskset", "--cpu-list", str(core)]


@contextlib.contextmanager
def running(name: str, *, threads: int, core: int | None, tls: bool = False) -> Iterator[Broker]:
    """A fresh broker that accepts connections. It is killed afterwards."""
    with tempfile.TemporaryDirectory(prefix="batonmq-load-") as scratch:
        folder, port = Path(scratch), free_port()
        url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{port}"
        if tls:
            _make_certificate(folder)
        if name == BATONMQ:
            flags = f"--listen {url} --threads {threads} --data-dir data --admin off"
            flags += " --tls-cert cert.pem --tls-key key.pem" * tls
        else:
            files = f"  fullchain {folder}/cert.pem\n  privkey {folder}/key.pem\n" * tls
            config = _FLASHMQ_CONFIG.format(
                threads=threads, files=file_limit(), port=port, tls=files
            )
            (folder / "flashmq.conf").write_text(config)
            flags = "--config-file flashmq.conf"
        command, log = [*pinned(core), program(name), *flags.split()], folder / "log"
        with (
            log.open("wb") as sink,
            subprocess.Popen(command, cwd=folder, stdout=sink, stderr=sink) as process,
        ):
            try:
                if not _starts_listening(process, port):
                    raise RunError(f"{name} did not start: {log.read_text().strip()[-500:]}")
                yield Broker(url, process.pid, folder)
            finally:
                process.kill()


def _starts_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.01)
    return False


def _make_certificate(folder: Path) -> None:
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        " -keyout key.pem -out cert.pem -subj /CN=broker"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    try:
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"openssl made no certificate: {error}") from error
