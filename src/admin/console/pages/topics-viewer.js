// One retained message.

import { call, errorMessage, orNull } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { card, empty, loading, name } from "../ui/parts.js";
import { download, flags, payload } from "../ui/payload.js";

/** @param {AbortSignal} signal */
export function viewer(signal) {
  const idle = () => empty("No topic is chosen", "Pick one to see its retained message.");
  const body = h("div", { class: "stack inset" }, idle());
  const element = card("Retained message", null, body);
  element.classList.add("sticky");
  let requests = 0;

  /** @param {string} topic @param {() => void} deleted */
  async function open(topic, deleted) {
    const current = ++requests;
    fill(body, loading());
    /** @type {Promise<Api.Message | null>} */
    const answer = call("GET", "retained/message", { query: { topic }, signal }).catch(orNull);
    const content = await answer.then(
      (message) => (message ? show(message, deleted) : empty("It is no longer retained")),
      (error) => h("p", { class: "problem", role: "alert" }, errorMessage(error)),
    );
    if (current !== requests) return;
    fill(body, content);
    // In a narrow window it is below the list.
    element.scrollIntoView({ block: "nearest" });
  }

  /** @param {Api.Message} message @param {() => void} deleted */
  function show(message, deleted) {
    const { topic } = message;
    const remove = () =>
      confirmDialog({
        title: "Delete this retained message?",
        body: h(
          "p",
          {},
          "New subscribers to ",
          name(topic),
          " no longer get it, and present ones get an empty message. This cannot be undone.",
        ),
        action: "Delete",
        destructive: true,
        run: () =>
          call("DELETE", "retained/message", { query: { topic } }).then(
            () => "The message was deleted.",
          ),
        done() {
          fill(body, idle());
          deleted();
        },
      });
    return [
      h("h3", {}, name(topic)),
      flags(message),
      payload(message),
      h(
        "div",
        { class: "row" },
        button("Refresh", () => open(topic, deleted)),
        button("Download", () => download(message)),
        button("Delete", remove, "danger"),
      ),
    ];
  }

  return { element, open };
}
