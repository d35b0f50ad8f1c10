// Elements and numbers. Text only ever enters the page as text nodes, so no name or body can become markup.

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function field(id) {
  return /** @type {HTMLInputElement} */ (part(id));
}

/** @param {string} tag @param {string} className @param {...(Node | string)} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** Leaves text that has not changed alone, so that it stays selected and is not read aloud again.
 * @param {string} id @param {string} text */
export function say(id, text) {
  if (part(id).textContent !== text) part(id).textContent = text;
}

/** @param {string} text */
function cell(text) {
  return Object.assign(element("td", "", text), { title: text });
}

/** @param {string} id @param {string[][]} rows */
export function fillTable(id, rows) {
  part(id).replaceChildren(...rows.map((row) => element("tr", "", ...row.map(cell))));
}

/** @param {string} id @param {() => void} action */
export function onSubmit(id, action) {
  part(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function number(value) {
  return (Math.abs(value) < 1e5 ? exact : compact).format(value);
}

/** @param {number} value */
export function rate(value) {
  return number(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${rate(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function age(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}
