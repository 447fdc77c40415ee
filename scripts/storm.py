#!/usr/bin/env python3
"""Runs takeover storms against an MQTT broker, and checks what its subscribers receive.

Exits 0 if all checks pass, 1 on a violation, 2 if the storm could not be run.
See docs/internals/storms.md.
"""

import argparse
import os
import signal
import sys
from threading import Event
from typing import NamedTuple

from testkit import flags
from testkit.mqtt import tls
from testkit.mqtt.codec import ConnectOptions
from testkit.mqtt.connection import EventLoop
from testkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, Report, RunError
from testkit.servers.process import raise_file_limit
from testkit.storm import sessions, takeovers
from testkit.storm.devices import ReconnectStyle
from testkit.storm.plan import Plan

SECONDS_DEFAULT = 2
SECONDS_DEFAULT_WITH_COUNT = 900
TAKEOVERS_DEFAULT = 10_000_000


class Scenario(NamedTuple):
    style: ReconnectStyle | None  # None for the storm on persistent sessions.
    ids: int
    rivals: int = 1


SCENARIOS = {
    "one-id": Scenario(ReconnectStyle.RIVALS, ids=1, rivals=4),
    "many-ids": Scenario(ReconnectStyle.RIVALS, ids=40, rivals=2),
    "reset": Scenario(ReconnectStyle.RESET, ids=40),
    "half-open": Scenario(ReconnectStyle.HALF_OPEN, ids=40),
    "graceful": Scenario(ReconnectStyle.GRACEFUL, ids=40),
    "vanish": Scenario(ReconnectStyle.VANISH, ids=20, rivals=2),
    "mass-reconnect": Scenario(ReconnectStyle.MASS, ids=400),
    "sessions": Scenario(None, ids=8),
}


def main() -> int:
    options = parse_options()
    raise_file_limit()
    interrupted = catch_first_interrupt()
    passed = True
    try:
        for name in options.scenarios:
            report = run(name, options, interrupted)
            report.show(as_json=options.json)
            passed &= report.passed
            if interrupted.is_set():
                raise RunError("interrupted")
    except RunError as error:
        print(f"storm.py: {error}", file=sys.stderr)
        return EXIT_ERROR if passed else EXIT_VIOLATION
    return EXIT_PASSED if passed else EXIT_VIOLATION


def run(name: str, options: argparse.Namespace, interrupted: Event) -> Report:
    scenario = SCENARIOS[name]
    report = Report(name)
    ids = 1 if name == "one-id" else options.ids or scenario.ids
    tls_context = tls.context(options.cafile) if options.tls else None
    with EventLoop(options.host, options.port, options.patience, tls_context) as loop:
        plan = Plan(
            loop,
            report,
            ConnectOptions(options.mqtt == "5", options.user, options.password),
            seconds_max=options.seconds,
            takeovers_max=options.takeovers,
            observer_qos=options.observer_qos,
            checks_presence=options.presence,
            interrupted=interrupted,
        )
        if scenario.style is None:
            sessions.run(plan, ids)
        else:
            takeovers.run(plan, scenario.style, ids, options.rivals or scenario.rivals)
    report.require("takeovers")
    return report


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} or all (default)")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=flags.port, help="default: 1883, or 8883 with --tls")
    add("--tls", action="store_true", help="connect with TLS, and verify the broker's certificate")
    add("--cafile", help="the authorities to trust, in PEM form; default: the system's")
    add("--user", help="the MQTT user name; default: none")
    add("--password", help="default: $MQTT_PASSWORD, which stays out of the process list")
    add("--mqtt", choices=["3.1.1", "5"], default="3.1.1", help="default: %(default)s")
    add(
        "--seconds",
        type=flags.seconds,
        help=f"time limit of each scenario; default: {SECONDS_DEFAULT}, "
        f"or {SECONDS_DEFAULT_WITH_COUNT} with --takeovers",
    )
    add("--takeovers", type=flags.count, help="stop each scenario after this many takeovers")
    add("--ids", type=flags.count, help="number of client ids; default: depends on the scenario")
    add("--rivals", type=flags.count, help="connections that compete for each client id")
    add(
        "--patience",
        type=flags.seconds,
        default=5,
        help="seconds of silence after which a missing message counts as lost; default: 5",
    )
    add(
        "--observer-qos",
        type=int,
        choices=[0, 1],
        default=1,
        help="use 0 for a broker that orders messages only within a QoS level; default: 1",
    )
    add("--presence", action="store_true", help="also check batonmq's presence events")
    add("--json", action="store_true", help="print one JSON object for each scenario")
    options = parser.parse_intermixed_args()

    for name in options.scenarios:
        if name != "all" and name not in SCENARIOS:
            parser.error(f'unknown scenario "{name}"; use {", ".join(SCENARIOS)} or all')
    if not options.scenarios or "all" in options.scenarios:
        options.scenarios = list(SCENARIOS)
    if options.cafile is not None and not options.tls:
        parser.error("--cafile needs --tls")
    options.port = options.port or (8883 if options.tls else 1883)
    if options.user is None and options.password is not None:
        parser.error("--password needs --user")
    if options.user is not None and options.password is None:
        options.password = os.environ.get("MQTT_PASSWORD")
    if options.seconds is None:
        options.seconds = SECONDS_DEFAULT_WITH_COUNT if options.takeovers else SECONDS_DEFAULT
    options.takeovers = options.takeovers or TAKEOVERS_DEFAULT
    return options


def catch_first_interrupt() -> Event:
    """Returns an event that the first Ctrl-C or SIGTERM sets, so that the storm can clean up.

    A second signal ends the script at once.
    """
    interrupted = Event()

    def handle(number: int, _: object) -> None:
        interrupted.set()
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return interrupted


if __name__ == "__main__":
    sys.exit(main())
