"""Checks batonmq's presence events: connected n, disconnected n, connected m, with m above n."""

import json
from collections.abc import Iterable

from .devices import Device
from .report import Report, Violation
from .wire import Message

FILTERS = (b"$SYS/brokers/+/clients/+/connected", b"$SYS/brokers/+/clients/+/disconnected")
_EPOCH_LIMIT = 2**53


class _View:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.epoch = -1
        self.is_online = False
        self.connections = 0
        # Epochs already seen in a `disconnected` and in a `connected` event; kept only for crashes.
        self.seen: tuple[set[int], set[int]] = (set(), set())


class PresenceCheck:
    """With `across_crashes`, events may be repeated, and a connection may be left unannounced."""

    def __init__(self, devices: Iterable[Device], report: Report, *, across_crashes: bool) -> None:
        self.unannounced_ends = 0
        self._views = {device.client_id: _View(device) for device in devices}
        self._report, self._across_crashes = report, across_crashes

    def see(self, message: Message) -> None:
        *_, client_id, kind = message.topic.split(b"/")
        view = self._views.get(client_id)
        if view is None:
            return
        epoch = _read_epoch(message.payload, view.device.name)
        if epoch is None:
            self._report.flag(Violation.GARBLED, f"no clientid and epoch in {message!r}")
            return
        connected = kind == b"connected"
        if self._across_crashes:
            if epoch in view.seen[connected]:
                self._report.figures["repeated_presence_events"] += 1
                return
            view.seen[connected].add(epoch)
        self._report.figures["presence_events"] += 1
        if not self._may_follow(view, connected, epoch):
            previous = "connected" if view.is_online else "disconnected"
            self._report.flag(
                Violation.PRESENCE_OUT_OF_ORDER,
                f"{view.device.name}: {kind.decode()} {epoch} after {previous} {view.epoch}",
            )
        self.unannounced_ends += view.is_online and epoch > view.epoch
        view.epoch, view.is_online = epoch, connected
        view.connections += connected

    def is_settled(self) -> bool:
        return not any(self._fault(view) for view in self._views.values())

    def conclude(self) -> None:
        self._report.require("presence_events")
        for view in self._views.values():
            if fault := self._fault(view):
                self._report.flag(Violation.WRONG_PRESENCE, f"{view.device.name}: {fault}")

    def _may_follow(self, view: _View, connected: bool, epoch: int) -> bool:
        if not connected and view.is_online and epoch == view.epoch:
            return True
        return epoch > view.epoch and (self._across_crashes or (connected and not view.is_online))

    def _fault(self, view: _View) -> str | None:
        if view.is_online and not view.device.links:
            return f"gone, but its last event is connected {view.epoch}"
        if view.device.links and not view.is_online:
            return "connected, but its events do not say so"
        if not self._across_crashes and view.connections < view.device.accepted:
            return f"{view.connections} connected events for {view.device.accepted} CONNACKs"
        return None


def _read_epoch(payload: bytes, client_id: str) -> int | None:
    try:
        event = json.loads(payload.decode())
        epoch, named = event["epoch"], event["clientid"]
    except (ValueError, KeyError, TypeError):
        return None
    return (
        epoch if named == client_id and type(epoch) is int and 0 <= epoch < _EPOCH_LIMIT else None
    )
