"""Devices whose connections compete for client ids.

Every connection has a serial number N. Its will is the retained QoS 1 message `off N` on the status
topic of its client id. Once accepted, it publishes the retained QoS 0 message `on N` there. A
connection that ends with DISCONNECT publishes `bye N` first.
"""

import random
import time
from array import array
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from testkit.mqtt import codec
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, EventLoop, is_accepted

# What is known of a connection, as bits in `Fleet.state_bits`.
ACCEPTED = 1
REFUSED = 2
SENT_DISCONNECT = 4
DISCONNECT_ARRIVED = 8
ADMITTED = 16  # A CONNACK or its will has shown that the broker accepted it.
WILL_SEEN = 32
NO_TAKEOVER = 64  # Its predecessor was known to be closed.

_HALF_OPEN_PER_ID_MAX = 4
_VANISHES_PER_FIN = 32
_CLOSE_WAIT_SECONDS = 1.0


class ReconnectStyle(Enum):
    """How one connection of a client id is replaced by the next."""

    RIVALS = auto()
    RESET = auto()
    HALF_OPEN = auto()
    GRACEFUL = auto()
    VANISH = auto()
    MASS = auto()


class Device:
    """One client id."""

    def __init__(self, index: int, client_id: bytes, topic: bytes) -> None:
        self.index = index
        self.client_id = client_id
        self.topic = topic
        self.name = client_id.decode()
        self.connections: set[DeviceConnection] = set()
        self.half_open: deque[DeviceConnection] = deque()
        self.accepted = 0
        self.admitted = 0


class DeviceConnection(Connection):
    _vanishes = False

    def __init__(self, fleet: "Fleet", device: Device, serial: int) -> None:
        will = Message(device.topic, b"off %d" % serial, 1, True)
        super().__init__(
            fleet.loop, codec.connect(fleet.connect_options, device.client_id, will=will)
        )
        self.fleet = fleet
        self.device = device
        self.serial = serial
        self.is_answered = False
        self.is_abandoned = False  # If so, its CONNACK and its close are ignored.
        self.reconnects = True
        device.connections.add(self)

    def handle(self, first_byte: int, body: bytes) -> None:
        if first_byte >> 4 == codec.CONNACK and not self.is_abandoned:
            self.is_answered = True
            self.fleet.handle_connack(self, is_accepted(body))

    def handle_close(self) -> None:
        self.device.connections.discard(self)
        self.fleet.handle_close(self)

    def flush(self) -> None:
        super().flush()
        if self._vanishes and self.is_flushed:
            self._vanishes = False
            if self.serial % _VANISHES_PER_FIN:
                self.drop()
            else:
                self.send_fin()

    def vanish(self) -> None:
        """Closes once the CONNECT is written, usually with a reset and sometimes with a FIN."""
        self.is_abandoned = True
        self._vanishes = True
        self.flush()

    def drop(self) -> None:
        self.close()
        self.device.connections.discard(self)

    def publish_status(self, word: bytes) -> None:
        status = Message(self.device.topic, b"%b %d" % (word, self.serial), 0, True)
        self.send(codec.publish(self.fleet.connect_options.v5, status))


