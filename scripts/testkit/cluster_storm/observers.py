"""Checks what subscribers on every node receive about each client id.

For each connection they must receive `connected`, its `on` if that was published, its will, and
`disconnected`. No event of another connection may come between these, and epochs only grow.
"""

import json
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from testkit.cluster_storm.devices import STATUS, ClusterFleet
from testkit.cluster_storm.logged_report import timestamp
from testkit.cluster_storm.roaming_client import RoamingClient
from testkit.mqtt.codec import Message
from testkit.report import Violation
from testkit.servers.cluster import Node
from testkit.storm import presence

_RECENT_EVENTS = 7
_EventKey = tuple[str, int]  # The kind of an event, and its connection's serial.


class DeviceEvent(NamedTuple):
    name: str
    kind: str  # connected, on, off or disconnected
    serial: int
    epoch: int = 0
    detail: str = ""

    def __str__(self) -> str:
        detail = f" ({self.epoch} {self.detail})" if self.epoch else ""
        return f"{self.kind} #{self.serial}{detail}"


class Observations:
    """What all the observers together have received."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.has_faults = False
        # The events that any observer has received at QoS 1 in this round, with their client ids.
        self.due: dict[_EventKey, str] = {}
        self.will_times: dict[int, float] = {}
        # For each client id, the `connected` event with the highest epoch.
        self.newest: dict[str, DeviceEvent] = {}


class _ObservedDevice:
    def __init__(self) -> None:
        self.serial = 0  # The open connection's serial, or 0 if there is none.
        self.epoch = 0
        self.has_will = False
        self.recent_events: deque[str] = deque(maxlen=_RECENT_EVENTS)


class ClusterObserver:
    """A persistent observer must receive every event. A clean one resets with each connection."""

    def __init__(
        self,
        fleet: ClusterFleet,
        observations: Observations,
        name: str,
        *,
        v5: bool,
        persistent: bool,
        pinned_node: Node | None = None,
    ) -> None:
        self.client = RoamingClient(
            fleet.context, name, v5=v5, persistent=persistent, pinned_node=pinned_node
        )
        self.client.set_subscriptions([STATUS + b"+", *presence.FILTERS], 1, self._handle_message)
        self._fleet = fleet
        self._observations = observations
        self._report = fleet.context.report
        self._persistent = persistent
        self._names = {device.name for device in fleet.devices}
        self._observed: dict[str, _ObservedDevice] = {}
        # For each event, the number of the observer's own connection that last received it.
        self._seen_on: dict[_EventKey, int] = {}
        self._subscribed_on = 0
        self._serial_at_suback = 0

    def advance(self) -> None:
        if self.client.is_ready and self._is_new():
            self._subscribed_on = self.client.connection_count
            self._serial_at_suback = self._fleet.serial
            self._observed.clear()
            self._seen_on.clear()

    def violations(self) -> Iterator[tuple[Violation, str]]:
        """Yields what is wrong, assuming that the storm is idle."""
        name = self.client.name
        for device in self._fleet.devices:
            observed = self._observed.get(device.name)
            if observed is None and not self._persistent:
                continue
            observed = observed or _ObservedDevice()
            expected = [observed.serial] if observed.serial else []
            if [connection.serial for connection in device.accepted_connections] != expected:
                actual = (
                    " and ".join(map(str, device.accepted_connections))
                    or f"{device.name} is disconnected"
                )
                yield (
                    Violation.WRONG_PRESENCE,
                    f"{actual}, but {name} last saw{_format_recent(observed)}",
                )
        if self._persistent:
            acknowledged = {
                ("on", connection.serial): connection.device.name
                for connection in self._fleet.acknowledged
            }
            for (kind, serial), owner in (acknowledged | self._observations.due).items():
                if (kind, serial) not in self._seen_on:
                    yield Violation.LOST_QOS1, f"{name} never saw {kind} #{serial} of {owner}"

    def _is_new(self) -> bool:
        """Returns whether a clean observer has reconnected since its state was last reset."""
        return not self._persistent and self._subscribed_on != self.client.connection_count

    def _handle_message(self, message: Message) -> None:
        try:
            event = _parse_event(message)
        except (ValueError, KeyError, TypeError):
            self._report.add_violation(Violation.GARBLED, f"nobody sent {message!r}")
            return
        if event is None or event.name not in self._names or message.retain:
            return
        self._report.log(f"{self.client.name} sees {event.name} {event}")
        self._record_shared(event, message.qos)
        if self._is_new() or (
            event.name not in self._observed and not self._starts_observation(event)
        ):
            return
        observed = self._observed.setdefault(event.name, _ObservedDevice())
        key = (event.kind, event.serial)
        connection = self.client.connection_count
        seen_on = self._seen_on.get(key)
        self._seen_on[key] = connection
        again = "" if seen_on is None else " again"
        observed.recent_events.append(f"{timestamp()} {event}{again}")
        if seen_on is not None:
            self._report.figures["repeated_events"] += 1
            if seen_on == connection:
                self._check_repeat(observed, event)
        elif self._may_predate(event):
            self._check_repeat(observed, event)
        else:
            self._report.figures["events"] += 1
            self._check(observed, event)

    def _record_shared(self, event: DeviceEvent, qos: int) -> None:
        observations = self._observations
        if qos:
            observations.due[event.kind, event.serial] = event.name
        if event.kind == "off" and event.serial not in observations.will_times:
            observations.will_times[event.serial] = time.monotonic()
            self._report.figures["wills"] += 1
        if (
            event.kind == "connected"
            and event.epoch >= observations.newest.get(event.name, event).epoch
        ):
            observations.newest[event.name] = event

    def _starts_observation(self, event: DeviceEvent) -> bool:
        """Returns whether the checks of a client id can begin with this event.

        SUBACK guarantees the events of connections that were opened after it, and no others.
        """
        return self._persistent or (
            event.kind == "connected" and event.serial > self._serial_at_suback
        )

    def _may_predate(self, event: DeviceEvent) -> bool:
        """Returns whether recovery may be repeating an event from before this subscription."""
        return (
            self._observations.has_faults
            and event.serial <= self._serial_at_suback
            and (
                event.epoch < self._observed[event.name].epoch
                if event.epoch
                else ("connected", event.serial) not in self._seen_on
            )
        )

    def _check_repeat(self, observed: _ObservedDevice, event: DeviceEvent) -> None:
        """Checks a repeated event that the observer's own reconnect does not explain."""
        is_late = observed.serial not in (0, event.serial)
        self._report.figures["late_repeats"] += int(is_late)
        if not self._observations.has_faults:
            self._add_violation(
                Violation.OUT_OF_ORDER, observed, event, "it is a repeat, and there was no fault"
            )
        elif is_late and self._observations.strict:
            self._add_violation(
                Violation.OUT_OF_ORDER, observed, event, "it is a repeat after a later connection"
            )

    def _check(self, observed: _ObservedDevice, event: DeviceEvent) -> None:
        if event.kind == "connected":
            if observed.serial or event.epoch <= observed.epoch:
                why = (
                    f"#{observed.serial} has not ended"
                    if observed.serial
                    else "the epoch did not grow"
                )
                self._add_violation(Violation.PRESENCE_OUT_OF_ORDER, observed, event, why)
            observed.serial = event.serial
            observed.epoch = event.epoch
            observed.has_will = False
        elif event.kind == "disconnected":
            if (event.serial, event.epoch) != (observed.serial, observed.epoch):
                self._add_violation(
                    Violation.PRESENCE_OUT_OF_ORDER,
                    observed,
                    event,
                    "that is not the open connection",
                )
                return
            if not observed.has_will:
                self._add_violation(
                    Violation.MISSING_WILL, observed, event, "no will came before it"
                )
            observed.serial = 0
        elif event.serial != observed.serial:
            self._add_violation(
                Violation.OUT_OF_ORDER, observed, event, "that is not the open connection"
            )
        elif observed.has_will:
            self._add_violation(Violation.OUT_OF_ORDER, observed, event, "it follows its own will")
        elif event.kind == "off":
            observed.has_will = True
            if event.serial in self._fleet.refused:
                self._add_violation(
                    Violation.UNWANTED_WILL, observed, event, "its CONNECT was refused"
                )

    def _add_violation(
        self, kind: Violation, observed: _ObservedDevice, event: DeviceEvent, why: str
    ) -> None:
        example = (
            f"{self.client.name} saw {event.name} {event}, but {why}{_format_recent(observed)}"
        )
        self._report.add_violation(kind, example)


def _parse_event(message: Message) -> DeviceEvent | None:
    """Parses a status or a presence event. Returns None for a client that is not a device."""
    if message.topic.startswith(STATUS):
        kind, serial = message.payload.decode().split()
        return DeviceEvent(message.topic.removeprefix(STATUS).decode(), kind, int(serial))
    _, _, node, _, _, kind = message.topic.decode().split("/")
    event = json.loads(message.payload)
    if event["username"] is None:
        return None
    detail = f"{node} {event.get('reason', '')}".strip()
    return DeviceEvent(event["clientid"], kind, int(event["username"]), int(event["epoch"]), detail)


def _format_recent(observed: _ObservedDevice) -> str:
    return "".join(f"\n        {line}" for line in observed.recent_events) or " nothing"
