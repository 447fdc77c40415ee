"""Non-blocking MQTT connections to one broker, on one epoll loop."""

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

from . import tls, wire
from .report import RunError

_READ_BYTES = 65536
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_IDLE_TURN_SECONDS = 0.005


class UnreachableError(RunError):
    """The broker's port takes no connection."""


class Loop:
    def __init__(
        self, host: str, port: int, patience_seconds: float, trust: ssl.SSLContext | None = None
    ) -> None:
        self.host, self.trust = host, trust
        self.name = f"{host}:{port}"
        self.patience_seconds = patience_seconds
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
        self.links: dict[int, Link] = {}
        self.unflushed: list[Link] = []
        self._active_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset_all()
        self.epoll.close()

    def turn(self, timeout_seconds: float = _IDLE_TURN_SECONDS) -> None:
        self._flush()
        # Looked up first, because a handler may close a descriptor and another may reuse it.
        ready = [(self.links[fd], mask) for fd, mask in self.epoll.poll(timeout_seconds)]
        for link, mask in ready:
            if mask & select.EPOLLOUT:
                link.flush()
            if mask != select.EPOLLOUT:
                link.receive()
        self._flush()
        if ready:
            self._active_at = time.monotonic()

    def wait(self, done: Callable[[], bool], *, quiet_seconds: float = 0) -> bool:
        """Turns until `done` holds and nothing has arrived for `quiet_seconds`.

        Gives up once the broker is silent for the loop's patience, or busy for ten times that.
        """
        start = self._active_at = time.monotonic()
        while True:
            now = time.monotonic()
            silence = now - self._active_at
            if silence >= quiet_seconds and done():
                return True
            if silence > self.patience_seconds or now - start > 10 * self.patience_seconds:
                return done()
            self.turn()

    def reset_all(self) -> None:
        """Ends every connection, telling each owner."""
        for link in list(self.links.values()):
            link.close()
            link.hung_up()

    def _flush(self) -> None:
        while self.unflushed:
            self.unflushed.pop().flush()


class Link:
    """One connection. Closing it sends a reset, which leaves no port in TIME_WAIT."""

    def __init__(self, loop: Loop, first_packet: bytes, port: int | None = None) -> None:
        """`port` is for another broker on the loop's host."""
        self.loop = loop
        self.is_open = True
        self._tls = tls.Session(loop.trust, loop.host) if loop.trust else None
        self._unsent = self._tls.encrypt(first_packet) if self._tls else first_packet
        self._unparsed = b""
        self._awaits_room = False
        try:
            self._socket = socket.socket(loop.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            raise RunError(f"cannot open a socket: {error}; raise `ulimit -n`") from error
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._fd = self._socket.fileno()
        host, loop_port, *scope = loop.address
        code = self._socket.connect_ex((host, port or loop_port, *scope))
        loop.links[self._fd] = self
        self.watch()
        if code not in (0, errno.EINPROGRESS):
            raise self._unreachable(code)
        self.flush()

    def handle(self, first: int, body: bytes) -> None:
        """Called for each packet from the broker."""

    def hung_up(self) -> None:
        """Called when the connection has ended, unless its owner closed it."""

    @property
    def is_flushed(self) -> bool:
        return not self._unsent and not (self._tls and self._tls.is_handshaking)

    def send(self, data: bytes) -> None:
        """Queues `data` for the end of this turn."""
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
            self._unsent = b""  # The next read gets what the broker last wrote, then the end.
        except OSError as error:
            raise self._unreachable(error.errno) from error
        if self._awaits_room != bool(self._unsent):
            self._awaits_room = not self._awaits_room
            self.loop.epoll.modify(self._fd, select.EPOLLIN | select.EPOLLOUT * self._awaits_room)

    def receive(self) -> None:
        if not self.is_open:
            return
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        has_ended = not data
        if self._tls and data:
            data, has_ended = self._tls.decrypt(data), self._tls.has_ended
            self.send(b"")  # The handshake's next step, and what was held for it.
        self._parse(data)
        if has_ended and self.is_open:
            self.close()
            self.hung_up()

    def _parse(self, data: bytes) -> None:
        packets, self._unparsed = wire.split(self._unparsed + data)
        for first, body in packets:
            try:
                self.handle(first, body)
            except IndexError as error:
                raise RunError(f"{self.loop.name} sent a packet that is not MQTT") from error
            if not self.is_open:
                return

    def watch(self) -> None:
        self.loop.epoll.register(self._fd, select.EPOLLIN)

    def ignore(self) -> None:
        """Leaves the socket open but unread, until `watch`."""
        self.loop.epoll.unregister(self._fd)

    def finish(self) -> None:
        """Sends a FIN and keeps reading. This does cost a port in TIME_WAIT."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            del self.loop.links[self._fd]
            self._socket.close()

    def _unreachable(self, code: int | None) -> UnreachableError:
        self.close()
        cause = os.strerror(code or errno.EIO)
        return UnreachableError(f"cannot connect to {self.loop.name}: {cause}; is the broker up?")


def is_accepted(connack: bytes) -> bool:
    """False if the broker asks to try again. Any other refusal ends the run."""
    code = connack[1]
    if code and code not in wire.TRY_AGAIN_CODES:
        raise RunError(
            f"the broker refused a CONNECT with code {code:#04x}; "
            "check the user, the password and the MQTT version"
        )
    return code == 0
