"""The storms in which devices fight over client ids while an observer watches their status."""

from . import presence, retained
from .devices import Fleet, Style
from .plan import QUIET_SECONDS, Plan
from .presence import PresenceCheck
from .report import RunError, Violation
from .status import StatusCheck
from .wire import Message

# This many connections, at two messages each, fit Mosquitto's default queue of 1,000.
_LAG_CONNECTIONS_MAX = 400
_CONNECTIONS_PER_MARKER = 100
_READINGS_MAX = 3


def run(plan: Plan, style: Style, ids: int, rivals: int) -> None:
    fleet = Fleet(plan.loop, plan.dialect, plan.prefix, style, ids, rivals)
    observer = _Observer(plan, fleet)
    try:
        _storm(plan, fleet, observer)
        _judge(plan, fleet, observer)
    finally:
        observer.client.leave()
        fleet.dismiss()
        topics = [device.topic for device in fleet.devices]
        retained.write(plan.loop, plan.client(b"clean"), topics, b"")


def _storm(plan: Plan, fleet: Fleet, observer: "_Observer") -> None:
    fleet.start()
    plan.start_clock()
    while plan.goes_on(fleet.takeovers):
        observer.require_connected()
        fleet.advance(observer.keeps_up)
        plan.loop.turn()
    fleet.stop()


def _judge(plan: Plan, fleet: Fleet, observer: "_Observer") -> None:
    # The retained values are compared with the sockets, so a reading counts only if no straggler
    # changed anything while it was taken.
    for _ in range(_READINGS_MAX):
        plan.loop.wait(observer.is_settled, quiet_seconds=QUIET_SECONDS)
        before = observer.messages
        topics = observer.status.shown_topics()
        values = retained.read(plan.loop, plan.client(b"read"), fleet.topic_filter, topics)
        if observer.messages == before:
            break
    observer.require_connected()
    observer.conclude(values)
    plan.report.figures.update(
        takeovers=fleet.takeovers, connections=fleet.connections, refused=fleet.refusals
    )


class _Observer:
    """One subscriber to every status topic, which also keeps the storm from outrunning it.

    A broker may drop what a subscriber is too slow for, and that would look like a lost will. So
    the observer sends itself markers through the same queue, and the storm waits for them.
    """

    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self.messages = 0
        self.status = StatusCheck(fleet, plan.report)
        self._fleet, self._report = fleet, plan.report
        self._marker_topic = plan.prefix + b"/marker"
        self._marker_sent = self._marker_seen = -1
        self._presence: PresenceCheck | None = None
        filters = [fleet.topic_filter, self._marker_topic]
        if plan.checks_presence:
            self._presence = PresenceCheck(fleet.devices, plan.report, across_crashes=False)
            filters += presence.FILTERS
        self.client = plan.client(b"watch")
        self.client.listen(filters, plan.observer_qos, self._see)
        self.client.join()
        self._send_marker()
        if not plan.loop.wait(self._has_marker):
            raise RunError(
                f"a message to {self._marker_topic.decode()} did not come back; "
                "allow this user to read and write topics that begin with storm"
            )

    def keeps_up(self) -> bool:
        connections = self._fleet.connections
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

    def conclude(self, retained_values: dict[bytes, bytes]) -> None:
        if not self._has_marker():
            self._report.flag(Violation.LOST_QOS1, "a marker sent to the observer never came")
        self.status.conclude(retained_values)
        if self._presence is not None:
            self._presence.conclude()

    def _has_marker(self) -> bool:
        return self._marker_seen == self._marker_sent

    def _send_marker(self) -> None:
        self._marker_sent = self._fleet.connections
        self.client.publish(Message(self._marker_topic, b"marker", qos=1))

    def _see(self, message: Message) -> None:
        if message.topic == self._marker_topic:
            self._marker_seen = self._marker_sent
        elif not message.topic.startswith(b"$SYS/"):
            self.messages += 1
            self.status.see(message)
        elif self._presence is not None:
            self._presence.see(message)
