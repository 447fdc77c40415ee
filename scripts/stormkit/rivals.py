"""Connections on different nodes that fight over client ids.

As in `devices`, connection N has the retained will `off N` and publishes a retained `on N`. Its
user name is N too, which ties its presence events to those two.
"""

import math
import time
from enum import Enum, auto

from . import wire
from .cluster import Node
from .link import Link, UnreachableError, is_accepted
from .report import Violation
from .roamer import DIAL_SECONDS_MAX, Stage
from .wire import Dialect, Message

STATUS = b"status/"
_IDS = 12
_RESIDENTS_PER_NODE = 2
_PAUSE_SECONDS = (0.0, 0.8)
_UNANSWERED_MAX = 3
_RACE_CHANCE = 0.3
_RESET_CHANCE = 0.2


class Sessions(Enum):
    CLEAN = auto()
    PERSISTENT = auto()
    MIXED = auto()


class Identity:
    """One client id. With a `home` it has no rivals, and stays there until it is closed."""

    def __init__(self, name: str, index: int, home: Node | None = None) -> None:
        self.name, self.home = name, home
        self.topic = STATUS + name.encode()
        self.sessions = list(Sessions)[index % len(Sessions)]
        self.online_qos = index % 2
        self.links: list[Rival] = []
        self.node: Node | None = None  # Of its last CONNACK.
        self.dials_at = 0.0
        self.quits_at = math.inf

    @property
    def holders(self) -> list["Rival"]:
        return [link for link in self.links if link.is_accepted]


class Rival(Link):
    def __init__(self, rivals: "Rivals", identity: Identity, node: Node, serial: int) -> None:
        self.identity, self.node, self.serial = identity, node, serial
        self.is_accepted = False
        self.dialled_at = time.monotonic()
        self._rivals = rivals
        chance = rivals.stage.chance
        self._v5 = chance.random() < 0.5
        persistent = identity.sessions is Sessions.PERSISTENT or (
            identity.sessions is Sessions.MIXED and chance.random() < 0.5
        )
        self._has_session = identity.sessions is Sessions.PERSISTENT and identity.node is not None
        will = Message(identity.topic, b"off %d" % serial, 1, True)
        dialect = Dialect(self._v5, username=str(serial))
        packet = wire.connect(dialect, identity.name.encode(), persistent=persistent, will=will)
        super().__init__(rivals.stage.loop, packet, node.port)
        identity.links.append(self)
        self._note("dials, " + ("persistent" if persistent else "clean"))

    def __str__(self) -> str:
        return f"{self.identity.name} #{self.serial} on {self.node.name}"

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 == wire.CONNACK:
            self._handle_connack(body)
        elif first >> 4 == wire.PUBACK and body[2:3] < bytes([wire.FIRST_FAILURE_CODE]):
            self._note("has its status acknowledged")
            self._rivals.acknowledged.append(self)

    def hung_up(self) -> None:
        self.drop("is closed")

    def drop(self, why: str) -> None:
        self._note(why)
        self.close()
        self.identity.links.remove(self)

    def _handle_connack(self, body: bytes) -> None:
        identity, journal = self.identity, self._rivals.stage.journal
        if not is_accepted(body):
            journal.figures["refused"] += 1
            self._rivals.refused.add(self.serial)
            self.drop(f"is refused with {body[1]:#04x}")
            return
        self._note("is accepted")
        if self._has_session and not body[0] & 1:
            journal.flag(Violation.LOST_SESSION, f"{self}: session present is 0")
        journal.figures["takeovers"] += identity.node is not None and identity.home is None
        self.is_accepted, identity.node = True, self.node
        status = Message(identity.topic, b"on %d" % self.serial, identity.online_qos, True)
        self.send(wire.publish(self._v5, status, 1))

    def _note(self, text: str) -> None:
        self._rivals.stage.journal.note(f"{self} {text}")


class Rivals:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.identities = [Identity(f"d{index}", index) for index in range(_IDS)]
        for index, home in enumerate([*stage.nodes] * _RESIDENTS_PER_NODE):
            self.identities.append(Identity(f"r{index}", index // 2, home))
        self.serial = 0
        self.acknowledged: list[Rival] = []  # Those with a PUBACK for their `on`, in this round.
        self.refused: set[int] = set()

    def begin_round(self, seconds: float) -> None:
        """Half stop on the way, so that what a fault did to their status is not written over."""
        chance = self.stage.chance
        self.acknowledged.clear()
        for identity in self.identities:
            quits = identity.home is None and chance.random() < 0.5
            identity.quits_at = time.monotonic() + chance.uniform(0, seconds) if quits else math.inf

    def residents(self, node: Node) -> list[Rival]:
        homed = (identity for identity in self.identities if identity.home is node)
        return [link for identity in homed for link in identity.holders]

    def advance(self, *, restless: bool) -> None:
        now = time.monotonic()
        for identity in self.identities:
            unanswered = [link for link in identity.links if not link.is_accepted]
            if unanswered and now > unanswered[0].dialled_at + DIAL_SECONDS_MAX:
                unanswered[0].drop("gives up dialling")
            if not identity.dials_at < now < identity.quits_at:
                continue
            identity.dials_at = now + self.stage.chance.uniform(*_PAUSE_SECONDS)
            if identity.home is not None:
                if restless and not identity.links:
                    self._dial(identity, identity.home)
            elif restless and len(unanswered) < _UNANSWERED_MAX:
                self._challenge(identity)

    def _challenge(self, identity: Identity) -> None:
        chance = self.stage.chance
        if identity.links and chance.random() < _RESET_CHANCE:
            chance.choice(identity.links).drop("resets")
            if chance.random() < 0.5:
                return
        node = self.stage.other_node(identity.node)
        self._dial(identity, node)
        if chance.random() < _RACE_CHANCE:
            self._dial(identity, self.stage.other_node(node))

    def _dial(self, identity: Identity, node: Node) -> None:
        self.serial += 1
        try:
            Rival(self, identity, node, self.serial)
        except UnreachableError:
            self.refused.add(self.serial)
