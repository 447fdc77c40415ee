// Where a chart's axes have their marks.

import { clock } from "../lib/format.js";

const STEPS_S = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** The first of 1, 2, 5, 10, 20 and so on, at any power of ten, that is enough. @param {number} least */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10);
}

/** Round local times. @param {number} from @param {number} to @param {number} countMax */
export function timeTicks(from, to, countMax) {
  const step = 1000 * (STEPS_S.find((s) => (to - from) / (1000 * s) <= countMax) ?? 86400);
  const offset = new Date(to).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let ts = Math.ceil((from - offset) / step) * step + offset; ts <= to; ts += step) {
    ticks.push({ ts, label: clock(ts, step < 60_000 ? "seconds" : "minutes") });
  }
  return ticks;
}
