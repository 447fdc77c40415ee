"""Measures tail latency at a fixed rate, alone and during other work."""

import time
from collections.abc import Sequence
from functools import partial

from testkit import bench
from testkit.bench import BenchError, Figures
from testkit.figures import output
from testkit.figures.load.runner import Runner
from testkit.figures.output import short
from testkit.report import RunError
from testkit.servers.broker import BATONMQ, FLASHMQ, Broker

# The flags of each scenario, and the figure that proves that its other work ran.
TAILS = {
    "tail-alone": ("", None),
    "tail-storm": ("--storm 2000", "takeovers_per_s"),
    "tail-compaction": ("", "compactor_cpu_ms"),
    "tail-retained": ("--retained {size}", "retained_reads"),
}

# With more pairs, the load generator's own system calls would be most of the latency.
_PAIRS = "--clients 10"
# 33 MB of log a second, and compaction is due every 32 MiB.
_WRITER = "flow --clients 1 --persistent --qos 1 --payload 32768 --rate 1000 --no-spin --warmup 0"
_WRITER_LEAD_SECONDS = 0.5
_SNAPSHOT_SECONDS = 20


def show_tails(runner: Runner, scenarios: Sequence[str], rate: int | None) -> None:
    origin = "" if rate else ", half of FlashMQ's top rate"
    rate = rate or _half_of_top_rate(runner)
    columns = [
        "latency_p50_us",
        "latency_p99_us",
        "latency_p999_us",
        "latency_max_us",
        "late_p999_us",
    ]
    rows = [["scenario", "broker", "other work", "p50", "p99", "p99.9", "max", "generator p99.9"]]
    for scenario in scenarios:
        flags, evidence = TAILS[scenario]
        load = runner.flow_arguments(f"{_PAIRS} --rate {rate} {flags.format(size=runner.size)}")
        if scenario == "tail-compaction":
            results = runner.medians(
                scenario, partial(_during_compaction, runner, load), only=BATONMQ
            )
        else:
            results = runner.medians(scenario, load)
        for name, figures in results.items():
            other_work = f"{short(figures.get(evidence))} {evidence}" if evidence else ""
            rows.append([scenario, name, other_work, *(short(figures.get(key)) for key in columns)])
            if figures.get("behind"):
                rows[-1][-1] += " behind"
    output.print_table(
        f"Microseconds from scheduled send to delivery, at {rate:,}/s{origin}", rows, labels=3
    )


def _half_of_top_rate(runner: Runner) -> int:
    results = runner.medians(
        "top rate", runner.flow_arguments(f"{_PAIRS} --window 1024", 0.5), only=FLASHMQ
    )
    if not results.get(FLASHMQ):
        raise RunError("FlashMQ's top rate was not measured; give --rate")
    return max(1, int(float(f"{results[FLASHMQ]['deliveries_per_s'] / 2:.3g}")))


def _during_compaction(runner: Runner, load: str, broker: Broker) -> Figures:
    """Runs `load` during a compaction.

    Retained topics give the compactor something to copy, and a durable flow triggers it.
    """
    runner.run(broker, f"retained --topics {max(1, runner.size // 10)} --keep")
    seconds = _WRITER_LEAD_SECONDS + 2 * runner.seconds + _SNAPSHOT_SECONDS
    with bench.start(broker, f"{_WRITER} --seconds {seconds}", runner.load_core) as writer:
        time.sleep(_WRITER_LEAD_SECONDS)
        snapshots = set(broker.data_dir.rglob("*.snap"))
        before = broker.cpu_seconds("store-compact")
        figures = runner.run(broker, load)
        compacting = broker.cpu_seconds("store-compact") - before
        # A compaction that is still running counts once it has written its snapshot.
        while compacting and not writer.has_ended:
            if set(broker.data_dir.rglob("*.snap")) - snapshots:
                return {**figures, "compactor_cpu_ms": compacting * 1000}
            time.sleep(0.05)
        if writer.has_ended:
            writer.figures()
    raise BenchError("no compaction ran during the measurement; raise --seconds")
