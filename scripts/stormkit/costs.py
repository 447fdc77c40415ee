"""What sessions, takeovers and a node's death cost a running cluster of three nodes."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from . import bulk, wire
from .cluster import Cluster, Node
from .process import folder_bytes
from .report import RunError
from .wire import Message

Figures = Iterator[tuple[str, float]]

_STATUS_BYTES = 32
_FILL_SECONDS_MAX = 60
_SAMPLE_MAX = 20_000
_SAMPLE_SECONDS_MAX = 8
# The nodes return freed memory ten seconds after their clients have left.
_SETTLE_SECONDS = 12


def takeover(cluster: Cluster, count: int) -> Figures:
    """One id goes back and forth between two nodes. A client on the third must get each will."""
    for kind, persistent in (("clean", False), ("persistent", True)):
        client_id, times_ms = kind.encode(), []
        will = Message(b"status/" + client_id, b"off", qos=1, retain=True)
        with bulk.connect(cluster.nodes[2].port, b"watcher", persistent=False)[0] as watcher:
            bulk.subscribe(watcher, will.topic)
            arrivals = _arrivals(watcher)
            old, _ = bulk.connect(
                cluster.nodes[1].port, client_id, persistent=persistent, will=will
            )
            for number in range(count):
                bulk.subscribe(old, b"commands/" + client_id)
                port, start = cluster.nodes[number % 2].port, time.monotonic()
                new, present = bulk.connect(port, client_id, persistent=persistent, will=will)
                times_ms.append((time.monotonic() - start) * 1000)
                old.close()
                old = new
                if present != persistent:
                    raise RunError(f"a {kind} takeover had session present {present:d}")
                next(arrivals)
            old.close()
        yield f"{kind}_median_ms", statistics.median(times_ms)
        yield f"{kind}_p99_ms", sorted(times_ms)[count * 99 // 100]


def wills(cluster: Cluster, count: int) -> Figures:
    doomed, other = cluster.nodes[:2]
    with ExitStack() as stack:
        for number in range(count):
            will = Message(b"status/%d" % number, b"off", qos=1, retain=True)
            link, _ = bulk.connect(doomed.port, b"device-%d" % number, persistent=False, will=will)
            stack.enter_context(link)
        # Only a later acknowledgement proves that the will of a clean session is logged.
        _publish_statuses(doomed, b"mark", 1)
        watcher = stack.enter_context(bulk.connect(other.port, b"watcher", persistent=False)[0])
        bulk.subscribe(watcher, b"status/+")
        start = time.monotonic()
        doomed.kill()
        arrivals = _arrivals(watcher)
        topics = {next(arrivals).topic}
        yield "first_seconds", time.monotonic() - start
        while len(topics) < count:
            topics.add(next(arrivals).topic)
        yield "last_seconds", time.monotonic() - start


def sessions(cluster: Cluster, count: int) -> Figures:
    """Persistent sessions on one node, each with a filter of its own and a retained status."""
    owner, other = cluster.nodes[:2]
    before = _sizes(cluster)
    count, seconds = _for_some(
        count,
        _FILL_SECONDS_MAX,
        lambda ids: bulk.leave_sessions(owner.port, ((name, b"commands/" + name) for name in ids)),
    )
    yield "count", count
    yield "new_per_second", count / seconds
    start = time.monotonic()
    _publish_statuses(owner, b"status", count)
    yield "statuses_per_second", count / (time.monotonic() - start)
    with bulk.connect(other.port, b"reader", persistent=False)[0] as link:
        bulk.read_retained(link, _statuses(b"status"), b"status/#", count)
    time.sleep(_SETTLE_SECONDS)
    for name, size in _sizes(cluster).items():
        yield f"{name}_bytes_each", round((size - before[name]) / count)

    # Each sample is within the last, so every session in it is where that left it.
    sample = min(count, _SAMPLE_MAX)
    for name, node in (("resumed", owner), ("moved", other), ("moved_back", owner)):
        sample, seconds = _resume(node, sample)
        yield f"{name}_per_second", sample / seconds

    start = time.monotonic()
    owner.kill()
    _await_session(other, b"device-0")
    # This includes the silence after which a node is given up.
    yield "kill_to_resume_seconds", time.monotonic() - start
    sample, seconds = _resume(other, sample)
    yield "moved_from_dead_per_second", sample / seconds


def _sizes(cluster: Cluster) -> dict[str, float]:
    """Of one node or one server; the mean where there are several."""
    owner, *others = cluster.nodes
    return {
        "owner_memory": owner.memory_bytes(),
        "owner_disk": _disk_bytes(owner),
        "other_memory": statistics.mean(node.memory_bytes() for node in others),
        "other_disk": statistics.mean(_disk_bytes(node) for node in others),
        "nats_memory": statistics.mean(server.memory_bytes() for server in cluster.servers),
        "nats_disk": statistics.mean(folder_bytes(server.data) for server in cluster.servers),
    }


def _disk_bytes(node: Node) -> int:
    """The copy of its log is in files without names, which only its descriptors show."""
    size = folder_bytes(node.data)
    for descriptor in Path(f"/proc/{node.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            status = descriptor.stat()
            size += status.st_size if status.st_nlink == 0 else 0
    return size


def _await_session(node: Node, client_id: bytes) -> None:
    deadline = time.monotonic() + bulk.PATIENCE_SECONDS
    while True:
        try:
            link, present = bulk.connect(node.port, client_id, persistent=True)
        except (RunError, ConnectionError):  # Refused as busy.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
            continue
        link.close()
        if not present:
            raise RunError(f"the session of {client_id.decode()} is gone")
        return


def _resume(node: Node, count: int) -> tuple[int, float]:
    return _for_some(count, _SAMPLE_SECONDS_MAX, lambda ids: bulk.resume_sessions(node.port, ids))


def _for_some(
    count_max: int, seconds_max: float, visit: Callable[[Iterator[bytes]], None]
) -> tuple[int, float]:
    """Hands `visit` client ids until either limit. Returns their count and its time."""
    start, count = time.monotonic(), 0

    def client_ids() -> Iterator[bytes]:
        nonlocal count
        while count < count_max and time.monotonic() < start + seconds_max:
            yield b"device-%d" % count
            count += 1

    visit(client_ids())
    return count, time.monotonic() - start


def _statuses(topic: bytes) -> bulk.Series:
    return bulk.Series(topic, _STATUS_BYTES, retained=True)


def _publish_statuses(node: Node, topic: bytes, count: int) -> None:
    with bulk.connect(node.port, b"publisher", persistent=False)[0] as link:
        bulk.publish(link, _statuses(topic), count)


def _arrivals(link: socket.socket) -> Iterator[Message]:
    rest = b""
    while data := link.recv(1 << 16):
        packets, rest = wire.split(rest + data)
        for first, body in packets:
            message, packet_id = wire.read_publish(False, first, body)
            link.sendall(wire.ack(wire.PUBACK, packet_id))
            yield message
    raise RunError("the broker closed the watcher's connection")
