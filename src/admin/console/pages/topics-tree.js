// The tree of retained topics. A level is loaded when it is opened.

import { errorMessage, list } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { card, empty, loading, name, none } from "../ui/parts.js";

const PAGE = 200;

/** @param {AbortSignal} signal @param {(topic: string, deleted: () => void) => void} open */
export function topicTree(signal, open) {
  const root = h("div", { class: "tree" });
  /** The prefixes that are unfolded, which a refresh unfolds again. @type {Set<string>} */
  const unfolded = new Set();
  /** @type {string | null} */
  let chosen = null;

  const refresh = () => fill(root, branch(""));

  /** @param {string} prefix */
  function branch(prefix) {
    const rows = h("ul");
    const tail = h("div", {}, loading());
    /** @type {Map<string, {level: Api.Level, element: HTMLElement}>} */
    const known = new Map();

    /** @param {Api.Level} item */
    function add(item) {
      // A level with a message and with children may come as two items.
      const existing = known.get(item.level);
      const level = {
        ...item,
        retained: item.retained || !!existing?.level.retained,
        children: item.children || !!existing?.level.children,
      };
      const element = row(prefix + level.level, level);
      if (existing) existing.element.replaceWith(element);
      else rows.append(element);
      known.set(level.level, { level, element });
    }

    /** @param {string | null} after */
    async function load(after) {
      try {
        /** @type {Api.List<Api.Level>} */
        const { items, next } = await list("topics", { prefix, after }, PAGE, signal);
        items.forEach(add);
        const emptyState = prefix
          ? none("nothing is left here")
          : empty("Nothing is retained", "Topics with a retained message appear here.", "topics");
        fill(
          tail,
          !known.size && emptyState,
          next !== null && button("Show more", () => load(next), "small"),
        );
      } catch (error) {
        fill(
          tail,
          h("p", { class: "problem", role: "alert" }, errorMessage(error)),
          button("Try again", () => load(after), "small"),
        );
      }
    }

    load(null);
    return [rows, tail];
  }

  /** @param {string} topic @param {Api.Level} level */
  function row(topic, { level, retained, children }) {
    const prefix = `${topic}/`;
    const below = h("div", { class: "below" });
    const fold = h(
      "button",
      { class: "fold", "aria-label": `Topics under ${visible(prefix)}`, onclick: toggle },
      icon("chevron"),
    );
    const label = h(
      "button",
      {
        class: "level",
        "aria-current": topic === chosen && "true",
        onclick: retained ? choose : toggle,
      },
      level ? name(level) : none("(empty level)"),
      retained && h("span", { class: "dot", title: "Has a retained message" }),
    );

    function sync() {
      fold.ariaExpanded = String(unfolded.has(prefix));
      fill(below, unfolded.has(prefix) && branch(prefix));
    }

    function toggle() {
      if (!unfolded.delete(prefix)) unfolded.add(prefix);
      sync();
    }

    function choose() {
      chosen = topic;
      root.querySelector("[aria-current]")?.removeAttribute("aria-current");
      label.ariaCurrent = "true";
      open(topic, refresh);
    }

    if (children) sync();
    return h(
      "li",
      {},
      h("div", { class: "node" }, children ? fold : h("span", { class: "fold" }), label),
      below,
    );
  }

  refresh();
  return card("Retained topics", button("Refresh", refresh, "small"), root);
}
