"""Top rates, and the most sockets."""

from collections.abc import Sequence

from . import bench, table
from .brokers import BATONMQ, FLASHMQ
from .contest import Contest
from .table import ratio, short

# Each is 100 publishers at QoS 0, with these flags besides.
RATES = {
    "pairs": "",
    "topics": "--topics {size}",
    "filters": "--topics {size} --filters {size}",
    "churn": "--topics 10000 --churn 20000",
    "shared": "--shape shared --members 100",
    "tls": "",
}


def show_rates(contest: Contest, scenarios: Sequence[str]) -> None:
    names = contest.brokers
    rows = [["scenario", *names, "ratio", *(f"{name}/s" for name in names), "MB", "changes/s"]]
    for scenario in scenarios:
        load = contest.flow(
            "--clients 100 --window 128 " + RATES[scenario].format(size=contest.size)
        )
        results = contest.medians(scenario, load, tls=scenario == "tls")
        rate = {name: figures.get("deliveries_per_cpu_s") for name, figures in results.items()}
        every = results.values()
        rows.append(
            [
                scenario,
                *map(short, rate.values()),
                ratio(rate.get(BATONMQ), rate.get(FLASHMQ)),
                *(short(figures.get("deliveries_per_s")) for figures in every),
                ", ".join(
                    short(figures["broker_resident_bytes"] / 1e6 if figures else None)
                    for figures in every
                ),
                ", ".join(
                    short(figures.get("filter_changes_per_s"))
                    for figures in every
                    if scenario == "churn"
                ),
            ]
        )
    table.show(f"Deliveries a CPU second, and a second (size {contest.size:,})", rows)


def show_sockets(contest: Contest) -> None:
    columns = {
        "broker B": "bytes_per_client",
        "kernel slab B": "slab_bytes_per_client",
        "TCP buffers B": "tcp_bytes_per_client",
        "connects/s": "connections_per_s",
        "idle cores": "broker_cores",
    }
    results = contest.medians(
        "sockets",
        lambda broker: contest.run(broker, bench.idle(contest.sockets, contest.seconds / 2)),
    )
    rows = [
        [name, *(short(figures.get(key)) for key in columns.values())]
        for name, figures in results.items()
    ]
    title = f"Bytes for each of {contest.sockets:,} idle clients (the kernel's are for both ends)"
    table.show(title, [["broker", *columns], *rows])
