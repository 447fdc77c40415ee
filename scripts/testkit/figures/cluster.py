"""Measures a cluster: message rates, takeovers, wills and sessions.

Each group of figures gets a new cluster.

qos0      messages from one node to another over one NATS server, and nats-bench on that server
qos1      durable messages from one node to another over three servers
takeover  time from CONNECT to CONNACK, for a client id that is connected to another node
wills     time from SIGKILL of a node to its clients' wills
sessions  memory, disk and rates with many persistent sessions, and failover time after SIGKILL
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from testkit import flags
from testkit.figures import cluster_sessions
from testkit.figures.output import Measurements, print_figures
from testkit.report import EXIT_ERROR, EXIT_PASSED, RunError
from testkit.servers.cluster import Cluster
from testkit.servers.process import run_program

_GROUPS = ("qos0", "qos1", "takeover", "wills", "sessions")
# The history has its own budget, and would add to the measured cost of a session.
_CONFIG = "history.bytes = 0\n"
_LOAD_TIMEOUT_SECONDS = 120
_NATS_MESSAGES = 5_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count = flags.count_up_to(10_000_000)
    add(
        "groups",
        nargs="*",
        type=flags.one_of("group", _GROUPS),
        metavar="GROUP",
        help="default: all",
    )
    flags.add_broker(parser)
    add("--nats-bench", type=Path, help="the nats-bench program of nats.go, to compare qos0 with")
    add("--threads", type=flags.count, default=1, help="threads per node; default: %(default)s")
    add("--rounds", type=flags.count, default=3, help="runs of qos0 and qos1; default: %(default)s")
    add("--seconds", type=flags.seconds, default=3, help="length of a run; default: %(default)s")
    add("--payload", type=flags.count, default=64, help="payload bytes; default: %(default)s")
    add("--takeovers", type=count, default=500, help="per kind of session; default: %(default)s")
    add("--wills", type=count, default=1000, help="clients with a will; default: %(default)s")
    add(
        "--sessions",
        type=count,
        default=100_000,
        help="sessions to create, for at most a minute; default: %(default)s",
    )
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    figures: dict[str, float] = {}
    exit_code = EXIT_PASSED
    for group in options.groups or _GROUPS:
        with tempfile.TemporaryDirectory(prefix="cluster-figures-") as folder:
            try:
                for name, value in _measure(group, options, Path(folder)):
                    figures[f"{group}_{name}"] = round(value, 2)
            except (RunError, OSError, subprocess.TimeoutExpired) as error:
                print(f"figures.py cluster: {group}: {error}", file=sys.stderr)
                exit_code = EXIT_ERROR
    print_figures(figures, as_json=options.json)
    return exit_code


def _measure(group: str, options: argparse.Namespace, folder: Path) -> Measurements:
    with Cluster(
        options.broker,
        folder,
        nodes=2 if group in ("qos0", "qos1") else 3,
        servers=1 if group == "qos0" else 3,
        config=_CONFIG,
        threads=options.threads,
    ) as cluster:
        cluster.start()
        match group:
            case "qos0":
                yield from _measure_qos0(cluster, options)
            case "qos1":
                yield from _measure_qos1(cluster, options)
            case "takeover":
                yield from cluster_sessions.measure_takeovers(cluster, options.takeovers)
            case "wills":
                yield from cluster_sessions.measure_wills(cluster, options.wills)
            case "sessions":
                yield from cluster_sessions.measure_sessions(cluster, options.sessions)
        cluster.require_alive()


def _measure_qos0(cluster: Cluster, options: argparse.Namespace) -> Measurements:
    """Runs one publisher and one subscriber, with batonmq and nats-bench in turn."""
    rates = []
    nats_rates = []
    for _ in range(options.rounds):
        rates.append(_run_flow(cluster, options, "--clients 1 --window 32768")["deliveries_per_s"])
        if options.nats_bench:
            nats_rates.append(_run_nats_bench(cluster, options))
    yield "per_second", round(statistics.median(rates))
    if nats_rates:
        yield "nats_bench_per_second", round(statistics.median(nats_rates))
        yield "share_of_nats_bench", statistics.median(rates) / statistics.median(nats_rates)


def _measure_qos1(cluster: Cluster, options: argparse.Namespace) -> Measurements:
    load = "--clients 100 --window 256 --qos 1 --persistent"
    runs = [_run_flow(cluster, options, load) for _ in range(options.rounds)]
    yield "per_second", round(statistics.median(run["deliveries_per_s"] for run in runs))
    yield "latency_p50_ms", statistics.median(run["latency_p50_us"] for run in runs) / 1000


def _run_flow(cluster: Cluster, options: argparse.Namespace, load: str) -> dict[str, float]:
    arguments = f"bench flow {load} --payload {options.payload} --seconds {options.seconds} --json"
    arguments += f" --url {cluster.nodes[0].url} --subscribe-url {cluster.nodes[1].url}"
    output = run_program(options.broker, arguments, timeout_seconds=_LOAD_TIMEOUT_SECONDS)
    figures: dict[str, float] = json.loads(output)
    return figures


def _run_nats_bench(cluster: Cluster, options: argparse.Namespace) -> int:
    url = f"nats://127.0.0.1:{cluster.servers[0].port}"
    arguments = f"-s {url} -np 1 -ns 1 -n {_NATS_MESSAGES} -ms {options.payload} bench"
    output = run_program(options.nats_bench, arguments, timeout_seconds=_LOAD_TIMEOUT_SECONDS)
    found = re.search(r"Sub stats: ([\d,]+) msgs/sec", output)
    if found is None:
        raise RunError(f"{options.nats_bench} printed no subscriber's rate: {output}")
    return int(found[1].replace(",", ""))
