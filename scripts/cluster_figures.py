#!/usr/bin/env python3
"""Measures clusters that it starts on loopback, a fresh one for each group of figures.

qos0      messages from one node to another over one NATS server, and nats-bench on that server
qos1      durable messages from one node to another over three servers
takeover  from CONNECT to CONNACK, for an id that is connected to another node
wills     from kill -9 of a node to its clients' wills
sessions  memory, disk and rates with many persistent sessions, and the wait after kill -9

Exits 0 with the figures, or 2 if a group failed. TMPDIR chooses the disk.
"""

import argparse
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from stormkit import costs, flags
from stormkit.cluster import Cluster
from stormkit.costs import Figures
from stormkit.process import raise_file_limit
from stormkit.report import EXIT_ERROR, EXIT_PASSED, RunError, show_figures

GROUPS = ("qos0", "qos1", "takeover", "wills", "sessions")
# A history has a budget of its own, and would blur the cost of a session.
CONFIG = "history.bytes = 0\n"
LOAD_SECONDS_MAX = 120
NATS_MESSAGES = 5_000_000
COUNT_MAX = 10_000_000


def qos0(cluster: Cluster, options: argparse.Namespace) -> Figures:
    """One publisher and one subscriber. The two programs take turns."""
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(flow(cluster, options, "--clients 1 --window 32768")["deliveries_per_s"])
        if options.nats_bench:
            theirs.append(nats_bench(cluster, options))
    yield "per_second", round(statistics.median(ours))
    if theirs:
        yield "nats_bench_per_second", round(statistics.median(theirs))
        yield "share_of_nats_bench", statistics.median(ours) / statistics.median(theirs)


def qos1(cluster: Cluster, options: argparse.Namespace) -> Figures:
    load = "--clients 100 --window 256 --qos 1 --persistent"
    runs = [flow(cluster, options, load) for _ in range(options.rounds)]
    yield "per_second", round(statistics.median(run["deliveries_per_s"] for run in runs))
    yield "latency_p50_ms", statistics.median(run["latency_p50_us"] for run in runs) / 1000


def flow(cluster: Cluster, options: argparse.Namespace, load: str) -> dict[str, float]:
    arguments = f"bench flow {load} --payload {options.payload} --seconds {options.seconds} --json"
    arguments += f" --url {cluster.nodes[0].url} --subscribe-url {cluster.nodes[1].url}"
    figures: dict[str, float] = json.loads(output(options.broker, arguments))
    return figures


def nats_bench(cluster: Cluster, options: argparse.Namespace) -> int:
    url = f"nats://127.0.0.1:{cluster.servers[0].port}"
    arguments = f"-s {url} -np 1 -ns 1 -n {NATS_MESSAGES} -ms {options.payload} bench"
    report = output(options.nats_bench, arguments)
    if not (found := re.search(r"Sub stats: ([\d,]+) msgs/sec", report)):
        raise RunError(f"{options.nats_bench} gave no subscriber's rate: {report}")
    return int(found[1].replace(",", ""))


def output(program: Path, arguments: str) -> str:
    command = [str(program.absolute()), *arguments.split()]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=LOAD_SECONDS_MAX, check=False
    )
    if result.returncode != 0:
        raise RunError(f"{program.name} ended with {result.returncode}: {result.stderr.strip()}")
    return result.stdout


def measure(group: str, options: argparse.Namespace, folder: Path) -> Figures:
    config = folder / "node.toml"
    config.write_text(CONFIG)
    with Cluster(
        options.broker,
        folder,
        nodes=2 if group in ("qos0", "qos1") else 3,
        servers=1 if group == "qos0" else 3,
        arguments=["--config", str(config), "--threads", str(options.threads)],
    ) as cluster:
        cluster.start()
        yield from {
            "qos0": qos0(cluster, options),
            "qos1": qos1(cluster, options),
            "takeover": costs.takeover(cluster, options.takeovers),
            "wills": costs.wills(cluster, options.wills),
            "sessions": costs.sessions(cluster, options.sessions),
        }[group]
        cluster.require_alive()


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    raise_file_limit()
    figures: dict[str, float] = {}
    code = EXIT_PASSED
    for group in options.groups or GROUPS:
        with tempfile.TemporaryDirectory(prefix="cluster-figures-") as folder:
            try:
                for name, value in measure(group, options, Path(folder)):
                    figures[f"{group}_{name}"] = round(value, 2)
            except (RunError, OSError, subprocess.TimeoutExpired) as error:
                print(f"cluster_figures.py: {group}: {error}", file=sys.stderr)
                code = EXIT_ERROR
            except KeyboardInterrupt:
                print("cluster_figures.py: interrupted", file=sys.stderr)
                return EXIT_ERROR
    show_figures(figures, as_json=options.json)
    return code


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help="default: all")
    add("--broker", type=Path, required=True, help="the batonmq program")
    add("--nats-bench", type=Path, help="the nats-bench program of nats.go, to compare qos0 with")
    add("--threads", type=flags.count, default=1, help="of each node; default: %(default)s")
    add("--rounds", type=flags.count, default=3, help="of qos0 and qos1; default: %(default)s")
    add("--seconds", type=flags.seconds, default=3, help="of each round; default: %(default)s")
    add("--payload", type=flags.count, default=64, help="bytes; default: %(default)s")
    add("--takeovers", type=flags.count, default=500, help="of each kind; default: %(default)s")
    add("--wills", type=flags.count, default=1000, help="default: %(default)s")
    add(
        "--sessions",
        type=flags.count,
        default=100_000,
        help="or as many as a minute makes; default: %(default)s",
    )
    add("--json", action="store_true", help="print the figures as one JSON object")
    options = parser.parse_intermixed_args()
    for group in options.groups:
        if group not in GROUPS:
            parser.error(f'unknown group "{group}"; use {", ".join(GROUPS)}')
    if max(options.takeovers, options.wills, options.sessions) > COUNT_MAX:
        parser.error(f"--takeovers, --wills and --sessions are at most {COUNT_MAX}")
    return options


if __name__ == "__main__":
    sys.exit(main())
