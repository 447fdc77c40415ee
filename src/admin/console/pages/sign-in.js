// Asks for the admin token.

import { ApiError, call, errorMessage, token } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, form, input } from "../ui/controls.js";
import { brand } from "../ui/sidebar.js";

const WRONG = "That is not this broker's token.";

export function signInPage() {
  const box = input({ type: "password", required: true, autocomplete: "current-password" });
  const expired = token.wasRefused && "The broker no longer takes your token. Sign in again.";
  const problem = h("p", { class: "problem", role: "alert" }, expired);

  async function submit() {
    const bearer = box.value.trim();
    fill(problem);
    // Anything else could not be put in a header.
    if (!/^[ -~]+$/.test(bearer)) return fill(problem, WRONG);
    try {
      await call("GET", "status", { bearer });
      token.write(bearer);
    } catch (error) {
      fill(
        problem,
        error instanceof ApiError && error.status === 401 ? WRONG : errorMessage(error),
      );
      box.select();
    }
  }

  return h(
    "main",
    { class: "sign-in" },
    brand(),
    form(
      "card stack",
      submit,
      h("h1", {}, "Sign in to the console"),
      field("Admin token", box),
      problem,
      h("button", { class: "button primary" }, "Sign in"),
      h(
        "p",
        { class: "muted" },
        "The token is in the file ",
        h("code", {}, "admin-token"),
        " in the broker's data folder. By default:",
      ),
      h("pre", { class: "payload" }, "cat batonmq-data/admin-token"),
    ),
    h("p", { class: "muted" }, "It is kept in this tab only."),
  );
}
