"""Prints figures as lines, JSON or Markdown tables."""

import json
from collections.abc import Iterator, Mapping, Sequence

MEGABYTE = 1e6

# The name and the value of each figure, as it is measured.
Measurements = Iterator[tuple[str, float]]


def print_figures(figures: Mapping[str, float], *, as_json: bool) -> None:
    """Prints one figure to a line, or one JSON object."""
    width = max([32, *(len(name) + 2 for name in figures)])
    lines = (f"{name:{width}}{value}" for name, value in figures.items())
    print(json.dumps(figures) if as_json else "\n".join(lines), flush=True)


def short(value: float | None) -> str:
    """Formats a value with three significant digits: 5.37M, 802k, 29.4."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= size:
            return f"{rounded / size:.3g}{suffix}"
    return f"{rounded:.3g}"


def ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}" if above is not None and below else "-"


def print_table(title: str, rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """Prints a Markdown table. The first row is its header; the first `labels` columns are text."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if at < labels else ":") for at, width in enumerate(widths)]
    print(f"\n{title}\n")
    for row in (rows[0], rule, *rows[1:]):
        cells = (
            cell.ljust(widths[at]) if at < labels else cell.rjust(widths[at])
            for at, cell in enumerate(row)
        )
        print(f"| {' | '.join(cells)} |", flush=True)
