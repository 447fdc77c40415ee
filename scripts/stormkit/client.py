"""A correct QoS 1 and 2 client, whose session state outlives its connections."""

from collections.abc import Callable, Sequence

from . import wire
from .link import Link, Loop, is_accepted
from .report import Report, RunError, Violation
from .wire import Dialect, Message

# Within the Receive Maximum of the common brokers, so CONNACK's properties need no parsing.
_IN_FLIGHT_MAX = 10
_SUBSCRIBE_PACKET_ID = 0xFFFF


class Client:
    def __init__(
        self,
        loop: Loop,
        report: Report,
        dialect: Dialect,
        client_id: bytes,
        *,
        persistent: bool = False,
        port: int | None = None,
    ) -> None:
        self.name = client_id.decode()
        self.client_id = client_id
        self.port = port  # Where it dials next, if not at the loop's port.
        self.on_message: Callable[[Message], None] = lambda _: None
        self.on_acknowledged: Callable[[Message], None] = lambda _: None
        self.connections = 0
        self.takeovers = 0
        self._loop, self._report, self._dialect = loop, report, dialect
        self._persistent = persistent
        self._link: Link | None = None
        self._successor: Link | None = None
        self._deaf_link: Link | None = None
        self._takes_over = False
        self._filters: list[bytes] = []
        self._filter_qos = 0
        self._subscribed = False
        self._packet_id = 0
        # In the order sent. None stands for a QoS 2 message that only awaits PUBCOMP.
        self._in_flight: dict[int, Message | None] = {}
        self._unreleased: set[int] = set()

    @property
    def is_connected(self) -> bool:
        return self._link is not None

    @property
    def is_dialling(self) -> bool:
        return self._successor is not None

    @property
    def is_ready(self) -> bool:
        return self.is_connected and (self._subscribed or not self._filters)

    @property
    def has_room(self) -> bool:
        return self._link is not None and len(self._in_flight) < _IN_FLIGHT_MAX

    @property
    def is_settled(self) -> bool:
        """Whether all that this client published has been acknowledged in full."""
        return not self._in_flight

    def listen(
        self, filters: Sequence[bytes], qos: int, on_message: Callable[[Message], None]
    ) -> None:
        """Names what to subscribe to whenever the broker starts a new session."""
        self._filters, self._filter_qos, self.on_message = list(filters), qos, on_message

    def dial(self, *, deafly: bool = False) -> None:
        """Opens a connection. The present one, if any, is used until the new one is accepted.

        With one newcomer at a time, and the old stream dropped before the new one is read, the
        session sees packets in the order that the broker sent them, which QoS 2 depends on.
        `deafly` drops the old stream at once, as a dead network would, which forces resends.
        """
        if self._successor is None:
            self._takes_over = self.is_connected
            self._deaf_link = self._link if deafly else None
            packet = wire.connect(self._dialect, self.client_id, persistent=self._persistent)
            self._successor = _ClientLink(self._loop, packet, self)

    def stop_dialling(self) -> None:
        if self._successor is not None:
            self._successor.close()
            self.forget(self._successor)

    def join(self) -> None:
        """Connects and subscribes, or ends the run."""
        self.dial()
        self._loop.wait(lambda: self.is_ready or not (self.is_dialling or self.is_connected))
        if not self.is_ready:
            kind = "TLS" if self._loop.trust else "plain MQTT"
            raise RunError(f"{self._loop.name} did not accept {self.name}; is it a {kind} port?")

    def publish(self, message: Message) -> None:
        assert self._link is not None
        packet_id = 0
        if message.qos:
            packet_id = self._next_packet_id()
            self._in_flight[packet_id] = message
        self._link.send(wire.publish(self._dialect.v5, message, packet_id))

    def leave(self) -> None:
        if self._successor is not None:
            self._successor.close()
        if self._link is not None:
            self._link.send(wire.DISCONNECT_PACKET)
            self._link.flush()
            self._link.close()
        self._link = self._successor = None

    def handle(self, link: Link, first: int, body: bytes) -> None:
        if link is self._deaf_link:
            return
        kind = first >> 4
        if kind == wire.PUBLISH:
            self._handle_publish(link, first, body)
        elif wire.PUBACK <= kind <= wire.PUBCOMP:
            self._handle_ack(link, kind, body)
        elif kind == wire.CONNACK:
            self._handle_connack(link, body)
        elif kind == wire.SUBACK:
            self._handle_suback(body)

    def forget(self, link: Link) -> None:
        if link is self._link:
            self._link = None
        elif link is self._successor:
            self._successor = None
            if self._link is not None and self._link is self._deaf_link:
                self._link.close()  # It has missed packets, so it cannot stand in.
                self._link = None

    def _handle_connack(self, link: Link, body: bytes) -> None:
        if not is_accepted(body):
            link.close()
            self.forget(link)
            return
        self._successor = None
        if self._link is not None:
            self._link.close()
        self._link = link
        if not body[0] & 1:
            if self._persistent and self.connections:
                self._report.flag(Violation.LOST_SESSION, f"{self.name}: session present is 0")
            self._subscribed = False
            self._unreleased.clear()
        self.connections += 1
        self.takeovers += self._takes_over
        v5 = self._dialect.v5
        if self._filters and not self._subscribed:
            link.send(wire.subscribe(v5, self._filters, self._filter_qos, _SUBSCRIBE_PACKET_ID))
        for packet_id, message in self._in_flight.items():  # [MQTT-4.4.0-1]
            if message is None:
                link.send(wire.ack(wire.PUBREL, packet_id))
            else:
                link.send(wire.publish(v5, message, packet_id, dup=True))

    def _handle_suback(self, body: bytes) -> None:
        codes = wire.read_suback(self._dialect.v5, body)
        for topic_filter, code in zip(self._filters, codes, strict=False):
            if code != self._filter_qos:
                raise RunError(
                    f"the broker answered {code:#04x} to a QoS {self._filter_qos} subscription "
                    f"to {topic_filter.decode()}; check its access rules and QoS limit"
                )
        self._subscribed = True

    def _handle_publish(self, link: Link, first: int, body: bytes) -> None:
        message, packet_id = wire.read_publish(self._dialect.v5, first, body)
        if message.qos == 1:
            link.send(wire.ack(wire.PUBACK, packet_id))
            if wire.is_dup(first) and not self._persistent:
                return  # A timed resend: the original came earlier on this same connection.
        elif message.qos == 2:
            link.send(wire.ack(wire.PUBREC, packet_id))
            if packet_id in self._unreleased:
                return
            self._unreleased.add(packet_id)
        self.on_message(message)

    def _handle_ack(self, link: Link, kind: int, body: bytes) -> None:
        packet_id = body[0] << 8 | body[1]
        if kind == wire.PUBREL:
            self._unreleased.discard(packet_id)
            link.send(wire.ack(wire.PUBCOMP, packet_id))
            return
        message = self._in_flight.get(packet_id)
        refused = len(body) > 2 and body[2] >= wire.FIRST_FAILURE_CODE
        if kind == wire.PUBREC and not refused and packet_id in self._in_flight:
            self._in_flight[packet_id] = None
            link.send(wire.ack(wire.PUBREL, packet_id))
        else:
            self._in_flight.pop(packet_id, None)
        if message is None or kind == wire.PUBCOMP:
            return
        if refused:
            self._report.figures["refused_publishes"] += 1
        else:
            self.on_acknowledged(message)

    def _next_packet_id(self) -> int:
        while True:
            self._packet_id = self._packet_id % (_SUBSCRIBE_PACKET_ID - 1) + 1
            if self._packet_id not in self._in_flight:
                return self._packet_id


class _ClientLink(Link):
    def __init__(self, loop: Loop, connect: bytes, client: Client) -> None:
        super().__init__(loop, connect, client.port)
        self._client = client

    def handle(self, first: int, body: bytes) -> None:
        self._client.handle(self, first, body)

    def hung_up(self) -> None:
        self._client.forget(self)
