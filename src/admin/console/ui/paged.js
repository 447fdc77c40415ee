// A table over one of the API's lists, a page at a time.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "./live.js";
import { empty, missingNodeNotices, name, table } from "./parts.js";

const PAGE = 50;

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {() => [path: string, query: Api.Query]} source
 * @param {import("./parts.js").Column<T>[]} columns
 * @param {() => Content} emptyState returns what an empty list shows
 */
export function paged(signal, source, columns, emptyState) {
  /** Where each page after the first starts, up to the one that is shown. @type {string[]} */
  let cursors = [];

  /** @param {AbortSignal} signal @returns {Promise<Api.List<T>>} */
  function load(signal) {
    const [path, query] = source();
    return list(path, { ...query, after: cursors.at(-1) }, PAGE, signal);
  }

  /** @param {string[]} wanted */
  function goToPage(wanted) {
    cursors = wanted;
    view.refresh();
  }

  /** @param {string} label @param {string[] | null} target */
  function pageButton(label, target) {
    const onclick = () => target && goToPage(target);
    return h("button", { class: "button small", disabled: !target, onclick }, label);
  }

  /** @param {Api.List<T>} page */
  function render({ items, next }) {
    const before = cursors.length * PAGE;
    if (!items.length && !before) return h("div", { class: "card" }, emptyState());
    const pager = h(
      "footer",
      { class: "pager" },
      h("span", {}, items.length > 0 && `${count(before + 1)}–${count(before + items.length)}`),
      pageButton("Previous", before ? cursors.slice(0, -1) : null),
      pageButton("Next", next === null ? null : [...cursors, next]),
    );
    const rows = items.length ? table(withNode(columns, items), items) : empty("There are no more");
    return h("div", { class: "card" }, rows, (before > 0 || next !== null) && pager);
  }

  const view = live(signal, load, (page) => [missingNodeNotices(page.missing), render(page)]);
  return { ...view, restart: () => goToPage([]) };
}

/**
 * Adds a column for the node, which items have in a cluster.
 * @template T
 * @param {import("./parts.js").Column<T>[]} columns @param {T[]} items
 */
function withNode(columns, items) {
  /** @param {T} item */
  const nodeOf = (item) => /** @type {{node?: string}} */ (item).node;
  return items.some(nodeOf)
    ? columns.toSpliced(1, 0, ["Node", (item) => name(nodeOf(item))])
    : columns;
}
