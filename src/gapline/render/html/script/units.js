/** @type {[number, string][]} */
const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
/** @type {[number, string][]} */
const BYTE_UNITS = [
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];

/** @param {number} value @param {[number, string][]} units */
function unitFor(value, units) {
  return units.find(([size]) => value >= size * 0.9995) ?? units[units.length - 1];
}

/** Three significant digits. @param {number} value @param {[number, string][]} units */
function withUnit(value, units) {
  const [size, name] = unitFor(value, units);
  return `${size > 1 && value < 999.5 * size ? (value / size).toPrecision(3) : Math.round(value / size)} ${name}`;
}

export const duration = (/** @type {number} */ ns) => withUnit(ns, TIME_UNITS);
export const byteSize = (/** @type {number} */ count) => withUnit(count, BYTE_UNITS);

/** @param {number} value */
export function threeDigits(value) {
  return value ? value.toLocaleString("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }) : "0";
}

export const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;

/** @param {number} count @param {string} noun */
export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Round times in an interval, with labels that tell them apart. @param {Interval} shown @param {number} most */
export function ticks([from, to], most) {
  const least = Math.max((to - from) / most, 1);
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= least) ?? 10);
  const [size, name] = unitFor(to, TIME_UNITS);
  const digits = Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9));
  const found = [];
  for (let time = Math.ceil(Math.max(from, 0) / step) * step; time < to - least / 2; time += step) {
    found.push({ time, label: `${(time / size).toFixed(digits)} ${name}` });
  }
  return found;
}
