// The topics that a subscription sees. The broker keeps no list of them.

import { h, patch } from "../lib/dom.js";
import { clock, count, plural } from "../lib/format.js";
import { input } from "../ui/controls.js";
import { streamControls } from "../ui/stream-view.js";
import { card, empty, name, table } from "../ui/parts.js";
import { preview } from "../ui/payload.js";

const TOPICS_MAX = 500;

/** @param {AbortSignal} signal */
export function liveTopics(signal) {
  const filter = input({ value: "#", required: true, "aria-label": "Topic filter", class: "grow" });
  /** @type {Map<string, {last: Api.Message, at: number, messages: number}>} */
  const seen = new Map();
  let unlisted = 0;
  const total = h("span");
  const hint = "Watching subscribes to the filter, and lists each topic that a message comes on.";
  const body = h("div", {}, empty("Not watching", hint, "topics"));

  /** @param {string} event @param {unknown} data */
  function onEvent(event, data) {
    if (event === "ready") {
      seen.clear();
      unlisted = 0;
    }
    if (event !== "message") return;
    const last = /** @type {Api.Message} */ (data);
    // The flag marks what was retained before the watch began, which would crowd out the rest.
    if (last.retain) return;
    const messages = (seen.get(last.topic)?.messages ?? 0) + 1;
    if (messages === 1 && seen.size >= TOPICS_MAX) unlisted += 1;
    else seen.set(last.topic, { last, at: Date.now(), messages });
  }

  function paint() {
    const rows = [...seen.values()].sort((a, b) => (a.last.topic < b.last.topic ? -1 : 1));
    patch(
      total,
      plural(seen.size, "topic"),
      unlisted > 0 && `, and ${plural(unlisted, "message")} on others; narrow the filter`,
    );
    patch(
      body,
      !rows.length
        ? empty("No message yet")
        : table(
            [
              ["Topic", ({ last }) => name(last.topic)],
              ["Last payload", ({ last }) => preview(last)],
              ["Messages", ({ messages }) => count(messages), "number"],
              ["Seen", ({ at }) => clock(at), "number"],
            ],
            rows,
          ),
    );
  }

  const controls = streamControls(signal, {
    action: "Watch",
    fields: filter,
    source: () => ["subscribe", { filter: filter.value }],
    onEvent,
    paint,
  });
  return card("Live topics", total, controls, body);
}
