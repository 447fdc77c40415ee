"""Checks what subscribers on every node see of each client id.

For each connection that is `connected`, its `on` if that got through, its will and `disconnected`,
with nothing of another connection between them, and with epochs that only grow.
"""

import json
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from . import presence
from .cluster import Node
from .journal import clock
from .report import Violation
from .rivals import STATUS, Rivals
from .roamer import Roamer
from .wire import Message

_TRAIL = 7
Key = tuple[str, int]  # What was seen, and of which connection.


class Sight(NamedTuple):
    name: str
    kind: str  # connected, on, off or disconnected
    serial: int
    epoch: int = 0
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind} #{self.serial}" + (f" ({self.epoch} {self.detail})" * bool(self.epoch))


class Record:
    """What the observers have seen between them."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.has_faults = False
        self.due: dict[Key, str] = {}  # What any has seen at QoS 1 in this round, with its id.
        self.will_times: dict[int, float] = {}
        self.newest: dict[str, Sight] = {}  # The `connected` with the highest epoch, for each id.


class _View:
    def __init__(self) -> None:
        self.serial = 0  # Of the connection that is open, or 0.
        self.epoch = 0
        self.has_will = False
        self.trail: deque[str] = deque(maxlen=_TRAIL)


class Observer:
    """A persistent one must see everything. A clean one starts anew with each connection."""

    def __init__(
        self,
        rivals: Rivals,
        record: Record,
        name: str,
        *,
        v5: bool,
        persistent: bool,
        home: Node | None = None,
    ) -> None:
        self.client = Roamer(rivals.stage, name, v5=v5, persistent=persistent, home=home)
        self.client.listen([STATUS + b"+", *presence.FILTERS], 1, self._see)
        self._rivals, self._record, self._journal = rivals, record, rivals.stage.journal
        self._persistent = persistent
        self._names = {identity.name for identity in rivals.identities}
        self._views: dict[str, _View] = {}
        self._seen_on: dict[Key, int] = {}  # On which of its own connections it last saw each.
        self._subscribed_on = 0
        self._serial_at_suback = 0

    def advance(self) -> None:
        if self.client.is_ready and self._is_new():
            self._subscribed_on = self.client.connections
            self._serial_at_suback = self._rivals.serial
            self._views.clear()
            self._seen_on.clear()

    def complaints(self) -> Iterator[tuple[Violation, str]]:
        """What is wrong if the storm is at rest."""
        name = self.client.name
        for identity in self._rivals.identities:
            view = self._views.get(identity.name)
            if view is None and not self._persistent:
                continue
            view = view or _View()
            if [link.serial for link in identity.holders] != [view.serial] * bool(view.serial):
                truth = " and ".join(map(str, identity.holders)) or f"{identity.name} is gone"
                yield Violation.WRONG_PRESENCE, f"{truth}, but {name} last saw{_lines(view)}"
        if self._persistent:
            owed = {("on", link.serial): link.identity.name for link in self._rivals.acknowledged}
            for (kind, serial), owner in (owed | self._record.due).items():
                if (kind, serial) not in self._seen_on:
                    yield Violation.LOST_QOS1, f"{name} never saw {kind} #{serial} of {owner}"

    def _is_new(self) -> bool:
        return not self._persistent and self._subscribed_on != self.client.connections

    def _see(self, message: Message) -> None:
        try:
            sight = _read(message)
        except (ValueError, KeyError, TypeError):
            self._journal.flag(Violation.GARBLED, f"nobody sent {message!r}")
            return
        if sight is None or sight.name not in self._names or message.retain:
            return
        self._journal.note(f"{self.client.name} sees {sight.name} {sight}")
        self._share(sight, message.qos)
        if self._is_new() or (sight.name not in self._views and not self._starts_view(sight)):
            return
        view = self._views.setdefault(sight.name, _View())
        key, connection = (sight.kind, sight.serial), self.client.connections
        seen_on, self._seen_on[key] = self._seen_on.get(key), connection
        view.trail.append(f"{clock()} {sight}{' again' * (seen_on is not None)}")
        if seen_on is not None:
            self._journal.figures["repeated_events"] += 1
            if seen_on == connection:
                self._judge_repeat(view, sight)
        elif self._may_predate(sight):
            self._judge_repeat(view, sight)
        else:
            self._journal.figures["events"] += 1
            self._judge(view, sight)

    def _share(self, sight: Sight, qos: int) -> None:
        record = self._record
        if qos:
            record.due[sight.kind, sight.serial] = sight.name
        if sight.kind == "off" and sight.serial not in record.will_times:
            record.will_times[sight.serial] = time.monotonic()
            self._journal.figures["wills"] += 1
        if sight.kind == "connected" and sight.epoch >= record.newest.get(sight.name, sight).epoch:
            record.newest[sight.name] = sight

    def _starts_view(self, sight: Sight) -> bool:
        """SUBACK promises all of a connection that was dialled after it, and nothing of others."""
        return self._persistent or (
            sight.kind == "connected" and sight.serial > self._serial_at_suback
        )

    def _may_predate(self, sight: Sight) -> bool:
        """Whether recovery may be repeating what first went out before this one subscribed."""
        return (
            self._record.has_faults
            and sight.serial <= self._serial_at_suback
            and (
                sight.epoch < self._views[sight.name].epoch
                if sight.epoch
                else ("connected", sight.serial) not in self._seen_on
            )
        )

    def _judge_repeat(self, view: _View, sight: Sight) -> None:
        """Of a repeat that the observer's own reconnect does not explain."""
        is_late = view.serial not in (0, sight.serial)
        self._journal.figures["late_repeats"] += is_late
        if not self._record.has_faults:
            self._flag(Violation.OUT_OF_ORDER, view, sight, "a repeat with no fault to cause it")
        elif is_late and self._record.strict:
            self._flag(Violation.OUT_OF_ORDER, view, sight, "a repeat behind its successor")

    def _judge(self, view: _View, sight: Sight) -> None:
        if sight.kind == "connected":
            if view.serial or sight.epoch <= view.epoch:
                why = f"#{view.serial} has not ended" if view.serial else "the epoch did not grow"
                self._flag(Violation.PRESENCE_OUT_OF_ORDER, view, sight, why)
            view.serial, view.epoch, view.has_will = sight.serial, sight.epoch, False
        elif sight.kind == "disconnected":
            if (sight.serial, sight.epoch) != (view.serial, view.epoch):
                self._flag(Violation.PRESENCE_OUT_OF_ORDER, view, sight, "it is not the open one")
                return
            if not view.has_will:
                self._flag(Violation.MISSING_WILL, view, sight, "no will came before it")
            view.serial = 0
        elif sight.serial != view.serial:
            self._flag(Violation.OUT_OF_ORDER, view, sight, "it is not the open one")
        elif view.has_will:
            self._flag(Violation.OUT_OF_ORDER, view, sight, "it follows its own will")
        elif sight.kind == "off":
            view.has_will = True
            if sight.serial in self._rivals.refused:
                self._flag(Violation.UNWANTED_WILL, view, sight, "its CONNECT was refused")

    def _flag(self, kind: Violation, view: _View, sight: Sight, why: str) -> None:
        example = f"{self.client.name} saw {sight.name} {sight}, but {why}{_lines(view)}"
        self._journal.flag(kind, example)


def _read(message: Message) -> Sight | None:
    """None for the events of clients that are no rivals."""
    if message.topic.startswith(STATUS):
        kind, serial = message.payload.decode().split()
        return Sight(message.topic.removeprefix(STATUS).decode(), kind, int(serial))
    _, _, node, _, _, kind = message.topic.decode().split("/")
    event = json.loads(message.payload)
    if event["username"] is None:
        return None
    detail = f"{node} {event.get('reason', '')}".strip()
    return Sight(event["clientid"], kind, int(event["username"]), int(event["epoch"]), detail)


def _lines(view: _View) -> str:
    return "".join(f"\n        {line}" for line in view.trail) or " nothing"
