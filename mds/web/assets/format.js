// Figures as people read them. null, for one that is not known, becomes a dash.

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  const digits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return `${Number(value.toFixed(digits))}${units[unit]}`;
}

const orDash = (format) => (value) => (value === null ? "–" : format(value));

export const bytes = orDash((n) => scaled(n, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]));
export const bandwidth = orDash((n) => `${bytes(n)}/s`);
export const count = orDash((n) => scaled(n, 1000, ["", "k", "M", "G"]));
export const frequency = orDash((n) => `${count(n)}/s`);
export const milliseconds = orDash((n) => scaled(1000 * n, 1000, [" µs", " ms", " s"]));
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  const units = [["year", 365 * 86400], ["day", 86400], ["hour", 3600], ["minute", 60]];
  const [noun, size] = units.find(([, length]) => seconds >= 2 * length) ?? ["second", 1];
  return plural(Math.round(seconds / size), noun);
}
