"""Streams of numbered messages, and the check that each subscriber receives them."""

from collections.abc import Sequence

from testkit.mqtt.client import Client
from testkit.mqtt.codec import Message
from testkit.report import Report, Violation

_PADDING = bytes(range(256)) * 8


class Stream:
    """One publisher's messages, on one topic at one QoS: the scope of MQTT's ordering rule."""

    def __init__(self, client: Client, topic: bytes, qos: int, padding_bytes_max: int) -> None:
        self.client = client
        self.topic = topic
        self.qos = qos
        self.sent = 0
        self.acknowledged: list[int] = []
        self._padding_bytes_max = padding_bytes_max
        client.on_acknowledged = lambda message: self.acknowledged.append(_number(message))

    def publish_up_to(self, total: int) -> None:
        while self.sent < total and self.client.has_room:
            self.client.publish(Message(self.topic, self.payload(self.sent), self.qos))
            self.sent += 1

    def payload(self, number: int) -> bytes:
        start = number % 256
        length = number * 7919 % (self._padding_bytes_max + 1)
        return b"%d %b" % (number, _PADDING[start : start + length])


class _StreamProgress:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.received = bytearray()  # 1 at each number received, up to the highest.
        self.verified = 0  # How many of the stream's acknowledged messages have been received.

    def has(self, number: int) -> bool:
        return number < len(self.received) and self.received[number] == 1


class DeliveryCheck:
    """Checks what one subscriber, or one shared subscription as a whole, receives."""

    def __init__(
        self, name: str, streams: Sequence[Stream], report: Report, *, ordered: bool = True
    ) -> None:
        self._name = name
        self._report = report
        self._ordered = ordered
        self._progress = {stream.topic: _StreamProgress(stream) for stream in streams}

    def handle_message(self, message: Message) -> None:
        progress = self._progress.get(message.topic)
        number = _number(message)
        if (
            progress is None
            or not 0 <= number < progress.stream.sent
            or message.payload != progress.stream.payload(number)
            or message.qos != progress.stream.qos
        ):
            example = f"{self._name}: nobody sent {message.payload[:20]!r} at QoS {message.qos}"
            self._report.add_violation(Violation.GARBLED, example)
            return
        received = progress.received
        if progress.has(number):
            if message.qos == 2:
                self._add_violation(Violation.DOUBLED_QOS2, progress, f"{number} arrived again")
            else:
                self._report.figures["repeated_qos1"] += 1
            return
        self._report.figures["deliveries"] += 1
        if number >= len(received):
            received.extend(bytes(number + 1 - len(received)))
        elif self._ordered:
            self._add_violation(
                Violation.OUT_OF_ORDER, progress, f"{number} after {len(received) - 1}"
            )
        received[number] = 1

    def reached(self, stream: Stream) -> int:
        return len(self._progress[stream.topic].received)

    def is_complete(self) -> bool:
        for progress in self._progress.values():
            acknowledged = progress.stream.acknowledged
            while progress.verified < len(acknowledged):
                if not progress.has(acknowledged[progress.verified]):
                    return False
                progress.verified += 1
        return True

    def report_violations(self) -> None:
        for progress in self._progress.values():
            stream = progress.stream
            if lost := [number for number in stream.acknowledged if not progress.has(number)]:
                kind = Violation.LOST_QOS1 if stream.qos == 1 else Violation.LOST_QOS2
                self._add_violation(
                    kind, progress, f"{len(lost)} never arrived, from {lost[0]} on", len(lost)
                )

    def _add_violation(
        self, kind: Violation, progress: _StreamProgress, what: str, count: int = 1
    ) -> None:
        self._report.add_violation(
            kind, f"{self._name}, {progress.stream.topic.decode()}: {what}", count
        )


def publish_more(
    stream: Stream, checks: Sequence[DeliveryCheck], lead_max: int, total_max: int
) -> None:
    """Publishes at most `lead_max` messages ahead of any subscriber, so that no queue overflows."""
    if stream.client.has_room and stream.sent < total_max:
        slowest = min(check.reached(stream) for check in checks)
        stream.publish_up_to(min(slowest + lead_max, total_max))


def is_drained(streams: Sequence[Stream], checks: Sequence[DeliveryCheck]) -> bool:
    return all(stream.client.is_settled for stream in streams) and all(
        check.is_complete() for check in checks
    )


def report_violations(
    streams: Sequence[Stream], checks: Sequence[DeliveryCheck], report: Report
) -> None:
    for stream in streams:
        report.figures["acknowledged"] += len(stream.acknowledged)
        if not stream.client.is_settled:
            report.add_violation(
                Violation.STALLED, f"{stream.client.name} still waits for acknowledgements"
            )
    for check in checks:
        check.report_violations()
    report.require("acknowledged")


def _number(message: Message) -> int:
    digits = message.payload[:20].partition(b" ")[0]
    return int(digits) if digits.isdigit() else -1