class Fleet:
    """The devices of one storm, and what is known of each connection that they have made."""

    def __init__(
        self,
        loop: EventLoop,
        connect_options: ConnectOptions,
        prefix: bytes,
        style: ReconnectStyle,
        ids: int,
        rivals: int,
    ) -> None:
        self.loop = loop
        self.connect_options = connect_options
        self.topic_filter = prefix + b"/status/+"
        self.devices = [
            Device(index, b"%bd%d" % (prefix, index), b"%b/status/%d" % (prefix, index))
            for index in range(ids)
        ]
        self.takeovers = 0
        self.refusals = 0
        # Both are indexed by serial, and compact because a long storm has millions. Serial 0 is
        # unused. `accepted_before[n]` is the first serial opened after n's CONNACK arrived, or 0.
        self.state_bits = bytearray(1)
        self.accepted_before = array("Q", [0])
        self._style = style
        self._connections_per_id = (
            rivals if style in (ReconnectStyle.RIVALS, ReconnectStyle.VANISH) else 1
        )
        self._is_running = False
        self._waiting: deque[Device] = deque()
        self._disconnecting: deque[tuple[float, DeviceConnection]] = deque()
        self._unanswered = 0
        self._random = random.Random()

    @property
    def connection_count(self) -> int:
        return len(self.state_bits) - 1

    def start(self) -> None:
        self._is_running = True
        self._unanswered = 0
        self._waiting = deque(self.devices * self._connections_per_id)

    def advance(self, may_connect: Callable[[], bool]) -> None:
        """Connects the waiting devices for as long as `may_connect` returns true."""
        if self._style is ReconnectStyle.MASS and not self._waiting and not self._unanswered:
            self._waiting.extend(self.devices)
        while self._waiting and may_connect():
            device = self._waiting.popleft()
            if self._style is ReconnectStyle.VANISH and self._random.getrandbits(1):
                self._open(device).vanish()
            self._connect(device)
        # Closing after DISCONNECT is only a SHOULD for the broker, so a slow one is sent a FIN.
        overdue = time.monotonic() - _CLOSE_WAIT_SECONDS
        while self._disconnecting and self._disconnecting[0][0] < overdue:
            self._disconnecting.popleft()[1].send_fin()

    def stop(self) -> None:
        self._is_running = False
        self._waiting.clear()
        while self._disconnecting:
            _, connection = self._disconnecting.pop()
            if connection.is_open:
                connection.send_fin()
        for device in self.devices:
            while device.half_open:  # Read again, to learn whether the broker closed them.
                connection = device.half_open.pop()
                connection.resume_reading()
                device.connections.add(connection)
        if self._style is ReconnectStyle.VANISH:
            for device in self.devices[::2]:  # These must end offline.
                self._open(device).vanish()

    def disconnect_all(self) -> None:
        """Ends the remaining connections with DISCONNECT, so that they publish no wills."""
        self._is_running = False
        for device in self.devices:
            for connection in device.connections:
                connection.is_abandoned = True
                connection.send(codec.DISCONNECT_PACKET)
                connection.flush()
                connection.send_fin()
        self.loop.wait(lambda: not any(device.connections for device in self.devices))

    def record_admission(self, device: Device, serial: int) -> None:
        """Records that the broker accepted a connection, and counts a takeover if it was one."""
        state_bits = self.state_bits[serial]
        if not state_bits & ADMITTED:
            self.state_bits[serial] |= ADMITTED
            if device.admitted > 0 and not state_bits & NO_TAKEOVER:
                self.takeovers += 1
            device.admitted += 1

    def handle_connack(self, connection: DeviceConnection, accepted: bool) -> None:
        self._unanswered -= 1
        if not accepted:
            self.refusals += 1
            self.state_bits[connection.serial] |= REFUSED
            connection.drop()
            self._queue(connection.device)
            return
        self.state_bits[connection.serial] |= ACCEPTED
        self.accepted_before[connection.serial] = len(self.state_bits)
        connection.device.accepted += 1
        self.record_admission(connection.device, connection.serial)
        connection.publish_status(b"on")
        connection.flush()
        if self._is_running:
            self._prepare_takeover(connection)

    def handle_close(self, connection: DeviceConnection) -> None:
        if connection.is_abandoned:
            return
        if not connection.is_answered:
            self._unanswered -= 1
        if connection.reconnects:
            if self.state_bits[connection.serial] & SENT_DISCONNECT:
                self.state_bits[connection.serial] |= DISCONNECT_ARRIVED
            self._queue(connection.device)

    def _prepare_takeover(self, connection: DeviceConnection) -> None:
        device = connection.device
        match self._style:
            case ReconnectStyle.RIVALS | ReconnectStyle.VANISH:
                pass  # It stays open until another connection takes over.
            case ReconnectStyle.MASS:
                connection.reconnects = False
            case ReconnectStyle.RESET | ReconnectStyle.HALF_OPEN:
                connection.reconnects = False
                self._queue(device)
            case ReconnectStyle.GRACEFUL:
                connection.publish_status(b"bye")
                connection.send(codec.DISCONNECT_PACKET)
                connection.flush()
                self.state_bits[connection.serial] |= SENT_DISCONNECT
                self._disconnecting.append((time.monotonic(), connection))
                # Only a close that comes before any successor exists proves that the DISCONNECT
                # was read. Even ids reconnect at once instead, so their wills may be published.
                if _races_disconnect(device):
                    connection.reconnects = False
                    self._queue(device)

    def _queue(self, device: Device) -> None:
        if self._is_running:
            self._waiting.append(device)

    def _connect(self, device: Device) -> None:
        resets = list(device.connections) if self._style is ReconnectStyle.RESET else []
        if resets and self._random.getrandbits(1):
            resets.pop().drop()
        if self._style is ReconnectStyle.HALF_OPEN:
            self._leave_half_open(device)
        connection = self._open(device)
        self._unanswered += 1
        if self._style is ReconnectStyle.GRACEFUL and not _races_disconnect(device):
            self.state_bits[connection.serial] |= NO_TAKEOVER
        for old in resets:
            old.drop()

    def _leave_half_open(self, device: Device) -> None:
        """Stops reading the device's connection, so that even the broker's FIN is ignored."""
        for connection in device.connections:
            connection.pause_reading()
            device.half_open.append(connection)
        device.connections.clear()
        while len(device.half_open) > _HALF_OPEN_PER_ID_MAX:
            device.half_open.popleft().close()

    def _open(self, device: Device) -> DeviceConnection:
        self.state_bits.append(0)
        self.accepted_before.append(0)
        return DeviceConnection(self, device, self.connection_count)


def _races_disconnect(device: Device) -> bool:
    return device.index % 2 == 0
