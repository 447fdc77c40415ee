"""Sends and checks whole buffers of equal-sized MQTT 3.1.1 packets, to keep up with a broker.

`Client` runs Python code for each packet, so a measurement through it would show Python's speed.
Here Python runs once for each buffer, and strided slices do the rest.
"""

import itertools
import sys
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from testkit.mqtt import codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, EventLoop
from testkit.report import RunError

TIMEOUT_SECONDS = 120
_OPTIONS = ConnectOptions(v5=False)
_BATCH_PACKETS = 4096
_BATCHES_IN_FLIGHT = 8
_OPEN_CONNECTIONS_MAX = 512
# Each loopback address has its own ports, so changing the address keeps a port from quick reuse.
_CONNECTIONS_PER_ADDRESS = 4096
_PUBACK = codec.ack(codec.PUBACK, 0)
_CONNACK_NEW_SESSION = b"\x20\x02\x00\x00"
_CONNACK_SESSION_PRESENT = b"\x20\x02\x01\x00"
_SUBACK_QOS1 = b"\x90\x03\x00\x01\x01"
_connection_numbers = itertools.count()


class Series:
    """QoS 1 PUBLISH packets of one size, whose payloads hold their number.

    With `retained`, each has its own topic below `topic`, which holds the number too.
    """

    DIGITS = 8

    def __init__(self, topic: bytes, payload_bytes: int, *, retained: bool = False) -> None:
        self._retained = retained
        if retained:
            topic += b"/" + b"0" * self.DIGITS
        message = Message(topic, b"x" * payload_bytes, qos=1, retain=retained)
        self._template = codec.publish(False, message)
        self.packet_bytes = len(self._template)
        self._payload_at = self.packet_bytes - payload_bytes
        self._id_at = self._payload_at - 2

    def packets(self, first: int, count: int) -> bytearray:
        packets = bytearray(self._template) * count
        digits = _big_endian("I", range(first, first + count)).hex().encode()
        self._fill(packets, self._payload_at, digits, self.DIGITS)
        if self._retained:
            self._fill(packets, self._id_at - self.DIGITS, digits, self.DIGITS)
        first_id = 1 + first // _BATCH_PACKETS % _BATCHES_IN_FLIGHT * _BATCH_PACKETS
        self._fill(packets, self._id_at, _big_endian("H", range(first_id, first_id + count)), 2)
        return packets

    def acknowledgements(self, packets: bytearray) -> bytearray:
        acks = bytearray(_PUBACK) * (len(packets) // self.packet_bytes)
        acks[2::4] = packets[self._id_at :: self.packet_bytes]
        acks[3::4] = packets[self._id_at + 1 :: self.packet_bytes]
        return acks

    def check(self, packets: bytearray, first: int) -> None:
        """Raises unless these are the messages from `first` on, each once and in order."""
        count = len(packets) // self.packet_bytes
        digits = _big_endian("I", range(first, first + count)).hex().encode()
        columns = [(self._payload_at + at, digits[at :: self.DIGITS]) for at in range(self.DIGITS)]
        columns.append((0, self._template[:1] * count))
        if any(packets[at :: self.packet_bytes] != expected for at, expected in columns):
            last = first + count - 1
            raise RunError(f"messages {first} to {last} did not arrive once and in order")

    def _fill(self, packets: bytearray, at: int, values: bytes, width: int) -> None:
        for column in range(width):
            packets[at + column :: self.packet_bytes] = values[column::width]


def event_loop(port: int) -> EventLoop:
    """Returns a loop for a broker on loopback, with a timeout that suits a heavy load."""
    return EventLoop("127.0.0.1", port, TIMEOUT_SECONDS)


def next_source_address() -> str:
    """Returns the loopback address that one of very many connections is to come from."""
    number = next(_connection_numbers) // _CONNECTIONS_PER_ADDRESS
    return f"127.1.{number // 250 % 250}.{1 + number % 250}"


def publish(port: int, series: Series, count: int) -> float:
    """Publishes `count` messages, and returns the seconds until the last PUBACK."""
    with _connect(port, b"publisher", persistent=False) as connection:
        start = time.monotonic()
        expected_acks: deque[bytearray] = deque()
        for first in range(0, count, _BATCH_PACKETS):
            packets = series.packets(first, min(_BATCH_PACKETS, count - first))
            connection.send_all(packets)
            expected_acks.append(series.acknowledgements(packets))
            if len(expected_acks) == _BATCHES_IN_FLIGHT:
                connection.expect(expected_acks.popleft(), "a batch of messages")
        for acks in expected_acks:
            connection.expect(acks, "a batch of messages")
        return time.monotonic() - start


def read_queue(port: int, client_id: bytes, series: Series, count: int) -> None:
    """Resumes a session, and checks and acknowledges its `count` queued messages."""
    with _connect(port, client_id, persistent=True) as connection:
        _consume(connection, series, count)


def read_retained(port: int, topic_filter: bytes, series: Series, count: int) -> None:
    """Subscribes, and checks the first `count` retained messages, which arrive in topic order."""
    with _connect(port, b"reader", persistent=False) as connection:
        connection.send(codec.subscribe(False, [topic_filter], 1, 1))
        connection.expect(_SUBACK_QOS1, "SUBSCRIBE")
        _consume(connection, series, count)


def create_sessions(port: int, sessions: Iterable[tuple[bytes, bytes]]) -> None:
    """Creates a persistent session for each client id, subscribed to its filter at QoS 1."""
    requests = (
        codec.connect(_OPTIONS, client_id, persistent=True)
        + codec.subscribe(False, [topic_filter], 1, 1)
        for client_id, topic_filter in sessions
    )
    _send_each(port, requests, _CONNACK_NEW_SESSION + _SUBACK_QOS1)


def resume_sessions(port: int, client_ids: Iterable[bytes]) -> None:
    """Connects to each session, which must be present, and disconnects."""
    requests = (codec.connect(_OPTIONS, client_id, persistent=True) for client_id in client_ids)
    _send_each(port, requests, _CONNACK_SESSION_PRESENT)


def connect_each(port: int, client_ids: Iterable[bytes], username: str | None) -> None:
    """Connects with each client id and a clean session, and disconnects."""
    options = ConnectOptions(v5=False, username=username)
    requests = (codec.connect(options, client_id) for client_id in client_ids)
    _send_each(port, requests, _CONNACK_NEW_SESSION)


class _BufferConnection(Connection):
    """Collects what it receives without splitting it into packets."""

    read_bytes = 1 << 20

    def __init__(self, loop: EventLoop, first_packet: bytes) -> None:
        super().__init__(loop, first_packet)
        self._received = bytearray()

    def handle_bytes(self, data: bytes) -> None:
        self._received += data

    def send_all(self, data: bytes | bytearray) -> None:
        self.send(bytes(data))
        self.flush()
        self._wait(lambda: self.is_flushed)

    def read(self, size: int) -> bytearray:
        self._wait(lambda: len(self._received) >= size)
        data = self._received[:size]
        del self._received[:size]
        return data

    def read_packets(self, packet_bytes: int) -> bytearray:
        """Returns all the whole packets that have arrived, after waiting for at least one."""
        self._wait(lambda: len(self._received) >= packet_bytes)
        return self.read(len(self._received) // packet_bytes * packet_bytes)

    def expect(self, expected: bytes | bytearray, request: str) -> None:
        if (reply := self.read(len(expected))) != expected:
            raise RunError(f"the reply to {request} is wrong; it begins with {reply[:8].hex()}")

    def _wait(self, done: Callable[[], bool]) -> None:
        self.loop.wait(lambda: done() or not self.is_open)
        if not done():
            raise RunError(f"the broker {'timed out' if self.is_open else 'closed the connection'}")


class _RequestConnection(Connection):
    """Sends one request and DISCONNECT, checks the reply, and closes."""

    def __init__(self, loop: EventLoop, request: bytes, expected: bytes) -> None:
        source = next_source_address()
        super().__init__(loop, request + codec.DISCONNECT_PACKET, source_address=source)
        self._expected = expected
        self._reply = b""

    def handle_bytes(self, data: bytes) -> None:
        self._reply += data
        if len(self._reply) >= len(self._expected):
            self.close()
            self.handle_close()

    def handle_close(self) -> None:
        if self._reply != self._expected:
            reply = self._reply.hex() or "a close"
            raise RunError(f"the broker's reply was {reply}, not {self._expected.hex()}")


@contextmanager
def _connect(port: int, client_id: bytes, *, persistent: bool) -> Iterator[_BufferConnection]:
    """Connects with a clean session, or to a persistent one that must be present."""
    with event_loop(port) as loop:
        connect = codec.connect(_OPTIONS, client_id, persistent=persistent)
        connection = _BufferConnection(loop, connect)
        connack = _CONNACK_SESSION_PRESENT if persistent else _CONNACK_NEW_SESSION
        connection.expect(connack, f"the CONNECT of {client_id.decode()}")
        yield connection


def _consume(connection: _BufferConnection, series: Series, count: int) -> None:
    received = 0
    while received < count:
        packets = connection.read_packets(series.packet_bytes)
        connection.send_all(series.acknowledgements(packets))
        series.check(packets, received)
        received += len(packets) // series.packet_bytes


def _send_each(port: int, requests: Iterable[bytes], expected: bytes) -> None:
    """Sends each request on its own connection, with a few hundred open at a time."""
    with event_loop(port) as loop:

        def wait_for_fewer_than(limit: int) -> None:
            if not loop.wait(lambda: len(loop.connections) < limit):
                raise RunError(f"the broker was silent for {TIMEOUT_SECONDS} seconds")

        try:
            for request in requests:
                _RequestConnection(loop, request, expected)
                wait_for_fewer_than(_OPEN_CONNECTIONS_MAX)
            wait_for_fewer_than(1)
        finally:
            # The loop would call `handle_close`, whose error would hide the one being raised.
            for connection in list(loop.connections.values()):
                connection.close()


def _big_endian(typecode: str, numbers: range) -> bytes:
    values = array(typecode, numbers)
    if sys.byteorder == "little":
        values.byteswap()
    return values.tobytes()
