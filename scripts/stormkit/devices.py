"""Devices that fight over client ids.

Every connection has a serial number N. It leaves the retained QoS 1 will `off N` on its id's status
topic and, once accepted, publishes the retained QoS 0 message `on N` there. One that ends with
DISCONNECT says `bye N` first.
"""

import random
import time
from array import array
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from . import wire
from .link import Link, Loop, is_accepted
from .wire import Dialect, Message

# What is known of a connection, as bits in `Fleet.facts`.
ACCEPTED = 1
REFUSED = 2
SENT_DISCONNECT = 4
DISCONNECT_ARRIVED = 8
ADMITTED = 16  # By a CONNACK or by its will.
WILL_SEEN = 32
UNOPPOSED = 64  # Its predecessor was known to be gone, so it took nothing over.

_HALF_OPEN_PER_ID_MAX = 4
_GHOSTS_PER_FIN = 32
_CLOSE_WAIT_SECONDS = 1.0


class Style(Enum):
    """How one connection of an id gives way to the next."""

    RIVALS = auto()
    RESET = auto()
    HALF_OPEN = auto()
    GRACEFUL = auto()
    VANISH = auto()
    MASS = auto()


class Device:
    """One client id."""

    def __init__(self, index: int, client_id: bytes, topic: bytes) -> None:
        self.index, self.client_id, self.topic = index, client_id, topic
        self.name = client_id.decode()
        self.links: set[DeviceLink] = set()
        self.half_open: deque[DeviceLink] = deque()
        self.accepted = 0
        self.admitted = 0


class DeviceLink(Link):
    _vanishes = False

    def __init__(self, fleet: "Fleet", device: Device, serial: int) -> None:
        will = Message(device.topic, b"off %d" % serial, 1, True)
        super().__init__(fleet.loop, wire.connect(fleet.dialect, device.client_id, will=will))
        self.fleet, self.device, self.serial = fleet, device, serial
        self.is_answered = False
        self.is_ghost = False  # Its owner has gone, and reacts to nothing.
        self.redials = True
        device.links.add(self)

    def handle(self, first: int, body: bytes) -> None:
        if first >> 4 == wire.CONNACK and not self.is_ghost:
            self.is_answered = True
            self.fleet.handle_connack(self, is_accepted(body))

    def hung_up(self) -> None:
        self.device.links.discard(self)
        self.fleet.handle_hang_up(self)

    def flush(self) -> None:
        super().flush()
        if self._vanishes and self.is_flushed:
            self._vanishes = False
            if self.serial % _GHOSTS_PER_FIN:
                self.drop()
            else:
                self.finish()

    def vanish(self) -> None:
        """Goes as soon as the CONNECT is written, by a reset or now and then by a FIN."""
        self.is_ghost = self._vanishes = True
        self.flush()

    def drop(self) -> None:
        self.close()
        self.device.links.discard(self)

    def say(self, word: bytes) -> None:
        status = Message(self.device.topic, b"%b %d" % (word, self.serial), 0, True)
        self.send(wire.publish(self.fleet.dialect.v5, status))


