// Builds elements. Strings only ever become text nodes, so users' text cannot become markup.

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string} Child */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const input = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** Leaves what has not changed, so that a refresh takes away no focus or tooltip.
 * @param {string} id @param {Element} content */
export function show(id, content) {
  if (!content.isEqualNode(byId(id).firstChild)) byId(id).replaceChildren(content);
}

/** @param {string} text @param {() => void} action */
export function link(text, action) {
  const button = html("button", { type: "button", class: "link" }, text);
  button.addEventListener("click", action);
  return button;
}

/** @param {string[]} titles @param {Child[][]} rows */
export function table(titles, rows) {
  /** @param {string} tag @param {Child[]} cells */
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th", titles), ...rows.map((cells) => row("td", cells)));
}

/** @param {string} text @param {number} length */
export function clip(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

/** @param {number} index */
export const series = (index) => `series-${index % 8}`;

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${Number((count / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export const lag = (ms) => (ms < 1000 ? `${ms} ms` : `${compact(ms / 1000)} s`);
