"""Starts batonmq or FlashMQ on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from testkit.report import RunError
from testkit.servers.process import Process, file_limit, folder_bytes, free_port, pin_command

BATONMQ = "batonmq"
FLASHMQ = "flashmq"

# The queue limits are high enough that it drops nothing. With no storage_dir it writes no files.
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


class Broker(Process):
    """A broker with one listener. Its files are in `folder`, and their names begin with `name`."""

    def __init__(self, name: str, folder: Path, port: int | None, *, tls: bool) -> None:
        super().__init__(name, folder)
        self.port = port or free_port()
        self.url = f"{'mqtts' if tls else 'mqtt'}://127.0.0.1:{self.port}"
        self.certificate = self.file(".cert.pem") if tls else None
        self._key = self.file(".key.pem")
        if self.certificate:
            _make_certificate(self.certificate, self._key)

    def is_ready(self) -> bool:
        """Returns whether the listener accepts connections."""
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def disk_bytes(self) -> int:
        return folder_bytes(self.data_dir)


class Batonmq(Broker):
    """`config` is a settings file or the text of one. Without `admin_port` the admin API is off."""

    def __init__(
        self,
        program: Path,
        folder: Path,
        *,
        name: str = "broker",
        config: Path | str | None = None,
        threads: int | None = None,
        port: int | None = None,
        admin_port: int | None = None,
        tls: bool = False,
        arguments: Sequence[str] = (),
    ) -> None:
        super().__init__(name, folder, port, tls=tls)
        self.admin_port = admin_port
        self.command = [str(program.absolute()), "--listen", self.url]
        self.command += ["--data-dir", str(self.data_dir)]
        self.command += ["--admin", f"127.0.0.1:{admin_port}" if admin_port else "off"]
        if isinstance(config, str):
            self.file(".toml").write_text(config)
            config = self.file(".toml")
        if config:
            self.command += ["--config", str(config.absolute())]
        if threads:
            self.command += ["--threads", str(threads)]
        if self.certificate:
            self.command += ["--tls-cert", str(self.certificate), "--tls-key", str(self._key)]
        self.command += arguments

    def has_logged_ready(self) -> bool:
        """Returns whether start-up is complete, which is later than the listener's opening."""
        return self.has_logged(b" ready\n")


class FlashMq(Broker):
    def __init__(self, program: Path, folder: Path, *, threads: int, tls: bool) -> None:
        super().__init__(FLASHMQ, folder, None, tls=tls)
        tls_lines = f"  fullchain {self.certificate}\n  privkey {self._key}\n" if tls else ""
        config = self.file(".conf")
        config.write_text(
            _FLASHMQ_CONFIG.format(
                threads=threads, files=file_limit(), port=self.port, tls=tls_lines
            )
        )
        self.command = [str(program), "--config-file", str(config)]


@contextlib.contextmanager
def temporary_broker(
    name: str, *, threads: int, core: int | None = None, tls: bool = False
) -> Iterator[Broker]:
    """Starts batonmq or FlashMQ in a temporary folder, waits until it is ready, and kills it."""
    program = find_program(name)
    with tempfile.TemporaryDirectory(prefix="batonmq-load-") as folder:
        broker: Broker
        if name == BATONMQ:
            broker = Batonmq(program, Path(folder), name=name, threads=threads, tls=tls)
        else:
            broker = FlashMq(program, Path(folder), threads=threads, tls=tls)
        broker.command = pin_command(broker.command, core)
        with broker:
            broker.start()
            broker.wait_until(broker.is_ready, "start")
            yield broker


def find_program(name: str) -> Path:
    """Returns the program that the variable BATONMQ or FLASHMQ names, or else the one on PATH."""
    path = shutil.which(os.environ.get(name.upper(), name))
    if path is None:
        raise RunError(f"no program {name}: set {name.upper()} to its path")
    return Path(path).absolute()


def _make_certificate(certificate: Path, key: Path) -> None:
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        " -subj /CN=broker"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    files = ["-keyout", str(key), "-out", str(certificate)]
    try:
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"openssl could not make a certificate: {error}") from error
