// Text reaches the page only as text nodes and attribute values, never as markup.

/** @typedef {Record<string, string | number>} Attributes */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} id
 * @param {boolean} enabled
 */
export function enable(id, enabled) {
  byId(id).toggleAttribute("disabled", !enabled);
}

/**
 * @template {Element} T
 * @param {T} node
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...(Node | string)} children
 */
export function element(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...(Node | string)} children
 */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Leaves the page alone if nothing has changed, so that selected text stays selected.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function showChildren(parent, children) {
  const present = parent.childNodes;
  if (present.length === children.length && children.every((c, i) => c.isEqualNode(present[i]))) {
    return;
  }
  parent.replaceChildren(...children);
}

/**
 * @param {Element} parent
 * @param {string} text
 */
export function showText(parent, text) {
  if (parent.textContent !== text) parent.textContent = text;
}
