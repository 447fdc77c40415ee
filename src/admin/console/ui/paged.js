// A table over one of the API's lists, a page at a time.

import { list } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "./live.js";
import { empty, lacking, name, table } from "./parts.js";

const PAGE = 50;

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {() => [path: string, query: Api.Query]} source
 * @param {import("./parts.js").Column<T>[]} columns
 * @param {() => Content} nothing what an empty list shows
 */
export function paged(signal, source, columns, nothing) {
  /** Where each page after the first starts, up to the one that is shown. @type {string[]} */
  let cursors = [];

  /** @param {AbortSignal} signal @returns {Promise<Api.List<T>>} */
  function load(signal) {
    const [path, query] = source();
    return list(path, { ...query, after: cursors.at(-1) }, PAGE, signal);
  }

  /** @param {string[]} wanted */
  function turnTo(wanted) {
    cursors = wanted;
    view.refresh();
  }

  /** @param {string} label @param {string[] | null} target */
  function turn(label, target) {
    const onclick = () => target && turnTo(target);
    return h("button", { class: "button small", disabled: !target, onclick }, label);
  }

  /** @param {Api.List<T>} page */
  function render({ items, next }) {
    const before = cursors.length * PAGE;
    if (!items.length && !before) return h("div", { class: "card" }, nothing());
    const pager = h(
      "footer",
      { class: "pager" },
      h("span", {}, items.length > 0 && `${count(before + 1)}–${count(before + items.length)}`),
      turn("Previous", before ? cursors.slice(0, -1) : null),
      turn("Next", next === null ? null : [...cursors, next]),
    );
    const rows = items.length ? table(withNode(columns, items), items) : empty("There are no more");
    return h("div", { class: "card" }, rows, (before > 0 || next !== null) && pager);
  }

  const view = live(signal, load, (page) => [lacking(page.missing), render(page)]);
  return { ...view, restart: () => turnTo([]) };
}

/**
 * Items have a node in a cluster.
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
