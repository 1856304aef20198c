// The parts that pages are made of.

import { h, show } from "./dom.js";
import { count, sentence } from "./format.js";

/** @import {Child} from "./dom.js" */

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child[]} actions
 */
export const heading = (title, subtitle, ...actions) =>
  h("header", { class: "heading" }, h("div", {}, h("h1", { tabindex: -1 }, title), h("p", { class: "quiet" }, subtitle)), h("div", { class: "actions" }, ...actions));

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} content
 */
export const card = (title, aside, ...content) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside && h("div", { class: "actions" }, aside)), ...content);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {"" | "primary" | "danger" | "small"} kind
 */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick: () => attempt(onclick) }, label);

/** @param {() => unknown} action */
async function attempt(action) {
  try {
    await action();
  } catch (error) {
    toast(explain(error), "bad");
  }
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} note
 */
export const tile = (label, value, note) => h("div", { class: "tile" }, h("dt", {}, label), h("dd", {}, h("strong", {}, value), h("span", { class: "quiet" }, note)));

/**
 * @param {string} text
 * @param {"" | "good" | "warn" | "bad"} tone
 */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {number} fraction */
export const meter = (fraction) => h("span", { class: "meter", "aria-hidden": "true" }, h("span", { style: `width:${Math.min(fraction || 0, 1) * 100}%` }));

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), h("p", { class: "quiet" }, ...advice));

/** @param {unknown} error */
const explain = (error) => sentence(error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const problem = (error) => h("div", { class: "notice bad", role: "alert" }, explain(error));

/** @param {[string, Child][]} pairs those without a value are left out */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string} name */
export const queueAddress = (name) => `#/queues/${encodeURIComponent(name)}`;

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T, index: number) => Child} cell
 * @property {string} [kind] classes: "number" aligns right, "optional" hides on a narrow screen
 * @property {string} [sort] the attribute, with "-" if the largest come first
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{by: string, change: (by: string) => void}} [order]
 */
export function table(columns, rows, order) {
  /** @param {Column<T>} column */
  const head = ({ title, kind, sort }) => {
    if (!sort || !order) return h("th", { class: kind, scope: "col" }, title);
    const key = sort.replace("-", "");
    const direction = order.by === key ? "ascending" : order.by === `-${key}` ? "descending" : undefined;
    const onclick = () => order.change(direction === "ascending" ? `-${key}` : direction ? key : sort);
    return h("th", { class: kind, scope: "col", "aria-sort": direction }, h("button", { type: "button", onclick }, title));
  };
  const body = rows.map((row, i) => h("tr", {}, columns.map((column) => h("td", { class: column.kind }, column.cell(row, i)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, body)));
}

/** Remembers the way through a list's pages. */
export class Pager {
  /** @type {{start?: string | number, before: number}[]} */
  #trail = [{ before: 0 }];

  get #here() {
    return this.#trail[this.#trail.length - 1];
  }

  get start() {
    return this.#here.start;
  }

  reset() {
    this.#trail.length = 1;
  }

  /**
   * @param {{items: unknown[], total?: number, next?: string | number}} page
   * @param {() => void} reload
   */
  controls({ items, total, next }, reload) {
    const { before } = this.#here;
    const depth = this.#trail.length;
    if (depth === 1 && !next) return null;
    /**
     * It stays focusable at the end of the list, and ignores a second click
     * before the page has come.
     * @param {string} label
     * @param {boolean} possible
     * @param {() => void} move
     */
    const step = (label, possible, move) => {
      const onclick = () => {
        if (!possible || this.#trail.length !== depth) return;
        move();
        reload();
      };
      return h("button", { type: "button", class: "small", "aria-disabled": String(!possible), onclick }, label);
    };
    return h("footer", { class: "pager" },
      h("span", { class: "quiet" }, items.length > 0 && `${count(before + 1)}–${count(before + items.length)}${total ? ` of ${count(total)}` : ""}`),
      step("Previous", depth > 1, () => this.#trail.pop()),
      step("Next", Boolean(next), () => this.#trail.push({ start: next, before: before + items.length })));
  }
}

/**
 * A part of a page that loads itself, and again every so often while the tab can
 * be seen. When that fails it keeps what it had, dimmed, under the reason.
 * @param {AbortSignal} leaving
 * @param {number} everyMs 0 for only when asked
 * @param {() => Promise<Child>} load
 */
export function live(leaving, everyMs, load) {
  const fault = h("div");
  const content = h("div", { class: "stack" }, h("p", { class: "loading quiet" }, "Loading…"));
  let timer = 0;
  let latest = 0;
  let loaded = false;
  const tick = () => (document.hidden ? schedule() : refresh());
  const schedule = () => {
    if (everyMs) timer = window.setTimeout(tick, everyMs);
  };
  async function refresh() {
    clearTimeout(timer);
    if (leaving.aborted) return;
    const mine = ++latest;
    const [outcome] = await Promise.allSettled([load()]);
    if (mine !== latest) return;
    const ok = outcome.status === "fulfilled";
    loaded ||= ok;
    show(fault, !ok && problem(outcome.reason));
    if (ok || !loaded) show(content, ok && outcome.value);
    content.classList.toggle("stale", !ok);
    // Each refusal goes to the error log, so asking again is left to the user.
    if (ok || outcome.reason?.status !== 403) schedule();
  }
  queueMicrotask(refresh);
  return { element: h("div", { class: "live" }, fault, content), refresh };
}

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad"} tone
 */
export function toast(text, tone = "good") {
  const element = h("div", { class: `toast ${tone}` }, text);
  element.onclick = () => element.remove();
  const shown = document.getElementById("toasts");
  if (shown && shown.childElementCount >= 3) shown.firstChild?.remove();
  shown?.append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 15000);
}
