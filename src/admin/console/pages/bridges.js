// The links to other brokers.

import { h } from "../lib/dom.js";
import { count, since, visible } from "../lib/format.js";
import { paged } from "../ui/paged.js";
import { badge, empty, heading, name, none } from "../ui/parts.js";

/** @type {import("../ui/parts.js").Column<Api.Bridge>[]} */
const COLUMNS = [
  [
    "Bridge",
    (bridge) => [
      h("strong", {}, visible(bridge.name)),
      h("div", { class: "muted" }, name(bridge.url)),
    ],
  ],
  ["State", state],
  ["Sent", ({ sent }) => count(sent), "number"],
  ["Received", ({ received }) => count(received), "number"],
  ["Queued", ({ queued }) => (queued === null ? none() : count(queued)), "number"],
  ["Dropped", ({ dropped }) => count(dropped), "number"],
  ["Connects", ({ connects }) => count(connects), "number"],
];

/** @param {PageContext} context */
export function bridgesPage({ signal }) {
  const hint = ["Add a ", h("code", {}, "[[bridge]]"), " table to the configuration file."];
  const view = paged(
    signal,
    () => ["bridges", {}],
    COLUMNS,
    () => empty("There are no bridges", hint, "bridges"),
  );
  return [
    heading("Bridges", "Links to other brokers. Outbound messages wait while one is down."),
    view.element,
  ];
}

/** @param {Api.Bridge} bridge */
function state(bridge) {
  return [
    bridge.connected ? badge("good", "Connected") : badge("bad", "Down"),
    bridge.since !== null && bridge.since > 0 && none(` for ${since(bridge.since)}`),
    bridge.node !== undefined && none(` on ${visible(bridge.node)}`),
    bridge.error &&
      h("div", { class: "muted" }, bridge.connected && "Last error: ", visible(bridge.error)),
  ];
}
