"""A client that keeps itself connected to a cluster, and moves between its nodes."""

import random
import time
from collections.abc import Sequence
from typing import NamedTuple

from . import wire
from .client import Client
from .cluster import Node
from .journal import Journal
from .link import Link, Loop, UnreachableError
from .wire import Dialect

# Longer than a node makes a CONNECT wait, so mostly a frozen node uses it up.
DIAL_SECONDS_MAX = 12
_REDIAL_SECONDS = 0.2
_STAY_SECONDS = (0.1, 4.0)
_ABSENCE_CHANCE = 0.1
_ABSENCE_SECONDS = (0.5, 8.0)
_NAMES = {
    wire.PUBACK: "PUBACK",
    wire.PUBREC: "PUBREC",
    wire.PUBREL: "PUBREL",
    wire.PUBCOMP: "PUBCOMP",
    wire.CONNACK: "CONNACK",
    wire.SUBACK: "SUBACK",
    wire.DISCONNECT_PACKET[0] >> 4: "DISCONNECT",
}


class Stage(NamedTuple):
    """What all the clients of a cluster storm share."""

    loop: Loop
    journal: Journal
    chance: random.Random
    nodes: Sequence[Node]

    def other_node(self, node: Node | None) -> Node:
        return self.chance.choice(
            [other for other in self.nodes if other is not node] or self.nodes
        )


class Roamer(Client):
    """With a `home` it dials only there."""

    def __init__(
        self,
        stage: Stage,
        name: str,
        *,
        v5: bool,
        persistent: bool = True,
        home: Node | None = None,
    ) -> None:
        super().__init__(
            stage.loop, stage.journal, Dialect(v5), name.encode(), persistent=persistent
        )
        self.node = home
        self._stage, self._home = stage, home
        self._dialled_at = self._moves_at = self._back_at = 0.0

    def advance(self, *, restless: bool) -> None:
        now, chance = time.monotonic(), self._stage.chance
        if self.is_dialling:
            if now > self._dialled_at + DIAL_SECONDS_MAX:
                self._note("gives up dialling")
                self.stop_dialling()
        elif not self.is_connected:
            if now > self._dialled_at + _REDIAL_SECONDS and (now > self._back_at or not restless):
                self._move(deafly=False)
        elif restless and self._home is None and now > self._moves_at:
            if chance.random() < _ABSENCE_CHANCE:
                self._note("leaves")
                self.leave()
                self._back_at = now + chance.uniform(*_ABSENCE_SECONDS)
            else:
                self._move(deafly=chance.random() < 0.5)

    def handle(self, link: Link, first: int, body: bytes) -> None:
        if link is not self._deaf_link:
            self._note(f"gets {self._describe(first, body)}")
        if first >> 4 == wire.CONNACK:
            self._moves_at = time.monotonic() + self._stage.chance.uniform(*_STAY_SECONDS)
        super().handle(link, first, body)

    def forget(self, link: Link) -> None:
        self._note("loses its connection" if link is self._link else "loses its dial")
        super().forget(link)

    def _move(self, *, deafly: bool) -> None:
        self.node = self._home or self._stage.other_node(self.node)
        self.port = self.node.port
        self._dialled_at = time.monotonic()
        try:
            self.dial(deafly=deafly)
        except UnreachableError:
            self._deaf_link = None  # It has missed nothing yet.
        else:
            self._note(f"dials {self.node.name}{', deaf to its connection' * deafly}")

    def _describe(self, first: int, body: bytes) -> str:
        if first >> 4 != wire.PUBLISH:
            return f"{_NAMES.get(first >> 4, first >> 4)} {body[:3].hex()}"
        message, packet_id = wire.read_publish(self._dialect.v5, first, body)
        shown = b"" if message.topic.startswith(b"$") else message.payload[:12]
        marks = " dup" * wire.is_dup(first) + " retained" * message.retain
        return f"PUBLISH {packet_id:04x}{marks} {message.topic.decode()} {shown!r}"

    def _note(self, text: str) -> None:
        self._stage.journal.note(f"{self.name} {text}")
