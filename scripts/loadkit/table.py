"""Figures as text."""

from collections.abc import Sequence


def short(value: float | None) -> str:
    """Three digits: 5.37M, 802k, 29.4."""
    if value is None:
        return "-"
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= size:
            return f"{rounded / size:.3g}{suffix}"
    return f"{rounded:.3g}"


def ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}" if above is not None and below else "-"


def show(title: str, rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """A Markdown table. The first row is its head, and the first `labels` columns are text."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + "-:"[at >= labels] for at, width in enumerate(widths)]
    print(f"\n{title}\n")
    for row in (rows[0], rule, *rows[1:]):
        cells = (
            cell.ljust(widths[at]) if at < labels else cell.rjust(widths[at])
            for at, cell in enumerate(row)
        )
        print(f"| {' | '.join(cells)} |", flush=True)
