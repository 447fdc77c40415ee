// Retained messages as a tree or by filter, and the topics that are in use now.

import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { replaceParams } from "../lib/route.js";
import { form, input, oneOf, segments } from "../ui/controls.js";
import { paged } from "../ui/paged.js";
import { empty, heading, name } from "../ui/parts.js";
import { preview } from "../ui/payload.js";
import { liveTopics } from "./topics-live.js";
import { topicTree } from "./topics-tree.js";
import { viewer } from "./topics-viewer.js";

/** @type {import("../ui/controls.js").Choices} */
const VIEWS = [
  ["tree", "Retained tree"],
  ["filter", "Retained by filter"],
  ["live", "Live topics"],
];

/** @type {Record<string, (signal: AbortSignal) => Content>} */
const PARTS = { tree, filter: byFilter, live: liveTopics };

/** @param {PageContext} context */
export function topicsPage({ params, signal }) {
  const body = h("div", { class: "contents" });
  let part = new AbortController();
  signal.addEventListener("abort", () => part.abort());

  /** @param {string} view */
  function show(view) {
    part.abort();
    part = new AbortController();
    replaceParams("topics", { view });
    fill(body, PARTS[view](part.signal));
  }

  const first = oneOf(VIEWS, params.get("view"));
  show(first);
  return [
    heading(
      "Topics",
      "What the broker retains, and what passes through it.",
      segments("View", VIEWS, first, show),
    ),
    body,
  ];
}

/** @param {AbortSignal} signal */
function tree(signal) {
  const message = viewer(signal);
  return h("div", { class: "columns top" }, topicTree(signal, message.open), message.element);
}

/** @param {AbortSignal} signal */
function byFilter(signal) {
  const message = viewer(signal);
  const box = input({ value: "#", required: true, "aria-label": "Topic filter", class: "grow" });
  let filter = box.value;
  /** @type {import("../ui/parts.js").Column<Api.Message>[]} */
  const columns = [
    [
      "Topic",
      ({ topic }) =>
        h(
          "button",
          { class: "link", onclick: () => message.open(topic, view.refresh) },
          name(topic),
        ),
    ],
    ["Payload", preview],
    ["Size", (message) => bytes(message.bytes), "number"],
  ];
  const view = paged(
    signal,
    () => ["retained", { filter }],
    columns,
    () => empty("No retained message matches", null, "topics"),
  );
  function search() {
    filter = box.value;
    view.restart();
  }
  const controls = form("row", search, box, h("button", { class: "button" }, "List"));
  return h(
    "div",
    { class: "columns uneven" },
    h("div", { class: "stack" }, controls, view.element),
    message.element,
  );
}
