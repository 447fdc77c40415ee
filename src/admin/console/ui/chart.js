// A line chart over time. The legend gives the values under the pointer, or else the newest.

import { h, patch, svg } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { card } from "./parts.js";
import { roundStep, timeTicks } from "./scale.js";

/** @typedef {{label: string, color: number, dashed?: boolean, value: (point: Api.Point) => number}} Line */

const HEIGHT = 168;
const LEFT = 46;
const RIGHT = 14;
const TOP = 10;
const BOTTOM = 22;
const COLORS = 8;

export class Chart {
  #plot = svg("svg", { class: "plot", height: HEIGHT, tabindex: 0, role: "img" });
  #legend = h("ul", { class: "legend" });
  #when = h("span");
  /** @type {Api.Series} */
  #series = { step_ms: 1000, points: [] };
  /** @type {Line[]} */
  #lines = [];
  /** The time under the pointer. @type {number | null} */
  #cursor = null;
  #format;
  #minimum;

  /**
   * @param {string} title @param {(value: number) => string} format
   * @param {number} minimum the lowest maximum of the y axis @param {AbortSignal} signal
   */
  constructor(title, format, minimum, signal) {
    this.#format = format;
    this.#minimum = minimum;
    this.element = card(title, this.#when, this.#plot, this.#legend);
    this.#plot.ariaLabel = `${title}. The arrow keys move through time.`;
    this.#plot.onpointermove = ({ clientX }) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      const [from, to] = this.#range();
      this.#point(from + ((clientX - left - LEFT) / (width - LEFT - RIGHT)) * (to - from));
    };
    this.#plot.onpointerleave = () => this.#point(null);
    this.#plot.onblur = () => this.#point(null);
    this.#plot.onkeydown = ({ key, shiftKey }) => {
      const steps = key === "ArrowLeft" ? -1 : key === "ArrowRight" ? 1 : 0;
      const from = this.#current()?.ts;
      if (steps && from) this.#point(from + steps * (shiftKey ? 10 : 1) * this.#series.step_ms);
    };
    const resizes = new ResizeObserver(() => this.#draw());
    resizes.observe(this.#plot);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  /** @param {Api.Series} series @param {Line[]} lines */
  show(series, lines) {
    this.#series = series;
    this.#lines = lines;
    this.#draw();
  }

  /** @param {number | null} ts */
  #point(ts) {
    this.#cursor = ts;
    this.#draw();
  }

  /** Returns the range of the x axis. It fits the points, which may cover less than the span. */
  #range() {
    const { points, step_ms } = this.#series;
    const to = points.at(-1)?.ts ?? Date.now();
    return [Math.min(points[0]?.ts ?? to, to - 10 * step_ms), to];
  }

  #current() {
    const { points, step_ms } = this.#series;
    const from = (this.#cursor ?? Infinity) - step_ms / 2;
    return points.find(({ ts }) => ts >= from) ?? points.at(-1);
  }

  #draw() {
    const { width } = this.#plot.getBoundingClientRect();
    if (width <= LEFT + RIGHT) return;
    const { points, step_ms } = this.#series;
    const lines = this.#lines;
    const [from, to] = this.#range();
    const peak = Math.max(
      this.#minimum,
      ...lines.map(({ value }) => Math.max(...points.map(value))),
    );
    const step = roundStep(peak / 4);
    const steps = Math.ceil(peak / step);
    const floor = HEIGHT - BOTTOM;
    /** @param {number} ts */
    const x = (ts) => (LEFT + ((ts - from) / (to - from)) * (width - LEFT - RIGHT)).toFixed(1);
    /** @param {number} value */
    const y = (value) => (floor - (value / (step * steps)) * (floor - TOP)).toFixed(1);

    const grid = Array.from({ length: steps + 1 }, (_, index) => index * step).map((value) => [
      svg("line", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" }, this.#format(value)),
    ]);
    const times = timeTicks(from, to, width / 85)
      .filter(({ ts }) => Number(x(ts)) < width - 28)
      .map(({ ts, label }) =>
        svg("text", { x: x(ts), y: HEIGHT - 5, "text-anchor": "middle" }, label),
      );
    const now = this.#current();
    const curves = lines.map((line) => {
      if (!now) return null;
      const d = `M${points.map((point) => `${x(point.ts)} ${y(line.value(point))}`).join("L")}`;
      return svg(
        "g",
        { class: styleOf(line) },
        line === lines[0] &&
          lines.length <= 2 &&
          svg("path", { class: "area", d: `${d}V${floor}H${x(points[0].ts)}z` }),
        svg("path", { class: "curve", d }),
        svg("circle", { cx: x(now.ts), cy: y(line.value(now)), r: 3 }),
      );
    });
    const pointed = now && this.#cursor !== null && now;
    const middle = { x: width / 2, y: floor / 2, "text-anchor": "middle" };
    patch(
      this.#plot,
      svg("g", {}, grid, times),
      svg("g", {}, curves),
      pointed &&
        svg("line", { class: "cursor", x1: x(pointed.ts), x2: x(pointed.ts), y1: TOP, y2: floor }),
      !now &&
        svg(
          "text",
          middle,
          `The first point comes after a ${step_ms > 1000 ? "minute" : "second"}`,
        ),
    );
    patch(this.#when, pointed && clock(pointed.ts, step_ms > 1000 ? "minutes" : "seconds"));
    patch(
      this.#legend,
      lines.map((line) =>
        h(
          "li",
          { class: styleOf(line) },
          line.label,
          h("b", {}, now ? this.#format(line.value(now)) : "–"),
        ),
      ),
    );
  }
}

/** @param {Line} line */
const styleOf = ({ color, dashed }) => `color-${color % COLORS}${dashed ? " dashed" : ""}`;
