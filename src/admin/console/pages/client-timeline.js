// What happened to a client id.

import { h } from "../lib/dom.js";
import { clock, count, day, visible } from "../lib/format.js";
import { badge, empty, name, none } from "../ui/parts.js";

/** @type {Record<string, [string, import("../ui/parts.js").Tone]>} */
const KINDS = {
  connected: ["Connected", "good"],
  disconnected: ["Disconnected", "warn"],
  refused: ["Refused", "bad"],
  denied: ["Denied", "bad"],
  dropped: ["Messages dropped", "bad"],
  session_ended: ["Session ended", "plain"],
};

const GRACEFUL = ["normal", "disconnect_with_will"];

/** @param {Api.TimelineEvent[]} events oldest first */
export function timeline(events) {
  if (!events.length)
    return empty("Nothing is remembered", "Its history is older than the broker keeps.");
  return h("ol", { class: "timeline", tabindex: 0 }, events.toReversed().map(entry));
}

/** @param {Api.TimelineEvent} event */
function entry({ ts, kind, text, reason, count: times = 1, node }) {
  const [title, tone] = KINDS[kind] ?? [kind, "plain"];
  const today = day(ts) === day(Date.now());
  return h(
    "li",
    { class: GRACEFUL.includes(reason ?? "") ? "plain" : tone },
    h(
      "time",
      { datetime: new Date(ts).toISOString() },
      clock(ts),
      !today && h("small", {}, day(ts)),
    ),
    h(
      "div",
      {},
      h(
        "div",
        { class: "row" },
        h("strong", {}, title),
        reason && h("code", {}, reason),
        times > 1 && badge("plain", `× ${count(times)}`),
        node && h("span", {}, none("on "), name(node)),
      ),
      h("p", {}, visible(text)),
    ),
  );
}
