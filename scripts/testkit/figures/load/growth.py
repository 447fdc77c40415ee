"""Measures costs per item at three sizes. They should not grow with the size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from testkit import bench
from testkit.bench import Figures
from testkit.figures import output
from testkit.figures.load.runner import Runner
from testkit.figures.output import ratio, short
from testkit.servers.broker import Broker


@dataclass(frozen=True)
class GrowthScenario:
    largest: Callable[[Runner], int]
    load: Callable[[Runner, int], str]
    # The figure for each label. A rate per CPU second is shown as nanoseconds per item.
    costs: dict[str, str]


GROWTH = {
    "grow-pairs": GrowthScenario(
        lambda runner: min(1000, runner.sockets // 2),
        lambda runner, count: runner.flow_arguments(f"--clients {count} --window 64", 0.4),
        {"ns per message": "deliveries_per_cpu_s"},
    ),
    "grow-topics": GrowthScenario(
        lambda runner: runner.size,
        lambda runner, count: runner.flow_arguments(
            f"--clients 10 --window 1024 --topics {count}", 0.4
        ),
        {"ns per message": "deliveries_per_cpu_s"},
    ),
    "grow-clients": GrowthScenario(
        lambda runner: runner.sockets,
        lambda _, count: bench.idle_arguments(count, 0) + " --one-filter",
        {
            "ns to connect and subscribe": "connections_per_cpu_s",
            "ns to disconnect, all at once": "departures_per_cpu_s",
            "us of stall meanwhile": "departure_stall_us",
            "bytes per client": "bytes_per_client",
        },
    ),
    "grow-filters": GrowthScenario(
        lambda runner: runner.size,
        lambda runner, count: runner.flow_arguments(
            f"--clients 10 --window 1024 --filters {count}", 0.2
        ),
        {
            "ns per subscription": "filters_per_cpu_s",
            "bytes per subscription": "bytes_per_filter",
            "ns per message": "deliveries_per_cpu_s",
        },
    ),
    "grow-retained": GrowthScenario(
        lambda runner: runner.size,
        lambda _, count: f"retained --topics {count} --keep",
        {
            "ns to store": "retained_per_cpu_s",
            "ns to read": "deliveries_per_cpu_s",
            "bytes per topic": "bytes_per_retained",
        },
    ),
}


def show_growth(runner: Runner, scenarios: Sequence[str]) -> None:
    head = [cell for name in runner.brokers for cell in (f"{name} 1x", "10x", "100x", "100x/1x")]
    rows = [["scenario, at 100x", "cost", *head]]
    for scenario in scenarios:
        growth = GROWTH[scenario]
        counts = [max(1, growth.largest(runner) // share) for share in (100, 10, 1)]
        results = [
            runner.medians(f"{scenario} {count}", partial(_run, runner, growth, count))
            for count in counts
        ]
        for label, key in growth.costs.items():
            rows.append([f"{scenario}, {counts[-1]:,}", label])
            for name in runner.brokers:
                costs = [_cost(found[name], key) for found in results]
                rows[-1] += [*map(short, costs), ratio(costs[-1], costs[0])]
    output.print_table(
        "The broker's CPU time and memory per item, as the size grows", rows, labels=2
    )


def _run(runner: Runner, growth: GrowthScenario, count: int, broker: Broker) -> Figures:
    return runner.run(broker, growth.load(runner, count))


def _cost(figures: Figures, key: str) -> float | None:
    value = figures.get(key)
    return 1e9 / value if value and key.endswith("_per_cpu_s") else value