class Fleet:
    def __init__(
        self, loop: Loop, dialect: Dialect, prefix: bytes, style: Style, ids: int, rivals: int
    ) -> None:
        self.loop, self.dialect = loop, dialect
        self.topic_filter = prefix + b"/status/+"
        self.devices = [
            Device(index, b"%bd%d" % (prefix, index), b"%b/status/%d" % (prefix, index))
            for index in range(ids)
        ]
        self.takeovers = 0
        self.refusals = 0
        # Both are indexed by serial, and compact because a long storm has millions. Serial 0 is
        # unused. `accepted_before[n]` is the first serial dialled after n's CONNACK came, or 0.
        self.facts = bytearray(1)
        self.accepted_before = array("Q", [0])
        self._style = style
        self._seats = rivals if style in (Style.RIVALS, Style.VANISH) else 1
        self._is_running = False
        self._waiting: deque[Device] = deque()
        self._leaving: deque[tuple[float, DeviceLink]] = deque()
        self._unanswered = 0
        self._random = random.Random()

    @property
    def connections(self) -> int:
        return len(self.facts) - 1

    def start(self) -> None:
        self._is_running = True
        self._unanswered = 0
        self._waiting = deque(self.devices * self._seats)

    def advance(self, may_dial: Callable[[], bool]) -> None:
        """Dials for the devices that wait to, as long as `may_dial` allows."""
        if self._style is Style.MASS and not self._waiting and not self._unanswered:
            self._waiting.extend(self.devices)
        while self._waiting and may_dial():
            device = self._waiting.popleft()
            if self._style is Style.VANISH and self._random.getrandbits(1):
                self._open(device).vanish()
            self._dial(device)
        # Closing after DISCONNECT is only a SHOULD for the broker, so give a slow one a FIN.
        overdue = time.monotonic() - _CLOSE_WAIT_SECONDS
        while self._leaving and self._leaving[0][0] < overdue:
            self._leaving.popleft()[1].finish()

    def stop(self) -> None:
        self._is_running = False
        self._waiting.clear()
        while self._leaving:
            _, link = self._leaving.pop()
            if link.is_open:
                link.finish()
        for device in self.devices:
            while device.half_open:  # Listen again, to learn whether the broker closed them.
                link = device.half_open.pop()
                link.watch()
                device.links.add(link)
        if self._style is Style.VANISH:
            for device in self.devices[::2]:  # These must end offline.
                self._open(device).vanish()

    def dismiss(self) -> None:
        """Ends the remaining connections without their wills."""
        self._is_running = False
        for device in self.devices:
            for link in device.links:
                link.is_ghost = True
                link.send(wire.DISCONNECT_PACKET)
                link.flush()
                link.finish()
        self.loop.wait(lambda: not any(device.links for device in self.devices))

    def admit(self, device: Device, serial: int) -> None:
        """Notes proof that the broker let a connection in."""
        facts = self.facts[serial]
        if not facts & ADMITTED:
            self.facts[serial] |= ADMITTED
            self.takeovers += device.admitted > 0 and not facts & UNOPPOSED
            device.admitted += 1

    def handle_connack(self, link: DeviceLink, accepted: bool) -> None:
        self._unanswered -= 1
        if not accepted:
            self.refusals += 1
            self.facts[link.serial] |= REFUSED
            link.drop()
            self._queue(link.device)
            return
        self.facts[link.serial] |= ACCEPTED
        self.accepted_before[link.serial] = len(self.facts)
        link.device.accepted += 1
        self.admit(link.device, link.serial)
        link.say(b"on")
        link.flush()
        if self._is_running:
            self._give_way(link)

    def handle_hang_up(self, link: DeviceLink) -> None:
        if link.is_ghost:
            return
        self._unanswered -= not link.is_answered
        if link.redials:
            if self.facts[link.serial] & SENT_DISCONNECT:
                self.facts[link.serial] |= DISCONNECT_ARRIVED
            self._queue(link.device)

    def _give_way(self, link: DeviceLink) -> None:
        device = link.device
        match self._style:
            case Style.RIVALS | Style.VANISH:
                pass  # It stays until a rival evicts it.
            case Style.MASS:
                link.redials = False
            case Style.RESET | Style.HALF_OPEN:
                link.redials = False
                self._queue(device)
            case Style.GRACEFUL:
                link.say(b"bye")
                link.send(wire.DISCONNECT_PACKET)
                link.flush()
                self.facts[link.serial] |= SENT_DISCONNECT
                self._leaving.append((time.monotonic(), link))
                # Only a close that comes before any successor exists proves that the DISCONNECT
                # was read. Even ids race it instead, and their wills may fire.
                if _races_disconnect(device):
                    link.redials = False
                    self._queue(device)

    def _queue(self, device: Device) -> None:
        if self._is_running:
            self._waiting.append(device)

    def _dial(self, device: Device) -> None:
        resets = list(device.links) if self._style is Style.RESET else []
        if resets and self._random.getrandbits(1):
            resets.pop().drop()
        if self._style is Style.HALF_OPEN:
            self._abandon(device)
        link = self._open(device)
        self._unanswered += 1
        if self._style is Style.GRACEFUL and not _races_disconnect(device):
            self.facts[link.serial] |= UNOPPOSED
        for old in resets:
            old.drop()

    def _abandon(self, device: Device) -> None:
        """Stops reading the id's connection, so that not even the broker's FIN is answered."""
        for link in device.links:
            link.ignore()
            device.half_open.append(link)
        device.links.clear()
        while len(device.half_open) > _HALF_OPEN_PER_ID_MAX:
            device.half_open.popleft().close()

    def _open(self, device: Device) -> DeviceLink:
        self.facts.append(0)
        self.accepted_before.append(0)
        return DeviceLink(self, device, self.connections)


def _races_disconnect(device: Device) -> bool:
    return device.index % 2 == 0
