// Loads the charts' points. After the first request it fetches only the newest.

import { call } from "./api.js";

const WINDOW_MS = 600_000;
const MINUTES_REFRESH_MS = 20_000;

export class History {
  /** The last ten minutes. @type {Api.Point[]} */
  seconds = [];
  /** @type {{span: string, at: number, series: Api.Series} | null} */
  #minutes = null;
  #startedAt = 0;

  /**
   * @param {string} span @param {number} startedAt of the broker @param {AbortSignal} signal
   * @returns {Promise<Api.Series>}
   */
  async load(span, startedAt, signal) {
    /** @type {(span: string) => Promise<Api.Series>} */
    const fetchSeries = (span) => call("GET", "series", { query: { span }, signal });
    if (startedAt !== this.#startedAt) {
      this.seconds = [];
      this.#minutes = null;
      this.#startedAt = startedAt;
    }

    const last = this.seconds.at(-1);
    const tail = last ? (await fetchSeries("10s")).points : [];
    if (last && tail[0] && tail[0].ts <= last.ts) {
      const first = tail[0].ts;
      const newest = tail[tail.length - 1].ts;
      const kept = this.seconds.filter(({ ts }) => ts < first && ts > newest - WINDOW_MS);
      this.seconds = [...kept, ...tail];
    } else {
      this.seconds = (await fetchSeries("10m")).points;
    }
    if (span === "10m") return { step_ms: 1000, points: this.seconds };

    if (this.#minutes?.span !== span || Date.now() - this.#minutes.at > MINUTES_REFRESH_MS) {
      this.#minutes = { span, at: Date.now(), series: await fetchSeries(span) };
    }
    return this.#minutes.series;
  }
}
