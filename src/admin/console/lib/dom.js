// Builds elements. Nothing here parses markup, so data can only ever become text.

/** @typedef {Record<string, string | number | boolean | null | undefined | (() => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  return build(document.createElement(tag), attributes, content);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Content[]} content
 */
export function svg(tag, attributes = {}, ...content) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {Element} parent @param {Content[]} content */
export function fill(parent, ...content) {
  parent.replaceChildren(...nodes(content));
}

/**
 * Like `fill`, but keeps the elements that are there, so that a refresh disturbs neither the focus
 * nor a selection. It updates no handler but `onclick`.
 * @param {Element} parent @param {Content[]} content
 */
export function patch(parent, ...content) {
  const wanted = nodes(content);
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  for (const [index, node] of wanted.entries()) {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) patchElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  }
}

/** @param {Element} old @param {Element} model */
function patchElement(old, model) {
  for (const name of old.getAttributeNames()) {
    if (!model.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && model instanceof HTMLElement) old.onclick = model.onclick;
  patch(old, [...model.childNodes]);
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Content[]} content
 */
function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, String(value));
  }
  element.append(...nodes(content));
  return element;
}

/** @param {Content} content @returns {Node[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!content) return [];
  return [typeof content === "string" ? new Text(content) : content];
}
