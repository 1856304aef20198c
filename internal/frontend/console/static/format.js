// Numbers and times for people. What is unknown is a dash.

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const unknown = "–";

/** @param {number} n */
export const count = (n) => (Number.isFinite(n) ? whole.format(n) : unknown);

/** @param {number} n */
export const rate = (n) => (n < 10 ? rounded.format(Math.round(n * 10) / 10) : count(n));

/** @param {number} n */
export const percent = (n) => (Number.isFinite(n) ? `${count(n)}%` : unknown);

/**
 * @param {number} n
 * @param {string} noun
 */
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
export function bytes(n) {
  if (!Number.isFinite(n)) return unknown;
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  const value = n / 1024 ** power;
  return `${power && value < 100 ? rounded.format(value) : count(value)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export const latency = (seconds) =>
  !Number.isFinite(seconds) ? unknown : seconds < 1 ? `${rounded.format(seconds * 1000)} ms` : `${rounded.format(seconds)} s`;

/** @param {number} seconds */
export function age(seconds) {
  if (!Number.isFinite(seconds)) return unknown;
  const s = Math.max(0, Math.floor(seconds));
  if (s < 120) return `${s} s`;
  if (s < 7200) return `${Math.floor(s / 60)} min`;
  return s < 172800 ? `${Math.floor(s / 3600)} h` : `${Math.floor(s / 86400)} days`;
}

/** @param {string} time */
export const since = (time) => age((Date.now() - Date.parse(time)) / 1000);

/** @param {string} [time] */
export const moment = (time) => (time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : unknown);

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
