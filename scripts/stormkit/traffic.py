"""Streams of numbered messages, and ledgers of who received them."""

from collections.abc import Sequence

from .client import Client
from .report import Report, Violation
from .wire import Message

_PADDING = bytes(range(256)) * 8


class Stream:
    """One publisher's messages, on one topic at one QoS: the scope of MQTT's ordering rule."""

    def __init__(self, client: Client, topic: bytes, qos: int, padding_bytes_max: int) -> None:
        self.client, self.topic, self.qos = client, topic, qos
        self.sent = 0
        self.acknowledged: list[int] = []
        self._padding_bytes_max = padding_bytes_max
        client.on_acknowledged = lambda message: self.acknowledged.append(_number(message))

    def publish_up_to(self, total: int) -> None:
        while self.sent < total and self.client.has_room:
            self.client.publish(Message(self.topic, self.payload(self.sent), self.qos))
            self.sent += 1

    def payload(self, number: int) -> bytes:
        start, length = number % 256, number * 7919 % (self._padding_bytes_max + 1)
        return b"%d %b" % (number, _PADDING[start : start + length])


class _Account:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.received = bytearray()  # 1 at each number received, up to the highest.
        self.verified = 0  # How many of the stream's acknowledged messages are known to be here.

    def has(self, number: int) -> bool:
        return number < len(self.received) and self.received[number] == 1


class Ledger:
    """What one subscriber, or one shared subscription as a whole, has received."""

    def __init__(
        self, name: str, streams: Sequence[Stream], report: Report, *, ordered: bool = True
    ) -> None:
        self._name, self._report, self._ordered = name, report, ordered
        self._accounts = {stream.topic: _Account(stream) for stream in streams}

    def see(self, message: Message) -> None:
        account, number = self._accounts.get(message.topic), _number(message)
        if (
            account is None
            or not 0 <= number < account.stream.sent
            or message.payload != account.stream.payload(number)
            or message.qos != account.stream.qos
        ):
            example = f"{self._name}: nobody sent {message.payload[:20]!r} at QoS {message.qos}"
            self._report.flag(Violation.GARBLED, example)
            return
        received = account.received
        if account.has(number):
            if message.qos == 2:
                self._flag(Violation.DOUBLED_QOS2, account, f"{number} came again")
            else:
                self._report.figures["repeated_qos1"] += 1
            return
        self._report.figures["deliveries"] += 1
        if number >= len(received):
            received.extend(bytes(number + 1 - len(received)))
        elif self._ordered:
            self._flag(Violation.OUT_OF_ORDER, account, f"{number} after {len(received) - 1}")
        received[number] = 1

    def reached(self, stream: Stream) -> int:
        return len(self._accounts[stream.topic].received)

    def is_complete(self) -> bool:
        for account in self._accounts.values():
            acknowledged = account.stream.acknowledged
            while account.verified < len(acknowledged):
                if not account.has(acknowledged[account.verified]):
                    return False
                account.verified += 1
        return True

    def conclude(self) -> None:
        for account in self._accounts.values():
            stream = account.stream
            if lost := [number for number in stream.acknowledged if not account.has(number)]:
                kind = Violation.LOST_QOS1 if stream.qos == 1 else Violation.LOST_QOS2
                self._flag(kind, account, f"{len(lost)} never came, from {lost[0]} on", len(lost))

    def _flag(self, kind: Violation, account: _Account, what: str, count: int = 1) -> None:
        self._report.flag(kind, f"{self._name}, {account.stream.topic.decode()}: {what}", count)


def feed(stream: Stream, ledgers: Sequence[Ledger], lead_max: int, total_max: int) -> None:
    """Publishes no further than `lead_max` ahead of any ledger, so that no queue overflows."""
    if stream.client.has_room and stream.sent < total_max:
        slowest = min(ledger.reached(stream) for ledger in ledgers)
        stream.publish_up_to(min(slowest + lead_max, total_max))


def is_drained(streams: Sequence[Stream], ledgers: Sequence[Ledger]) -> bool:
    return all(stream.client.is_settled for stream in streams) and all(
        ledger.is_complete() for ledger in ledgers
    )


def conclude(streams: Sequence[Stream], ledgers: Sequence[Ledger], report: Report) -> None:
    for stream in streams:
        report.figures["acknowledged"] += len(stream.acknowledged)
        if not stream.client.is_settled:
            report.flag(Violation.STALLED, f"{stream.client.name} still awaits acknowledgements")
    for ledger in ledgers:
        ledger.conclude()
    report.require("acknowledged")


def _number(message: Message) -> int:
    digits = message.payload[:20].partition(b" ")[0]
    return int(digits) if digits.isdigit() else -1
