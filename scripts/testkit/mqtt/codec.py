"""Encodes and decodes the MQTT 3.1.1 and 5 packets that the scripts use."""

from typing import NamedTuple

CONNACK = 2
PUBLISH = 3
PUBACK = 4
PUBREC = 5
PUBREL = 6
PUBCOMP = 7
SUBACK = 9
DISCONNECT_PACKET = b"\xe0\x00"
FIRST_FAILURE_CODE = 0x80
# "Server unavailable" in both versions, and "server busy": valid replies to a racing CONNECT.
TRY_AGAIN_CODES = frozenset({0x03, 0x88, 0x89})

_KEEP_ALIVE = (600).to_bytes(2)
_SESSION_EXPIRY_PROPERTIES = b"\x05\x11" + (24 * 3600).to_bytes(4)
_DUP = 0x08


class ConnectOptions(NamedTuple):
    """The fields of CONNECT that are the same for all connections of a client."""

    v5: bool
    username: str | None = None
    password: str | None = None


class Message(NamedTuple):
    topic: bytes
    payload: bytes
    qos: int = 0
    retain: bool = False


def connect(
    connect_options: ConnectOptions,
    client_id: bytes,
    *,
    persistent: bool = False,
    will: Message | None = None,
) -> bytes:
    flags = 0 if persistent else 0x02
    tail = _prefixed(client_id)
    if connect_options.v5:
        tail = (_SESSION_EXPIRY_PROPERTIES if persistent else b"\x00") + tail
    if will is not None:
        flags |= 0x04 | will.qos << 3 | will.retain << 5
        tail += _no_properties(connect_options.v5) + _prefixed(will.topic) + _prefixed(will.payload)
    if connect_options.username is not None:
        flags |= 0x80
        tail += _prefixed(connect_options.username.encode())
    if connect_options.password is not None:
        flags |= 0x40
        tail += _prefixed(connect_options.password.encode())
    head = b"\x00\x04MQTT%c%c" % (5 if connect_options.v5 else 4, flags)
    return _packet(0x10, head + _KEEP_ALIVE + tail)


def subscribe(v5: bool, filters: list[bytes], qos: int, packet_id: int) -> bytes:
    requests = b"".join(_prefixed(topic_filter) + bytes([qos]) for topic_filter in filters)
    return _packet(0x82, packet_id.to_bytes(2) + _no_properties(v5) + requests)


def publish(v5: bool, message: Message, packet_id: int = 0, *, dup: bool = False) -> bytes:
    topic, payload, qos, retain = message
    head = _prefixed(topic) + (packet_id.to_bytes(2) if qos else b"") + _no_properties(v5)
    return _packet(0x30 | dup * _DUP | qos << 1 | retain, head + payload)


def ack(kind: int, packet_id: int) -> bytes:
    return b"%c\x02%b" % (kind << 4 | (2 if kind == PUBREL else 0), packet_id.to_bytes(2))


def split(data: bytes) -> tuple[list[tuple[int, bytes]], bytes]:
    """Returns the whole packets in `data`, each as first byte and body, and the remaining bytes."""
    packets = []
    at = 0
    size = len(data)
    while at + 2 <= size:
        length = data[at + 1]
        start = at + 2
        if length > 0x7F:
            try:
                length, start = _read_varint(data, at + 1)
            except IndexError:
                break
        if start + length > size:
            break
        packets.append((data[at], data[start : start + length]))
        at = start + length
    return packets, data[at:]


def read_publish(v5: bool, first_byte: int, body: bytes) -> tuple[Message, int]:
    """Returns the message of a PUBLISH and its packet id, which is 0 at QoS 0."""
    qos = first_byte >> 1 & 3
    packet_id = 0
    at = 2 + (body[0] << 8 | body[1])
    topic = body[2:at]
    if qos:
        packet_id = body[at] << 8 | body[at + 1]
        at += 2
    if v5:
        at = _skip_properties(body, at)
    return Message(topic, body[at:], qos, bool(first_byte & 1)), packet_id


def is_dup(first_byte: int) -> bool:
    return bool(first_byte & _DUP)


def read_suback(v5: bool, body: bytes) -> bytes:
    """Returns the granted QoS or the failure code of each filter."""
    return body[_skip_properties(body, 2) if v5 else 2 :]


def _packet(first_byte: int, body: bytes) -> bytes:
    head = [first_byte]
    length = len(body)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + body


def _prefixed(value: bytes) -> bytes:
    return len(value).to_bytes(2) + value


def _no_properties(v5: bool) -> bytes:
    return b"\x00" if v5 else b""


def _skip_properties(body: bytes, at: int) -> int:
    length, start = _read_varint(body, at)
    return start + length


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    shift = 0
    while data[at] > 0x7F:
        value |= (data[at] & 0x7F) << shift
        at = at + 1
        shift = shift + 7
    return value | data[at] << shift, at + 1
