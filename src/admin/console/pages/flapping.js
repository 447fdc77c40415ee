// The client ids that reconnect repeatedly.

import { call, pathOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, count, since } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { paged } from "../ui/paged.js";
import { badge, clientLink, empty, heading, name, none } from "../ui/parts.js";

/** @param {PageContext} context */
export function flappingPage({ signal }) {
  /** @type {import("../ui/parts.js").Column<Api.FlappingClient>[]} */
  const columns = [
    ["Client id", ({ clientid }) => clientLink(clientid)],
    ["Verdict", verdict],
    ["Connects from", ({ sources }) => sources.map(source)],
    ["Per minute", ({ per_minute }) => count(per_minute), "number"],
    ["Takeovers", ({ takeovers }) => count(takeovers), "number"],
    ["Last", ({ last_at }) => `${since(last_at)} ago`, "number"],
    [
      "Actions",
      ({ clientid }) => button("Forget", () => forgetFlapping(clientid, view.refresh), "small"),
      "actions",
    ],
  ];
  const view = paged(
    signal,
    () => ["flapping", {}],
    columns,
    () =>
      empty(
        "No client is flapping",
        "An unstable device would show here, and so would two that share an id.",
        "flapping",
      ),
  );
  return [heading("Flapping", "Client ids that keep reconnecting, worst first."), view.element];
}

/** @param {Api.FlappingClient} client */
export const verdictOf = ({ verdict }) =>
  verdict === "duplicate_id" ? "Duplicate id" : "Unstable device";

/** @param {string} id @param {() => void} done */
export function forgetFlapping(id, done) {
  confirmDialog({
    title: "Forget that it flaps?",
    body: h(
      "p",
      {},
      name(id),
      " leaves the list, and any hold on it is lifted. It comes back if it keeps reconnecting.",
    ),
    action: "Forget",
    run: () => call("DELETE", pathOf("flapping", id)).then(() => "It is off the list."),
    done,
  });
}

/** @param {Api.FlappingClient} client */
function verdict(client) {
  const { held_until } = client;
  return [
    badge(client.verdict === "duplicate_id" ? "bad" : "warn", verdictOf(client)),
    held_until !== null && h("div", { class: "muted" }, `held until ${clock(held_until)}`),
  ];
}

/** @param {Api.FlappingClient["sources"][number]} source */
function source({ address, username, connections, node }) {
  return h(
    "div",
    {},
    name(address),
    username !== null && [none(" as "), name(username)],
    node && [none(" on "), name(node)],
    none(` ×\u00a0${count(connections)}`),
  );
}
