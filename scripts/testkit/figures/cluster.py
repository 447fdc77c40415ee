"""Measures a cluster: reconnect waves, CPU costs, a dead node, takeovers, wills and sessions.

Each group of figures gets a new cluster, of three nodes and three NATS servers that sync.

wave      persistent devices connect and subscribe at once, and then all move to another node
connects  CPU time for each CONNECT in the busiest process, with 1 node and with 6
costs     deliveries between two nodes for each CPU second, next to a single broker
dead      the longest waits for SUBACK and PUBACK on a live node, after SIGKILL of another
takeover  time from CONNECT to CONNACK, for a client id that is connected to another node
wills     time from SIGKILL of a node with many sessions to its clients' wills
sessions  memory, disk and rates with many persistent sessions, and failover time after SIGKILL
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testkit import flags
from testkit.figures import (
    cluster_costs,
    cluster_dead,
    cluster_sessions,
    cluster_waves,
    cluster_wills,
)
from testkit.figures.output import Measurements, print_figures
from testkit.report import EXIT_ERROR, EXIT_PASSED, RunError
from testkit.servers.cluster import Cluster

_GROUPS = ("wave", "connects", "costs", "dead", "takeover", "wills", "sessions")
# The history has its own budget, and would add to the measured cost of a session.
_CONFIG = "history.bytes = 0\n"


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
    add("--threads", type=flags.count, default=1, help="threads per node; default: %(default)s")
    add("--devices", type=count, default=10_000, help="in wave and connects; default: %(default)s")
    add("--rounds", type=flags.count, default=3, help="runs of each CPU cost; default: %(default)s")
    add("--seconds", type=flags.seconds, default=2, help="length of a run; default: %(default)s")
    add("--pairs", type=flags.count, default=100, help="pairs in a run; default: %(default)s")
    add("--window", type=flags.count, default=128, help="of each pair; default: %(default)s")
    add("--payload", type=flags.count, default=64, help="payload bytes; default: %(default)s")
    add("--takeovers", type=count, default=500, help="per kind of session; default: %(default)s")
    add("--fleet", type=count, default=1_000_000, help="sessions in wills; default: %(default)s")
    add("--wills", type=count, help="of those, the connected; default: what the file limit allows")
    add("--sessions", type=count, default=100_000, help="sessions to create; default: %(default)s")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    figures: dict[str, float] = {}
    exit_code = EXIT_PASSED
    for group in options.groups or _GROUPS:
        try:
            for name, value in _measure(group, options):
                figures[f"{group}_{name}"] = round(value, 2)
        except (RunError, OSError, subprocess.TimeoutExpired) as error:
            print(f"figures.py cluster: {group}: {error}", file=sys.stderr)
            exit_code = EXIT_ERROR
    print_figures(figures, as_json=options.json)
    return exit_code


def _measure(group: str, options: argparse.Namespace) -> Measurements:
    if group == "connects":
        yield from _measure_connects(options)
        return
    with _start_cluster(options) as cluster:
        match group:
            case "wave":
                yield from cluster_waves.measure_waves(cluster, options.devices)
            case "costs":
                with _start_cluster(options, nodes=1, servers=0) as single:
                    yield from cluster_costs.measure_costs(cluster, single, options)
            case "dead":
                yield from cluster_dead.measure_waits(cluster)
            case "takeover":
                yield from cluster_sessions.measure_takeovers(cluster, options.takeovers)
            case "wills":
                yield from cluster_wills.measure_wills(cluster, options.fleet, options.wills)
            case "sessions":
                yield from cluster_sessions.measure_sessions(cluster, options.sessions)


def _measure_connects(options: argparse.Namespace) -> Measurements:
    busiest_us = {}
    for nodes in (1, 6):
        runs = []
        for _ in range(options.rounds):
            with _start_cluster(options, nodes=nodes) as cluster:
                runs.append(cluster_waves.connect_cpu_us(cluster, options.devices))
        node_us, server_us = map(statistics.median, zip(*runs, strict=True))
        busiest_us[nodes] = max(node_us, server_us)
        yield f"with_{nodes}_node_us", node_us
        yield f"with_{nodes}_server_us", server_us
        yield f"with_{nodes}_busiest_us", busiest_us[nodes]
    yield "ratio", busiest_us[6] / busiest_us[1]


@contextmanager
def _start_cluster(
    options: argparse.Namespace, *, nodes: int = 3, servers: int = 3
) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory(prefix="cluster-figures-") as folder,
        Cluster(
            options.broker,
            Path(folder),
            nodes=nodes,
            servers=servers,
            config=_CONFIG,
            threads=options.threads,
        ) as cluster,
    ):
        cluster.start()
        yield cluster
        cluster.require_alive()
