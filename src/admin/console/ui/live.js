// Keeps a part of a page up to date.

import { ApiError, errorMessage } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { button } from "./controls.js";
import { loading, notice } from "./parts.js";

/**
 * Loads and renders repeatedly while the tab is visible. After a failure the last data stays,
 * marked as stale.
 * @template T
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {(data: T) => Content} render
 */
export function live(signal, load, render, everyMs = 2000) {
  const problem = h("div", { class: "notices" });
  const body = h("div", { class: "live" }, loading());
  let attempt = new AbortController();
  let timer = 0;
  let shown = false;

  async function refresh() {
    stop();
    if (signal.aborted) return;
    const current = new AbortController();
    attempt = current;
    const startedAt = performance.now();
    let tookMs = 0;
    try {
      const data = await load(current.signal);
      if (current.signal.aborted) return;
      tookMs = performance.now() - startedAt;
      patch(body, render(data));
      fill(problem);
      body.classList.remove("stale");
      shown = true;
    } catch (error) {
      if (current.signal.aborted) return;
      const title = shown ? "This is out of date" : "This could not be loaded";
      patch(problem, notice("bad", title, errorMessage(error), button("Try again", refresh)));
      if (!shown) fill(body);
      body.classList.add("stale");
      // A retry would not fix a bad request.
      if (error instanceof ApiError && error.status >= 400 && error.status < 500) return;
    }
    // A slow request, such as a search of a million clients, is repeated less often.
    timer = setTimeout(refreshIfVisible, Math.max(everyMs, tookMs * 4));
  }

  function refreshIfVisible() {
    if (!document.hidden) refresh();
  }

  function stop() {
    clearTimeout(timer);
    attempt.abort();
  }

  signal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", refreshIfVisible, { signal });
  queueMicrotask(refresh);
  return { element: h("div", { class: "contents" }, problem, body), refresh };
}
