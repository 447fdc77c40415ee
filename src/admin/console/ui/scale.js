// The ticks of a chart's axes.

import { clock } from "../lib/format.js";

const STEPS_S = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** Returns the smallest 1, 2 or 5 times a power of ten that reaches `minimum`. @param {number} minimum */
export function roundStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return power * ([1, 2, 5].find((digit) => digit * power >= minimum) ?? 10);
}

/** Returns ticks at round local times. @param {number} from @param {number} to @param {number} countMax */
export function timeTicks(from, to, countMax) {
  const step = 1000 * (STEPS_S.find((s) => (to - from) / (1000 * s) <= countMax) ?? 86400);
  const offset = new Date(to).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let ts = Math.ceil((from - offset) / step) * step + offset; ts <= to; ts += step) {
    ticks.push({ ts, label: clock(ts, step < 60_000 ? "seconds" : "minutes") });
  }
  return ticks;
}
