// The plots of the cluster's load.
import { byId, html, show, span, svg } from "./dom.js";
import { bandwidth, frequency, milliseconds } from "./format.js";

const HEIGHT = 150, LEFT = 72, TOP = 8, BOTTOM = 20;
const COLOURS = ["first", "second", "third"];

const PLOTS = [
  { id: "throughput", title: "Throughput", format: bandwidth, base: 2, least: 1024,
    series: { read: "read_bytes", written: "written_bytes" } },
  { id: "operations", title: "Operations", format: frequency, base: 10, least: 10,
    series: { reads: "reads", writes: "writes", metadata: "operations" } },
  { id: "latency", title: "Mean latency at the servers", format: milliseconds, base: 10, least: 0.1,
    series: { read: "read_ms", write: "write_ms", metadata: "metadata_ms" } },
];

function roundUp(value, base) {
  const power = base ** Math.floor(Math.log(value) / Math.log(base));
  return power * [1, 2, 4, 6, 10].find((factor) => factor * power >= value * 0.999999);
}

// The pen lifts where a figure is missing, or where the MDS was away.
function trace(samples, field, x, y, step) {
  let last = -Infinity;
  return samples.filter((sample) => sample[field] !== null).map((sample) => {
    const joined = sample.time_ms - last < 1900 * step;
    const point = `${x(sample.time_ms).toFixed(1)} ${y(sample[field]).toFixed(1)}`;
    last = sample.time_ms;
    return joined ? `L${point}` : `M${point}h0`;
  }).join("");
}

function draw(plot, samples, seconds, step) {
  const place = byId(plot.id), width = Math.max(place.clientWidth, 2 * LEFT);
  const fields = Object.values(plot.series);
  const end = samples.at(-1)?.time_ms ?? Date.now(), start = end - 1000 * seconds;
  const shown = samples.filter((sample) => sample.time_ms >= start);
  const peak = Math.max(plot.least, ...shown.flatMap((sample) => fields.map((f) => sample[f])));
  const top = roundUp(peak, plot.base);
  const x = (time) => LEFT + ((time - start) / (end - start)) * (width - LEFT - 2);
  const y = (value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);
  const clock = (time) => new Date(time).toLocaleTimeString([], {
    hourCycle: "h23", timeStyle: step > 1 ? "short" : "medium" });

  const levels = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, plot.format(value))]);
  const times = [[start, "start"], [(start + end) / 2, "middle"], [end, "end"]].map(([time, side]) =>
    svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": side }, clock(time)));
  const lines = fields.map((field, i) =>
    svg("path", { class: COLOURS[i], d: trace(shown, field, x, y, step) }));
  const legend = Object.entries(plot.series).map(([name, field], i) =>
    span(COLOURS[i], `● ${name} ${plot.format(shown.at(-1)?.[field] ?? null)}`));

  show(place, html("h3", {}, plot.title), html("div", { class: "legend" }, legend),
    svg("svg", { class: "plot", height: HEIGHT, role: "img", "aria-label": plot.title },
      levels, times, lines));
}

export function showPlots(samples, seconds, step) {
  for (const plot of PLOTS) draw(plot, samples, seconds, step);
}
