#!/usr/bin/env python3
"""Repeatedly kills a broker with SIGKILL under load, and checks that it loses nothing.

Exits 0 if all checks pass, 1 on a violation, 2 if the loop could not be run.
See docs/internals/storms.md.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from testkit import flags
from testkit.mqtt.client import accepts_connect
from testkit.mqtt.connection import EventLoop
from testkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, Report, RunError, Violation
from testkit.servers.broker import Batonmq
from testkit.storm.crash_workload import CrashWorkload

# Small segments, so that compaction runs often and some kills happen during it.
CONFIG = "[store]\nsegment_bytes = 262144\n"
THREADS_MAX = 4
LOAD_SECONDS = (0.02, 0.45)
START_UP_KILL_CHANCE = 0.15
START_UP_SECONDS_MAX = 30


class CrashLoop:
    def __init__(self, options: argparse.Namespace, broker: Batonmq, loop: EventLoop) -> None:
        self._options = options
        self._broker = broker
        self._loop = loop
        self._report = Report("crash-loop")
        self._report.figures["seed"] = options.seed
        self._rng = random.Random(options.seed)
        self._workload = CrashWorkload(
            loop, self._report, self._rng, checks_presence=not options.no_presence
        )
        self._start_up_seconds = 0.0

    def run(self) -> Report:
        try:
            self._start()
            self._workload.set_up()
        except RunError as error:
            raise RunError(self._broker.kill() or str(error)) from error
        # The broker has worked once, so from here on its failures are violations.
        try:
            for number in range(1, self._options.rounds + 1):
                self._run_round(number)
                self._report.figures["rounds"] = number
            self._restart(self._options.rounds + 1)
            self._workload.report_violations(strict=self._options.strict)
            self._kill()
        except RunError as error:
            self._report.add_violation(Violation.BROKER_FAILED, self._broker.kill() or str(error))
        return self._report

    def _run_round(self, number: int) -> None:
        if number > 1:
            self._restart(number)
        self._workload.run(number, self._rng.uniform(*LOAD_SECONDS))
        self._kill()
        self._workload.read_remaining_packets()

    def _restart(self, number: int) -> None:
        while self._rng.random() < START_UP_KILL_CHANCE:
            self._launch()
            time.sleep(self._rng.random() * self._start_up_seconds)
            self._kill()
            self._report.figures["start_up_kills"] += 1
        self._start()
        self._workload.check_retained(number)

    def _start(self) -> None:
        self._launch()
        start = time.monotonic()
        self._broker.wait_until(
            lambda: accepts_connect(self._loop, b"crashprobe"),
            "accept a CONNECT",
            START_UP_SECONDS_MAX,
        )
        self._start_up_seconds = time.monotonic() - start

    def _launch(self) -> None:
        self._broker.start("--threads", str(self._rng.randint(1, THREADS_MAX)))

    def _kill(self) -> None:
        if unexpected_exit := self._broker.kill():
            raise RunError(unexpected_exit)


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="crash-loop-"))
    try:
        report = run(options, folder)
    except (RunError, KeyboardInterrupt) as error:
        print(f"crash_loop.py: {str(error) or 'interrupted'}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        return EXIT_ERROR
    report.show(as_json=options.json)
    if not report.passed:
        print(f"crash_loop.py: the data folder and the log are kept in {folder}", file=sys.stderr)
        return EXIT_VIOLATION
    shutil.rmtree(folder, ignore_errors=True)
    return EXIT_PASSED


def run(options: argparse.Namespace, folder: Path) -> Report:
    with (
        Batonmq(options.broker, folder, config=options.config or CONFIG) as broker,
        EventLoop("127.0.0.1", broker.port, options.patience) as loop,
    ):
        return CrashLoop(options, broker, loop).run()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    flags.add_broker(parser)
    add("--rounds", type=flags.count, default=20, help="kills under load; default: %(default)s")
    add("--seed", type=int, default=random.randrange(2**32), help="default: a random one")
    add("--config", type=Path, help="a settings file to pass instead of the built-in one")
    add(
        "--patience",
        type=flags.seconds,
        default=5,
        help="seconds of silence after which a missing message counts as lost; default: 5",
    )
    add(
        "--strict",
        action="store_true",
        help="require a disconnected event for each connected event",
    )
    add("--no-presence", action="store_true", help="skip the checks of presence events")
    flags.add_json(parser)
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
