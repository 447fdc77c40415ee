// Dialogs that confirm a change, and toasts that report its result.

import { errorMessage } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button, form } from "./controls.js";

/**
 * Opens a dialog. It stays open, with what was typed, until `run` succeeds or the user cancels.
 * @param {object} question
 * @param {string} question.title
 * @param {Content} question.body
 * @param {string} question.action the label of the button
 * @param {boolean} [question.destructive]
 * @param {() => Promise<string>} question.run resolves to the text of the toast
 * @param {() => void} [question.done]
 */
export function confirmDialog({ title, body, action, destructive, run, done }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = h(
    "button",
    { class: `button ${destructive ? "destructive" : "primary"}` },
    action,
  );
  const submit = async () => {
    confirm.disabled = true;
    fill(problem);
    try {
      toast(await run());
      dialog.close();
      done?.();
    } catch (error) {
      // The user may have closed it meanwhile, and still has to learn of the failure.
      if (!dialog.open) toast(errorMessage(error));
      fill(problem, errorMessage(error));
      confirm.disabled = false;
      confirm.focus();
    }
  };
  const content = form(
    "",
    submit,
    h("h2", {}, title),
    h("div", { class: "stack" }, body),
    h("footer", {}, problem, cancel, confirm),
  );
  const dialog = h("dialog", { "aria-label": title }, content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  // Without a field the focus lands on Cancel, so a stray Enter destroys nothing.
  dialog.showModal();
}

/** @param {string} text */
export function toast(text) {
  const note = h("div", { class: "toast" }, text);
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), 5000);
}
