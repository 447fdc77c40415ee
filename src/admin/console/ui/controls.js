// Buttons and the fields of forms.

import { h } from "../lib/dom.js";

/** @typedef {[value: string, label: string][]} Choices */

let lastId = 0;

/** @param {string} label @param {() => unknown} onclick */
export function button(label, onclick, style = "") {
  return h("button", { type: "button", class: `button ${style}`, onclick }, label);
}

/** @param {import("../lib/dom.js").Attributes} [attributes] */
export function input(attributes) {
  return h("input", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

/** @param {string} text */
export const textarea = (text, rows = 3) => h("textarea", { rows, spellcheck: "false" }, text);

/** @param {Choices} choices @param {string} [chosen] */
export function select(choices, chosen) {
  return h(
    "select",
    {},
    choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {string} label @param {HTMLElement} control @param {Content} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++lastId}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** @param {string} label @param {HTMLInputElement} box */
export const check = (label, box) => h("label", { class: "check" }, box, label);

export const checkbox = (checked = false) => h("input", { type: "checkbox", checked });

/**
 * Radio buttons that look like one switch.
 * @param {string} label @param {Choices} choices @param {string} chosen @param {(value: string) =>
 * void} choose
 */
export function segments(label, choices, chosen, choose) {
  const options = choices.map(([value, text]) => {
    const radio = h("input", {
      type: "radio",
      name: label,
      checked: value === chosen,
      onchange: () => choose(value),
    });
    return h("label", {}, radio, text);
  });
  return h("div", { class: "segments", role: "radiogroup", "aria-label": label }, options);
}

/** Returns `value` if it is one of the choices, or else the first. @param {Choices} choices @param {string | null} value */
export function oneOf(choices, value) {
  return (choices.find(([known]) => known === value) ?? choices[0])[0];
}

/** Calls `search` when typing pauses. @param {string} label @param {string} value @param {AbortSignal} signal @param {(text: string) => void} search */
export function searchBox(label, value, signal, search) {
  const box = input({ type: "search", placeholder: label, "aria-label": label, value });
  let timer = 0;
  box.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!signal.aborted) search(box.value);
    }, 200);
  };
  return box;
}

/** @param {string} style @param {() => unknown} submit @param {Content[]} content */
export function form(style, submit, ...content) {
  const element = h("form", { class: style }, content);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}
