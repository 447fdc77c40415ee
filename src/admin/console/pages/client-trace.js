// A live trace of one client's packets.

import { pathOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, clock, visible } from "../lib/format.js";
import { check, checkbox, select } from "../ui/controls.js";
import { feed, streamControls } from "../ui/stream-view.js";
import { card, name, none } from "../ui/parts.js";

const SHOWN = 500;

/** @param {string} id @param {AbortSignal} signal */
export function trace(id, signal) {
  const seconds = select([
    ["60", "For 1 minute"],
    ["600", "For 10 minutes"],
    ["3600", "For 1 hour"],
  ]);
  seconds.ariaLabel = "Length of the trace";
  const payloads = checkbox();
  const lines = feed(SHOWN, line);
  const controls = streamControls(signal, {
    action: "Start trace",
    fields: [seconds, check("Show payloads", payloads)],
    source: () => [
      pathOf("clients", id, "/trace"),
      { seconds: seconds.value, payloads: payloads.checked },
    ],
    onEvent(event, data) {
      if (event === "ready") lines.clear();
      if (event === "packet" || event === "note")
        lines.add(/** @type {Api.Packet | Api.Note} */ (data));
    },
    paint: lines.paint,
  });
  const hint = h(
    "p",
    { class: "state if-empty" },
    "Packets to and from this client id appear here. Passwords never do.",
  );
  return card("Live trace", `the last ${SHOWN} packets`, controls, lines.element, hint);
}

/** @param {Api.Packet | Api.Note} event */
function line(event) {
  const time = h("time", {}, clock(event.ts, "ms"));
  const text = event.node ? `[${event.node}] ${event.text}` : event.text;
  if (!("type" in event)) return h("div", { class: "packet" }, time, h("em", {}, visible(text)));
  return h(
    "div",
    { class: "packet" },
    time,
    h("b", { class: event.direction }, `${event.direction === "in" ? "in " : "out"} ${event.type}`),
    name(text),
    none(bytes(event.bytes)),
  );
}
