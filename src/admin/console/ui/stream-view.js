// A form that starts and stops one of the API's streams, and a bounded list of its events.

import { errorMessage } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { events } from "../lib/stream.js";
import { form } from "./controls.js";
import { badge } from "./parts.js";

const PAINT_MS = 150;

/**
 * @param {AbortSignal} signal
 * @param {object} stream
 * @param {string} stream.action the label of the button that starts it
 * @param {Content} stream.fields
 * @param {() => [path: string, query: Api.Query]} stream.source
 * @param {(name: string, data: unknown) => void} stream.onEvent gets each event, `ready` first
 * @param {() => void} stream.paint is called a few times a second at most, however fast events come
 */
export function streamControls(signal, { action, fields, source, onEvent, paint }) {
  const settings = h("fieldset", { class: "contents" }, fields);
  const toggle = h("button", { class: "button primary" }, action);
  const state = h("span", { role: "status" });
  const problem = h("p", { class: "problem", role: "alert" });
  /** @type {AbortController | null} */
  let running = null;
  let timer = 0;

  function paintSoon() {
    timer ||= setTimeout(() => {
      timer = 0;
      paint();
    }, PAINT_MS);
  }

  /** @param {AbortController | null} stream */
  function setRunning(stream) {
    running = stream;
    fill(toggle, stream ? "Stop" : action);
    toggle.classList.toggle("primary", !stream);
    if (settings.contains(document.activeElement)) toggle.focus();
    settings.disabled = stream !== null;
  }

  async function run() {
    const current = new AbortController();
    setRunning(current);
    fill(problem);
    fill(state, badge("plain", "Starting"));
    try {
      for await (const { name, data } of events(...source(), current.signal)) {
        if (name === "ready") fill(state, badge("good", "Live"));
        onEvent(name, data);
        paintSoon();
      }
      fill(state, badge("plain", "Ended"));
    } catch (error) {
      fill(state, current.signal.aborted && badge("plain", "Stopped"));
      fill(problem, !current.signal.aborted && errorMessage(error));
    }
    setRunning(null);
  }

  signal.addEventListener("abort", () => running?.abort());
  return [
    form("row inset", () => (running ? running.abort() : run()), settings, toggle, state),
    problem,
  ];
}

/**
 * Lists the newest `limit` items, newest first. An item that is dropped before a paint is never rendered.
 * @template T
 * @param {number} limit @param {(item: T) => Content} render
 */
export function feed(limit, render) {
  const element = h("ol", { class: "feed", tabindex: 0, "aria-label": "Newest first" });
  /** @type {T[]} */
  let pending = [];
  return {
    element,
    /** @param {T} item */
    add(item) {
      pending.push(item);
      if (pending.length >= 2 * limit) pending = pending.slice(-limit);
    },
    paint() {
      element.prepend(
        ...pending
          .slice(-limit)
          .reverse()
          .map((item) => h("li", {}, render(item))),
      );
      pending = [];
      while (element.childElementCount > limit) element.lastElementChild?.remove();
    },
    clear() {
      pending = [];
      fill(element);
    },
  };
}
