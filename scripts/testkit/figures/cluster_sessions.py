"""Measures takeovers and persistent sessions in a running cluster of three nodes."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from testkit.figures.output import Measurements
from testkit.mqtt import bulk
from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions, Message
from testkit.mqtt.connection import EventLoop
from testkit.report import Report, RunError
from testkit.servers.cluster import Cluster, Node
from testkit.servers.process import folder_bytes

_STATUS_BYTES = 32
_FILL_SECONDS = 60
_FILL_PER_SECOND_MIN = 2000
_SAMPLE_MAX = 20_000
_SAMPLE_SECONDS_MAX = 5
# The nodes release freed memory ten seconds after their clients have disconnected.
_MEMORY_RELEASE_SECONDS = 12


def measure_takeovers(cluster: Cluster, count: int) -> Measurements:
    for kind, persistent in (("clean", False), ("persistent", True)):
        times_ms = _time_takeovers(cluster, kind.encode(), count, persistent=persistent)
        yield f"{kind}_median_ms", statistics.median(times_ms)
        yield f"{kind}_p99_ms", sorted(times_ms)[count * 99 // 100]


def measure_sessions(cluster: Cluster, count: int) -> Measurements:
    """Creates persistent sessions on one node, each with a filter, and then their statuses."""
    owner, other = cluster.nodes[:2]
    before = _sizes(cluster)
    count, seconds = _run_limited(
        count,
        max(_FILL_SECONDS, count / _FILL_PER_SECOND_MIN),
        lambda ids: bulk.create_sessions(owner.port, ((name, b"commands/" + name) for name in ids)),
    )
    yield "count", count
    yield "new_per_second", count / seconds
    time.sleep(_MEMORY_RELEASE_SECONDS)
    with_sessions = _sizes(cluster)
    for name, size in with_sessions.items():
        yield f"{name}_bytes_per_session", round((size - before[name]) / count)

    yield "statuses_per_second", count / bulk.publish(owner.port, _statuses(b"status"), count)
    bulk.read_retained(other.port, b"status/#", _statuses(b"status"), count)
    time.sleep(_MEMORY_RELEASE_SECONDS)
    for name, size in _sizes(cluster).items():
        yield f"{name}_bytes_per_status", round((size - with_sessions[name]) / count)

    # Each sample is a subset of the one before, so all of its sessions start on the same node.
    sample = min(count, _SAMPLE_MAX)
    for name, node in (("resumed", owner), ("moved", other), ("moved_back", owner)):
        sample, seconds = _resume(node, sample)
        yield f"{name}_per_second", sample / seconds

    start = time.monotonic()
    owner.kill()
    _wait_for_session(other, b"device-0")
    # This includes the time that the other nodes need to detect the failure.
    yield "kill_to_resume_seconds", time.monotonic() - start
    sample, seconds = _resume(other, sample)
    yield "moved_from_dead_per_second", sample / seconds


def _time_takeovers(
    cluster: Cluster, client_id: bytes, count: int, *, persistent: bool
) -> list[float]:
    """Moves a client id between two nodes, and returns the milliseconds of each takeover.

    A subscriber on the third node must receive each will.
    """
    will = Message(b"status/" + client_id, b"off", qos=1, retain=True)
    wills: list[Message] = []
    times_ms: list[float] = []
    with bulk.event_loop(cluster.nodes[0].port) as loop:
        observer = _client(loop, cluster.nodes[2], b"watcher")
        observer.set_subscriptions([will.topic], 1, wills.append)
        observer.connect_and_wait()
        device = _client(loop, cluster.nodes[1], client_id, persistent=persistent)
        device.will = will
        device.set_subscriptions([b"commands/" + client_id], 1, lambda _: None)
        device.connect_and_wait()
        for number in range(count):
            loop.wait(lambda: device.is_ready)
            device.port = cluster.nodes[number % 2].port
            start = time.monotonic()
            device.connect()
            loop.wait(lambda: not device.is_connecting)
            times_ms.append((time.monotonic() - start) * 1000)
            if device.takeovers != len(times_ms):
                raise RunError(f"takeover {len(times_ms)} of {device.name} was not accepted")
            if device.session_present != persistent:
                present = int(device.session_present)
                raise RunError(f"a takeover of {device.name} had session present {present}")
            _wait_for_wills(loop, lambda: len(wills) >= len(times_ms))
    return times_ms


def _client(loop: EventLoop, node: Node, client_id: bytes, *, persistent: bool = False) -> Client:
    options = ConnectOptions(v5=False)
    report = Report("figures")
    return Client(loop, report, options, client_id, persistent=persistent, port=node.port)


def _wait_for_wills(loop: EventLoop, have_arrived: Callable[[], bool]) -> None:
    if not loop.wait(have_arrived):
        raise RunError(f"a will did not arrive in {loop.timeout_seconds} seconds")


def _wait_for_session(node: Node, client_id: bytes) -> None:
    """Connects until the node stops refusing as busy, and checks that the session is present."""
    deadline = time.monotonic() + bulk.TIMEOUT_SECONDS
    with bulk.event_loop(node.port) as loop:
        client = _client(loop, node, client_id, persistent=True)
        while True:
            client.connect()
            loop.wait(lambda: not client.is_connecting)
            if client.is_connected:
                break
            if time.monotonic() > deadline:
                raise RunError(f"{node.name} did not accept {client.name}")
            time.sleep(0.05)
        if not client.session_present:
            raise RunError(f"the session of {client.name} is lost")


def _sizes(cluster: Cluster) -> dict[str, float]:
    """Returns the bytes that one node or server uses, as the mean where there are several."""
    owner, *others = cluster.nodes
    return {
        "owner_memory": owner.resident_bytes(),
        "owner_disk": _disk_bytes(owner),
        "other_memory": statistics.mean(node.resident_bytes() for node in others),
        "other_disk": statistics.mean(_disk_bytes(node) for node in others),
        "nats_memory": statistics.mean(server.resident_bytes() for server in cluster.servers),
        "nats_disk": statistics.mean(folder_bytes(server.data_dir) for server in cluster.servers),
    }


def _disk_bytes(node: Node) -> int:
    """Returns the size of the data folder, and of the unlinked files that hold the log's copy."""
    size = node.disk_bytes()
    for descriptor in Path(f"/proc/{node.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            status = descriptor.stat()
            if status.st_nlink == 0:
                size += status.st_size
    return size


def _resume(node: Node, count: int) -> tuple[int, float]:
    return _run_limited(
        count, _SAMPLE_SECONDS_MAX, lambda ids: bulk.resume_sessions(node.port, ids)
    )


def _run_limited(
    count_max: int, seconds_max: float, action: Callable[[Iterator[bytes]], None]
) -> tuple[int, float]:
    """Gives `action` client ids until either limit is reached. Returns their count and the time."""
    start = time.monotonic()
    count = 0

    def client_ids() -> Iterator[bytes]:
        nonlocal count
        while count < count_max and time.monotonic() < start + seconds_max:
            yield b"device-%d" % count
            count += 1

    action(client_ids())
    return count, time.monotonic() - start


def _statuses(topic: bytes) -> bulk.Series:
    return bulk.Series(topic, _STATUS_BYTES, retained=True)
