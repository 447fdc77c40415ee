"""Non-blocking MQTT connections on one epoll loop."""

import contextlib
import errno
import os
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable
from typing import Self

from testkit.mqtt import codec, tls
from testkit.report import RunError

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_POLL_SECONDS = 0.005


class UnreachableError(RunError):
    """The broker's port refuses the connection."""


class EventLoop:
    """Runs the connections to one host. Leaving its `with` block resets them all."""

    def __init__(
        self,
        host: str,
        port: int,
        timeout_seconds: float,
        tls_context: ssl.SSLContext | None = None,
    ) -> None:
        self.host = host
        self.tls_context = tls_context
        self.name = f"{host}:{port}"
        self.timeout_seconds = timeout_seconds
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise RunError(f'cannot resolve "{host}": {error}; check --host') from error
        # IPv4 first: "localhost" names both families, and a broker often listens on just that one.
        found.sort(key=lambda entry: entry[0])
        family, _, _, _, address = found[0]
        self.family: socket.AddressFamily = family
        self.address: tuple[object, ...] = address
        self.epoll = select.epoll()
        self.connections: dict[int, Connection] = {}
        self.unflushed: list[Connection] = []
        self._active_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset_all()
        self.epoll.close()

    def poll(self, timeout_seconds: float = _POLL_SECONDS) -> None:
        """Writes what is queued, waits for the sockets, and handles what they have received."""
        self._flush()
        # Looked up first, because a handler may close a descriptor and another may reuse it.
        ready = [(self.connections[fd], mask) for fd, mask in self.epoll.poll(timeout_seconds)]
        for connection, mask in ready:
            if mask & select.EPOLLOUT:
                connection.flush()
            if mask != select.EPOLLOUT:
                connection.receive()
        self._flush()
        if ready:
            self._active_at = time.monotonic()

    def wait(self, done: Callable[[], bool], *, quiet_seconds: float = 0) -> bool:
        """Polls until `done` holds and nothing has arrived for `quiet_seconds`. Returns `done()`.

        It gives up after `timeout_seconds` of silence, or after ten times that in all.
        """
        start = time.monotonic()
        self._active_at = start
        while True:
            now = time.monotonic()
            silence = now - self._active_at
            if silence >= quiet_seconds and done():
                return True
            if silence > self.timeout_seconds or now - start > 10 * self.timeout_seconds:
                return done()
            self.poll()

    def reset_all(self) -> None:
        """Resets every connection, and calls its `handle_close`."""
        for connection in list(self.connections.values()):
            connection.close()
            connection.handle_close()

    def _flush(self) -> None:
        while self.unflushed:
            self.unflushed.pop().flush()


class Connection:
    """One connection. Closing it sends a reset, which leaves no port in TIME_WAIT."""

    read_bytes = 65536

    def __init__(
        self,
        loop: EventLoop,
        first_packet: bytes,
        port: int | None = None,
        *,
        source_address: str | None = None,
    ) -> None:
        """Connects to `port`, or else the loop's port, and sends `first_packet`."""
        self.loop = loop
        self.is_open = True
        self._tls = tls.TlsStream(loop.tls_context, loop.host) if loop.tls_context else None
        self._unsent = self._tls.encrypt(first_packet) if self._tls else first_packet
        self._unparsed = b""
        self._awaits_writable = False
        try:
            self._socket = socket.socket(loop.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            raise RunError(f"cannot open a socket: {error}; raise `ulimit -n`") from error
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if source_address is not None:
            self._socket.bind((source_address, 0))
        self._fd = self._socket.fileno()
        host, loop_port, *scope = loop.address
        code = self._socket.connect_ex((host, port or loop_port, *scope))
        loop.connections[self._fd] = self
        self.resume_reading()
        if code not in (0, errno.EINPROGRESS):
            raise self._unreachable(code)
        self.flush()

    def handle(self, first_byte: int, body: bytes) -> None:
        """Handles a packet from the broker. Subclasses override it."""

    def handle_close(self) -> None:
        """Handles the end of the connection, unless `close` caused it. Subclasses override it."""

    @property
    def is_flushed(self) -> bool:
        return not self._unsent and not (self._tls and self._tls.is_handshaking)

    def send(self, data: bytes) -> None:
        """Queues `data`, which the loop writes before or after its next poll."""
        if not self._unsent:
            self.loop.unflushed.append(self)
        self._unsent += self._tls.encrypt(data) if self._tls else data

    def flush(self) -> None:
        if not self.is_open or not self._unsent:
            return
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except (BrokenPipeError, ConnectionResetError):
            self._unsent = b""  # The next read gets what the broker last wrote, then EOF.
        except OSError as error:
            raise self._unreachable(error.errno) from error
        if self._awaits_writable != bool(self._unsent):
            self._awaits_writable = not self._awaits_writable
            writable = select.EPOLLOUT if self._awaits_writable else 0
            self.loop.epoll.modify(self._fd, select.EPOLLIN | writable)

    def receive(self) -> None:
        if not self.is_open:
            return
        try:
            data = self._socket.recv(self.read_bytes)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        has_ended = not data
        if self._tls and data:
            data = self._tls.decrypt(data)
            has_ended = self._tls.has_ended
            self.send(b"")  # Sends the handshake's next step, and what was buffered during it.
        self.handle_bytes(data)
        if has_ended and self.is_open:
            self.close()
            self.handle_close()

    def handle_bytes(self, data: bytes) -> None:
        """Splits received bytes into packets, and calls `handle` for each."""
        packets, self._unparsed = codec.split(self._unparsed + data)
        for first_byte, body in packets:
            try:
                self.handle(first_byte, body)
            except IndexError as error:
                raise RunError(f"{self.loop.name} sent a packet that is not MQTT") from error
            if not self.is_open:
                return

    def resume_reading(self) -> None:
        self.loop.epoll.register(self._fd, select.EPOLLIN)

    def pause_reading(self) -> None:
        """Leaves the socket open but unread, until `resume_reading`."""
        self.loop.epoll.unregister(self._fd)

    def send_fin(self) -> None:
        """Sends a FIN and keeps reading. Unlike `close`, this leaves a port in TIME_WAIT."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            del self.loop.connections[self._fd]
            self._socket.close()

    def _unreachable(self, code: int | None) -> UnreachableError:
        self.close()
        cause = os.strerror(code or errno.EIO)
        return UnreachableError(f"cannot connect to {self.loop.name}: {cause}; is the broker up?")


def is_accepted(connack: bytes) -> bool:
    """Returns whether a CONNACK accepts. Raises on a refusal, unless it means "try again"."""
    code = connack[1]
    if code and code not in codec.TRY_AGAIN_CODES:
        raise RunError(
            f"the broker refused a CONNECT with code {code:#04x}; "
            "check the user, the password and the MQTT version"
        )
    return code == 0
