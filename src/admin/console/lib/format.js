// Formats numbers, times and names for display.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** Formats with three significant digits, such as 12.4K. @param {number} value */
export const short = (value) => SHORT.format(Math.round(value * 100) / 100);

/** @param {number} part from 0 to 1 */
export const percent = (part) => `${Number((part * 100).toFixed(1))}%`;

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${Number((value / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** Formats a duration in its two largest units, such as `3h 20m`. @param {number} ms */
export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000));
  const parts = [s / 86400, (s / 3600) % 24, (s / 60) % 60, s % 60].map(Math.floor);
  const first = parts.findIndex(Boolean);
  if (first < 0) return "0s";
  const named = parts.map((part, index) => part && `${part}${"dhms"[index]}`);
  return named
    .slice(first, first + 2)
    .filter(Boolean)
    .join(" ");
}

/** @param {number} ts */
export const since = (ts) => duration(Date.now() - ts);

/** @param {number} value */
const pad = (value, digits = 2) => String(value).padStart(digits, "0");

/** Formats the local time. @param {number} ts @param {"minutes" | "seconds" | "ms"} [unit] */
export function clock(ts, unit = "seconds") {
  const at = new Date(ts);
  const minutes = `${pad(at.getHours())}:${pad(at.getMinutes())}`;
  if (unit === "minutes") return minutes;
  const seconds = `${minutes}:${pad(at.getSeconds())}`;
  return unit === "ms" ? `${seconds}.${pad(at.getMilliseconds(), 3)}` : seconds;
}

/** Formats the local date. @param {number} ts */
export function day(ts) {
  const at = new Date(ts);
  return `${at.getFullYear()}-${pad(at.getMonth() + 1)}-${pad(at.getDate())}`;
}

/** @param {number} ts */
export const dateTime = (ts) => `${day(ts)} ${clock(ts)}`;

/** @param {number | null} level */
export const protocol = (level) =>
  level === null ? null : (["3.1", "3.1.1", "5"][level - 3] ?? null);

/** @param {Api.Client} client */
export function address({ ipaddress, port }) {
  if (ipaddress === null) return null;
  return ipaddress.includes(":") ? `[${ipaddress}]:${port}` : `${ipaddress}:${port}`;
}

/**
 * Escapes control, bidirectional and invisible characters, with which one name could imitate another.
 * @param {string} text
 */
export function visible(text) {
  const hidden = /[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;
  return text.replace(hidden, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}
