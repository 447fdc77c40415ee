"""The storm in which persistent sessions are taken over while QoS 1 and 2 messages flow."""

import random
import sys
import time
from collections.abc import Sequence

from testkit.mqtt.client import Client
from testkit.storm import traffic
from testkit.storm.plan import QUIET_SECONDS, Plan
from testkit.storm.traffic import DeliveryCheck, Stream

# Two streams this far ahead, and their resends, fit Mosquitto's default queue of 1,000.
_LEAD_MAX = 100
# The shortest connections interrupt the broker's resends. The longest let a broker that syncs
# every step make progress.
_LIFETIMES_SECONDS = (0, 0, 0, 0.001, 0.002, 0.005, 0.02)
_PUBLISHER_LIFETIME_FACTOR = 5


def run(plan: Plan, ids: int) -> None:
    streams = [
        Stream(plan.client(b"p%d" % qos, persistent=True), b"%b/%d" % (plan.prefix, qos), qos, 16)
        for qos in (1, 2)
    ]
    publishers = [stream.client for stream in streams]
    subscribers = [plan.client(b"s%d" % index, persistent=True) for index in range(ids)]
    checks = [DeliveryCheck(client.name, streams, plan.report) for client in subscribers]
    for client, check in zip(subscribers, checks, strict=True):
        client.set_subscriptions([plan.prefix + b"/+"], 2, check.handle_message)
    clients = subscribers + publishers
    try:
        for client in clients:
            client.connect_and_wait()
        _storm(plan, clients, streams, checks)
        _drain(plan, clients, streams, checks)
        traffic.report_violations(streams, checks, plan.report)
        plan.report.figures["takeovers"] = sum(client.takeovers for client in clients)
    finally:
        _end_sessions(plan, clients)


def _storm(
    plan: Plan,
    clients: Sequence[Client],
    streams: Sequence[Stream],
    checks: Sequence[DeliveryCheck],
) -> None:
    publishers = {stream.client for stream in streams}
    due: dict[Client, float] = {}
    plan.start_clock()
    while plan.should_continue(sum(client.takeovers for client in clients)):
        for stream in streams:
            traffic.publish_more(stream, checks, _LEAD_MAX, sys.maxsize)
        now = time.monotonic()
        for client in clients:
            if client.is_connecting:
                continue
            if client not in due:
                factor = _PUBLISHER_LIFETIME_FACTOR if client in publishers else 1
                due[client] = now + factor * random.choice(_LIFETIMES_SECONDS)
            if now >= due[client]:
                del due[client]
                client.connect(ignore_current=random.random() < 0.5)
        plan.loop.poll(0.001)


def _drain(
    plan: Plan,
    clients: Sequence[Client],
    streams: Sequence[Stream],
    checks: Sequence[DeliveryCheck],
) -> None:
    plan.loop.wait(lambda: not any(client.is_connecting for client in clients))
    for client in clients:
        if not client.is_ready:
            client.connect_and_wait()
    plan.loop.wait(lambda: traffic.is_drained(streams, checks), quiet_seconds=QUIET_SECONDS)


def _end_sessions(plan: Plan, clients: Sequence[Client]) -> None:
    for client in clients:
        client.disconnect()
    for client in clients:
        if client.connection_count:
            clean = Client(plan.loop, plan.report, plan.connect_options, client.client_id)
            clean.connect_and_wait()
            clean.disconnect()
