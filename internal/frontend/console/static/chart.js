// Line charts. The SVG stretches to its box, so all text is HTML around it.

import { h, show, svg } from "./dom.js";
import { age } from "./format.js";
import { samples } from "./statistics.js";

/** @import {Sample} from "./statistics.js" */

const shortestMs = 30_000;
// Samples further apart than this are not joined: nothing is known in between.
const gapMs = 5000;

/**
 * The next round number at or above value whose half is round too.
 * @param {number} value
 * @param {boolean} binary
 */
function roundUp(value, binary) {
  if (binary) return 2 ** Math.ceil(Math.log2(value));
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * The unbroken stretches of one series.
 * @param {string} key
 */
function stretches(key) {
  /** @type {Sample[][]} */
  const all = [];
  let last = -Infinity;
  for (const sample of samples.filter((s) => Number.isFinite(s[key]))) {
    if (sample.time - last > gapMs) all.push([]);
    all[all.length - 1].push(sample);
    last = sample.time;
  }
  return all;
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {Record<string, string>} options.series labels, by the key in a Sample
 * @param {(value: number) => string} options.format
 * @param {number} options.least the lowest top of the scale
 * @param {boolean} [options.binary] whether the scale goes in powers of two
 */
export function chart({ title, series, format, least, binary = false }) {
  const keys = Object.keys(series);
  const legend = h("div", { class: "legend" });
  const scale = h("div", { class: "scale quiet", "aria-hidden": "true" });
  const plot = h("div", { class: "plot" });
  const times = h("div", { class: "times quiet", "aria-hidden": "true" });
  /** @type {number | undefined} how far across the pointer is, 0 to 1 */
  let pointer;

  function draw() {
    const end = samples.at(-1)?.time ?? 0;
    const span = Math.max(end - (samples[0]?.time ?? 0), shortestMs);
    const top = roundUp(Math.max(least, ...samples.flatMap((s) => keys.map((key) => s[key] || 0))), binary);
    /** @param {Sample} s */
    const x = (s) => (100 * (s.time - end + span)) / span;
    const across = 100 * (pointer ?? 1);
    const chosen = samples.reduce((best, s) => (Math.abs(x(s) - across) < Math.abs(x(best) - across) ? s : best), samples[0]);

    const lines = keys.map((key, i) => stretches(key).flatMap((stretch) => {
      const points = stretch.map((s) => `${x(s).toFixed(2)} ${(100 - (100 * s[key]) / top).toFixed(2)}`).join("L");
      const line = svg("path", { class: `line series${i}`, d: `M${points}h0` });
      return i > 0 ? [line] : [svg("path", { class: "area series0", d: `M${points}V100H${x(stretch[0])}Z` }), line];
    }));
    show(plot, svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, over the last ${age(span / 1000)}` },
      svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      lines,
      pointer !== undefined && chosen && svg("path", { class: "cursor", d: `M${x(chosen)} 0V100` })));
    show(scale, [top, top / 2, 0].map((value) => h("span", {}, format(value))));
    show(times, h("span", {}, `${age(span / 1000)} ago`), h("span", {}, pointer !== undefined && chosen ? new Date(chosen.time).toLocaleTimeString() : "now"));
    show(legend, keys.map((key, i) => h("span", {}, h("i", { class: `series${i}` }), series[key], h("strong", {}, format(chosen?.[key] ?? NaN)))));
  }

  plot.onpointermove = (event) => {
    pointer = (event.clientX - plot.getBoundingClientRect().left) / plot.clientWidth;
    draw();
  };
  plot.onpointerleave = () => {
    pointer = undefined;
    draw();
  };
  draw();
  return { draw, element: h("section", { class: "card" }, h("header", {}, h("h2", {}, title), legend), h("div", { class: "chart" }, scale, plot, times)) };
}
