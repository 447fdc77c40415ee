#!/usr/bin/env python3
"""Runs a takeover storm, reconnect waves and QoS 1 and 2 traffic on a cluster, under faults.

It starts three NATS servers and three nodes on loopback, and kills, pauses and partitions them.
Exits 0 if all checks pass, 1 on a violation, 2 if the storm could not be run.
See docs/internals/storms.md.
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

from testkit import flags
from testkit.cluster_storm.context import StormContext
from testkit.cluster_storm.faults import KINDS, Fault, FaultAction
from testkit.cluster_storm.logged_report import LoggedReport, timestamp
from testkit.cluster_storm.workload import ClusterWorkload
from testkit.mqtt.connection import EventLoop
from testkit.report import EXIT_ERROR, EXIT_PASSED, EXIT_VIOLATION, RunError, Violation
from testkit.servers.cluster import Cluster
from testkit.servers.process import START_TIMEOUT_SECONDS, Process, raise_file_limit
from testkit.servers.proxy import Network

# Small segments, so that compaction runs and some faults happen during it.
CONFIG = "threads = 2\n[store]\nsegment_bytes = 1048576\n"
NO_FAULT = "none"
SECONDS_DEFAULT = 900
LEAD_IN_SECONDS = (1.0, 3.0)
# The takeovers, and each publisher's acknowledgements, required before a fault and after it.
PROGRESS_MIN = 10
READ_SECONDS_MAX = 3


class ClusterStorm:
    """Each round runs load, a fault under load, and more load, then checks the idle cluster."""

    def __init__(
        self, options: argparse.Namespace, cluster: Cluster, network: Network, context: StormContext
    ) -> None:
        self._options = options
        self._cluster = cluster
        self._network = network
        self._report = context.report
        self._workload = ClusterWorkload(context, wave_devices=options.wave, strict=options.strict)
        # The clients have another generator, so that their timing does not change the faults.
        self._rng = random.Random(options.seed)
        self._stopping: Process | None = None

    def run(self) -> None:
        report = self._report
        workload = self._workload
        if not self._run_until(lambda: workload.is_ready, START_TIMEOUT_SECONDS, under_load=False):
            raise RunError("the clients could not all connect and subscribe")
        start = time.monotonic()
        try:
            for name in itertools.islice(self._schedule(), self._options.faults):
                self._run_round(name)
                report.figures["rounds"] += 1
                if not report.passed or time.monotonic() - start > self._options.seconds:
                    break
                report.rotate_log()
        except RunError as error:  # The cluster has worked, so its failures are violations.
            report.add_violation(Violation.BROKER_FAILED, str(error))
        report.seconds = time.monotonic() - start
        workload.record_figures()
        for figure in ("takeovers", "moves", "acknowledged", "deliveries", "events", "wills"):
            report.require(figure)
        report.require("waves")

    def _schedule(self) -> Iterator[str]:
        while True:
            yield from self._rng.sample(self._options.only, len(self._options.only))

    def _run_round(self, name: str) -> None:
        workload = self._workload
        lead_in = self._rng.uniform(*LEAD_IN_SECONDS)
        fault = None
        if name != NO_FAULT:
            fault = Fault(name, self._cluster, self._network, self._rng, long=self._options.long)
        workload.observations.due.clear()
        load_seconds = lead_in + (fault.seconds if fault else 0)
        workload.fleet.begin_round(load_seconds + 2)
        workload.waves.begin_round(load_seconds)
        self._run_until(lambda: False, lead_in)
        if self._make_progress() and fault:
            self._inject(fault)
            healed = time.monotonic()
            if self._make_progress():
                self._record_time("recovery", time.monotonic() - healed)
        if self._run_until(workload.is_consistent, self._options.patience, under_load=False):
            self._log("checks passed")
        else:
            workload.report_violations()

    def _inject(self, fault: Fault) -> None:
        expected_wills = self._workload.announced_serials(fault.node) if fault.node else set()
        self._workload.observations.has_faults = True
        self._stopping = fault.targets[0] if fault.action is FaultAction.TERMINATE else None
        self._log(f"{fault} for {fault.seconds:.1f} s")
        start = time.monotonic()
        figures = self._report.figures
        waves_before = figures["waves"]
        fault.begin()
        self._run_until(lambda: False, fault.seconds)
        if fault.is_long and expected_wills and len(self._cluster.nodes) > 1:
            self._wait_for_wills(expected_wills, fault, start)
        if stopping := self._stopping:
            self._run_until(lambda: not stopping.is_running, self._options.patience)
            if stopping.is_running or (fault.node and stopping.exit_status != 0):
                raise RunError(f"{stopping.name} has status {stopping.exit_status} after SIGTERM")
        fault.end()
        self._stopping = None
        self._log("healed")
        figures["faults"] += 1
        figures["waves_in_faults"] += figures["waves"] - waves_before

    def _wait_for_wills(self, serials: set[int], fault: Fault, fault_start: float) -> None:
        will_times = self._workload.observations.will_times
        if self._run_until(lambda: serials <= will_times.keys(), self._options.patience):
            self._record_time("wills", max(will_times[serial] for serial in serials) - fault_start)
        else:
            example = f"no will of {sorted(serials - will_times.keys())} during the {fault}"
            self._report.add_violation(Violation.MISSING_WILL, example)

    def _make_progress(self) -> bool:
        before = self._workload.progress()

        def gains() -> list[int]:
            return [now - then for now, then in zip(self._workload.progress(), before, strict=True)]

        if self._run_until(lambda: min(gains()) >= PROGRESS_MIN, self._options.patience):
            return True
        takeovers, *acknowledged = gains()
        example = f"only {takeovers} takeovers, and {acknowledged} acknowledgements by publisher"
        self._report.add_violation(Violation.STALLED, example)
        return False

    def _run_until(
        self, done: Callable[[], bool], seconds: float, *, under_load: bool = True
    ) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                return False
            self._cluster.require_alive(ignore=self._stopping)
            pause = min(deadline, time.monotonic() + 0.1)
            while time.monotonic() < pause:
                self._workload.advance(under_load=under_load)
        return True

    def _record_time(self, what: str, seconds: float) -> None:
        self._log(f"{what} took {seconds:.1f} s")
        figures = self._report.figures
        name = f"{what}_ms_max"
        figures[name] = max(figures[name], round(seconds * 1000))

    def _log(self, text: str) -> None:
        self._report.log(f"ROUND {text}")
        print(f"{timestamp()} round {self._report.figures['rounds'] + 1}: {text}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    raise_file_limit()
    folder = Path(tempfile.mkdtemp(prefix="cluster-storm-"))
    print(f"seed {options.seed}; logs in {folder}", file=sys.stderr)
    with closing(LoggedReport("cluster-storm", folder / "journal.log")) as report:
        report.figures["seed"] = options.seed
        try:
            run(options, folder, report)
        except (RunError, KeyboardInterrupt) as error:
            print(f"cluster_storm.py: {str(error) or 'interrupted'}", file=sys.stderr)
            code = EXIT_ERROR if report.passed else EXIT_VIOLATION
        else:
            code = EXIT_PASSED if report.passed else EXIT_VIOLATION
    if code != EXIT_ERROR:
        report.show(as_json=options.json)
    if options.keep or code == EXIT_VIOLATION:
        print(f"cluster_storm.py: the data and the logs are kept in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder, ignore_errors=True)
    return code


def run(options: argparse.Namespace, folder: Path, report: LoggedReport) -> None:
    network = Network()
    with Cluster(
        options.broker,
        folder,
        nodes=options.nodes,
        servers=0 if options.standalone else 3,
        config=options.config or CONFIG,
        network=network,
    ) as cluster:
        cluster.start()
        with EventLoop("127.0.0.1", cluster.nodes[0].port, READ_SECONDS_MAX) as loop:
            context = StormContext(loop, report, random.Random(options.seed + 1), cluster.nodes)
            ClusterStorm(options, cluster, network, context).run()


def fault_names(text: str) -> list[str]:
    parse = flags.one_of("fault", [*KINDS, NO_FAULT])
    return [parse(name) for name in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    flags.add_broker(parser)
    add(
        "--seconds",
        type=flags.seconds,
        default=SECONDS_DEFAULT,
        help="start no round after this many seconds; default: %(default)s",
    )
    add("--faults", type=flags.count, help="stop after this many rounds, of one fault each")
    add("--seed", type=int, default=random.randrange(2**32), help="default: a random one")
    add(
        "--only",
        type=fault_names,
        default=list(KINDS),
        metavar="KINDS",
        help=f"comma-separated: {', '.join(KINDS)} (default: all these), {NO_FAULT}",
    )
    add("--long", action="store_true", help="make each fault outlast a node's lease")
    add(
        "--patience",
        type=flags.seconds,
        default=60,
        help="seconds to wait for recovery, and for the checks to pass; default: %(default)s",
    )
    add("--strict", action="store_true", help="fail on an event repeated after a later connection")
    add(
        "--wave",
        type=flags.count_up_to(5000),
        default=300,
        metavar="DEVICES",
        help="persistent devices that all reconnect at once in each round; default: %(default)s",
    )
    add("--nodes", type=flags.count, default=3, help="default: %(default)s")
    add(
        "--standalone", action="store_true", help="run the nodes without a cluster, which must fail"
    )
    add("--config", type=Path, help="a settings file to pass instead of the built-in one")
    add("--keep", action="store_true", help="keep the data and the logs of a run that passes")
    flags.add_json(parser)
    options = parser.parse_args()
    if options.standalone and any(KINDS[name].servers for name in options.only if name in KINDS):
        parser.error(f"--standalone starts no NATS server for these faults; add --only {NO_FAULT}")
    return options


if __name__ == "__main__":
    sys.exit(main())
