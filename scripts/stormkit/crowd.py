"""All the clients of a cluster storm, and what they must find whenever it comes to rest."""

import time
from collections.abc import Iterator

from . import retained, traffic
from .client import Client
from .cluster import Node
from .observers import Observer, Record
from .report import RunError, Violation
from .rivals import STATUS, Rivals
from .roamer import Roamer, Stage
from .traffic import Ledger, Stream
from .wire import Dialect

_LOAD = b"load/"
_MESSAGE_SECONDS = 0.025  # For each publisher.
_BURST_MAX = 10
_PADDING_BYTES_MAX = 1024
# All streams this far ahead of an absent subscriber stay well inside the default queue.
_LEAD_MAX = 5000

Complaints = Iterator[tuple[Violation, str]]


class Crowd:
    def __init__(self, stage: Stage, *, strict: bool) -> None:
        self._stage = stage
        self.rivals = Rivals(stage)
        self.record = Record(strict=strict)
        self._clients: list[Roamer] = []
        self._observers: list[Observer] = []
        for node in stage.nodes:
            self._add_observer(f"clean-{node.name}", persistent=False, home=node)
            self._add_observer(f"watch-{node.name}", persistent=True, home=node)
        for index in range(2):
            self._add_observer(f"watch{index}", persistent=True)
        # One at each QoS stays put, and so is in full flow when its node is hit.
        homes = [None, None, None, None, *stage.chance.choices(stage.nodes, k=2)]
        self._streams = [
            Stream(self._add(f"p{n}", home), _LOAD + b"%d" % n, qos, _PADDING_BYTES_MAX)
            for n, (qos, home) in enumerate(zip((1, 1, 2, 2, 1, 2), homes, strict=True))
        ]
        self._ledgers: list[Ledger] = []
        self._add_subscribers()
        self._fed_at = 0.0

    @property
    def is_ready(self) -> bool:
        return all(client.is_ready for client in self._clients)

    def progress(self) -> list[int]:
        """Counts that all grow while the cluster works."""
        acknowledged = (len(stream.acknowledged) for stream in self._streams)
        return [self._stage.journal.figures["takeovers"], *acknowledged]

    def advance(self, *, restless: bool) -> None:
        """Unless `restless`, clients only come back and finish what they have begun."""
        for client in self._clients:
            client.advance(restless=restless)
        for observer in self._observers:
            observer.advance()
        self.rivals.advance(restless=restless)
        if restless and (due := int((time.monotonic() - self._fed_at) / _MESSAGE_SECONDS)):
            self._fed_at = time.monotonic()
            for stream in self._streams:
                traffic.feed(stream, self._ledgers, _LEAD_MAX, stream.sent + min(due, _BURST_MAX))
        self._stage.loop.turn()

    def is_right(self) -> bool:
        return (
            traffic.is_drained(self._streams, self._ledgers)
            and not any(self._live_complaints())
            and not any(self._retained_complaints())
        )

    def conclude(self) -> None:
        """Flags all that keeps `is_right` from holding."""
        journal = self._stage.journal
        traffic.conclude(self._streams, self._ledgers, journal)
        for kind, example in [*self._live_complaints(), *self._retained_complaints()]:
            journal.flag(kind, example)

    def count(self) -> None:
        figures = self._stage.journal.figures
        figures["acknowledged"] = sum(self.progress()[1:])
        figures["moves"] = sum(client.takeovers for client in self._clients)

    def _live_complaints(self) -> Complaints:
        for client in self._clients:
            if not client.is_ready or client.is_dialling:
                where = client.node.name if client.node else "any node"
                yield Violation.STALLED, f"{client.name} cannot connect and subscribe at {where}"
        for identity in self.rivals.identities:
            if len(identity.holders) > 1:
                yield Violation.NOT_EVICTED, " and ".join(map(str, identity.holders))
            elif identity.links != identity.holders:
                yield Violation.STALLED, f"a CONNECT of {identity.name} has no answer"
        for observer in self._observers:
            yield from observer.complaints()

    def _retained_complaints(self) -> Complaints:
        for node in self._stage.nodes:
            try:
                found = self._read_retained(node)
            except RunError:
                yield Violation.STALLED, f"{node.name} takes no new subscriber"
                continue
            for identity in self.rivals.identities:
                if newest := self.record.newest.get(identity.name):
                    truth = b"%b %d" % (b"on" if identity.holders else b"off", newest.serial)
                    if (shown := found.get(identity.topic)) != truth:
                        example = f"{identity.name} is {shown!r} on {node.name}, not {truth!r}"
                        yield Violation.WRONG_RETAINED_STATUS, f"{example}; last came {newest}"

    def _read_retained(self, node: Node) -> dict[bytes, bytes]:
        loop, journal = self._stage.loop, self._stage.journal
        reader = Client(loop, journal, Dialect(v5=False), b"reader", port=node.port)
        topics = [STATUS + name.encode() for name in self.record.newest]
        try:
            return retained.read(loop, reader, STATUS + b"+", topics)
        finally:
            reader.leave()

    def _add(self, name: str, home: Node | None = None) -> Roamer:
        self._clients.append(Roamer(self._stage, name, v5=len(self._clients) % 2 == 1, home=home))
        return self._clients[-1]

    def _add_observer(self, name: str, *, persistent: bool, home: Node | None = None) -> None:
        v5 = self._stage.chance.random() < 0.5
        observer = Observer(self.rivals, self.record, name, v5=v5, persistent=persistent, home=home)
        self._observers.append(observer)
        self._clients.append(observer.client)

    def _add_subscribers(self) -> None:
        journal, nodes = self._stage.journal, self._stage.nodes
        for index, home in enumerate([None, None, None, self._stage.chance.choice(nodes)]):
            client = self._add(f"s{index}", home)
            self._ledgers.append(Ledger(client.name, self._streams, journal))
            client.listen([_LOAD + b"+"], 2, self._ledgers[-1].see)
        self._ledgers.append(Ledger("$share/g", self._streams, journal, ordered=False))
        for index, home in enumerate([None, None, *nodes[:2]]):
            member = self._add(f"g{index}", home)
            member.listen([b"$share/g/" + _LOAD + b"+"], 2, self._ledgers[-1].see)
