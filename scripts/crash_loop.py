#!/usr/bin/env python3
"""Kills a broker with SIGKILL under load, again and again, and checks that it kept its promises.

Exits 0 if all is well, 1 on a violation, 2 if the loop could not be run. See docs/storms.md.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from stormkit import flags
from stormkit.client import Client
from stormkit.link import Loop, UnreachableError
from stormkit.process import BrokerProcess
from stormkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, Report, RunError, Violation
from stormkit.wire import Dialect
from stormkit.workload import Workload

# Small segments, so that compaction runs often and some kills land in it.
CONFIG = "[store]\nsegment_bytes = 262144\n"
THREADS_MAX = 4
LOAD_SECONDS = (0.02, 0.45)
START_UP_KILL_CHANCE = 0.15
START_UP_SECONDS_MAX = 30


class CrashLoop:
    def __init__(self, options: argparse.Namespace, broker: BrokerProcess, loop: Loop) -> None:
        self._options, self._broker, self._loop = options, broker, loop
        self._report = Report("crash-loop")
        self._report.figures["seed"] = options.seed
        self._chance = random.Random(options.seed)
        self._workload = Workload(
            loop, self._report, self._chance, checks_presence=not options.no_presence
        )
        self._start_up_seconds = 0.0

    def run(self) -> Report:
        try:
            self._start()
            self._workload.set_up()
        except RunError as error:
            raise RunError(self._broker.kill() or str(error)) from error
        # The broker has worked once, so from here on its failures are findings.
        try:
            for number in range(1, self._options.rounds + 1):
                self._play_round(number)
                self._report.figures["rounds"] = number
            self._restart(self._options.rounds + 1)
            self._workload.conclude(strict=self._options.strict)
            self._kill()
        except RunError as error:
            self._report.flag(Violation.BROKER_FAILED, self._broker.kill() or str(error))
        return self._report

    def _play_round(self, number: int) -> None:
        if number > 1:
            self._restart(number)
        self._workload.run(number, self._chance.uniform(*LOAD_SECONDS))
        self._kill()
        self._workload.read_last_words()

    def _restart(self, number: int) -> None:
        while self._chance.random() < START_UP_KILL_CHANCE:
            self._broker.start(self._chance.randint(1, THREADS_MAX))
            time.sleep(self._chance.random() * self._start_up_seconds)
            self._kill()
            self._report.figures["start_up_kills"] += 1
        self._start()
        self._workload.check_retained(number)

    def _start(self) -> None:
        self._broker.start(self._chance.randint(1, THREADS_MAX))
        start = time.monotonic()
        while not self._answers():
            if not self._broker.is_running or time.monotonic() - start > START_UP_SECONDS_MAX:
                raise RunError(f"the broker accepted no CONNECT in {START_UP_SECONDS_MAX} seconds")
            time.sleep(0.002)
        self._start_up_seconds = time.monotonic() - start

    def _answers(self) -> bool:
        probe = Client(self._loop, self._report, Dialect(v5=False), b"crashprobe")
        try:
            probe.dial()
            self._loop.wait(lambda: not probe.is_dialling)
        except UnreachableError:
            return False
        answered = probe.is_connected
        probe.leave()
        return answered

    def _kill(self) -> None:
        if own_end := self._broker.kill():
            raise RunError(own_end)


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
    config = options.config
    if config is None:
        config = folder / "broker.toml"
        config.write_text(CONFIG)
    broker = BrokerProcess(options.broker, folder, config)
    with Loop("127.0.0.1", broker.port, options.patience) as loop:
        try:
            return CrashLoop(options, broker, loop).run()
        finally:
            broker.kill()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--broker", type=Path, required=True, help="the batonmq program")
    add("--rounds", type=flags.count, default=20, help="kills under load; default: %(default)s")
    add("--seed", type=int, default=random.randrange(2**32), help="default: a random one")
    add("--config", type=Path, help="a settings file to pass instead of the built-in one")
    add(
        "--patience",
        type=flags.seconds,
        default=5,
        help="seconds of silence after which what is still due counts as lost; default: 5",
    )
    add("--strict", action="store_true", help="require a disconnected event for every connected")
    add("--no-presence", action="store_true", help="for a broker without presence events")
    add("--json", action="store_true", help="print the report as one JSON object")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
