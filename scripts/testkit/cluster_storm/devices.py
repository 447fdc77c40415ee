"""Connections on different nodes that compete for client ids.

As in `storm.devices`, connection N has the retained will `off N` and publishes a retained `on N`.
Its user name is N too, which identifies the connection in its presence events.
"""

import math
import time
from enum import Enum, auto

from testkit.cluster_storm.context import CONNECT_TIMEOUT_SECONDS, StormContext
from testkit.mqtt import codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, UnreachableError, is_accepted
from testkit.report import Violation
from testkit.servers.cluster import Node

STATUS = b"status/"
_IDS = 12
_PINNED_PER_NODE = 2
_PAUSE_SECONDS = (0.0, 0.8)
_UNANSWERED_MAX = 3
_RACE_CHANCE = 0.3
_RESET_CHANCE = 0.2


class SessionKind(Enum):
    CLEAN = auto()
    PERSISTENT = auto()
    MIXED = auto()


class ClusterDevice:
    """One client id. With a `pinned_node`, it has one connection at a time, to that node."""

    def __init__(self, name: str, index: int, pinned_node: Node | None = None) -> None:
        self.name = name
        self.pinned_node = pinned_node
        self.topic = STATUS + name.encode()
        self.sessions = list(SessionKind)[index % len(SessionKind)]
        self.online_qos = index % 2
        self.connections: list[ClusterConnection] = []
        self.node: Node | None = None  # The node that last accepted it.
        self.connects_at = 0.0
        self.stops_at = math.inf

    @property
    def accepted_connections(self) -> list["ClusterConnection"]:
        return [connection for connection in self.connections if connection.is_accepted]


class ClusterConnection(Connection):
    def __init__(
        self, fleet: "ClusterFleet", device: ClusterDevice, node: Node, serial: int
    ) -> None:
        self.device = device
        self.node = node
        self.serial = serial
        self.is_accepted = False
        self.connect_started_at = time.monotonic()
        self._fleet = fleet
        rng = fleet.context.rng
        self._v5 = rng.random() < 0.5
        persistent = device.sessions is SessionKind.PERSISTENT or (
            device.sessions is SessionKind.MIXED and rng.random() < 0.5
        )
        self._has_session = device.sessions is SessionKind.PERSISTENT and device.node is not None
        will = Message(device.topic, b"off %d" % serial, 1, True)
        connect_options = ConnectOptions(self._v5, username=str(serial))
        packet = codec.connect(
            connect_options, device.name.encode(), persistent=persistent, will=will
        )
        super().__init__(fleet.context.loop, packet, node.port)
        device.connections.append(self)
        self._log("connects, " + ("persistent" if persistent else "clean"))

    def __str__(self) -> str:
        return f"{self.device.name} #{self.serial} on {self.node.name}"

    def handle(self, first_byte: int, body: bytes) -> None:
        if first_byte >> 4 == codec.CONNACK:
            self._handle_connack(body)
        elif first_byte >> 4 == codec.PUBACK and body[2:3] < bytes([codec.FIRST_FAILURE_CODE]):
            self._log("has its status acknowledged")
            self._fleet.acknowledged.append(self)

    def handle_close(self) -> None:
        self.drop("is closed")

    def drop(self, why: str) -> None:
        self._log(why)
        self.close()
        self.device.connections.remove(self)

    def _handle_connack(self, body: bytes) -> None:
        device = self.device
        report = self._fleet.context.report
        if not is_accepted(body):
            report.figures["refused"] += 1
            self._fleet.refused.add(self.serial)
            self.drop(f"is refused with {body[1]:#04x}")
            return
        self._log("is accepted")
        if self._has_session and not body[0] & 1:
            report.add_violation(Violation.LOST_SESSION, f"{self}: session present is 0")
        if device.node is not None and device.pinned_node is None:
            report.figures["takeovers"] += 1
        self.is_accepted = True
        device.node = self.node
        status = Message(device.topic, b"on %d" % self.serial, device.online_qos, True)
        self.send(codec.publish(self._v5, status, 1))

    def _log(self, text: str) -> None:
        self._fleet.context.report.log(f"{self} {text}")


class ClusterFleet:
    def __init__(self, context: StormContext) -> None:
        self.context = context
        self.devices = [ClusterDevice(f"d{index}", index) for index in range(_IDS)]
        for index, pinned_node in enumerate([*context.nodes] * _PINNED_PER_NODE):
            self.devices.append(ClusterDevice(f"r{index}", index // 2, pinned_node))
        self.serial = 0
        self.acknowledged: list[ClusterConnection] = []  # Their `on` has a PUBACK, in this round.
        self.refused: set[int] = set()

    def begin_round(self, seconds: float) -> None:
        """Chooses about half of the devices to stop reconnecting during the next `seconds`.

        That way no later connection overwrites a status that the fault has left wrong.
        """
        rng = self.context.rng
        self.acknowledged.clear()
        for device in self.devices:
            stops = device.pinned_node is None and rng.random() < 0.5
            device.stops_at = time.monotonic() + rng.uniform(0, seconds) if stops else math.inf

    def pinned_connections(self, node: Node) -> list[ClusterConnection]:
        pinned = (device for device in self.devices if device.pinned_node is node)
        return [connection for device in pinned for connection in device.accepted_connections]

    def advance(self, *, under_load: bool) -> None:
        now = time.monotonic()
        for device in self.devices:
            unanswered = [
                connection for connection in device.connections if not connection.is_accepted
            ]
            if unanswered and now > unanswered[0].connect_started_at + CONNECT_TIMEOUT_SECONDS:
                unanswered[0].drop("times out connecting")
            if not device.connects_at < now < device.stops_at:
                continue
            device.connects_at = now + self.context.rng.uniform(*_PAUSE_SECONDS)
            if device.pinned_node is not None:
                if under_load and not device.connections:
                    self._connect(device, device.pinned_node)
            elif under_load and len(unanswered) < _UNANSWERED_MAX:
                self._take_over(device)

    def _take_over(self, device: ClusterDevice) -> None:
        rng = self.context.rng
        if device.connections and rng.random() < _RESET_CHANCE:
            rng.choice(device.connections).drop("resets")
            if rng.random() < 0.5:
                return
        node = self.context.other_node(device.node)
        self._connect(device, node)
        if rng.random() < _RACE_CHANCE:
            self._connect(device, self.context.other_node(node))

    def _connect(self, device: ClusterDevice, node: Node) -> None:
        self.serial += 1
        try:
            ClusterConnection(self, device, node, self.serial)
        except UnreachableError:
            self.refused.add(self.serial)
