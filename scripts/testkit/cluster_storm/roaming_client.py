"""A client that stays connected to a cluster, and moves between its nodes."""

import time

from testkit.cluster_storm.context import CONNECT_TIMEOUT_SECONDS, StormContext
from testkit.mqtt import codec
from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions
from testkit.mqtt.connection import Connection, UnreachableError
from testkit.servers.cluster import Node

_RECONNECT_SECONDS = 0.2
_STAY_SECONDS = (0.1, 4.0)
_ABSENCE_CHANCE = 0.1
_ABSENCE_SECONDS = (0.5, 8.0)
_PACKET_NAMES = {
    codec.PUBACK: "PUBACK",
    codec.PUBREC: "PUBREC",
    codec.PUBREL: "PUBREL",
    codec.PUBCOMP: "PUBCOMP",
    codec.CONNACK: "CONNACK",
    codec.SUBACK: "SUBACK",
    codec.DISCONNECT_PACKET[0] >> 4: "DISCONNECT",
}


class RoamingClient(Client):
    """With a `pinned_node`, it connects only to that node."""

    def __init__(
        self,
        context: StormContext,
        name: str,
        *,
        v5: bool,
        persistent: bool = True,
        pinned_node: Node | None = None,
    ) -> None:
        super().__init__(
            context.loop, context.report, ConnectOptions(v5), name.encode(), persistent=persistent
        )
        self.node = pinned_node
        self._context = context
        self._pinned_node = pinned_node
        self._connect_started_at = 0.0
        self._moves_at = 0.0
        self._back_at = 0.0

    def advance(self, *, under_load: bool) -> None:
        now = time.monotonic()
        rng = self._context.rng
        if self.is_connecting:
            if now > self._connect_started_at + CONNECT_TIMEOUT_SECONDS:
                self._log("times out connecting")
                self.cancel_connect()
        elif not self.is_connected:
            if now > self._connect_started_at + _RECONNECT_SECONDS and (
                now > self._back_at or not under_load
            ):
                self.move(ignore_current=False)
        elif under_load and self._pinned_node is None and now > self._moves_at:
            if rng.random() < _ABSENCE_CHANCE:
                self._log("disconnects")
                self.disconnect()
                self._back_at = now + rng.uniform(*_ABSENCE_SECONDS)
            else:
                self.move(ignore_current=rng.random() < 0.5)

    def handle(self, connection: Connection, first_byte: int, body: bytes) -> None:
        if connection is not self._ignored_connection:
            self._log(f"receives {self._describe(first_byte, body)}")
        if first_byte >> 4 == codec.CONNACK:
            self._moves_at = time.monotonic() + self._context.rng.uniform(*_STAY_SECONDS)
        super().handle(connection, first_byte, body)

    def handle_close(self, connection: Connection) -> None:
        self._log("loses its connection" if connection is self._connection else "fails to connect")
        super().handle_close(connection)

    def move(self, *, ignore_current: bool) -> None:
        """Connects to another node, unless it is pinned."""
        self.node = self._pinned_node or self._context.other_node(self.node)
        self.port = self.node.port
        self._connect_started_at = time.monotonic()
        try:
            self.connect(ignore_current=ignore_current)
        except UnreachableError:
            self._ignored_connection = None  # It has missed nothing yet.
        else:
            detail = ", ignoring its current connection" if ignore_current else ""
            self._log(f"connects to {self.node.name}{detail}")

    def _describe(self, first_byte: int, body: bytes) -> str:
        if first_byte >> 4 != codec.PUBLISH:
            return f"{_PACKET_NAMES.get(first_byte >> 4, first_byte >> 4)} {body[:3].hex()}"
        message, packet_id = codec.read_publish(self._connect_options.v5, first_byte, body)
        shown = b"" if message.topic.startswith(b"$") else message.payload[:12]
        dup = " dup" if codec.is_dup(first_byte) else ""
        retained = " retained" if message.retain else ""
        return f"PUBLISH {packet_id:04x}{dup}{retained} {message.topic.decode()} {shown!r}"

    def _log(self, text: str) -> None:
        self._context.report.log(f"{self.name} {text}")
