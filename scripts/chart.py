#!/usr/bin/env python3
"""Draws the output of the yardstick's compare.py as an SVG: batonmq against each other broker.

The scale is logarithmic. A bar to the right of 1x means that batonmq does better.
"""

import argparse
import math
import re
import sys
from dataclasses import dataclass, field
from html import escape

from testkit.figures.output import short

OURS = "batonmq"
# For each figure: its unit, and whether more is better.
FIGURES = {
    "per_cpu_s": ("a CPU second", True),
    "per_s": ("a second", True),
    "p50_us": ("µs", False),
    "bytes_per_client": ("bytes a client", False),
}
NAMES = {"flashmq": "FlashMQ", "mosquitto": "Mosquitto", "relay": "relay, no MQTT"}
HEADING = re.compile(r"(\S+) \((\w+)\), threads=(\d+)")
RESULT = re.compile(r"(\S+)\s+(?:FAILED:.*|(\d[\d,]*\.\d+)\s+first/this.*)")

# The image has no background, so these colours suit both light and dark pages.
TEXT_COLOUR = "#747b85"
WIN = "#2f81d6"
LOSS = "#d9541e"
WIDTH = 860
PLOT_LEFT = 410
PLOT_RIGHT = 800
TOP = 66
ROW = 17
GAP = 12
TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


class InputError(Exception):
    """The input is not the output of compare.py."""


@dataclass
class ScenarioResult:
    title: str
    figure: str
    # None for a broker that failed.
    values: dict[str, float | None] = field(default_factory=dict)

    def advantages(self) -> dict[str, float | None]:
        """Returns how many times better batonmq does than each other broker."""
        ours = self.values[OURS]
        sign = 1 if FIGURES[self.figure][1] else -1
        others = {name: value for name, value in self.values.items() if name != OURS}
        return {
            name: (ours / value) ** sign if ours and value else None
            for name, value in others.items()
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=0, help="the text (default: stdin)")
    try:
        with open(parser.parse_args().file, encoding="utf-8-sig") as source:
            sys.stdout.buffer.write(draw(parse(source.read())).encode())
    except (OSError, UnicodeError, InputError) as error:
        print(f"chart.py: {error}", file=sys.stderr)
        return 2
    return 0


def parse(text: str) -> list[ScenarioResult]:
    scenarios: list[ScenarioResult] = []
    is_in_failure = False
    for number, line in enumerate((" ".join(line.split()) for line in text.splitlines()), 1):
        if (heading := HEADING.fullmatch(line)) and heading[2] in FIGURES:
            threads = "" if heading[3] == "1" else f", {heading[3]} threads"
            scenarios.append(ScenarioResult(heading[1] + threads, heading[2]))
            is_in_failure = False
        elif (result := RESULT.fullmatch(line)) and scenarios:
            is_in_failure = result[2] is None
            scenarios[-1].values[result[1]] = (
                None if is_in_failure else float(result[2].replace(",", ""))
            )
        elif heading or (line and not is_in_failure and not line.startswith("not found")):
            raise InputError(f"line {number} is not what compare.py prints: {line!r}")
    if not scenarios:
        raise InputError("there is no scenario; give it the output of compare.py")
    for scenario in scenarios:
        if OURS not in scenario.values or len(scenario.values) < 2:
            raise InputError(f"{scenario.title} needs a line for {OURS} and for another broker")
    return scenarios


def draw(scenarios: list[ScenarioResult]) -> str:
    known = [times for scenario in scenarios for times in scenario.advantages().values() if times]
    # Room on the left for a loss and its label, even where there is none.
    low = min([0.5, *known]) / 1.8
    high = max([2, *known])

    def x_of(times: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * math.log(times / low, high / low)

    parts = []
    y = TOP
    even = x_of(1)
    for scenario in scenarios:
        ours = scenario.values[OURS]
        unit = FIGURES[scenario.figure][0]
        parts.append(line(0, y, WIDTH, y, 0.25))
        y += GAP // 2
        parts.append(text(8, y + 12, scenario.title, bold=True))
        parts.append(
            text(
                8,
                y + 12 + ROW,
                f"{OURS} failed" if ours is None else f"{OURS} {short(ours)} {unit}",
            )
        )
        for row, (name, times) in enumerate(scenario.advantages().items()):
            top = y + row * ROW
            value = scenario.values[name]
            parts.append(text(240, top + 12, NAMES.get(name, name)))
            parts.append(
                text(PLOT_LEFT - 16, top + 12, "failed" if value is None else short(value), "end")
            )
            if times is not None:
                parts += bar(even, x_of(times), top, times)
        y += max(2, len(scenario.values) - 1) * ROW + GAP // 2

    for tick in sorted({*TICKS, *(1 / tick for tick in TICKS)}):
        if low <= tick <= high:
            parts.insert(0, line(x_of(tick), TOP, x_of(tick), y, 1 if tick == 1 else 0.15))
            parts.append(text(x_of(tick), TOP - 6, f"{tick:g}x", "middle", size=10))
    title = f"How many times better {OURS} does than each other broker"
    parts.append(text(8, 20, title, bold=True, size=15))
    parts.append(text(even - 8, TOP - 24, "\u2190 behind", "end", LOSS, bold=True))
    parts.append(text(even + 8, TOP - 24, "ahead \u2192", "start", WIN, bold=True))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 4}" width="{WIDTH}"'
        f' role="img" font-family="system-ui, sans-serif"><title>{title}</title>'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def bar(even: float, end: float, top: float, times: float) -> list[str]:
    colour, side, anchor = (WIN, 5, "start") if times >= 1 else (LOSS, -5, "end")
    label = f"{times:.2f}x" if times < 10 else f"{times:.0f}x"
    return [
        f'<rect x="{min(even, end):.1f}" y="{top + 2}" width="{max(1, abs(end - even)):.1f}"'
        f' height="{ROW - 5}" fill="{colour}"/>',
        text(end + side, top + 12, label, anchor, colour, bold=True),
    ]


def line(x1: float, y1: float, x2: float, y2: float, opacity: float) -> str:
    return f'<path d="M{x1:.1f} {y1}L{x2:.1f} {y2}" stroke="{TEXT_COLOUR}" opacity="{opacity}"/>'


def text(
    x: float,
    y: float,
    words: str,
    anchor: str = "start",
    colour: str = TEXT_COLOUR,
    *,
    bold: bool = False,
    size: int = 12,
) -> str:
    style = f'fill="{colour}" font-size="{size}" font-weight="{700 if bold else 400}"'
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    sys.exit(main())
