// A file's layout: a row for each OST, and a column for each stripe unit from the start on.
import { html, note, span, svg } from "./dom.js";
import { bytes, plural } from "./format.js";

const LEFT = 84, TOP = 18, CELL = 22, MOST_UNITS = 48, MOST_OSTS = 64;
const ROLES = { data: "first", copy: "third", parity: "second", overlay: "overlay quiet" };

// Each with the stripe that it holds; a parity shard has none, since it spans a row.
function shardsOf(component) {
  const stripes = component.ec?.data ?? component.stripe_count;
  const shards = component.shards ??
    component.osts.map((ost) => ({ ost, role: "copy", state: "current" }));
  return shards.map((shard, i) => ({
    ...shard,
    stripe: shard.role === "parity" ? null : i % stripes,
    role: shard.role === "copy" && i < stripes ? "data" : shard.role,
  }));
}

const nameOf = (ost) =>
  ost === null ? "no OST" : `OST${ost.toString(16).toUpperCase().padStart(4, "0")}`;

function drawing(component, size) {
  const { start, end, stripe_size: unit } = component;
  const shards = shardsOf(component), stripes = component.ec?.data ?? component.stripe_count;
  const osts = [...new Set(shards.map((shard) => shard.ost))].sort((a, b) => a - b);
  const rows = osts.slice(0, MOST_OSTS);
  const written = Math.ceil((Math.min(size, end ?? size) - start) / unit);
  const units = Math.min(Math.max(written, stripes), MOST_UNITS);
  const x = (column) => LEFT + column * CELL, y = (ost) => TOP + rows.indexOf(ost) * CELL;
  const parts = rows.flatMap((ost) => [
    svg("text", { x: 0, y: y(ost) + 15 }, nameOf(ost)),
    svg("line", { x1: LEFT, x2: x(units), y1: y(ost) + CELL / 2, y2: y(ost) + CELL / 2 })]);

  for (let column = 0; column < units; column += 4)
    parts.push(svg("text", { x: x(column), y: 11 }, bytes(start + column * unit)));
  for (const { ost, role, state, stripe } of shards.filter((shard) => rows.includes(shard.ost))) {
    for (let column = stripe ?? 0; column < units; column += stripes) {
      const width = (stripe === null ? Math.min(stripes, units - column) : 1) * CELL;
      const inset = role === "overlay" ? 1 : 3;
      parts.push(svg("rect", {
        class: `${ROLES[role]} ${state === "current" ? "" : "bad"} ` +
          (column < written ? "" : "unwritten"),
        x: x(column) + inset, y: y(ost) + inset, rx: 3,
        width: width - 2 * inset, height: CELL - 2 * inset,
      }, svg("title", {}, `${role} from ${bytes(start + column * unit)}: ${state}`)));
    }
  }
  return [
    svg("svg", { class: "stripes", width: x(units) + LEFT, height: TOP + rows.length * CELL,
      role: "img", "aria-label": `Stripes on ${rows.map(nameOf).join(", ")}` }, parts),
    legend(shards),
    written > units ? note("The pattern repeats to the end.") : null,
    osts.length > rows.length ? note(`${osts.length - rows.length} more OSTs are not shown.`) : null,
  ];
}

function legend(shards) {
  const roles = [...new Set(shards.map((shard) => shard.role))];
  const unwell = shards.filter((shard) => shard.state !== "current");
  return html("div", { class: "legend" },
    roles.map((role) => span(ROLES[role],
      role === "overlay" ? "⬚ overlay: copies of what is not coded yet" : `■ ${role}`)),
    [...new Set(unwell.map(({ ost, state }) => `■ ${nameOf(ost)}: ${state}`))]
      .slice(0, MOST_OSTS).map((text) => span("bad", text)));
}

function heading({ start, end, stripe_count: count, stripe_size: unit, ec, copies, pool }) {
  const shape = ec ? `${ec.data}+${ec.parity} code in units`
    : count < 0 ? "stripes on every OST" : plural(count, "stripe");
  return html("h3", {}, `${bytes(start)} to ${end === null ? "the end" : bytes(end)}: ` +
    `${shape} of ${bytes(unit)}${copies ? `, ${copies} copies` : ""}${pool ? `, in ${pool}` : ""}`);
}

export function stripesOf({ path, size, components }) {
  return [
    html("p", {}, `${path} has ${bytes(size)}.`),
    ...components.flatMap((component) => [
      heading(component),
      ...(component.object === null ? [note("The file has not reached this part.")]
        : drawing(component, size)),
    ]),
  ];
}
