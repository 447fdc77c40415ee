"""Measures top message rates, and the cost of idle connections."""

from collections.abc import Sequence

from testkit import bench
from testkit.figures import output
from testkit.figures.load.runner import Runner
from testkit.figures.output import ratio, short
from testkit.servers.broker import BATONMQ, FLASHMQ

# Each is 100 publishers at QoS 0, with these additional flags.
RATES = {
    "pairs": "",
    "topics": "--topics {size}",
    "filters": "--topics {size} --filters {size}",
    "churn": "--topics 10000 --churn 20000",
    "shared": "--shape shared --members 100",
    "tls": "",
}


def show_rates(runner: Runner, scenarios: Sequence[str]) -> None:
    names = runner.brokers
    rows = [["scenario", *names, "ratio", *(f"{name}/s" for name in names), "MB", "changes/s"]]
    for scenario in scenarios:
        load = runner.flow_arguments(
            "--clients 100 --window 128 " + RATES[scenario].format(size=runner.size)
        )
        results = runner.medians(scenario, load, tls=scenario == "tls")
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
    output.print_table(f"Deliveries per CPU second and per second (size {runner.size:,})", rows)


def show_sockets(runner: Runner) -> None:
    columns = {
        "broker B": "bytes_per_client",
        "kernel slab B": "slab_bytes_per_client",
        "TCP buffers B": "tcp_bytes_per_client",
        "connects/s": "connections_per_s",
        "idle cores": "broker_cores",
    }
    results = runner.medians(
        "sockets",
        lambda broker: runner.run(broker, bench.idle_arguments(runner.sockets, runner.seconds / 2)),
    )
    rows = [
        [name, *(short(figures.get(key)) for key in columns.values())]
        for name, figures in results.items()
    ]
    title = f"Bytes for each of {runner.sockets:,} idle clients (the kernel's are for both ends)"
    output.print_table(title, [["broker", *columns], *rows])
