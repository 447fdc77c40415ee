"""Measures many persistent devices that connect to a cluster at once."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Self

from testkit.figures.output import Measurements
from testkit.mqtt import bulk, codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, is_accepted
from testkit.report import RunError
from testkit.servers.cluster import Cluster

_OPTIONS = ConnectOptions(v5=False)
_RETRY_SECONDS = 0.2
_WAVE_SECONDS_MAX = 60


def measure_waves(cluster: Cluster, count: int) -> Measurements:
    ports = [node.port for node in cluster.nodes]
    with _Fleet(ports, count, subscribes=True) as fleet:
        for name in ("new", "moved"):
            yield f"{name}_seconds", fleet.run_wave()
            yield f"{name}_refusals", fleet.refusals
            yield f"{name}_admitted", fleet.admitted
            fleet.require_all_admitted()


def connect_cpu_us(cluster: Cluster, count: int) -> tuple[float, float]:
    """Returns the CPU microseconds for each CONNECT in the busiest node and the busiest server."""
    with _Fleet([node.port for node in cluster.nodes], count, subscribes=False) as fleet:
        before = {process: process.total_cpu_seconds() for process in cluster.processes}
        fleet.run_wave()
        used = {process: process.total_cpu_seconds() - then for process, then in before.items()}
        fleet.require_all_admitted()
    node_seconds = max(used[node] for node in cluster.nodes)
    server_seconds = max(used[server] for server in cluster.servers)
    return node_seconds / count * 1e6, server_seconds / count * 1e6


class _Fleet:
    """Devices that are spread evenly over `ports`. Each wave takes each device to the next port."""

    def __init__(self, ports: Sequence[int], count: int, *, subscribes: bool) -> None:
        self.loop = bulk.event_loop(ports[0])
        self.subscribes = subscribes
        self.waves_done = 0
        self.admitted = 0
        self.refusals = 0
        self._ports = ports
        self._count = count
        self._connections: dict[int, Connection] = {}
        self._retries: deque[tuple[float, int]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.close()
        self.loop.epoll.close()

    def run_wave(self) -> float:
        """Connects every device. Returns the seconds until all are in, or until it gives up."""
        self.admitted = 0
        self.refusals = 0
        start = time.monotonic()
        for number in range(self._count):
            self._connect(number)
        while self.admitted < self._count and time.monotonic() < start + _WAVE_SECONDS_MAX:
            self.loop.poll()
            while self._retries and self._retries[0][0] < time.monotonic():
                self._connect(self._retries.popleft()[1])
        self.waves_done += 1
        return time.monotonic() - start

    def require_all_admitted(self) -> None:
        if self.admitted < self._count:
            raise RunError(
                f"only {self.admitted} of {self._count} devices got in within "
                f"{_WAVE_SECONDS_MAX} seconds, after {self.refusals} refusals"
            )

    def retry(self, number: int) -> None:
        self.refusals += 1
        self._retries.append((time.monotonic() + _RETRY_SECONDS, number))

    def _connect(self, number: int) -> None:
        # The old connection is reset first, so that a device never needs two descriptors.
        if old := self._connections.get(number):
            old.close()
        port = self._ports[(number + self.waves_done) % len(self._ports)]
        self._connections[number] = _DeviceConnection(self, number, port)


class _DeviceConnection(Connection):
    def __init__(self, fleet: _Fleet, number: int, port: int) -> None:
        self._fleet = fleet
        self._number = number
        self._is_admitted = False
        will = Message(b"status/%d" % number, b"off", qos=1, retain=True)
        connect = codec.connect(_OPTIONS, b"device-%d" % number, persistent=True, will=will)
        super().__init__(fleet.loop, connect, port)

    def handle(self, first_byte: int, body: bytes) -> None:
        if first_byte >> 4 == codec.CONNACK:
            self._handle_connack(body)
        elif first_byte >> 4 == codec.SUBACK:
            if codec.read_suback(False, body) != b"\x01":
                raise RunError(f"the SUBSCRIBE of device-{self._number} was refused")
            self._admit()

    def handle_close(self) -> None:
        if self._is_admitted:
            raise RunError(f"device-{self._number} was disconnected after it got in")
        self._fleet.retry(self._number)

    def _handle_connack(self, body: bytes) -> None:
        if not is_accepted(body):
            self.close()
            self.handle_close()
        elif self._fleet.waves_done:
            if not body[0] & 1:
                raise RunError(f"the session of device-{self._number} is lost")
            self._admit()
        elif self._fleet.subscribes:
            self.send(codec.subscribe(False, [b"commands/%d" % self._number], 1, 1))
        else:
            self._admit()

    def _admit(self) -> None:
        self._is_admitted = True
        self._fleet.admitted += 1
