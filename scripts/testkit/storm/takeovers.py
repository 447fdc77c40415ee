"""The storms in which devices compete for client ids while an observer checks their status."""

from testkit.mqtt import retained
from testkit.mqtt.codec import Message
from testkit.report import RunError, Violation
from testkit.storm import presence
from testkit.storm.devices import Fleet, ReconnectStyle
from testkit.storm.plan import QUIET_SECONDS, Plan
from testkit.storm.presence import PresenceCheck
from testkit.storm.status import StatusCheck

# This many connections, at two messages each, fit Mosquitto's default queue of 1,000.
_LAG_CONNECTIONS_MAX = 400
_CONNECTIONS_PER_MARKER = 100
_READINGS_MAX = 3


def run(plan: Plan, style: ReconnectStyle, ids: int, rivals: int) -> None:
    fleet = Fleet(plan.loop, plan.connect_options, plan.prefix, style, ids, rivals)
    observer = _StatusObserver(plan, fleet)
    try:
        _storm(plan, fleet, observer)
        _check(plan, fleet, observer)
    finally:
        observer.client.disconnect()
        fleet.disconnect_all()
        topics = [device.topic for device in fleet.devices]
        retained.write(plan.loop, plan.client(b"clean"), topics, b"")


def _storm(plan: Plan, fleet: Fleet, observer: "_StatusObserver") -> None:
    fleet.start()
    plan.start_clock()
    while plan.should_continue(fleet.takeovers):
        observer.require_connected()
        fleet.advance(observer.is_keeping_up)
        plan.loop.poll()
    fleet.stop()


def _check(plan: Plan, fleet: Fleet, observer: "_StatusObserver") -> None:
    # The retained values are compared with the sockets, so a reading counts only if no message
    # arrived while it was taken.
    for _ in range(_READINGS_MAX):
        plan.loop.wait(observer.is_settled, quiet_seconds=QUIET_SECONDS)
        before = observer.messages
        topics = observer.status.topics_seen()
        values = retained.read(plan.loop, plan.client(b"read"), fleet.topic_filter, topics)
        if observer.messages == before:
            break
    observer.require_connected()
    observer.report_violations(values)
    plan.report.figures.update(
        takeovers=fleet.takeovers, connections=fleet.connection_count, refused=fleet.refusals
    )


class _StatusObserver:
    """Subscribes to every status topic, and limits the storm to the rate that it can receive.

    A broker may drop messages for a slow subscriber, which would look like a lost will. So the
    observer sends itself markers through the same queue, and the storm waits for them.
    """

    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self.messages = 0
        self.status = StatusCheck(fleet, plan.report)
        self._fleet = fleet
        self._report = plan.report
        self._marker_topic = plan.prefix + b"/marker"
        self._marker_sent = -1
        self._marker_seen = -1
        self._presence: PresenceCheck | None = None
        filters = [fleet.topic_filter, self._marker_topic]
        if plan.checks_presence:
            self._presence = PresenceCheck(fleet.devices, plan.report, across_crashes=False)
            filters += presence.FILTERS
        self.client = plan.client(b"watch")
        self.client.set_subscriptions(filters, plan.observer_qos, self._handle_message)
        self.client.connect_and_wait()
        self._send_marker()
        if not plan.loop.wait(self._has_marker):
            raise RunError(
                f"a message to {self._marker_topic.decode()} did not come back; "
                "allow this user to read and write topics that begin with storm"
            )

    def is_keeping_up(self) -> bool:
        connections = self._fleet.connection_count
        if self._has_marker() and connections >= self._marker_sent + _CONNECTIONS_PER_MARKER:
            self._send_marker()
        return connections < self._marker_seen + _LAG_CONNECTIONS_MAX

    def require_connected(self) -> None:
        if not self.client.is_connected:
            raise RunError("the broker closed the observer's connection; see its log")

    def is_settled(self) -> bool:
        return (
            self._has_marker()
            and self.status.is_settled()
            and (self._presence is None or self._presence.is_settled())
        )

    def report_violations(self, retained_values: dict[bytes, bytes]) -> None:
        if not self._has_marker():
            self._report.add_violation(
                Violation.LOST_QOS1, "a marker sent to the observer never arrived"
            )
        self.status.report_violations(retained_values)
        if self._presence is not None:
            self._presence.report_violations()

    def _has_marker(self) -> bool:
        return self._marker_seen == self._marker_sent

    def _send_marker(self) -> None:
        self._marker_sent = self._fleet.connection_count
        self.client.publish(Message(self._marker_topic, b"marker", qos=1))

    def _handle_message(self, message: Message) -> None:
        if message.topic == self._marker_topic:
            self._marker_seen = self._marker_sent
        elif not message.topic.startswith(b"$SYS/"):
            self.messages += 1
            self.status.handle_message(message)
        elif self._presence is not None:
            self._presence.handle_message(message)
