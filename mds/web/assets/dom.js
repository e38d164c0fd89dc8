// Building the page. A string only ever becomes a text node, so no name can turn into markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);
export const span = (style, text) => html("span", { class: style }, text);
export const note = (text) => html("p", { class: "quiet" }, text);

// Changes only what differs, so that a selection or a tooltip elsewhere survives.
function morph(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  const sameShape = old.hasChildNodes() && old.childNodes.length === wanted.childNodes.length;
  if (!sameShape || !old.cloneNode().isEqualNode(wanted.cloneNode())) {
    old.replaceWith(wanted);
    return;
  }
  const children = [...wanted.childNodes];
  [...old.childNodes].forEach((child, i) => morph(child, children[i]));
}

export function show(place, ...children) {
  const wanted = html("div", {}, ...children);
  if (place.firstChild) morph(place.firstChild, wanted);
  else place.append(wanted);
}

export function bar(share, style = share >= 0.9 ? "bad" : "first") {
  const filled = html("span", { class: style });
  filled.style.width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return html("span", { class: "bar" }, filled);
}

// A column is [heading, cell of a row, optional class].
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return note(whenEmpty);
  const line = (tag, content) =>
    html("tr", {}, columns.map((column) => html(tag, { class: column[2] ?? "" }, content(column))));
  return html("table", {},
    html("thead", {}, line("th", ([heading]) => heading)),
    html("tbody", {}, rows.map((row) => line("td", ([, cell]) => cell(row)))));
}
