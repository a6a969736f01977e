// Names come from users' files, so they only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function write(node, content) {
  if (node.textContent !== String(content)) node.textContent = content;
}

/** Replace a node's children by `build()`, unless `basis` is as it was. A click needs them to stay. */
export function rebuild(node, basis, build) {
  const text = JSON.stringify(basis);
  if (node.basis !== text) node.replaceChildren(...build());
  node.basis = text;
}

/** A number with about three digits, or nothing for null. */
export function rounded(number) {
  if (number === null || number === undefined) return "";
  if (Number.isInteger(number)) return String(number);
  return Math.abs(number) >= 100 ? number.toFixed(0) : String(Number(number.toPrecision(3)));
}
