"""The clients of the crash loop, whose sessions must survive each crash, and their checks."""

import random
import time

from testkit.mqtt import retained
from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import EventLoop
from testkit.report import Report, Violation
from testkit.storm import presence, traffic
from testkit.storm.devices import Fleet, ReconnectStyle
from testkit.storm.plan import QUIET_SECONDS
from testkit.storm.presence import PresenceCheck
from testkit.storm.traffic import DeliveryCheck, Stream

_PREFIX = b"crash"
_RETAINED = b"retained"
_MESSAGES_PER_SECOND = 800
_PADDING_BYTES_MAX = 1024
# Four streams this far ahead of an offline subscriber stay well inside batonmq's default queue.
_LEAD_MAX = 5000
_OBSERVER_LAG_CONNECTIONS_MAX = 2000
_HOT_VALUES = 8
_COLD_VALUES = 200
_ABSENCE_ROUNDS_MAX = 8


class CrashWorkload:
    def __init__(
        self, loop: EventLoop, report: Report, rng: random.Random, *, checks_presence: bool
    ) -> None:
        self._loop = loop
        self._report = report
        self._rng = rng
        self._clients: list[Client] = []
        self._back_in_round: dict[Client, int] = {}  # Only for clients that skip rounds.
        self._streams = [
            Stream(self._add(b"p%d" % n), b"%b/load/%d" % (_PREFIX, n), qos, _PADDING_BYTES_MAX)
            for n, qos in enumerate((1, 1, 2, 2))
        ]
        self._delivery_checks: list[DeliveryCheck] = []
        self._add_subscribers()

        self._writer = self._add(b"writer")
        self._writer.on_acknowledged = self._record_value
        self._value = 0
        self._acknowledged_values: dict[bytes, int] = {}

        self._fleet = Fleet(
            loop, ConnectOptions(v5=True), _RETAINED, ReconnectStyle.RIVALS, ids=8, rivals=2
        )
        self._statuses: dict[bytes, bytes] = {}
        self._newest_will = 0
        self._presence: PresenceCheck | None = None
        filters = [self._fleet.topic_filter]
        if checks_presence:
            self._presence = PresenceCheck(self._fleet.devices, report, across_crashes=True)
            filters += presence.FILTERS
        self._add(b"observer").set_subscriptions(filters, 1, self._observe)

    def set_up(self) -> None:
        """Creates every session, and retains a value on every status topic."""
        topics = [device.topic for device in self._fleet.devices]
        retained.write(self._loop, self._temporary_client(), topics, b"off 0")
        for client in self._clients:
            client.connect_and_wait()

    def check_retained(self, round_number: int) -> None:
        """Checks the retained values after a restart, before devices and publishers reconnect."""
        statuses = [device.topic for device in self._fleet.devices]
        expected = [*statuses, *self._acknowledged_values]
        found = retained.read(self._loop, self._temporary_client(), _RETAINED + b"/#", expected)

        def report_topic(kind: Violation, topic: bytes, wanted: str) -> None:
            shown = f"{topic.decode()} is {found.get(topic)!r}"
            self._report.add_violation(kind, f"before round {round_number}: {shown}, not {wanted}")

        for topic in statuses:
            if not found.get(topic, b"").startswith(b"off "):
                kind = (
                    Violation.WRONG_RETAINED_STATUS if topic in found else Violation.LOST_RETAINED
                )
                report_topic(kind, topic, "off")
        for topic, least in list(self._acknowledged_values.items()):
            value = found.get(topic, b"")
            if not value.isdigit() or not least <= int(value) <= self._value:
                report_topic(Violation.LOST_RETAINED, topic, f"{least} to {self._value}")
                del self._acknowledged_values[topic]  # Count a loss once, not in every round.

    def run(self, round_number: int, seconds: float) -> None:
        """Runs the load and the storm, and returns with messages and CONNECTs still in flight."""
        present = self._present_clients(round_number)
        takeover_at = {client: self._rng.uniform(0, 3 * seconds) for client in present}
        sent_before = [stream.sent for stream in self._streams]
        cold_topic: bytes | None = b"%b/cold/%d" % (_RETAINED, round_number % _COLD_VALUES)
        value_before = self._value
        self._fleet.start()
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds:
            for client in present:
                if not client.is_connected:
                    client.connect()
                elif elapsed > takeover_at[client]:
                    takeover_at[client] = seconds
                    client.connect(ignore_current=True)
            quota = int(elapsed * _MESSAGES_PER_SECOND)
            for stream, before in zip(self._streams, sent_before, strict=True):
                traffic.publish_more(stream, self._delivery_checks, _LEAD_MAX, before + quota)
            # A cold value is written once and then has to survive many compactions.
            while self._writer.has_room and self._value < value_before + quota:
                self._value += 1
                topic = cold_topic or b"%b/hot/%d" % (_RETAINED, self._value % _HOT_VALUES)
                self._writer.publish(Message(topic, b"%d" % self._value, qos=1, retain=True))
                cold_topic = None
            self._fleet.advance(self._is_observer_keeping_up)
            self._loop.poll(0.001)
        self._report.seconds += elapsed

    def read_remaining_packets(self) -> None:
        """Reads what the killed broker had already sent, since those acknowledgements count too."""
        self._fleet.stop()
        self._loop.wait(lambda: not self._loop.connections)
        self._loop.reset_all()
        for device in self._fleet.devices:
            device.admitted = 0  # The first connection after a restart takes nothing over.

    def report_violations(self, *, strict: bool) -> None:
        """Reconnects every client, lets the queues drain, and checks the totals."""
        for client in self._clients:
            client.connect_and_wait()
        self._loop.wait(self._is_drained, quiet_seconds=QUIET_SECONDS)
        traffic.report_violations(self._streams, self._delivery_checks, self._report)
        for topic in self._shown_online():
            example = f"the observer was left with {self._statuses[topic]!r} on {topic.decode()}"
            self._report.add_violation(Violation.WRONG_LIVE_STATUS, example)
        if self._presence is not None:
            self._presence.report_violations()
            ends = self._presence.unannounced_ends
            self._report.figures["unannounced_ends"] = ends
            if strict and ends:
                self._report.add_violation(
                    Violation.WRONG_PRESENCE, "a connected event had no disconnected event", ends
                )
        takeovers = self._fleet.takeovers + sum(client.takeovers for client in self._clients)
        self._report.figures["takeovers"] = takeovers
        self._report.require("takeovers")
        self._report.require("wills")

    def _add(self, role: bytes) -> Client:
        connect_options = ConnectOptions(v5=len(self._clients) % 2 == 1)
        client = Client(self._loop, self._report, connect_options, _PREFIX + role, persistent=True)
        self._clients.append(client)
        return client

    def _add_subscribers(self) -> None:
        load = _PREFIX + b"/load/+"
        for index in range(4):
            client = self._add(b"s%d" % index)
            self._delivery_checks.append(DeliveryCheck(client.name, self._streams, self._report))
            client.set_subscriptions([load], 2, self._delivery_checks[-1].handle_message)
            if index >= 2:
                self._back_in_round[client] = 0
        # Members are read in no fixed order, and may receive messages requeued from each other.
        self._delivery_checks.append(
            DeliveryCheck("$share/g", self._streams, self._report, ordered=False)
        )
        for index in range(2):
            client = self._add(b"g%d" % index)
            client.set_subscriptions(
                [b"$share/g/" + load], 2, self._delivery_checks[-1].handle_message
            )
            self._back_in_round[client] = 0

    def _temporary_client(self) -> Client:
        return Client(self._loop, self._report, ConnectOptions(v5=False), _PREFIX + b"visitor")

    def _present_clients(self, round_number: int) -> list[Client]:
        for client, back in self._back_in_round.items():
            if back < round_number and self._rng.random() < 0.25:
                absence = self._rng.randint(2, _ABSENCE_ROUNDS_MAX)
                self._back_in_round[client] = round_number + absence
        return [c for c in self._clients if self._back_in_round.get(c, 0) <= round_number]

    def _record_value(self, message: Message) -> None:
        self._acknowledged_values[message.topic] = int(message.payload)
        self._report.figures["retained_writes"] += 1

    def _observe(self, message: Message) -> None:
        if not message.topic.startswith(b"$SYS/"):
            self._statuses[message.topic] = message.payload
            word, _, serial = message.payload.partition(b" ")
            if word == b"off" and serial.isdigit() and int(serial) > 0:
                self._newest_will = max(self._newest_will, int(serial))
                self._report.figures["wills"] += 1
        elif self._presence is not None:
            self._presence.handle_message(message)

    def _is_observer_keeping_up(self) -> bool:
        return self._fleet.connection_count < self._newest_will + _OBSERVER_LAG_CONNECTIONS_MAX

    def _shown_online(self) -> list[bytes]:
        return [topic for topic, status in self._statuses.items() if status.startswith(b"on")]

    def _is_drained(self) -> bool:
        return (
            traffic.is_drained(self._streams, self._delivery_checks)
            and not self._shown_online()
            and (self._presence is None or self._presence.is_settled())
        )
