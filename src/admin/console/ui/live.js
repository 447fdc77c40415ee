// Keeps a part of a page up to date.

import { ApiError, explain } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { button } from "./controls.js";
import { loading, notice } from "./parts.js";

/**
 * Loads and shows, again and again while the tab is in view. After a failure the last data stays,
 * marked as stale.
 * @template T
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {(data: T) => Content} render
 */
export function live(signal, load, render, everyMs = 2000) {
  const problem = h("div", { class: "trouble" });
  const body = h("div", { class: "live" }, loading());
  let attempt = new AbortController();
  let timer = 0;
  let shown = false;

  async function refresh() {
    stop();
    if (signal.aborted) return;
    const mine = (attempt = new AbortController());
    const began = performance.now();
    let tookMs = 0;
    try {
      const data = await load(mine.signal);
      if (mine.signal.aborted) return;
      tookMs = performance.now() - began;
      patch(body, render(data));
      fill(problem);
      body.classList.remove("stale");
      shown = true;
    } catch (error) {
      if (mine.signal.aborted) return;
      const title = shown ? "This is out of date" : "This could not be loaded";
      patch(problem, notice("bad", title, explain(error), button("Try again", refresh)));
      if (!shown) fill(body);
      body.classList.add("stale");
      // Asking again would not mend a bad request.
      if (error instanceof ApiError && error.status >= 400 && error.status < 500) return;
    }
    // A slow answer, such as a search of a million clients, is asked for less often.
    timer = setTimeout(() => document.hidden || refresh(), Math.max(everyMs, tookMs * 4));
  }

  function stop() {
    clearTimeout(timer);
    attempt.abort();
  }

  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  queueMicrotask(refresh);
  return { element: h("div", { class: "contents" }, problem, body), refresh };
}
