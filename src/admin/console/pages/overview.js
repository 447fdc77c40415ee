// How the broker is doing, now and over the last day.

import { call } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { bytes, count, percent, plural, short, since } from "../lib/format.js";
import { History } from "../lib/history.js";
import { href, replaceParams } from "../lib/route.js";
import { button, oneOf, segments } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { live } from "../ui/live.js";
import { badge, bar, card, empty, facts, heading, name, notice, table, tile } from "../ui/parts.js";
import { overviewCharts } from "./overview-charts.js";
import { clusterRates, nodesCard } from "./overview-nodes.js";
import { capacityNotices } from "./overview-capacity.js";

/** @type {import("../ui/controls.js").Choices} */
const SPANS = [
  ["10m", "10 min"],
  ["1h", "1 h"],
  ["6h", "6 h"],
  ["24h", "24 h"],
];
/** @type {import("../ui/controls.js").Choices} */
const VIEWS = [
  ["total", "Total"],
  ["shards", "By shard"],
];

/** @param {PageContext} context */
export function overviewPage({ params, signal }) {
  const choice = { span: oneOf(SPANS, params.get("span")), view: oneOf(VIEWS, params.get("view")) };
  const history = new History();
  const charts = overviewCharts(signal);
  const about = h("div", { class: "row" });
  const reloaded = h("div", { class: "notices" });
  const details = h("div", { class: "columns" });

  /** @param {Partial<typeof choice>} change */
  function choose(change) {
    replaceParams("overview", Object.assign(choice, change));
    view.refresh();
  }

  const switches = h(
    "div",
    { class: "row spread" },
    segments("Lines", VIEWS, choice.view, (view) => choose({ view })),
    segments("Span", SPANS, choice.span, (span) => choose({ span })),
  );
  const rest = h(
    "div",
    { class: "stack dims-when-stale", hidden: true },
    switches,
    charts.element,
    details,
  );

  /** @param {AbortSignal} signal */
  async function load(signal) {
    try {
      /** @type {Api.Status} */
      const status = await call("GET", "status", { signal });
      return { status, series: await history.load(choice.span, status.started_at, signal) };
    } catch (error) {
      if (!signal.aborted) patch(about, badge("plain", "Health unknown"));
      throw error;
    }
  }

  const view = live(
    signal,
    load,
    ({ status, series }) => {
      const now = history.seconds.at(-1);
      rest.hidden = false;
      charts.show(series, choice.view === "shards" ? status.shards : null);
      patch(about, summary(status));
      patch(
        details,
        shards(now?.shards ?? []),
        totals(status),
        reasons("Drops by reason", status.drops, "No message has been dropped"),
        reasons("Disconnects by reason", status.ends, "No connection has ended"),
      );
      return [
        status.problems.map((text) => notice("bad", "The health check fails", text)),
        status.cluster?.warnings.map((text) => notice("warn", "Check the NATS servers", text)),
        capacityNotices(status),
        ...(status.cluster
          ? [
              tiles({ ...status, ...status.cluster }, clusterRates(status.cluster)),
              nodesCard(status.cluster, status.node),
              h(
                "p",
                { class: "muted" },
                "The figures above are of all nodes, and those below of ",
                name(status.node),
                " alone.",
              ),
            ]
          : [tiles(status, now)]),
      ];
    },
    1000,
  );

  return [
    heading(
      "Overview",
      about,
      button("Reload settings", () => reload(reloaded)),
    ),
    reloaded,
    view.element,
    rest,
  ];
}

/** @param {Api.Status} status */
function summary({ problems, node, version, started_at }) {
  return [
    problems.length ? badge("bad", "Unhealthy") : badge("good", "Healthy"),
    h("span", {}, "Node ", name(node), ` · version ${version} · up ${since(started_at)}`),
  ];
}

/** @param {Api.Status} status @param {{received: number, sent: number} | undefined} now */
function tiles(status, now) {
  const waiting = h("a", { href: href("clients", { show: "queued" }) }, "see for whom");
  const flappingLink = h("a", { href: href("flapping") }, plural(status.takeovers, "takeover"));
  return h(
    "div",
    { class: "tiles" },
    tile("Connections", count(status.connections), plural(status.sessions, "session")),
    tile("Received", `${short(now?.received ?? 0)}/s`, `${short(status.received)} in all`),
    tile("Sent", `${short(now?.sent ?? 0)}/s`, `${short(status.sent)} in all`),
    tile("Queued", count(status.queued), waiting),
    tile("Retained", count(status.retained), bytes(status.retained_bytes)),
    tile("Flapping", count(status.flapping), flappingLink, status.flapping ? "warn" : "plain"),
  );
}

/** @param {Api.Shard[]} all */
function shards(all) {
  return card(
    "Shards",
    "the last second",
    table(
      [
        ["Shard", (shard) => String(all.indexOf(shard))],
        ["Clients", (shard) => count(shard.connections), "number"],
        ["In/s", (shard) => short(shard.received), "number"],
        ["Out/s", (shard) => short(shard.sent), "number"],
        ["Load", (shard) => percent(shard.load), "number"],
        ["", (shard) => bar(shard.load), "wide"],
      ],
      all,
    ),
  );
}

/** @param {Api.Status} status */
function totals(status) {
  return card(
    "Broker",
    null,
    facts([
      ["Listeners", status.listeners.map((url) => h("div", {}, name(url)))],
      ["Subscriptions", count(status.subscriptions)],
      ["Accepted", plural(status.admitted, "connection")],
      ["Refused", `${plural(status.refused, "message")}, for lack of room`],
      [
        "Disk",
        status.store !== undefined &&
          `${bytes(status.store.used_bytes)} of a capacity of ${bytes(status.store.capacity_bytes)}`,
      ],
      ["Traffic", `${bytes(status.bytes_received)} in, ${bytes(status.bytes_sent)} out`],
      [
        "Memory",
        status.memory_bytes !== null &&
          `${bytes(status.memory_bytes)}, with ${bytes(status.queued_bytes)} in queues`,
      ],
      ["Budget", `${bytes(status.memory.used_bytes)} of ${bytes(status.memory.budget_bytes)}`],
    ]),
  );
}

/** @param {string} title @param {Record<string, number>} counts @param {string} emptyState */
function reasons(title, counts, emptyState) {
  const rows = Object.entries(counts)
    .filter(([, n]) => n > 0)
    .sort((a, b) => b[1] - a[1]);
  const body = table(
    [
      ["Reason", ([reason]) => h("code", {}, reason)],
      ["Count", ([, n]) => count(n), "number"],
      ["", ([, n]) => bar(n / rows[0][1]), "wide"],
    ],
    rows,
  );
  return card(title, "since the start", rows.length ? body : empty(emptyState));
}

/** @param {HTMLElement} outcome */
function reload(outcome) {
  confirmDialog({
    title: "Reload the settings?",
    body: h(
      "p",
      {},
      "The broker reads its configuration, passwords, rules and certificates again. Clients that they no longer admit are disconnected. If a file is bad, nothing changes.",
    ),
    action: "Reload",
    async run() {
      /** @type {Api.Reload} */
      const { needs_restart, disconnected } = await call("POST", "reload");
      const waiting = needs_restart.length > 0;
      fill(
        outcome,
        waiting && notice("warn", "These changes need a restart", name(needs_restart.join(", "))),
      );
      return `Reloaded. ${plural(disconnected, "client")} disconnected.`;
    },
  });
}
