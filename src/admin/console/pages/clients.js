// The list of clients and sessions.

import { h } from "../lib/dom.js";
import { address, count, duration, protocol, since } from "../lib/format.js";
import { href, replaceParams } from "../lib/route.js";
import { oneOf, searchBox, segments } from "../ui/controls.js";
import { paged } from "../ui/paged.js";
import { badge, clientLink, empty, heading, name, none } from "../ui/parts.js";

/** @type {import("../ui/controls.js").Choices} */
const SHOWN = [
  ["connected", "Connected"],
  ["all", "All sessions"],
  ["away", "Away"],
  ["queued", "With a queue"],
];

/** @type {Record<string, [string, Api.Query]>} */
const SOURCES = {
  connected: ["clients", {}],
  all: ["sessions", {}],
  away: ["sessions", { connected: false }],
  queued: ["sessions", { queued: true }],
};

/** @type {import("../ui/parts.js").Column<Api.Client>[]} */
const COLUMNS = [
  ["Client id", (client) => clientLink(client.clientid)],
  ["State", (client) => (client.connected ? badge("good", "Connected") : badge("plain", "Away"))],
  ["User", (client) => name(client.username)],
  ["Address", (client) => name(address(client))],
  ["MQTT", (client) => protocol(client.proto_ver) ?? none()],
  ["Up", (client) => (client.connected_at ? since(client.connected_at) : none()), "number"],
  ["Filters", (client) => count(client.subscription_count), "number"],
  ["Queued", (client) => count(client.queued), "number"],
  ["Lag", (client) => (client.lag_s ? duration(client.lag_s * 1000) : none()), "number"],
];

/** @param {PageContext} context */
export function clientsPage({ params, signal }) {
  const choice = { show: oneOf(SHOWN, params.get("show")), search: params.get("search") ?? "" };

  /** @param {Partial<typeof choice>} change */
  function choose(change) {
    replaceParams("clients", Object.assign(choice, change));
    view.restart();
  }

  function emptyState() {
    if (!choice.search) {
      const title = choice.show === "connected" ? "No client is connected" : "No such sessions";
      return empty(title, "This list keeps itself up to date.", "clients");
    }
    const past = h(
      "a",
      { href: href("client", { id: choice.search }) },
      "Look up the history of ",
      name(choice.search),
    );
    return empty(
      "Nothing matches",
      ["A client id is remembered after its session has gone. ", past],
      "clients",
    );
  }

  const view = paged(
    signal,
    () => {
      const [path, query] = SOURCES[choice.show];
      return [path, { ...query, search: choice.search || null }];
    },
    COLUMNS,
    emptyState,
  );

  return [
    heading("Clients", "Open one to see its subscriptions, its lag and why it dropped."),
    h(
      "div",
      { class: "row spread" },
      searchBox("Search by id, user or address", choice.search, signal, (search) =>
        choose({ search }),
      ),
      segments("Show", SHOWN, choice.show, (show) => choose({ show })),
    ),
    view.element,
  ];
}
