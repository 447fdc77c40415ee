// The console's own addresses, which live in the fragment.

/** Parameters without a value are left out. @param {string} page @param {Record<string, string | null>} [params] */
export function href(page, params = {}) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(params)) if (value) query.set(key, value);
  return `#/${page}${query.size ? `?${query}` : ""}`;
}

/**
 * Puts a page's choices in the address, for a reload or a link, without showing the page anew.
 * @param {string} page @param {Record<string, string | null>} params
 */
export function remember(page, params) {
  history.replaceState(null, "", href(page, params));
}
