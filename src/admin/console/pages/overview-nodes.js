// The nodes of a cluster.

import { h } from "../lib/dom.js";
import { count, plural, short, since, visible } from "../lib/format.js";
import { badge, card, name, none, table } from "../ui/parts.js";

/** @param {Api.Cluster} cluster @param {string} own the node that serves this page */
export function nodesCard({ nodes }, own) {
  const serving = nodes.filter(({ state }) => state === "serving").length;
  /** @param {number | null | undefined} value @param {(value: number) => string} show */
  const known = (value, show) => (typeof value === "number" ? show(value) : none());
  return card(
    "Nodes",
    `${count(serving)} of ${plural(nodes.length, "node")} serving`,
    table(
      [
        ["Node", (node) => [name(node.name), node.name === own && none(" (this one)")]],
        ["State", state],
        ["Version", (node) => name(node.version)],
        ["Up", (node) => known(node.started_at, since), "number"],
        ["Clients", (node) => known(node.connections, count), "number"],
        ["Sessions", (node) => known(node.sessions, count), "number"],
        ["Queued", (node) => known(node.queued, count), "number"],
        ["In/s", (node) => known(node.rates?.received, short), "number"],
        ["Out/s", (node) => known(node.rates?.sent, short), "number"],
      ],
      nodes,
    ),
  );
}

/** Returns the sum of all nodes' rates. @param {Api.Cluster} cluster */
export function clusterRates({ nodes }) {
  /** @param {"received" | "sent"} key */
  const sum = (key) => nodes.reduce((total, node) => total + (node.rates?.[key] ?? 0), 0);
  return { received: sum("received"), sent: sum("sent") };
}

/** @param {Api.Node} node */
function state({ state, host, problems }) {
  const badges = {
    serving: problems.length ? badge("bad", "Unhealthy") : badge("good", "Serving"),
    draining: badge("warn", "Draining"),
    stood_in: [badge("warn", "Down"), none(" failed over to "), name(host)],
    unreachable: badge("bad", "Unreachable"),
  };
  return [badges[state], problems.map((text) => h("div", { class: "muted" }, visible(text)))];
}
