"""Latency at a fixed rate, alone and beside other work."""

import time
from collections.abc import Sequence
from functools import partial

from stormkit.report import RunError

from . import bench, table
from .bench import Figures, LoadFailed
from .brokers import BATONMQ, FLASHMQ, Broker
from .contest import Contest
from .table import short

# The flags of each, and the figure that shows that its disturbance took place.
TAILS = {
    "tail-alone": ("", None),
    "tail-storm": ("--storm 2000", "takeovers_per_s"),
    "tail-compaction": ("", "compactor_cpu_ms"),
    "tail-retained": ("--retained {size}", "retained_reads"),
}

# With more, the generator's own round of system calls would be most of the latency.
_PAIRS = "--clients 10"
# 33 MB of log a second, and compaction is due every 32 MiB.
_WRITER = "flow --clients 1 --persistent --qos 1 --payload 32768 --rate 1000 --no-spin --warmup 0"
_WRITER_LEAD_SECONDS = 0.5
_SNAPSHOT_SECONDS = 20


def show_tails(contest: Contest, scenarios: Sequence[str], rate: int | None) -> None:
    origin = "" if rate else ", half of FlashMQ's top rate"
    rate = rate or _half_of_top_rate(contest)
    columns = [
        "latency_p50_us",
        "latency_p99_us",
        "latency_p999_us",
        "latency_max_us",
        "late_p999_us",
    ]
    rows = [["scenario", "broker", "beside it", "p50", "p99", "p99.9", "max", "generator p99.9"]]
    for scenario in scenarios:
        flags, evidence = TAILS[scenario]
        load = contest.flow(f"{_PAIRS} --rate {rate} {flags.format(size=contest.size)}")
        if scenario == "tail-compaction":
            results = contest.medians(
                scenario, partial(_during_compaction, contest, load), only=BATONMQ
            )
        else:
            results = contest.medians(scenario, load)
        for name, figures in results.items():
            beside = f"{short(figures.get(evidence))} {evidence}" if evidence else ""
            rows.append([scenario, name, beside, *(short(figures.get(key)) for key in columns)])
            rows[-1][-1] += " behind" if figures.get("behind") else ""
    table.show(f"Microseconds from due to delivered at {rate:,} a second{origin}", rows, labels=3)


def _half_of_top_rate(contest: Contest) -> int:
    results = contest.medians(
        "top rate", contest.flow(f"{_PAIRS} --window 1024", 0.5), only=FLASHMQ
    )
    if not results.get(FLASHMQ):
        raise RunError("FlashMQ's top rate was not measured; give --rate")
    return max(1, int(float(f"{results[FLASHMQ]['deliveries_per_s'] / 2:.3g}")))


def _during_compaction(contest: Contest, load: str, broker: Broker) -> Figures:
    """Retained topics give the compactor something to copy, and a durable flow makes it due."""
    contest.run(broker, f"retained --topics {max(1, contest.size // 10)} --keep")
    seconds = _WRITER_LEAD_SECONDS + 2 * contest.seconds + _SNAPSHOT_SECONDS
    with bench.started(broker, f"{_WRITER} --seconds {seconds}", contest.load_core) as writer:
        time.sleep(_WRITER_LEAD_SECONDS)
        snapshots, before = (
            set(broker.data_dir.rglob("*.snap")),
            broker.cpu_seconds("store-compact"),
        )
        figures = contest.run(broker, load)
        compacting = broker.cpu_seconds("store-compact") - before
        # One that was under way at the end counts, once it has left its snapshot.
        while compacting and not writer.has_ended:
            if set(broker.data_dir.rglob("*.snap")) - snapshots:
                return {**figures, "compactor_cpu_ms": compacting * 1000}
            time.sleep(0.05)
        if writer.has_ended:
            writer.figures()
    raise LoadFailed("no compaction ran during the measurement; raise --seconds")
