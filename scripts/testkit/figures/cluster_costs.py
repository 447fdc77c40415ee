"""Measures the CPU time that messages cost in a cluster, next to a single broker."""

import argparse
import json
import statistics

from testkit.figures.output import Measurements
from testkit.report import RunError
from testkit.servers.cluster import Cluster
from testkit.servers.process import run_program

_LOADS = {"qos0": "--qos 0", "qos1": "--qos 1", "qos1_persistent": "--qos 1 --persistent"}
_BASELINE_SECONDS = 0.1
_LOAD_TIMEOUT_SECONDS = 120


def measure_costs(cluster: Cluster, single: Cluster, options: argparse.Namespace) -> Measurements:
    for name, load in _LOADS.items():
        cluster_rates = []
        single_rates = []
        for _ in range(options.rounds):
            cluster_rates.append(_deliveries_per_cpu_second(cluster, load, options))
            single_rates.append(_deliveries_per_cpu_second(single, load, options))
        cluster_rate = statistics.median(cluster_rates)
        single_rate = statistics.median(single_rates)
        yield f"{name}_cluster_per_cpu_second", round(cluster_rate)
        yield f"{name}_single_per_cpu_second", round(single_rate)
        yield f"{name}_times_single", single_rate / cluster_rate


def _deliveries_per_cpu_second(cluster: Cluster, load: str, options: argparse.Namespace) -> float:
    """Subtracts a short run from a long one, since both have the same set-up and clean-up."""
    short_count, short_cpu = _run_flow(cluster, load, _BASELINE_SECONDS, options)
    long_count, long_cpu = _run_flow(cluster, load, _BASELINE_SECONDS + options.seconds, options)
    if long_count <= short_count or long_cpu <= short_cpu:
        raise RunError(f"the set-up of `{load}` hides its cost; raise --seconds")
    return (long_count - short_count) / (long_cpu - short_cpu)


def _run_flow(
    cluster: Cluster, load: str, seconds: float, options: argparse.Namespace
) -> tuple[int, float]:
    """Returns all the deliveries of a run, and the CPU seconds of all processes."""
    arguments = (
        f"bench flow {load} --clients {options.pairs} --window {options.window}"
        f" --payload {options.payload} --warmup 0 --seconds {seconds} --json"
        f" --url {cluster.nodes[0].url} --subscribe-url {cluster.nodes[-1].url}"
    )
    before = _cpu_seconds(cluster)
    output = run_program(options.broker, arguments, timeout_seconds=_LOAD_TIMEOUT_SECONDS)
    return json.loads(output)["checked"], _cpu_seconds(cluster) - before


def _cpu_seconds(cluster: Cluster) -> float:
    return sum(process.total_cpu_seconds() for process in cluster.processes)
