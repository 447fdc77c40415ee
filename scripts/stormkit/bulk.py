"""Clients that work on whole buffers of equal-sized packets, and so keep up with a broker.

They speak MQTT 3.1.1. Python runs once for a buffer, and slices with strides do the rest.
"""

import selectors
import socket
import sys
from array import array
from collections.abc import Iterator

from . import wire
from .report import RunError

PATIENCE_SECONDS = 120
_DIALECT = wire.Dialect(v5=False)
_BATCH = 4096
_BATCHES_IN_FLIGHT = 8
_RECEIVE_BYTES = 1 << 20
_SOCKETS = 512
# Each loopback address has ports of its own, so that none is soon used twice.
_SESSIONS_PER_ADDRESS = 4096
_PUBACK = wire.ack(wire.PUBACK, 0)
_ACCEPTED = b"\x20\x02\x00\x00"
_RESUMED = b"\x20\x02\x01\x00"
_GRANTED = b"\x90\x03\x00\x01\x01"


class Series:
    """QoS 1 PUBLISH packets whose payloads, and topics if asked, hold their number."""

    DIGITS = 8

    def __init__(self, topic: bytes, payload_bytes: int, *, retained: bool = False) -> None:
        """With `retained`, each has a topic of its own below `topic`."""
        self._retained = retained
        topic += b"/" + b"0" * self.DIGITS if retained else b""
        message = wire.Message(topic, b"x" * payload_bytes, qos=1, retain=retained)
        self._template = wire.publish(False, message)
        self.size = len(self._template)
        self._payload_at = self.size - payload_bytes
        self._id_at = self._payload_at - 2

    def packets(self, first: int, count: int) -> bytearray:
        packets = bytearray(self._template) * count
        digits = _big_endian("I", range(first, first + count)).hex().encode()
        self._fill(packets, self._payload_at, digits, self.DIGITS)
        if self._retained:
            self._fill(packets, self._id_at - self.DIGITS, digits, self.DIGITS)
        lowest = 1 + first // _BATCH % _BATCHES_IN_FLIGHT * _BATCH
        self._fill(packets, self._id_at, _big_endian("H", range(lowest, lowest + count)), 2)
        return packets

    def acknowledgements(self, packets: bytes | bytearray) -> bytearray:
        acks = bytearray(_PUBACK) * (len(packets) // self.size)
        acks[2::4] = packets[self._id_at :: self.size]
        acks[3::4] = packets[self._id_at + 1 :: self.size]
        return acks

    def check(self, packets: bytearray, first: int) -> None:
        """Raises unless these are the messages from `first` on, each once and in order."""
        count = len(packets) // self.size
        digits = _big_endian("I", range(first, first + count)).hex().encode()
        columns = [(self._payload_at + at, digits[at :: self.DIGITS]) for at in range(self.DIGITS)]
        columns.append((0, self._template[:1] * count))
        if any(packets[at :: self.size] != wanted for at, wanted in columns):
            raise RunError(f"messages {first} to {first + count - 1} did not come once, in order")

    def _fill(self, packets: bytearray, at: int, values: bytes, width: int) -> None:
        for column in range(width):
            packets[at + column :: self.size] = values[column::width]


def connect(
    port: int, client_id: bytes, *, persistent: bool, will: wire.Message | None = None
) -> tuple[socket.socket, bool]:
    """An accepted connection, and Session Present."""
    link = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
    try:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(wire.connect(_DIALECT, client_id, persistent=persistent, will=will))
        connack = _read(link, 4)
        if connack[:2] != _ACCEPTED[:2] or connack[3]:
            raise RunError(f"CONNECT was answered with {connack.hex()}")
    except BaseException:
        link.close()
        raise
    return link, bool(connack[2])


def publish(link: socket.socket, series: Series, count: int) -> None:
    """Returns once all are acknowledged."""
    owed: list[bytearray] = []
    for first in range(0, count, _BATCH):
        packets = series.packets(first, min(_BATCH, count - first))
        link.sendall(packets)
        owed.append(series.acknowledgements(packets))
        while len(owed) >= _BATCHES_IN_FLIGHT or (owed and first + _BATCH >= count):
            acks = owed.pop(0)
            if _read(link, len(acks)) != acks:
                raise RunError("the PUBACKs do not match the messages")


def consume(link: socket.socket, series: Series, count: int) -> None:
    """Takes, checks and acknowledges the messages from 0 on."""
    buffer = memoryview(bytearray(_RECEIVE_BYTES))
    filled = taken = 0
    while taken < count:
        received = link.recv_into(buffer[filled:])
        if not received:
            raise RunError(f"the broker closed the connection after {taken} messages")
        filled += received
        whole = filled - filled % series.size
        packets = bytearray(buffer[:whole])
        link.sendall(series.acknowledgements(packets))
        series.check(packets, taken)
        taken += whole // series.size
        buffer[: filled - whole] = buffer[whole:filled]
        filled -= whole


def read_retained(link: socket.socket, series: Series, topic_filter: bytes, count: int) -> None:
    """Subscribes, and takes the first `count` retained messages, which come in topic order."""
    subscribe(link, topic_filter)
    consume(link, series, count)


def subscribe(link: socket.socket, topic_filter: bytes) -> None:
    link.sendall(wire.subscribe(False, [topic_filter], 1, 1))
    if _read(link, len(_GRANTED)) != _GRANTED:
        raise RunError("the subscription was refused")


def leave_sessions(port: int, sessions: Iterator[tuple[bytes, bytes]]) -> None:
    """Leaves a persistent session for each client id, subscribed to its filter at QoS 1."""
    requests = (
        wire.connect(_DIALECT, client_id, persistent=True)
        + wire.subscribe(False, [topic_filter], 1, 1)
        for client_id, topic_filter in sessions
    )
    _visit(port, requests, _ACCEPTED + _GRANTED)


def resume_sessions(port: int, client_ids: Iterator[bytes]) -> None:
    """Connects to each session, which must be present, and leaves it again."""
    requests = (wire.connect(_DIALECT, client_id, persistent=True) for client_id in client_ids)
    _visit(port, requests, _RESUMED)


def _visit(port: int, requests: Iterator[bytes], expected: bytes) -> None:
    numbered = enumerate(requests)
    with selectors.DefaultSelector() as selector:
        try:
            while True:
                while len(selector.get_map()) < _SOCKETS and (entry := next(numbered, None)):
                    number, request = entry
                    link = _dial(port, number // _SESSIONS_PER_ADDRESS)
                    selector.register(link, selectors.EVENT_READ, (link, bytearray()))
                    link.sendall(request + wire.DISCONNECT_PACKET)
                if not selector.get_map():
                    return
                _collect_answers(selector, expected)
        finally:
            for key in selector.get_map().values():
                key.data[0].close()


def _collect_answers(selector: selectors.BaseSelector, expected: bytes) -> None:
    ready = selector.select(PATIENCE_SECONDS)
    if not ready:
        raise RunError(f"the broker was silent for {PATIENCE_SECONDS} seconds")
    for key, _ in ready:
        link, answer = key.data
        data = link.recv(64)
        answer += data
        if data and len(answer) < len(expected):
            continue
        # A reset leaves neither side in TIME_WAIT. The broker has read all that was sent.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, array("i", [1, 0]).tobytes())
        selector.unregister(link)
        link.close()
        if answer != expected:
            raise RunError(f"the answer was {answer.hex() or 'a close'}, not {expected.hex()}")


def _dial(port: int, source: int) -> socket.socket:
    address = f"127.1.{source // 250 % 250}.{1 + source % 250}"
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS, (address, 0))


def _read(link: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        more = link.recv(size - len(data))
        if not more:
            raise RunError("the broker closed the connection")
        data += more
    return data


def _big_endian(kind: str, numbers: range) -> bytes:
    values = array(kind, numbers)
    if sys.byteorder == "little":
        values.byteswap()
    return values.tobytes()
