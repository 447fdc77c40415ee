"""All the clients of a cluster storm, and the checks that run when they are idle."""

import time
from collections.abc import Iterator

from testkit.cluster_storm.context import StormContext
from testkit.cluster_storm.devices import STATUS, ClusterFleet
from testkit.cluster_storm.observers import ClusterObserver, Observations
from testkit.cluster_storm.roaming_client import RoamingClient
from testkit.cluster_storm.waves import WaveFleet
from testkit.mqtt import retained
from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions
from testkit.report import RunError, Violation
from testkit.servers.cluster import Node
from testkit.storm import traffic
from testkit.storm.traffic import DeliveryCheck, Stream

_LOAD = b"load/"
_MESSAGE_SECONDS = 0.025  # For each publisher.
_BURST_MAX = 10
_PADDING_BYTES_MAX = 1024
# All streams this far ahead of an offline subscriber stay well inside the default queue.
_LEAD_MAX = 5000

_Violations = Iterator[tuple[Violation, str]]


class ClusterWorkload:
    def __init__(self, context: StormContext, *, wave_devices: int, strict: bool) -> None:
        self._context = context
        self.fleet = ClusterFleet(context)
        self.waves = WaveFleet(context, wave_devices)
        self.observations = Observations(strict=strict)
        self._clients: list[RoamingClient] = []
        self._observers: list[ClusterObserver] = []
        for node in context.nodes:
            self._add_observer(f"clean-{node.name}", persistent=False, pinned_node=node)
            self._add_observer(f"watch-{node.name}", persistent=True, pinned_node=node)
        for index in range(2):
            self._add_observer(f"watch{index}", persistent=True)
        # One publisher at each QoS is pinned, so that it is publishing when its node fails.
        pinned_nodes = [None, None, None, None, *context.rng.choices(context.nodes, k=2)]
        self._streams = [
            Stream(self._add(f"p{n}", pinned_node), _LOAD + b"%d" % n, qos, _PADDING_BYTES_MAX)
            for n, (qos, pinned_node) in enumerate(
                zip((1, 1, 2, 2, 1, 2), pinned_nodes, strict=True)
            )
        ]
        self._delivery_checks: list[DeliveryCheck] = []
        self._add_subscribers()
        self._all_clients = self._clients + self.waves.clients
        self._all_streams = self._streams + self.waves.streams
        self._all_checks = self._delivery_checks + self.waves.delivery_checks
        self._published_at = 0.0

    @property
    def is_ready(self) -> bool:
        return all(client.is_ready for client in self._all_clients)

    def progress(self) -> list[int]:
        """Returns the takeovers, then each publisher's acknowledgements. All should grow."""
        acknowledged = (len(stream.acknowledged) for stream in self._streams)
        return [self._context.report.figures["takeovers"], *acknowledged]

    def announced_serials(self, node: Node) -> set[int]:
        """Returns the connections pinned to `node` whose `connected` event has been received.

        Their wills are certain to be logged, so they must survive the node's failure.
        """
        pinned = {connection.serial for connection in self.fleet.pinned_connections(node)}
        return pinned & {event.serial for event in self.observations.newest.values()}

    def advance(self, *, under_load: bool) -> None:
        """Runs one step. Unless `under_load`, clients only reconnect and finish what they began."""
        for client in self._clients:
            client.advance(under_load=under_load)
        for observer in self._observers:
            observer.advance()
        self.fleet.advance(under_load=under_load)
        self.waves.advance(under_load=under_load)
        if under_load and (due := int((time.monotonic() - self._published_at) / _MESSAGE_SECONDS)):
            self._published_at = time.monotonic()
            for stream in self._streams:
                traffic.publish_more(
                    stream, self._delivery_checks, _LEAD_MAX, stream.sent + min(due, _BURST_MAX)
                )
        self._context.loop.poll()

    def is_consistent(self) -> bool:
        return (
            traffic.is_drained(self._all_streams, self._all_checks)
            and not any(self._live_violations())
            and not any(self._retained_violations())
        )

    def report_violations(self) -> None:
        """Reports every reason why `is_consistent` is false."""
        report = self._context.report
        traffic.report_violations(self._all_streams, self._all_checks, report)
        for kind, example in [*self._live_violations(), *self._retained_violations()]:
            report.add_violation(kind, example)

    def record_figures(self) -> None:
        figures = self._context.report.figures
        figures["acknowledged"] = sum(len(stream.acknowledged) for stream in self._all_streams)
        figures["moves"] = sum(client.takeovers for client in self._clients)
        figures["wave_moves"] = sum(client.takeovers for client in self.waves.clients)

    def _live_violations(self) -> _Violations:
        for client in self._all_clients:
            if not client.is_ready or client.is_connecting:
                where = client.node.name if client.node else "any node"
                yield Violation.STALLED, f"{client.name} cannot connect and subscribe at {where}"
        for device in self.fleet.devices:
            if len(device.accepted_connections) > 1:
                yield Violation.NOT_EVICTED, " and ".join(map(str, device.accepted_connections))
            elif device.connections != device.accepted_connections:
                yield Violation.STALLED, f"a CONNECT of {device.name} got no reply"
        for observer in self._observers:
            yield from observer.violations()

    def _retained_violations(self) -> _Violations:
        for node in self._context.nodes:
            try:
                found = self._read_retained(node)
            except RunError:
                yield Violation.STALLED, f"{node.name} accepts no new subscriber"
                continue
            for device in self.fleet.devices:
                if newest := self.observations.newest.get(device.name):
                    word = b"on" if device.accepted_connections else b"off"
                    expected = b"%b %d" % (word, newest.serial)
                    if (shown := found.get(device.topic)) != expected:
                        example = f"{device.name} is {shown!r} on {node.name}, not {expected!r}"
                        yield (
                            Violation.WRONG_RETAINED_STATUS,
                            f"{example}; the last event was {newest}",
                        )

    def _read_retained(self, node: Node) -> dict[bytes, bytes]:
        loop = self._context.loop
        report = self._context.report
        reader = Client(loop, report, ConnectOptions(v5=False), b"reader", port=node.port)
        topics = [STATUS + name.encode() for name in self.observations.newest]
        try:
            return retained.read(loop, reader, STATUS + b"+", topics)
        finally:
            reader.disconnect()

    def _add(self, name: str, pinned_node: Node | None = None) -> RoamingClient:
        self._clients.append(
            RoamingClient(
                self._context, name, v5=len(self._clients) % 2 == 1, pinned_node=pinned_node
            )
        )
        return self._clients[-1]

    def _add_observer(
        self, name: str, *, persistent: bool, pinned_node: Node | None = None
    ) -> None:
        v5 = self._context.rng.random() < 0.5
        observer = ClusterObserver(
            self.fleet,
            self.observations,
            name,
            v5=v5,
            persistent=persistent,
            pinned_node=pinned_node,
        )
        self._observers.append(observer)
        self._clients.append(observer.client)

    def _add_subscribers(self) -> None:
        report = self._context.report
        nodes = self._context.nodes
        for index, pinned_node in enumerate([None, None, None, self._context.rng.choice(nodes)]):
            client = self._add(f"s{index}", pinned_node)
            self._delivery_checks.append(DeliveryCheck(client.name, self._streams, report))
            client.set_subscriptions([_LOAD + b"+"], 2, self._delivery_checks[-1].handle_message)
        self._delivery_checks.append(
            DeliveryCheck("$share/g", self._streams, report, ordered=False)
        )
        for index, pinned_node in enumerate([None, None, *nodes[:2]]):
            member = self._add(f"g{index}", pinned_node)
            member.set_subscriptions(
                [b"$share/g/" + _LOAD + b"+"], 2, self._delivery_checks[-1].handle_message
            )
