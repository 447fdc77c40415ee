// Shows a message's payload.

import { h } from "../lib/dom.js";
import { bytes, visible } from "../lib/format.js";
import { badge, none } from "./parts.js";

/** More than this would stall the page, and nobody reads it there. */
const SHOWN_MAX = 65_536;
const PREVIEW_MAX = 120;

/** Shows a payload as text, or in hex if it is binary. @param {Api.Message} message */
export function payload(message) {
  if (message.bytes === 0) return h("pre", { class: "payload" }, none("no payload"));
  const whole = message.encoding === "text" ? message.payload : hex(message.payload, SHOWN_MAX);
  const cut = message.truncated || whole.length > SHOWN_MAX;
  return h(
    "pre",
    { class: "payload" },
    whole.slice(0, SHOWN_MAX),
    cut && none(` … cut short, of ${bytes(message.bytes)}`),
  );
}

/** Shows the start of a payload on one line, for a table. @param {Api.Message} message */
export function preview(message) {
  const whole = message.encoding === "text" ? message.payload : hex(message.payload, PREVIEW_MAX);
  const line = visible(whole.slice(0, PREVIEW_MAX).replace(/\s+/g, " "));
  return h("bdi", { class: "name preview" }, line, whole.length > PREVIEW_MAX && "…");
}

/** @param {Api.Message} message */
export function flags(message) {
  return h(
    "span",
    { class: "flags" },
    message.retain && badge("warn", "retained"),
    message.encoding === "base64" && badge("plain", "binary"),
    badge("plain", `QoS ${message.qos}`),
    none(bytes(message.bytes)),
  );
}

/** Saves the whole payload as a file. @param {Api.Message} message */
export function download({ payload, encoding }) {
  const content = encoding === "text" ? payload : decode(payload);
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href: url, download: encoding === "text" ? "payload.txt" : "payload.bin" }).click();
  URL.revokeObjectURL(url);
}

/** @param {string} base64 */
const decode = (base64) => Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));

/** @param {string} base64 @param {number} digitsMax of `base64` to read; a multiple of four */
function hex(base64, digitsMax) {
  const octets = decode(base64.slice(0, digitsMax));
  return Array.from(octets, (octet) => octet.toString(16).padStart(2, "0")).join(" ");
}
