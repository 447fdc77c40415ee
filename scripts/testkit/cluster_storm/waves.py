"""Persistent devices that all reconnect at once, each to another node.

They form a ring: each publishes to a topic of its own, to which only the next one subscribes. No
shared subscription matches these topics and nothing is retained, so a QoS 1 message is acknowledged
without being logged by its publisher's node.
"""

import itertools
import math
import time

from testkit.cluster_storm.context import StormContext
from testkit.cluster_storm.roaming_client import RoamingClient
from testkit.storm.traffic import DeliveryCheck, Stream

_MESSAGE_SECONDS = 0.01  # For all devices together.
_BURST_MAX = 10
_PADDING_BYTES_MAX = 64
_QOS_LEVELS = (1, 1, 2)


class WaveFleet:
    def __init__(self, context: StormContext, count: int) -> None:
        self._context = context
        self.clients = [RoamingClient(context, f"w{n}", v5=n % 2 == 1) for n in range(count)]
        self.streams = [
            Stream(client, b"wave/" + client.client_id, qos, _PADDING_BYTES_MAX)
            for client, qos in zip(self.clients, itertools.cycle(_QOS_LEVELS))
        ]
        self.delivery_checks: list[DeliveryCheck] = []
        for index, client in enumerate(self.clients):
            stream = self.streams[index - 1]
            check = DeliveryCheck(client.name, [stream], context.report)
            client.set_subscriptions([stream.topic], 2, check.handle_message)
            self.delivery_checks.append(check)
        self._turns = itertools.cycle(self.streams)
        self._published_at = 0.0
        self._wave_at = math.inf

    def begin_round(self, seconds: float) -> None:
        """Plans a wave for a random moment in the next `seconds`."""
        self._wave_at = time.monotonic() + self._context.rng.uniform(0, seconds)

    def advance(self, *, under_load: bool) -> None:
        for client in self.clients:
            client.advance(under_load=False)  # They move only in a wave, or when disconnected.
        if not under_load:
            return
        now = time.monotonic()
        if now >= self._wave_at:
            self._start_wave()
        if due := int((now - self._published_at) / _MESSAGE_SECONDS):
            self._published_at = now
            for stream in itertools.islice(self._turns, min(due, _BURST_MAX)):
                stream.publish_up_to(stream.sent + 1)

    def _start_wave(self) -> None:
        """Every device publishes as it leaves, so that messages race with the moves."""
        self._wave_at = math.inf
        self._context.report.log("WAVE")
        self._context.report.figures["waves"] += 1
        for client, stream in zip(self.clients, self.streams, strict=True):
            stream.publish_up_to(stream.sent + 1)
            if not client.is_connecting:
                client.move(ignore_current=self._context.rng.random() < 0.5)
