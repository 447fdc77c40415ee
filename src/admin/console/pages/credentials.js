// The stored credentials.

import { call, pathOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { replaceParams } from "../lib/route.js";
import { button, searchBox } from "../ui/controls.js";
import { confirmDialog } from "../ui/dialog.js";
import { paged } from "../ui/paged.js";
import { badge, empty, heading, name, none } from "../ui/parts.js";
import { editCredential } from "./credential-form.js";

/** @param {PageContext} context */
export function credentialsPage({ params, signal }) {
  let search = params.get("search") ?? "";
  /** @type {import("../ui/parts.js").Column<Api.Credential>[]} */
  const columns = [
    ["Name", (credential) => name(credential.name)],
    ["Client id", ({ client_id }) => (client_id === null ? none("any") : name(client_id))],
    ["User", ({ username }) => (username === null ? none("any") : name(username))],
    [
      "Password",
      ({ has_password }) => (has_password ? badge("good", "Set") : badge("warn", "None")),
    ],
    [
      "Rules",
      ({ rules }) =>
        rules
          ? `${rules.publish.length} publish, ${rules.subscribe.length} subscribe`
          : none("unrestricted"),
    ],
    ["Limits", limits],
    ["Class", (credential) => credential.class ?? none("automatic")],
    [
      "Actions",
      (credential) => [
        button("Edit", () => editCredential(credential, view.refresh), "small"),
        button("Remove", () => remove(credential.name, view.refresh), "small danger"),
      ],
      "actions",
    ],
  ];
  const view = paged(
    signal,
    () => ["credentials", { search: search || null }],
    columns,
    () =>
      search
        ? empty("Nothing matches", null, "credentials")
        : empty(
            "There are no credentials",
            "A credential admits a client id or a user, with its own rules and limits.",
            "credentials",
          ),
  );
  const box = searchBox("Search credentials", search, signal, (text) => {
    search = text;
    replaceParams("credentials", { search });
    view.restart();
  });
  const add = button("Add credential", () => editCredential(null, view.refresh), "primary");
  return [
    heading("Credentials", "A change applies to connected clients at once.", add),
    h("div", { class: "row" }, box),
    view.element,
  ];
}

/** @param {Api.Credential} credential */
function limits({ limits }) {
  const set = Object.values(limits ?? {}).filter((value) => value !== null);
  return set.length ? plural(set.length, "limit") : none();
}

/** @param {string} id @param {() => void} done */
function remove(id, done) {
  confirmDialog({
    title: "Remove this credential?",
    body: h(
      "p",
      {},
      "Clients that logged in with ",
      name(id),
      " lose their access. This cannot be undone.",
    ),
    action: "Remove",
    destructive: true,
    run: () => call("DELETE", pathOf("credentials", id)).then(() => "The credential was removed."),
    done,
  });
}
