// The dialog that adds or edits a credential.

import { call, pathOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { check, checkbox, field, input, select, textarea } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { notice } from "../ui/parts.js";

const LIMITS = [
  ["messages_per_second", "Messages per second"],
  ["bytes_per_second", "Bytes per second"],
  ["packet_bytes", "Largest packet"],
  ["inflight", "Messages in flight"],
  ["queue_messages", "Messages queued"],
  ["queue_bytes", "Bytes queued"],
];

/** @param {Api.Credential | null} old @param {() => void} done */
export function editCredential(old, done) {
  const name = input({ required: true, value: old?.name, disabled: old !== null });
  const clientId = input({ value: old?.client_id, placeholder: "any" });
  const username = input({ value: old?.username, placeholder: "any" });
  const sessionClass = select(
    [
      ["", "Automatic"],
      ["device", "Device"],
      ["application", "Application"],
    ],
    old?.class ?? "",
  );
  const password = passwordFields(old);
  const rules = ruleFields(old?.rules ?? null);
  const limits = limitFields(old?.limits ?? {});

  const read = () => ({
    client_id: clientId.value || null,
    username: username.value || null,
    class: sessionClass.value || null,
    password: password.read(),
    rules: rules.read(),
    limits: limits.read(),
  });
  const before = new Map(Object.entries(read()));

  async function run() {
    if (!old) {
      await call("POST", "credentials", { body: { name: name.value, ...read() } });
      return "The credential was added.";
    }
    // What was not touched is not sent, so it stays exactly as it is.
    const changes = Object.entries(read()).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(before.get(key)),
    );
    // The broker refuses it if someone else has changed the credential since the list was read.
    const body = { ...Object.fromEntries(changes), revision: old.revision };
    await call("PATCH", pathOf("credentials", old.name), { body }).catch((error) => {
      // So that the form opens with what is stored next time.
      done();
      throw error;
    });
    return "The credential was saved.";
  }

  confirmDialog({
    title: old ? "Edit credential" : "Add a credential",
    body: [
      !old && firstCredentialWarning(),
      h(
        "div",
        { class: "pair" },
        field("Name", name),
        field("Class", sessionClass),
        field("Client id", clientId),
        field("User name", username),
      ),
      h("small", { class: "muted" }, "It needs a client id, a user name or both."),
      password.content,
      rules.content,
      limits.content,
    ],
    action: old ? "Save" : "Add",
    run,
    done,
  });
}

/** Returns a warning that appears if there is no credential yet. */
function firstCredentialWarning() {
  const effect =
    "If the broker has no other way to log in, it stops being open: clients without a credential are disconnected and refused.";
  const warning = notice("warn", "This is the first credential", effect);
  warning.hidden = true;
  /** @type {Promise<Api.List<Api.Credential>>} */
  const some = call("GET", "credentials", { query: { limit: 1 } });
  // If the broker cannot say, adding fails too and gives the reason.
  some.then(
    ({ items }) => (warning.hidden = items.length > 0),
    () => {},
  );
  return warning;
}

/** `read` gives undefined to keep the password. @param {Api.Credential | null} old */
function passwordFields(old) {
  const kept = old?.has_password;
  const text = input({
    type: "password",
    autocomplete: "new-password",
    required: !kept,
    placeholder: kept && "unchanged",
  });
  const without = checkbox(kept === false);
  const sync = () => (text.disabled = without.checked);
  without.onchange = sync;
  sync();
  return {
    content: [field("Password", text), check("Admit it without a password", without)],
    read: () => (without.checked ? null : text.value || undefined),
  };
}

/** @param {Api.Rules | null} old */
function ruleFields(old) {
  const publish = ruleList("Publish", old?.publish);
  const subscribe = ruleList("Subscribe", old?.subscribe);
  const restricted = checkbox(old !== null);
  const hint = h(
    "small",
    { class: "muted" },
    "One on each line. All that they do not allow is forbidden.",
  );
  const lists = h(
    "div",
    { class: "stack", hidden: !old },
    h("div", { class: "pair" }, publish.content, subscribe.content),
    hint,
  );
  restricted.onchange = () => (lists.hidden = !restricted.checked);
  return {
    content: [check("Restrict its topics", restricted), lists],
    read: () =>
      restricted.checked ? { publish: publish.read(), subscribe: subscribe.read() } : null,
  };
}

/** @param {string} action @param {Api.Rule[]} old */
function ruleList(action, old = []) {
  const filters = textarea(old.flatMap(({ filter }) => filter ?? []).join("\n"));
  const regexes = textarea(old.flatMap(({ regex }) => regex ?? []).join("\n"));
  /** Spaces are part of a topic, so only blank lines are dropped. @param {HTMLTextAreaElement} box */
  const lines = (box) => box.value.split("\n").filter((line) => line.trim());
  return {
    content: [field(`${action} filters`, filters), field(`${action} expressions`, regexes)],
    read: () => [
      ...lines(filters).map((filter) => ({ filter })),
      ...lines(regexes).map((regex) => ({ regex })),
    ],
  };
}

/** @param {NonNullable<Api.Credential["limits"]>} old */
function limitFields(old) {
  const boxes = LIMITS.map(([key, label]) => ({
    key,
    label,
    box: input({ value: old[key], placeholder: "default" }),
  }));
  const overRate = select(
    [
      ["", "Default"],
      ["slow", "Slow it down"],
      ["disconnect", "Disconnect it"],
    ],
    String(old.over_rate ?? ""),
  );
  const open = Object.values(old).some((value) => value !== null);
  /** Leaves a size such as 1MiB for the broker to parse. @param {string} text */
  const parse = (text) => (/^\d+$/.test(text) ? Number(text) : text || null);
  return {
    content: h(
      "details",
      { open },
      h("summary", {}, "Limits"),
      h(
        "div",
        { class: "pair" },
        boxes.map(({ label, box }) => field(label, box)),
        field("Over its rate", overRate),
      ),
    ),
    read: () => ({
      ...Object.fromEntries(boxes.map(({ key, box }) => [key, parse(box.value.trim())])),
      over_rate: overRate.value || null,
    }),
  };
}
