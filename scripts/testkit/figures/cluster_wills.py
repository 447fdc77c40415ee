"""Measures how long the wills of a killed node take to reach a subscriber on another."""

import time

from testkit.figures.output import Measurements
from testkit.mqtt import bulk, codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, EventLoop
from testkit.report import RunError
from testkit.servers.cluster import Cluster
from testkit.servers.process import file_limit

_OPTIONS = ConnectOptions(v5=False)
# What a node and this script need besides the devices' sockets.
_SPARE_FILES = 200
_CONNECTING_MAX = 512
_WILL_PAYLOAD = b"off"


def measure_wills(cluster: Cluster, sessions: int, wills: int | None) -> Measurements:
    """Of the node's `sessions`, `wills` are connected: by default as many as can be."""
    failing, survivor = cluster.nodes[:2]
    wills = min(sessions, wills or file_limit() - _SPARE_FILES)
    absent = (_names(number) for number in range(wills, sessions))
    bulk.create_sessions(failing.port, absent)
    yield "sessions", sessions
    yield "connected", wills
    # The devices have a loop of their own, so that handling their ends does not delay the wills.
    with bulk.event_loop(failing.port) as device_loop, bulk.event_loop(survivor.port) as loop:
        _connect_devices(device_loop, wills)
        first_seconds, last_seconds = time_wills(cluster, loop, wills)
    yield "first_seconds", first_seconds
    yield "last_seconds", last_seconds


def time_wills(cluster: Cluster, loop: EventLoop, count: int) -> tuple[float, float]:
    """Kills the first node. Returns the seconds until the first and the last will."""
    watcher = _Watcher(loop)
    if not loop.wait(lambda: watcher.is_subscribed):
        raise RunError("the subscriber to the wills got no SUBACK")
    start = time.monotonic()
    cluster.nodes[0].kill()
    loop.wait(lambda: watcher.count > 0 or not watcher.is_open)
    first_seconds = time.monotonic() - start
    loop.wait(lambda: watcher.count >= count or not watcher.is_open)
    last_seconds = time.monotonic() - start
    watcher.check(count)
    return first_seconds, last_seconds


def _names(number: int) -> tuple[bytes, bytes]:
    """Returns a device's client id and its filter."""
    return b"device-%d" % number, b"commands/device-%d" % number


def _will(number: int) -> Message:
    return Message(b"status/%08d" % number, _WILL_PAYLOAD, qos=1, retain=True)


def _connect_devices(loop: EventLoop, count: int) -> None:
    connecting: set[_Device] = set()

    def wait_for_fewer_than(limit: int) -> None:
        if not loop.wait(lambda: len(connecting) < limit):
            raise RunError(f"the node was silent for {loop.timeout_seconds} seconds")

    for number in range(count):
        _Device(loop, number, connecting)
        wait_for_fewer_than(_CONNECTING_MAX)
    wait_for_fewer_than(1)


class _Device(Connection):
    """Has a persistent session, a filter and a will. It is in `connecting` until its SUBACK."""

    def __init__(self, loop: EventLoop, number: int, connecting: set["_Device"]) -> None:
        client_id, topic_filter = _names(number)
        request = codec.connect(_OPTIONS, client_id, persistent=True, will=_will(number))
        request += codec.subscribe(False, [topic_filter], 1, 1)
        self._connecting = connecting
        connecting.add(self)
        super().__init__(loop, request, source_address=bulk.next_source_address())

    def handle(self, first_byte: int, _body: bytes) -> None:
        if first_byte >> 4 == codec.SUBACK:
            self._connecting.remove(self)

    def handle_close(self) -> None:
        if self in self._connecting:
            self._connecting.clear()
            raise RunError("a device was refused or disconnected")


class _Watcher(Connection):
    """Acknowledges wills a buffer at a time, which it can since they all have one size.

    Its session is persistent, so that its queue has room for all of them.
    """

    read_bytes = 1 << 20
    _ANSWERS = b"\x20\x02\x00\x00\x90\x03\x00\x01\x01"
    _PACKET_BYTES = len(codec.publish(False, _will(0)))
    _ID_AT = _PACKET_BYTES - len(_WILL_PAYLOAD) - 2

    def __init__(self, loop: EventLoop) -> None:
        request = codec.connect(_OPTIONS, b"watcher", persistent=True)
        super().__init__(loop, request + codec.subscribe(False, [b"status/+"], 1, 1))
        self._received = bytearray()
        self.count = 0

    @property
    def is_subscribed(self) -> bool:
        return self._received.startswith(self._ANSWERS)

    def handle_bytes(self, data: bytes) -> None:
        self._received += data
        size = self._PACKET_BYTES
        start = len(self._ANSWERS) + self.count * size
        new = max(0, len(self._received) - start) // size
        end = start + new * size
        acks = bytearray(codec.ack(codec.PUBACK, 0)) * new
        acks[2::4] = self._received[start + self._ID_AT : end : size]
        acks[3::4] = self._received[start + self._ID_AT + 1 : end : size]
        self.count += new
        self.send(bytes(acks))

    def check(self, count: int) -> None:
        """Raises unless each device's will has come once."""
        packets, _ = codec.split(bytes(self._received[len(self._ANSWERS) :]))
        topics = sorted(codec.read_publish(False, *packet)[0].topic for packet in packets)
        if topics != [_will(number).topic for number in range(count)]:
            raise RunError(f"{len(topics)} wills arrived, and not those of {count} devices")
