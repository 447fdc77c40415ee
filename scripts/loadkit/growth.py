"""Costs at three sizes, which should be the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from . import bench, table
from .bench import Figures
from .brokers import Broker
from .contest import Contest
from .table import ratio, short


@dataclass(frozen=True)
class Growth:
    largest: Callable[[Contest], int]
    load: Callable[[Contest, int], str]
    # A label and a figure. A rate for each CPU second is shown as nanoseconds for each.
    costs: dict[str, str]


GROWTH = {
    "grow-pairs": Growth(
        lambda contest: min(1000, contest.sockets // 2),
        lambda contest, count: contest.flow(f"--clients {count} --window 64", 0.4),
        {"ns a message": "deliveries_per_cpu_s"},
    ),
    "grow-topics": Growth(
        lambda contest: contest.size,
        lambda contest, count: contest.flow(f"--clients 10 --window 1024 --topics {count}", 0.4),
        {"ns a message": "deliveries_per_cpu_s"},
    ),
    "grow-clients": Growth(
        lambda contest: contest.sockets,
        lambda _, count: bench.idle(count, 0) + " --one-filter",
        {
            "ns to join one filter": "connections_per_cpu_s",
            "ns to leave, all at once": "departures_per_cpu_s",
            "us of stall meanwhile": "departure_stall_us",
            "bytes a client": "bytes_per_client",
        },
    ),
    "grow-filters": Growth(
        lambda contest: contest.size,
        lambda contest, count: contest.flow(f"--clients 10 --window 1024 --filters {count}", 0.2),
        {
            "ns a subscription": "filters_per_cpu_s",
            "bytes a subscription": "bytes_per_filter",
            "ns a message": "deliveries_per_cpu_s",
        },
    ),
    "grow-retained": Growth(
        lambda contest: contest.size,
        lambda _, count: f"retained --topics {count} --keep",
        {
            "ns to store": "retained_per_cpu_s",
            "ns to read": "deliveries_per_cpu_s",
            "bytes a topic": "bytes_per_retained",
        },
    ),
}


def show_growth(contest: Contest, scenarios: Sequence[str]) -> None:
    head = [cell for name in contest.brokers for cell in (f"{name} 1x", "10x", "100x", "100x/1x")]
    rows = [["scenario, at 100x", "cost", *head]]
    for scenario in scenarios:
        growth = GROWTH[scenario]
        counts = [max(1, growth.largest(contest) // share) for share in (100, 10, 1)]
        results = [
            contest.medians(f"{scenario} {count}", partial(_run, contest, growth, count))
            for count in counts
        ]
        for label, key in growth.costs.items():
            rows.append([f"{scenario}, {counts[-1]:,}", label])
            for name in contest.brokers:
                costs = [_cost(found[name], key) for found in results]
                rows[-1] += [*map(short, costs), ratio(costs[-1], costs[0])]
    table.show("The broker's CPU time and memory for each, as the size grows", rows, labels=2)


def _run(contest: Contest, growth: Growth, count: int, broker: Broker) -> Figures:
    return contest.run(broker, growth.load(contest, count))


def _cost(figures: Figures, key: str) -> float | None:
    value = figures.get(key)
    return 1e9 / value if value and key.endswith("_per_cpu_s") else value
