// The small pieces that pages are made of.

import { h, svg } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { href } from "../lib/route.js";
import { icon } from "./icons.js";

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/** @param {Content} title @param {Content} about @param {Content[]} actions */
export function heading(title, about, ...actions) {
  const words = h("div", {}, h("h1", {}, title), h("div", { class: "about" }, about));
  return h("header", { class: "heading" }, words, h("div", { class: "row" }, actions));
}

/** @param {string} title @param {Content} aside @param {Content[]} content */
export function card(title, aside, ...content) {
  const head = h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, aside));
  return h("section", { class: "card", "aria-label": title }, head, content);
}

/** Shows text that a client or a user chose, escaped. @param {string | null | undefined} text */
export function name(text) {
  return text === null || text === undefined ? none() : h("bdi", { class: "name" }, visible(text));
}

export const none = (text = "–") => h("span", { class: "muted" }, text);

/** @param {string} id */
export const clientLink = (id) => h("a", { href: href("client", { id }) }, name(id));

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Tone} tone @param {string} title @param {Content} detail @param {Content} [action] */
export function notice(tone, title, detail, action) {
  const words = h("div", {}, h("strong", {}, title), h("div", {}, detail));
  const role = tone === "bad" && "alert";
  return h("div", { class: `notice ${tone}`, role }, icon("alert"), words, action);
}

/** Returns a warning for each node that did not answer. @param {Api.Missing[]} [missing] */
export function missingNodeNotices(missing = []) {
  return missing.map(({ node, error }) =>
    notice("warn", `The data of node ${visible(node)} is missing`, visible(error)),
  );
}

/** @param {string} title @param {Content} [hint] @param {import("./icons.js").IconName} [iconName] */
export function empty(title, hint, iconName) {
  return h(
    "div",
    { class: "state" },
    iconName && icon(iconName),
    h("strong", {}, title),
    hint && h("p", {}, hint),
  );
}

export const loading = () => h("div", { class: "state loading", role: "status" }, "Loading…");

/** @param {[string, Content][]} pairs those without content are left out */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    known.map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]),
  );
}

/** @param {string} label @param {string} value @param {Content} detail @param {Tone} [tone] */
export function tile(label, value, detail, tone = "plain") {
  return h(
    "div",
    { class: `tile ${tone}`, role: "group", "aria-label": label },
    h("span", {}, label),
    h("strong", {}, value),
    h("small", {}, detail),
  );
}

/** @param {number} part from 0 to 1 */
export function bar(part) {
  const width = `${Math.min(part, 1) * 100}%`;
  return svg(
    "svg",
    { class: "bar", "aria-hidden": "true" },
    svg("rect", { width, height: "100%" }),
  );
}

/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => Content, style?: "number" | "actions" | "wide"]} Column
 */

/** @template T @param {Column<T>[]} columns @param {T[]} rows */
export function table(columns, rows) {
  const head = columns.map(([title, , style]) =>
    h("th", { scope: "col", class: style }, h("span", {}, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    ),
  );
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}
