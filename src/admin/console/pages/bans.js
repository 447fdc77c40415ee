// The list of bans, and the dialogs that add and lift one.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, plural, visible } from "../lib/format.js";
import { button, field, input, select } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { paged } from "../ui/paged.js";
import { clientLink, empty, heading, name, none } from "../ui/parts.js";

/** @type {Record<string, string>} */
const KINDS = { client_id: "Client id", user: "User", address: "Address" };

/** @type {import("../ui/controls.js").Choices} */
const LENGTHS = [
  ["600", "10 minutes"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
  ["", "Until it is lifted"],
];

/** @param {PageContext} context */
export function bansPage({ signal }) {
  /** @type {import("../ui/parts.js").Column<Api.Ban>[]} */
  const columns = [
    ["Banned", ({ kind, value }) => (kind === "client_id" ? clientLink(value) : name(value))],
    ["Kind", ({ kind }) => KINDS[kind]],
    ["Reason", ({ reason }) => (reason ? h("bdi", {}, visible(reason)) : none())],
    ["Since", ({ created_at }) => dateTime(created_at)],
    ["Until", ({ expires_at }) => (expires_at ? dateTime(expires_at) : "It is lifted")],
    ["Actions", (ban) => button("Lift", () => liftBan(ban, view.refresh), "small"), "actions"],
  ];
  const view = paged(
    signal,
    () => ["bans", {}],
    columns,
    () =>
      empty("Nobody is banned", "Ban a client id, a user, an address or a whole network.", "bans"),
  );
  const add = button("Add ban", () => addBan(view.refresh), "primary");
  return [
    heading("Bans", "A ban disconnects at once, and lasts across restarts.", add),
    view.element,
  ];
}

/** @param {() => void} done @param {string} [clientId] the client id to ban, if it is known */
export function addBan(done, clientId) {
  const kind = select(Object.entries(KINDS));
  const value = input({ required: true });
  const reason = input();
  const seconds = select(LENGTHS, "3600");
  const target = clientId
    ? h("p", {}, name(clientId), " is disconnected, and refused for as long as the ban lasts.")
    : [
        field("Kind", kind),
        field("Value", value, "An address may be a network, such as 10.0.9.0/24."),
      ];
  confirmDialog({
    title: clientId ? "Ban this client id?" : "Add a ban",
    body: [target, h("div", { class: "pair" }, field("Reason", reason), field("Length", seconds))],
    action: "Ban",
    destructive: true,
    async run() {
      const body = {
        kind: kind.value,
        value: clientId ?? (kind.value === "address" ? value.value.trim() : value.value),
        reason: reason.value || undefined,
        seconds: Number(seconds.value) || undefined,
      };
      /** @type {{disconnected: number, kept_longer: boolean}} */
      const { disconnected, kept_longer } = await call("POST", "bans", { body });
      if (kept_longer)
        return "Already banned for longer. That ban stays until it ends or is lifted.";
      return `Banned. ${plural(disconnected, "client")} disconnected.`;
    },
    done,
  });
}

/** @param {Api.Ban} ban @param {() => void} done */
export function liftBan({ kind, value }, done) {
  confirmDialog({
    title: "Lift this ban?",
    body: h("p", {}, name(value), " may then connect again."),
    action: "Lift ban",
    run: () => call("DELETE", "bans", { query: { kind, value } }).then(() => "The ban was lifted."),
    done,
  });
}
