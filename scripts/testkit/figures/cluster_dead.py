"""Measures how long the clients of live nodes wait while another node is dead."""

import time
from collections import deque
from collections.abc import Callable

from testkit.figures.output import Measurements
from testkit.mqtt import bulk, codec
from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import Connection, EventLoop, is_accepted
from testkit.report import Report, RunError
from testkit.servers.cluster import Cluster, Node

_OPTIONS = ConnectOptions(v5=False)
_REQUEST_SECONDS = 0.01
_LEAD_IN_SECONDS = 1
# Long enough to include the failover, which starts after 5.5 seconds.
_DEAD_SECONDS = 9
_UNANSWERED_MAX = 1000


def measure_waits(cluster: Cluster) -> Measurements:
    near, far, failing = cluster.nodes
    with bulk.event_loop(near.port) as loop:
        live_messages = _subscribe(loop, far, b"live", persistent=False)
        dead_messages = _subscribe(loop, failing, b"dead", persistent=True)
        probes = {
            "subscribe": _Probe(loop, b"subscriber", _subscribe_request, 1),
            "puback": _Probe(loop, b"to-live", _publish_request(b"live"), 1),
            "puback_to_dead": _Probe(loop, b"to-dead", _publish_request(b"dead"), _UNANSWERED_MAX),
        }

        def run_probes(seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                for probe in probes.values():
                    probe.advance()
                loop.poll()
            loop.wait(lambda: all(probe.is_idle or not probe.is_open for probe in probes.values()))
            for name, probe in probes.items():
                if not (probe.is_idle and probe.is_open):
                    raise RunError(f"the client that measures {name} was cut off, or got no reply")

        run_probes(_LEAD_IN_SECONDS)
        if not loop.wait(lambda: bool(dead_messages)):
            raise RunError(f"the subscriber on {failing.name} received nothing")
        for probe in probes.values():
            probe.wait_seconds_max = 0
        failing.kill()
        run_probes(_DEAD_SECONDS)
        if not loop.wait(lambda: len(set(live_messages)) == probes["puback"].sent):
            raise RunError(f"an acknowledged message did not reach the subscriber on {far.name}")
    for name, probe in probes.items():
        yield f"{name}_max_ms", probe.wait_seconds_max * 1000


class _Probe(Connection):
    """Sends numbered requests at a steady pace, and keeps the longest wait for a reply."""

    def __init__(
        self,
        loop: EventLoop,
        client_id: bytes,
        request: Callable[[int], bytes],
        unanswered_max: int,
    ) -> None:
        super().__init__(loop, codec.connect(_OPTIONS, client_id))
        self.sent = 0
        self.wait_seconds_max = 0.0
        self._request = request
        self._unanswered_max = unanswered_max
        self._due_at = 0.0
        self._sent_at = deque([time.monotonic()])  # The first request is the CONNECT.

    @property
    def is_idle(self) -> bool:
        return not self._sent_at

    def advance(self) -> None:
        now = time.monotonic()
        if now >= self._due_at and len(self._sent_at) < self._unanswered_max:
            self._due_at = now + _REQUEST_SECONDS
            self._sent_at.append(now)
            self.sent += 1
            self.send(self._request(self.sent))

    def handle(self, first_byte: int, body: bytes) -> None:
        kind = first_byte >> 4
        if kind == codec.CONNACK and not is_accepted(body):
            raise RunError("a CONNECT was refused while all nodes were up")
        if kind == codec.SUBACK and codec.read_suback(False, body) != b"\x01":
            raise RunError("a SUBSCRIBE was refused")
        waited = time.monotonic() - self._sent_at.popleft()
        self.wait_seconds_max = max(self.wait_seconds_max, waited)


def _subscribe(loop: EventLoop, node: Node, topic: bytes, *, persistent: bool) -> list[Message]:
    """Connects a subscriber, and returns the list to which its messages are added."""
    messages: list[Message] = []
    client = Client(loop, Report("figures"), _OPTIONS, topic, persistent=persistent, port=node.port)
    client.set_subscriptions([topic], 1, messages.append)
    client.connect_and_wait()
    return messages


def _subscribe_request(number: int) -> bytes:
    """Each filter is new, so that the other nodes have to learn of it."""
    return codec.subscribe(False, [b"probe/%d" % number], 1, number)


def _publish_request(topic: bytes) -> Callable[[int], bytes]:
    return lambda number: codec.publish(False, Message(topic, b"%d" % number, qos=1), number)
