// Which lines the overview's charts have.

import { h } from "../lib/dom.js";
import { count, percent, short } from "../lib/format.js";
import { Chart } from "../ui/chart.js";

/** @typedef {import("../ui/chart.js").Line} Line */

/** @param {AbortSignal} signal */
export function overviewCharts(signal) {
  const charts = [
    new Chart("Connections", (value) => (value < 1e5 ? count(value) : short(value)), 4, signal),
    new Chart("Messages per second", short, 4, signal),
    new Chart("Drops per second", short, 4, signal),
    new Chart("Load", percent, 0.04, signal),
  ];
  return {
    element: h(
      "div",
      { class: "columns" },
      charts.map((chart) => chart.element),
    ),
    /** @param {Api.Series} series @param {number | null} shards how many, for a line for each */
    show(series, shards) {
      const lines = shards === null ? TOTALS : byShard(shards);
      charts.forEach((chart, index) => chart.show(series, lines[index]));
    },
  };
}

/** @param {Api.Point} point */
const loads = (point) => point.shards.map(({ load }) => load);

/** @type {Line[][]} */
const TOTALS = [
  [{ label: "Connected", color: 0, value: (point) => point.connections }],
  [
    { label: "Received", color: 0, value: (point) => point.received },
    { label: "Sent", color: 1, value: (point) => point.sent },
  ],
  [{ label: "Dropped", color: 3, value: (point) => point.dropped }],
  [
    {
      label: "Mean",
      color: 0,
      value: (point) => loads(point).reduce((a, b) => a + b, 0) / point.shards.length,
    },
    { label: "Busiest shard", color: 2, value: (point) => Math.max(0, ...loads(point)) },
  ],
];

/** @param {number} shards @returns {Line[][]} */
function byShard(shards) {
  /** @param {keyof Api.Shard} key @returns {Line[]} */
  const each = (key, suffix = "", dashed = false) =>
    Array.from({ length: shards }, (_, index) => ({
      label: `Shard ${index}${suffix}`,
      color: index,
      dashed,
      value: (point) => point.shards[index]?.[key] ?? 0,
    }));
  const messages = [...each("received", " in"), ...each("sent", " out", true)];
  return [each("connections"), messages, each("dropped"), each("load")];
}
