// A small client, to publish and to subscribe.

import { call, errorMessage } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { clock, plural } from "../lib/format.js";
import { check, checkbox, field, form, input, select, textarea } from "../ui/controls.js";
import { toast } from "../ui/dialog.js";
import { feed, streamControls } from "../ui/stream-view.js";
import { card, heading, name } from "../ui/parts.js";
import { flags, payload } from "../ui/payload.js";

const SHOWN = 200;

/** @param {PageContext} context */
export function messagesPage({ signal }) {
  return [
    heading("Test client", "Publish and subscribe with the rights of the admin token."),
    h("div", { class: "columns uneven reversed" }, publisher(), subscriber(signal)),
  ];
}

function publisher() {
  const topic = input({ required: true, placeholder: "plant/pump-7/set" });
  const text = textarea("", 7);
  const encoding = select([
    ["text", "Text"],
    ["base64", "Base64"],
  ]);
  const qos = select([
    ["0", "0"],
    ["1", "1"],
    ["2", "2"],
  ]);
  const retain = checkbox();
  const problem = h("p", { class: "problem", role: "alert" });

  async function publish() {
    const payload = encoding.value === "base64" ? text.value.replace(/\s/g, "") : text.value;
    const body = {
      topic: topic.value,
      payload,
      encoding: encoding.value,
      qos: Number(qos.value),
      retain: retain.checked,
    };
    fill(problem);
    await call("POST", "publish", { body }).then(
      () => toast("Published."),
      (error) => fill(problem, errorMessage(error)),
    );
  }

  return card(
    "Publish",
    null,
    form(
      "stack inset",
      publish,
      field("Topic", topic),
      field("Payload", text),
      h("div", { class: "pair" }, field("Encoding", encoding), field("QoS", qos)),
      problem,
      h(
        "div",
        { class: "row spread" },
        check("Retain", retain),
        h("button", { class: "button primary" }, "Publish"),
      ),
    ),
  );
}

/** @param {AbortSignal} signal */
function subscriber(signal) {
  const filter = input({ value: "#", required: true, "aria-label": "Topic filter", class: "grow" });
  const messages = feed(SHOWN, entry);
  const total = h("span");
  let received = 0;
  const controls = streamControls(signal, {
    action: "Subscribe",
    fields: filter,
    source: () => ["subscribe", { filter: filter.value }],
    onEvent(event, data) {
      if (event === "ready") {
        messages.clear();
        received = 0;
      } else if (event === "message") {
        messages.add({ at: Date.now(), message: /** @type {Api.Message} */ (data) });
        received += 1;
      }
    },
    paint() {
      messages.paint();
      fill(total, plural(received, "message"), received > SHOWN && `, the last ${SHOWN} shown`);
    },
  });
  const hint = h(
    "p",
    { class: "state if-empty" },
    "Messages that match the filter appear here, newest first.",
  );
  return card("Subscribe", total, controls, messages.element, hint);
}

/** @param {{at: number, message: Api.Message}} arrival */
function entry({ at, message }) {
  const head = h(
    "div",
    { class: "row" },
    h("time", {}, clock(at, "ms")),
    h("strong", { class: "grow" }, name(message.topic)),
    flags(message),
  );
  return h("article", { class: "message" }, head, payload(message));
}
