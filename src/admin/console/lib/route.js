// The console's routes, which are in the URL's fragment.

/** Parameters without a value are left out. @param {string} page @param {Record<string, string | null>} [params] */
export function href(page, params = {}) {
  const query = new URLSearchParams();
  for (const [key, value] of Object.entries(params)) if (value) query.set(key, value);
  return `#/${page}${query.size ? `?${query}` : ""}`;
}

/**
 * Puts a page's parameters in the URL, for a reload or a link, without rendering the page again.
 * @param {string} page @param {Record<string, string | null>} params
 */
export function replaceParams(page, params) {
  history.replaceState(null, "", href(page, params));
}
