"""Checks batonmq's presence events: connected n, disconnected n, connected m, with m above n."""

import json
from collections.abc import Iterable

from testkit.mqtt.codec import Message
from testkit.report import Report, Violation
from testkit.storm.devices import Device

FILTERS = (b"$SYS/brokers/+/clients/+/connected", b"$SYS/brokers/+/clients/+/disconnected")
_EPOCH_LIMIT = 2**53


class _ObservedPresence:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.epoch = -1
        self.is_online = False
        self.connection_count = 0
        # The kind and the epoch of each event so far. Used only with `across_crashes`.
        self.seen: set[tuple[bytes, int]] = set()


class PresenceCheck:
    """With `across_crashes`, events may be repeated, and a connection's events may be missing."""

    def __init__(self, devices: Iterable[Device], report: Report, *, across_crashes: bool) -> None:
        self.unannounced_ends = 0
        self._observed = {device.client_id: _ObservedPresence(device) for device in devices}
        self._report = report
        self._across_crashes = across_crashes

    def handle_message(self, message: Message) -> None:
        *_, client_id, kind = message.topic.split(b"/")
        observed = self._observed.get(client_id)
        if observed is None:
            return
        epoch = _read_epoch(message.payload, observed.device.name)
        if epoch is None:
            self._report.add_violation(Violation.GARBLED, f"no clientid and epoch in {message!r}")
            return
        connected = kind == b"connected"
        if self._across_crashes:
            if (kind, epoch) in observed.seen:
                self._report.figures["repeated_presence_events"] += 1
                return
            observed.seen.add((kind, epoch))
        self._report.figures["presence_events"] += 1
        if not self._may_follow(observed, connected, epoch):
            previous = "connected" if observed.is_online else "disconnected"
            order = f"{kind.decode()} {epoch} after {previous} {observed.epoch}"
            self._report.add_violation(
                Violation.PRESENCE_OUT_OF_ORDER, f"{observed.device.name}: {order}"
            )
        if observed.is_online and epoch > observed.epoch:
            self.unannounced_ends += 1
        observed.epoch = epoch
        observed.is_online = connected
        if connected:
            observed.connection_count += 1

    def is_settled(self) -> bool:
        return not any(self._mismatch(observed) for observed in self._observed.values())

    def report_violations(self) -> None:
        self._report.require("presence_events")
        for observed in self._observed.values():
            if mismatch := self._mismatch(observed):
                self._report.add_violation(
                    Violation.WRONG_PRESENCE, f"{observed.device.name}: {mismatch}"
                )

    def _may_follow(self, observed: _ObservedPresence, connected: bool, epoch: int) -> bool:
        if not connected and observed.is_online and epoch == observed.epoch:
            return True
        return epoch > observed.epoch and (
            self._across_crashes or (connected and not observed.is_online)
        )

    def _mismatch(self, observed: _ObservedPresence) -> str | None:
        if observed.is_online and not observed.device.connections:
            return f"disconnected, but its last event is connected {observed.epoch}"
        if observed.device.connections and not observed.is_online:
            return "connected, but its events do not say so"
        connacks = observed.device.accepted
        if not self._across_crashes and observed.connection_count < connacks:
            return f"{observed.connection_count} connected events for {connacks} CONNACKs"
        return None


def _read_epoch(payload: bytes, client_id: str) -> int | None:
    try:
        event = json.loads(payload.decode())
        epoch = event["epoch"]
        named = event["clientid"]
    except (ValueError, KeyError, TypeError):
        return None
    return (
        epoch if named == client_id and type(epoch) is int and 0 <= epoch < _EPOCH_LIMIT else None
    )
