// The last minutes of /api/v1/statistics, kept while any page is open.

import { get } from "./api.js";

/** @typedef {{count: number, buckets: {gt: number, le: number, count: number}[]}} Histogram */
/**
 * @typedef {object} Statistics
 * @property {string} time
 * @property {string} started
 * @property {Record<string, number>} counters
 * @property {Record<string, number>} gauges
 * @property {Record<string, Histogram>} histograms
 */
/** @typedef {{time: number} & Record<string, number>} Sample NaN where nothing happened to measure */

const historyMs = 300_000;
const everyMs = 1000;

/** @type {Sample[]} */
export const samples = [];

/** @type {Promise<Statistics>} */
let newest;

/** Rejects if the last poll failed. */
export const current = () => newest;

/**
 * The value below which this fraction of what was counted between two polls lies.
 * @param {Histogram} before
 * @param {Histogram} after
 * @param {number} fraction
 */
function percentile(before, after, fraction) {
  const earlier = new Map(before.buckets.map((b) => [b.le, b.count]));
  const buckets = after.buckets.map((b) => ({ ...b, count: b.count - (earlier.get(b.le) ?? 0) }));
  let rank = fraction * buckets.reduce((sum, b) => sum + b.count, 0);
  for (const { gt, le, count } of buckets) {
    if (count > 0 && rank <= count) return gt + ((le - gt) * rank) / count;
    rank -= count;
  }
  return NaN;
}

/**
 * @param {Statistics} before
 * @param {Statistics} after
 * @returns {Sample}
 */
function between(before, after) {
  const time = Date.parse(after.time);
  /** @param {string} name */
  const rate = (name) => ((after.counters[name] - before.counters[name]) * 1000) / (time - Date.parse(before.time));
  /** @param {number} fraction */
  const commit = (fraction) => percentile(before.histograms.commitSeconds, after.histograms.commitSeconds, fraction);
  return {
    time,
    puts: rate("puts"),
    gets: rate("gets"),
    logical: rate("logLogicalBytes"),
    physical: rate("logPhysicalBytes"),
    commitMedian: commit(0.5),
    commitSlow: commit(0.99),
    inUse: after.gauges.logInUsePercent,
    utilization: after.gauges.logUtilPercent,
  };
}

/** @param {AbortSignal} ending */
export async function collect(ending) {
  /** @type {Statistics | undefined} */
  let before;
  samples.length = 0;
  while (!ending.aborted) {
    newest = get("statistics");
    try {
      const after = await newest;
      if (before?.started === after.started) samples.push(between(before, after));
      while (samples.length > 0 && samples[0].time < Date.parse(after.time) - historyMs) samples.shift();
      before = after;
    } catch (error) {
      before = undefined;
      if (Object(error).status === 403) return;
    }
    await new Promise((resolve) => setTimeout(resolve, everyMs));
  }
}
