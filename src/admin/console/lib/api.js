// Requests to the admin API, and the token that they carry.

const KEY = "batonmq-token";

export const token = {
  changes: new EventTarget(),
  /** Whether the broker, and not the user, ended the last sign-in. */
  wasRefused: false,
  read: () => sessionStorage.getItem(KEY),
  /** @param {string | null} value */
  write(value, refused = false) {
    if (value === null) sessionStorage.removeItem(KEY);
    else sessionStorage.setItem(KEY, value);
    token.wasRefused = refused;
    token.changes.dispatchEvent(new Event("change"));
  },
};

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @typedef {{query?: Api.Query, body?: object, signal?: AbortSignal, bearer?: string}} Options */

/**
 * @template T
 * @param {string} method @param {string} path @param {Options} [options]
 * @returns {Promise<T>}
 */
export async function call(method, path, options) {
  const response = await request(method, path, options);
  // An empty body is read too, or the browser reports the request as aborted.
  const text = await response.text();
  return JSON.parse(text || "null");
}

/**
 * Sends a request, and resolves once the headers of a successful response have arrived.
 * @param {string} method @param {string} path @param {Options} [options]
 */
export async function request(method, path, { query, body, signal, bearer } = {}) {
  // Relative, so that a proxy can put the console under a prefix.
  const url = new URL(`api/v1/${path}`, document.baseURI);
  for (const [key, value] of Object.entries(query ?? {})) {
    if (value !== null && value !== undefined) url.searchParams.set(key, String(value));
  }
  const headers = new Headers({ Authorization: `Bearer ${bearer ?? token.read()}` });
  if (body) headers.set("Content-Type", "application/json");
  const sent = fetch(url, {
    method,
    headers,
    body: JSON.stringify(body),
    signal,
    cache: "no-store",
  });
  const response = await sent.catch(() => {
    throw new ApiError(0, "The broker does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401 && bearer === undefined) token.write(null, true);
  // A proxy's error page is not JSON.
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `The answer was HTTP ${response.status}.`;
  throw new ApiError(response.status, message);
}

/**
 * Returns the path for a client id or name. The id goes in the query, so `.` and `..` are kept.
 * @param {string} collection @param {string} id
 */
export function pathOf(collection, id, rest = "") {
  return `${collection}/-${rest}?${new URLSearchParams({ id })}`;
}

/**
 * Fetches up to `count` items. A search may return short pages, so this may take several requests.
 * @template T
 * @param {string} path @param {Api.Query} query @param {number} count @param {AbortSignal} signal
 * @returns {Promise<Api.List<T>>}
 */
export async function list(path, query, count, signal) {
  /** @type {T[]} */
  const items = [];
  /** @type {Api.Missing[]} */
  const missing = [];
  for (let after = query.after; ;) {
    const limit = count - items.length;
    /** @type {Api.List<T>} */
    const page = await call("GET", path, { query: { ...query, after, limit }, signal });
    items.push(...page.items);
    missing.push(...(page.missing ?? []));
    if (page.next === null || items.length >= count) return { items, next: page.next, missing };
    after = page.next;
  }
}

/** For `catch`: turns a 404 into null. @param {unknown} error */
export function orNull(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

/** @param {unknown} error */
export function errorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}
