"""Checks the messages that one subscriber receives on the status topics of a fleet."""

import re

from testkit.mqtt.codec import Message
from testkit.report import Report, Violation
from testkit.storm import devices
from testkit.storm.devices import Device, Fleet


class _ObservedStatus:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.last = b""
        self.online = 0
        self.newest_serial = 0


class StatusCheck:
    def __init__(self, fleet: Fleet, report: Report) -> None:
        self._fleet = fleet
        self._report = report
        self._observed = {device.topic: _ObservedStatus(device) for device in fleet.devices}

    def handle_message(self, message: Message) -> None:
        observed = self._observed.get(message.topic)
        word, _, number = message.payload.partition(b" ")
        serial = int(number) if number.isdigit() else 0
        if observed is None or not 0 < serial <= self._fleet.connection_count:
            self._report.add_violation(Violation.GARBLED, f"nobody sent {message!r}")
            return
        if self._is_late(observed, word, serial):
            order = f'"{message.payload.decode()}" after "{observed.last.decode()}"'
            self._report.add_violation(Violation.OUT_OF_ORDER, f"{observed.device.name}: {order}")
        if word == b"off":
            self._handle_will(observed.device, serial)
        observed.last = message.payload
        observed.online = serial if word == b"on" else 0
        observed.newest_serial = max(observed.newest_serial, serial)

    def is_settled(self) -> bool:
        """Returns whether every message that a stopped storm should cause has arrived."""
        observeds = self._observed.values()
        return (
            all(
                _is_idle(observed.device) and _is_correct(observed.device, observed.last)
                for observed in observeds
            )
            and not self._missing_wills()
        )

    def topics_seen(self) -> list[bytes]:
        return [topic for topic, observed in self._observed.items() if observed.last]

    def report_violations(self, retained: dict[bytes, bytes]) -> None:
        for topic, observed in self._observed.items():
            device = observed.device
            if not all(connection.is_answered for connection in device.connections):
                self._report.add_violation(
                    Violation.STALLED, f"{device.name}: a CONNECT got no answer"
                )
            elif len(device.connections) > 1:
                self._report.add_violation(
                    Violation.NOT_EVICTED, f"{device.name} {_describe(device)}"
                )
            else:
                self._compare(Violation.WRONG_LIVE_STATUS, device, observed.last)
                self._compare(Violation.WRONG_RETAINED_STATUS, device, retained.get(topic, b""))
        for serial in self._missing_wills():
            self._report.add_violation(
                Violation.MISSING_WILL, f"connection {serial} ended without its will"
            )
        # Checked last, because a will can reach the observer before the device has its reply.
        for bit, cause in (
            (devices.REFUSED, "it was refused"),
            (devices.DISCONNECT_ARRIVED, "its DISCONNECT had arrived"),
        ):
            for serial in self._find(bit | devices.WILL_SEEN, bit | devices.WILL_SEEN):
                self._report.add_violation(Violation.UNWANTED_WILL, f"connection {serial}: {cause}")

    def _is_late(self, observed: _ObservedStatus, word: bytes, serial: int) -> bool:
        """Returns whether a status arrived after one that it should have preceded.

        Serial numbers alone prove no order: a broker may accept racing CONNECTs in either order.
        """
        state_bits = self._fleet.state_bits
        if word != b"off" and state_bits[serial] & devices.WILL_SEEN:
            return True
        # A connection that was opened after this one's CONNACK is certainly later.
        if 0 < self._fleet.accepted_before[serial] <= observed.newest_serial:
            return True
        # A will must not arrive while another connection is online, unless its `bye` was lost.
        return (
            word == b"off"
            and observed.online not in (0, serial)
            and not state_bits[observed.online] & devices.SENT_DISCONNECT
        )

    def _handle_will(self, device: Device, serial: int) -> None:
        state_bits = self._fleet.state_bits[serial]
        if state_bits & devices.WILL_SEEN:
            self._report.add_violation(
                Violation.UNWANTED_WILL, f"connection {serial}: a second will"
            )
        self._fleet.state_bits[serial] |= devices.WILL_SEEN
        self._report.figures["wills"] += 1
        if not state_bits & devices.REFUSED:
            self._fleet.record_admission(device, serial)

    def _missing_wills(self) -> list[int]:
        alive = {
            connection.serial for device in self._fleet.devices for connection in device.connections
        }
        mask = devices.ACCEPTED | devices.SENT_DISCONNECT | devices.WILL_SEEN
        return [serial for serial in self._find(mask, devices.ACCEPTED) if serial not in alive]

    def _find(self, mask: int, value: int) -> list[int]:
        """Returns the serials whose bits under `mask` equal `value`, by a fast byte search."""
        hits = self._fleet.state_bits.translate(bytes(bits & mask == value for bits in range(256)))
        return [match.start() for match in re.finditer(b"\x01", hits)]

    def _compare(self, kind: Violation, device: Device, status: bytes) -> None:
        if not _is_correct(device, status):
            shown = status.decode(errors="replace")
            self._report.add_violation(
                kind, f'{device.name} shows "{shown}" but {_describe(device)}'
            )


def _is_idle(device: Device) -> bool:
    return len(device.connections) <= 1 and all(
        connection.is_answered for connection in device.connections
    )


def _is_correct(device: Device, status: bytes) -> bool:
    if not device.connections:
        return not status.startswith(b"on")
    return any(status == b"on %d" % connection.serial for connection in device.connections)


def _describe(device: Device) -> str:
    serials = sorted(connection.serial for connection in device.connections)
    return f"is connected as {' and '.join(map(str, serials))}" if serials else "is not connected"
