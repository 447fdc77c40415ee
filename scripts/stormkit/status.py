"""Checks the status topics of a fleet, as one live subscriber sees them."""

import re

from . import devices
from .devices import Device, Fleet
from .report import Report, Violation
from .wire import Message


class _View:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.last = b""
        self.online = 0
        self.newest_serial = 0


class StatusCheck:
    def __init__(self, fleet: Fleet, report: Report) -> None:
        self._fleet, self._report = fleet, report
        self._views = {device.topic: _View(device) for device in fleet.devices}

    def see(self, message: Message) -> None:
        view = self._views.get(message.topic)
        word, _, number = message.payload.partition(b" ")
        serial = int(number) if number.isdigit() else 0
        if view is None or not 0 < serial <= self._fleet.connections:
            self._report.flag(Violation.GARBLED, f"nobody sent {message!r}")
            return
        if self._is_late(view, word, serial):
            self._report.flag(
                Violation.OUT_OF_ORDER,
                f'{view.device.name}: "{message.payload.decode()}" after "{view.last.decode()}"',
            )
        if word == b"off":
            self._see_will(view.device, serial)
        view.last = message.payload
        view.online = serial if word == b"on" else 0
        view.newest_serial = max(view.newest_serial, serial)

    def is_settled(self) -> bool:
        """Whether a stopped storm has left nothing to wait for."""
        views = self._views.values()
        return (
            all(_is_at_rest(view.device) and _is_true(view.device, view.last) for view in views)
            and not self._missing_wills()
        )

    def shown_topics(self) -> list[bytes]:
        return [topic for topic, view in self._views.items() if view.last]

    def conclude(self, retained: dict[bytes, bytes]) -> None:
        for topic, view in self._views.items():
            device = view.device
            if not all(link.is_answered for link in device.links):
                self._report.flag(Violation.STALLED, f"{device.name}: a CONNECT got no answer")
            elif len(device.links) > 1:
                self._report.flag(Violation.NOT_EVICTED, f"{device.name} {_describe(device)}")
            else:
                self._compare(Violation.WRONG_LIVE_STATUS, device, view.last)
                self._compare(Violation.WRONG_RETAINED_STATUS, device, retained.get(topic, b""))
        for serial in self._missing_wills():
            self._report.flag(Violation.MISSING_WILL, f"connection {serial} ended without its will")
        # Judged last, because a will can reach the observer before the device learns its fate.
        for fact, cause in (
            (devices.REFUSED, "it was refused"),
            (devices.DISCONNECT_ARRIVED, "its DISCONNECT had arrived"),
        ):
            for serial in self._find(fact | devices.WILL_SEEN, fact | devices.WILL_SEEN):
                self._report.flag(Violation.UNWANTED_WILL, f"connection {serial}: {cause}")

    def _is_late(self, view: _View, word: bytes, serial: int) -> bool:
        """Serials alone prove no order: a broker may admit racing CONNECTs either way round."""
        facts = self._fleet.facts
        if word != b"off" and facts[serial] & devices.WILL_SEEN:
            return True
        # A connection dialled after this one's CONNACK is its successor for certain.
        if 0 < self._fleet.accepted_before[serial] <= view.newest_serial:
            return True
        # A will in the middle of another connection's life. Its `bye` may have been cut off.
        return (
            word == b"off"
            and view.online not in (0, serial)
            and not facts[view.online] & devices.SENT_DISCONNECT
        )

    def _see_will(self, device: Device, serial: int) -> None:
        facts = self._fleet.facts[serial]
        if facts & devices.WILL_SEEN:
            self._report.flag(Violation.UNWANTED_WILL, f"connection {serial}: a second will")
        self._fleet.facts[serial] |= devices.WILL_SEEN
        self._report.figures["wills"] += 1
        if not facts & devices.REFUSED:
            self._fleet.admit(device, serial)

    def _missing_wills(self) -> list[int]:
        alive = {link.serial for device in self._fleet.devices for link in device.links}
        mask = devices.ACCEPTED | devices.SENT_DISCONNECT | devices.WILL_SEEN
        return [serial for serial in self._find(mask, devices.ACCEPTED) if serial not in alive]

    def _find(self, mask: int, value: int) -> list[int]:
        """The serials whose facts under `mask` equal `value`, at the speed of a byte search."""
        hits = self._fleet.facts.translate(bytes(facts & mask == value for facts in range(256)))
        return [match.start() for match in re.finditer(b"\x01", hits)]

    def _compare(self, kind: Violation, device: Device, status: bytes) -> None:
        if not _is_true(device, status):
            shown = status.decode(errors="replace")
            self._report.flag(kind, f'{device.name} shows "{shown}" but {_describe(device)}')


def _is_at_rest(device: Device) -> bool:
    return len(device.links) <= 1 and all(link.is_answered for link in device.links)


def _is_true(device: Device, status: bytes) -> bool:
    if not device.links:
        return not status.startswith(b"on")
    return any(status == b"on %d" % link.serial for link in device.links)


def _describe(device: Device) -> str:
    serials = sorted(link.serial for link in device.links)
    return f"is connected as {' and '.join(map(str, serials))}" if serials else "is not connected"
