"""The storm in which persistent sessions are taken over while QoS 1 and 2 messages flow."""

import random
import sys
import time
from collections.abc import Sequence

from . import traffic
from .client import Client
from .plan import QUIET_SECONDS, Plan
from .traffic import Ledger, Stream

# Two streams this far ahead, and their resends, fit Mosquitto's default queue of 1,000.
_LEAD_MAX = 100
# A subscriber's connections last from no time at all, which cuts the resend short, to long enough
# for a broker that syncs every step to make progress.
_TENURES_SECONDS = (0, 0, 0, 0.001, 0.002, 0.005, 0.02)
_PUBLISHER_TENURE_FACTOR = 5


def run(plan: Plan, ids: int) -> None:
    streams = [
        Stream(plan.client(b"p%d" % qos, persistent=True), b"%b/%d" % (plan.prefix, qos), qos, 16)
        for qos in (1, 2)
    ]
    publishers = [stream.client for stream in streams]
    subscribers = [plan.client(b"s%d" % index, persistent=True) for index in range(ids)]
    ledgers = [Ledger(client.name, streams, plan.report) for client in subscribers]
    for client, ledger in zip(subscribers, ledgers, strict=True):
        client.listen([plan.prefix + b"/+"], 2, ledger.see)
    clients = subscribers + publishers
    try:
        for client in clients:
            client.join()
        _storm(plan, clients, streams, ledgers)
        _drain(plan, clients, streams, ledgers)
        traffic.conclude(streams, ledgers, plan.report)
        plan.report.figures["takeovers"] = sum(client.takeovers for client in clients)
    finally:
        _end_sessions(plan, clients)


def _storm(
    plan: Plan, clients: Sequence[Client], streams: Sequence[Stream], ledgers: Sequence[Ledger]
) -> None:
    publishers = {stream.client for stream in streams}
    due: dict[Client, float] = {}
    plan.start_clock()
    while plan.goes_on(sum(client.takeovers for client in clients)):
        for stream in streams:
            traffic.feed(stream, ledgers, _LEAD_MAX, sys.maxsize)
        now = time.monotonic()
        for client in clients:
            if client.is_dialling:
                continue
            if client not in due:
                factor = _PUBLISHER_TENURE_FACTOR if client in publishers else 1
                due[client] = now + factor * random.choice(_TENURES_SECONDS)
            if now >= due[client]:
                del due[client]
                client.dial(deafly=random.random() < 0.5)
        plan.loop.turn(0.001)


def _drain(
    plan: Plan, clients: Sequence[Client], streams: Sequence[Stream], ledgers: Sequence[Ledger]
) -> None:
    plan.loop.wait(lambda: not any(client.is_dialling for client in clients))
    for client in clients:
        if not client.is_ready:
            client.join()
    plan.loop.wait(lambda: traffic.is_drained(streams, ledgers), quiet_seconds=QUIET_SECONDS)


def _end_sessions(plan: Plan, clients: Sequence[Client]) -> None:
    for client in clients:
        client.leave()
    for client in clients:
        if client.connections:
            clean = Client(plan.loop, plan.report, plan.dialect, client.client_id)
            clean.join()
            clean.leave()
