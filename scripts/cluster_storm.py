#!/usr/bin/env python3
"""Starts three NATS servers and three nodes on loopback, and kills, pauses and cuts them off while
clients on different nodes fight over ids and exchange QoS 1 and 2 messages.

Exits 0 if all is well, 1 on a violation, 2 if the storm could not be run. See docs/storms.md.
"""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from stormkit import flags
from stormkit.cluster import START_SECONDS_MAX, Cluster
from stormkit.crowd import Crowd
from stormkit.faults import KINDS, Fault, Harm
from stormkit.journal import Journal, clock
from stormkit.link import Loop
from stormkit.process import Process
from stormkit.proxy import Network
from stormkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, RunError, Violation
from stormkit.roamer import Stage

# Small segments, so that compaction runs and some faults land in it.
CONFIG = "threads = 2\n[store]\nsegment_bytes = 1048576\n"
NO_FAULT = "none"
SECONDS_DEFAULT = 900
LEAD_IN_SECONDS = (1.0, 3.0)
# Of takeovers, and of each publisher's acknowledgements, before a fault and again after it.
PROGRESS_MIN = 10
READ_SECONDS_MAX = 3


class Storm:
    """Each round is load, a fault under load, load again, and a check of everything at rest."""

    def __init__(
        self, options: argparse.Namespace, cluster: Cluster, network: Network, stage: Stage
    ) -> None:
        self._options, self._cluster, self._network = options, cluster, network
        self._journal = stage.journal
        self._crowd = Crowd(stage, strict=options.strict)
        self._chance = random.Random(options.seed)  # Its own, so that timing cannot shift it.
        self._stopping: Process | None = None

    def run(self) -> None:
        journal, crowd = self._journal, self._crowd
        if not self._play(lambda: crowd.is_ready, START_SECONDS_MAX, restless=False):
            raise RunError("the clients could not all connect and subscribe")
        start = time.monotonic()
        try:
            for name in itertools.islice(self._schedule(), self._options.faults):
                self._play_round(name)
                journal.figures["rounds"] += 1
                if not journal.passed or time.monotonic() - start > self._options.seconds:
                    break
                journal.turn_page()
        except RunError as error:  # The cluster has worked, so its failures are findings.
            journal.flag(Violation.BROKER_FAILED, str(error))
        journal.seconds = time.monotonic() - start
        crowd.count()
        for figure in ("takeovers", "moves", "acknowledged", "deliveries", "events", "wills"):
            journal.require(figure)

    def _schedule(self) -> Iterator[str]:
        while True:
            yield from self._chance.sample(self._options.only, len(self._options.only))

    def _play_round(self, name: str) -> None:
        crowd, lead_in = self._crowd, self._chance.uniform(*LEAD_IN_SECONDS)
        fault = None
        if name != NO_FAULT:
            fault = Fault(name, self._cluster, self._network, self._chance, long=self._options.long)
        crowd.record.due.clear()
        crowd.rivals.begin_round(lead_in + (fault.seconds if fault else 0) + 2)
        self._play(lambda: False, lead_in)
        if self._make_progress() and fault:
            self._suffer(fault)
            healed = time.monotonic()
            if self._make_progress():
                self._note_time("recovery", time.monotonic() - healed)
        if self._play(crowd.is_right, self._options.patience, restless=False):
            self._say("at rest")
        else:
            crowd.conclude()

    def _suffer(self, fault: Fault) -> None:
        record = self._crowd.record
        residents = self._crowd.rivals.residents(fault.node) if fault.node else []
        # A will is promised only once something later has been acknowledged, or it was announced.
        owed = {link.serial for link in residents} & {s.serial for s in record.newest.values()}
        record.has_faults = True
        self._stopping = fault.victims[0] if fault.harm is Harm.TERMINATE else None
        self._say(f"{fault} for {fault.seconds:.1f} s")
        start = time.monotonic()
        fault.begin()
        self._play(lambda: False, fault.seconds)
        if fault.is_long and owed and len(self._cluster.nodes) > 1:
            if self._play(lambda: owed <= record.will_times.keys(), self._options.patience):
                self._note_time("wills", max(record.will_times[serial] for serial in owed) - start)
            else:
                late = sorted(owed - record.will_times.keys())
                self._journal.flag(Violation.MISSING_WILL, f"none of {late} during the {fault}")
        if stopping := self._stopping:
            self._play(lambda: not stopping.is_running, self._options.patience)
            if stopping.is_running or (fault.node and stopping.status != 0):
                raise RunError(f"{stopping.name} has status {stopping.status} after SIGTERM")
        fault.end()
        self._stopping = None
        self._say("healed")
        self._journal.figures["faults"] += 1

    def _make_progress(self) -> bool:
        before = self._crowd.progress()

        def gains() -> list[int]:
            return [now - then for now, then in zip(self._crowd.progress(), before, strict=True)]

        if self._play(lambda: min(gains()) >= PROGRESS_MIN, self._options.patience):
            return True
        takeovers, *acknowledged = gains()
        example = f"only {takeovers} takeovers, and {acknowledged} acknowledgements by publisher"
        self._journal.flag(Violation.STALLED, example)
        return False

    def _play(self, done: Callable[[], bool], seconds: float, *, restless: bool = True) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                return False
            self._cluster.require_alive(but=self._stopping)
            pause = min(deadline, time.monotonic() + 0.1)
            while time.monotonic() < pause:
                self._crowd.advance(restless=restless)
        return True

    def _note_time(self, what: str, seconds: float) -> None:
        self._say(f"{what} took {seconds:.1f} s")
        figures, name = self._journal.figures, f"{what}_ms_max"
        figures[name] = max(figures[name], round(seconds * 1000))

    def _say(self, text: str) -> None:
        self._journal.note(f"ROUND {text}")
        print(f"{clock()} round {self._journal.figures['rounds'] + 1}: {text}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="cluster-storm-"))
    print(f"seed {options.seed}; logs in {folder}", file=sys.stderr)
    with closing(Journal("cluster-storm", folder / "journal.log")) as journal:
        journal.figures["seed"] = options.seed
        try:
            run(options, folder, journal)
        except (RunError, KeyboardInterrupt) as error:
            print(f"cluster_storm.py: {str(error) or 'interrupted'}", file=sys.stderr)
            code = EXIT_ERROR if journal.passed else EXIT_VIOLATION
        else:
            code = EXIT_PASSED if journal.passed else EXIT_VIOLATION
    if code != EXIT_ERROR:
        journal.show(as_json=options.json)
    if options.keep or code == EXIT_VIOLATION:
        print(f"cluster_storm.py: the data and the logs are kept in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return code


def run(options: argparse.Namespace, folder: Path, journal: Journal) -> None:
    config = options.config
    if config is None:
        config = folder / "node.toml"
        config.write_text(CONFIG)
    network = Network()
    with Cluster(
        options.broker,
        folder,
        nodes=options.nodes,
        servers=0 if options.standalone else 3,
        arguments=["--config", str(config)],
        network=network,
    ) as cluster:
        cluster.start()
        with Loop("127.0.0.1", cluster.nodes[0].port, READ_SECONDS_MAX) as loop:
            stage = Stage(loop, journal, random.Random(options.seed + 1), cluster.nodes)
            Storm(options, cluster, network, stage).run()


def kinds(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name != NO_FAULT and name not in KINDS:
            known = ", ".join(KINDS)
            raise argparse.ArgumentTypeError(f'unknown fault "{name}"; use {known} or {NO_FAULT}')
    return names


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--broker", type=Path, required=True, help="the batonmq program")
    add(
        "--seconds",
        type=flags.seconds,
        default=SECONDS_DEFAULT,
        help="no round starts after this; default: %(default)s",
    )
    add("--faults", type=flags.count, help="the most rounds, of one fault each")
    add("--seed", type=int, default=random.randrange(2**32), help="default: a random one")
    add(
        "--only",
        type=kinds,
        default=list(KINDS),
        metavar="KINDS",
        help=f"with commas between: {', '.join(KINDS)} (default: all these), {NO_FAULT}",
    )
    add("--long", action="store_true", help="make each fault outlast a node's lease")
    add(
        "--patience",
        type=flags.seconds,
        default=60,
        help="seconds that the cluster gets to recover, and to come to rest; default: %(default)s",
    )
    add("--strict", action="store_true", help="fail on a repeat that comes behind its successor")
    add("--nodes", type=flags.count, default=3, help="default: %(default)s")
    add("--standalone", action="store_true", help="leave the nodes unjoined, which must fail")
    add("--config", type=Path, help="a settings file to pass instead of the built-in one")
    add("--keep", action="store_true", help="keep the data and the logs of a run that passes")
    add("--json", action="store_true", help="print the report as one JSON object")
    options = parser.parse_args()
    if options.standalone and any(KINDS[name].servers for name in options.only if name in KINDS):
        parser.error(f"--standalone starts no NATS server to harm; add --only {NO_FAULT}")
    return options


if __name__ == "__main__":
    sys.exit(main())
