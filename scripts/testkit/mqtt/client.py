"""A QoS 1 and 2 client that keeps its session state across connections."""

from collections.abc import Callable, Sequence

from testkit.mqtt import codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, EventLoop, UnreachableError, is_accepted
from testkit.report import Report, RunError, Violation

# Within the Receive Maximum of the common brokers, so CONNACK's properties need no parsing.
_IN_FLIGHT_MAX = 10
_SUBSCRIBE_PACKET_ID = 0xFFFF


class Client:
    def __init__(
        self,
        loop: EventLoop,
        report: Report,
        connect_options: ConnectOptions,
        client_id: bytes,
        *,
        persistent: bool = False,
        port: int | None = None,
    ) -> None:
        self.name = client_id.decode()
        self.client_id = client_id
        self.port = port  # For the next connection. None means the loop's port.
        self.will: Message | None = None
        self.session_present = False  # As the last CONNACK said.
        self.on_message: Callable[[Message], None] = lambda _: None
        self.on_acknowledged: Callable[[Message], None] = lambda _: None
        self.connection_count = 0
        self.takeovers = 0
        self._loop = loop
        self._report = report
        self._connect_options = connect_options
        self._persistent = persistent
        self._connection: Connection | None = None
        self._pending_connection: Connection | None = None
        self._ignored_connection: Connection | None = None
        self._takes_over = False
        self._filters: list[bytes] = []
        self._filter_qos = 0
        self._subscribed = False
        self._packet_id = 0
        # In the order sent. None stands for a QoS 2 message that only waits for PUBCOMP.
        self._in_flight: dict[int, Message | None] = {}
        self._unreleased: set[int] = set()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def is_connecting(self) -> bool:
        return self._pending_connection is not None

    @property
    def is_ready(self) -> bool:
        return self.is_connected and (self._subscribed or not self._filters)

    @property
    def has_room(self) -> bool:
        return self._connection is not None and len(self._in_flight) < _IN_FLIGHT_MAX

    @property
    def is_settled(self) -> bool:
        """Whether every message that this client published is completely acknowledged."""
        return not self._in_flight

    def set_subscriptions(
        self, filters: Sequence[bytes], qos: int, on_message: Callable[[Message], None]
    ) -> None:
        """Sets the filters to subscribe to whenever the broker starts a new session."""
        self._filters = list(filters)
        self._filter_qos = qos
        self.on_message = on_message

    def connect(self, *, ignore_current: bool = False) -> None:
        """Opens a connection. The current one, if any, is used until the new one is accepted.

        Only one connection is pending at a time, and the old one is closed before the new one is
        read. So the session handles packets in the order that the broker sent them, which QoS 2
        depends on.

        `ignore_current` discards the current connection's packets from now on, as a failed network
        would. That forces the broker to resend them.
        """
        if self._pending_connection is None:
            self._takes_over = self.is_connected
            self._ignored_connection = self._connection if ignore_current else None
            packet = codec.connect(
                self._connect_options, self.client_id, persistent=self._persistent, will=self.will
            )
            self._pending_connection = _ClientConnection(self._loop, packet, self)

    def cancel_connect(self) -> None:
        if self._pending_connection is not None:
            self._pending_connection.close()
            self.handle_close(self._pending_connection)

    def connect_and_wait(self) -> None:
        """Connects, and waits for CONNACK and SUBACK. Raises if they do not arrive."""
        self.connect()
        self._loop.wait(lambda: self.is_ready or not (self.is_connecting or self.is_connected))
        if not self.is_ready:
            kind = "TLS" if self._loop.tls_context else "plain MQTT"
            raise RunError(f"{self._loop.name} did not accept {self.name}; is it a {kind} port?")

    def publish(self, message: Message) -> None:
        assert self._connection is not None
        packet_id = 0
        if message.qos:
            packet_id = self._next_packet_id()
            self._in_flight[packet_id] = message
        self._connection.send(codec.publish(self._connect_options.v5, message, packet_id))

    def disconnect(self) -> None:
        if self._pending_connection is not None:
            self._pending_connection.close()
        if self._connection is not None:
            self._connection.send(codec.DISCONNECT_PACKET)
            self._connection.flush()
            self._connection.close()
        self._connection = None
        self._pending_connection = None

    def handle(self, connection: Connection, first_byte: int, body: bytes) -> None:
        if connection is self._ignored_connection:
            return
        kind = first_byte >> 4
        if kind == codec.PUBLISH:
            self._handle_publish(connection, first_byte, body)
        elif codec.PUBACK <= kind <= codec.PUBCOMP:
            self._handle_ack(connection, kind, body)
        elif kind == codec.CONNACK:
            self._handle_connack(connection, body)
        elif kind == codec.SUBACK:
            self._handle_suback(body)

    def handle_close(self, connection: Connection) -> None:
        if connection is self._connection:
            self._connection = None
        elif connection is self._pending_connection:
            self._pending_connection = None
            if self._connection is not None and self._connection is self._ignored_connection:
                self._connection.close()  # It has missed packets, so it cannot be used again.
                self._connection = None

    def _handle_connack(self, connection: Connection, body: bytes) -> None:
        if not is_accepted(body):
            connection.close()
            self.handle_close(connection)
            return
        self._pending_connection = None
        if self._connection is not None:
            self._connection.close()
        self._connection = connection
        self.session_present = bool(body[0] & 1)
        if not self.session_present:
            if self._persistent and self.connection_count:
                self._report.add_violation(
                    Violation.LOST_SESSION, f"{self.name}: session present is 0"
                )
            self._subscribed = False
            self._unreleased.clear()
        self.connection_count += 1
        if self._takes_over:
            self.takeovers += 1
        v5 = self._connect_options.v5
        if self._filters and not self._subscribed:
            connection.send(
                codec.subscribe(v5, self._filters, self._filter_qos, _SUBSCRIBE_PACKET_ID)
            )
        for packet_id, message in self._in_flight.items():  # [MQTT-4.4.0-1]
            if message is None:
                connection.send(codec.ack(codec.PUBREL, packet_id))
            else:
                connection.send(codec.publish(v5, message, packet_id, dup=True))

    def _handle_suback(self, body: bytes) -> None:
        codes = codec.read_suback(self._connect_options.v5, body)
        for topic_filter, code in zip(self._filters, codes, strict=False):
            if code != self._filter_qos:
                raise RunError(
                    f"the broker answered {code:#04x} to a QoS {self._filter_qos} subscription "
                    f"to {topic_filter.decode()}; check its access rules and QoS limit"
                )
        self._subscribed = True

    def _handle_publish(self, connection: Connection, first_byte: int, body: bytes) -> None:
        message, packet_id = codec.read_publish(self._connect_options.v5, first_byte, body)
        if message.qos == 1:
            connection.send(codec.ack(codec.PUBACK, packet_id))
            if codec.is_dup(first_byte) and not self._persistent:
                return  # A resend after a timeout: the original arrived on this connection.
        elif message.qos == 2:
            connection.send(codec.ack(codec.PUBREC, packet_id))
            if packet_id in self._unreleased:
                return
            self._unreleased.add(packet_id)
        self.on_message(message)

    def _handle_ack(self, connection: Connection, kind: int, body: bytes) -> None:
        packet_id = body[0] << 8 | body[1]
        if kind == codec.PUBREL:
            self._unreleased.discard(packet_id)
            connection.send(codec.ack(codec.PUBCOMP, packet_id))
            return
        message = self._in_flight.get(packet_id)
        refused = len(body) > 2 and body[2] >= codec.FIRST_FAILURE_CODE
        if kind == codec.PUBREC and not refused and packet_id in self._in_flight:
            self._in_flight[packet_id] = None
            connection.send(codec.ack(codec.PUBREL, packet_id))
        else:
            self._in_flight.pop(packet_id, None)
        if message is None or kind == codec.PUBCOMP:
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


def accepts_connect(loop: EventLoop, client_id: bytes) -> bool:
    """Returns whether the broker is listening and accepts a clean session."""
    probe = Client(loop, Report("probe"), ConnectOptions(v5=False), client_id)
    try:
        probe.connect()
        loop.wait(lambda: not probe.is_connecting)
    except UnreachableError:
        return False
    is_connected = probe.is_connected
    probe.disconnect()
    return is_connected


class _ClientConnection(Connection):
    def __init__(self, loop: EventLoop, connect: bytes, client: Client) -> None:
        super().__init__(loop, connect, client.port)
        self._client = client

    def handle(self, first_byte: int, body: bytes) -> None:
        self._client.handle(self, first_byte, body)

    def handle_close(self) -> None:
        self._client.handle_close(self)
