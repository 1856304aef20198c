// The picture of the recovery log.

import { get } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, counted, percent, since } from "./format.js";
import { recordImage } from "./queue-actions.js";
import { button, card, heading, live, table, tile } from "./ui.js";

/** @typedef {{extent: number, offset: number}} Position */
/** @typedef {{first: number, count: number, why: string, holder?: string, application?: string}} Range */
/** @typedef {{kind: string, name: string, from: Position}} Holder */
/**
 * @typedef {object} Log
 * @property {string} type
 * @property {number} extentBytes
 * @property {number} primaries
 * @property {number} secondaries
 * @property {number} inUse
 * @property {number} utilization
 * @property {Position} position
 * @property {Position} checkpoint
 * @property {string} [checkpointTime]
 * @property {Holder[]} holders
 * @property {Range[]} extents
 */

/** @type {Record<string, [label: string, freedBy: string]>} */
const reasons = {
  restart: ["Restart", "The next checkpoint"],
  transaction: ["Open transaction", "Its end, and then a checkpoint"],
  media: ["Media recovery", "A new image of that queue"],
  archiving: ["Being archived", "The end of the copy"],
  backup: ["Backup", "The end of the backup"],
  replica: ["Other members", "Their catching up"],
  standby: ["Standbys", "Their catching up, or a short disk"],
  undo: ["Undo of a clear", "keelq undo, an hour, or a short disk"],
  unarchived: ["Awaiting archive", "SET LOG ARCHIVED"],
  unneeded: ["No longer needed", ""],
  ready: ["Ready for writing", ""],
  reusable: ["Awaiting reuse", ""],
};

// A longer range shows its ends, and a count for its middle.
const longestRange = 7;

const typeNames = /** @type {Record<string, string>} */ ({ CIRCULAR: "Circular", LINEAR: "Linear", SYNCPOINT: "Syncpoint" });

/**
 * @param {Log} log
 * @param {number} n
 */
const fileStem = (log, n) => (log.type === "SYNCPOINT" ? `recoverylog${(n % 2) + 1}` : `S${String(n).padStart(7, "0")}`);

/** @type {typeof fileStem} */
const fileName = (log, n) => fileStem(log, n) + (log.type === "SYNCPOINT" ? ".bin" : ".LOG");

/**
 * @param {Log} log
 * @param {Range} range
 * @param {number} n
 */
function extent(log, range, n) {
  if (range.why === "reusable") return h("div", { class: "extent" }, h("div", { class: "file" }), h("small", {}, "spare"));
  /** @param {Position} p */
  const across = (p) => `${Math.min((100 * p.offset) / log.extentBytes, 100).toFixed(1)}%`;
  const writing = n === log.position.extent;
  return h("div", { class: "extent", title: `${fileName(log, n)}: ${reasons[range.why][0]}${range.holder ? `, ${range.holder}` : ""}` },
    h("div", { class: "file" },
      range.why !== "ready" && h("span", { class: "written", style: `width:${writing ? across(log.position) : "100%"}` }),
      n === log.checkpoint.extent && h("span", { class: "mark checkpoint", style: `left:${across(log.checkpoint)}` }),
      writing && h("span", { class: "mark position", style: `left:${across(log.position)}` })),
    h("small", {}, fileStem(log, n)));
}

/** Gets the log, with the application of the transaction that holds it, where it is clear which that is. */
export async function getLog() {
  /** @type {Log} */
  const log = await get("log");
  const range = log.extents.find((r) => r.why === "transaction");
  if (range) {
    /** @type {{items: {application: string, logExtent?: string}[]}} */
    const { items } = await get("transactions").catch(() => ({ items: [] }));
    const first = `S${String(range.first).padStart(7, "0")}.LOG`; // as transactions name it on any type of log
    const applications = new Set(items.filter((t) => t.logExtent === first).map((t) => t.application));
    if (applications.size === 1) [range.application] = applications;
  }
  return log;
}

/**
 * @param {Log} log
 * @param {Range} range
 */
function extentRange(log, range) {
  /**
   * @param {number} from
   * @param {number} length
   */
  const some = (from, length) => Array.from({ length }, (_, i) => extent(log, range, range.first + from + i));
  const files = range.count <= longestRange ? some(0, range.count) : [...some(0, 2), h("div", { class: "more quiet" }, `${count(range.count - 4)} more`), ...some(range.count - 2, 2)];
  return h("li", { class: `why-${range.why}`, style: `--files:${files.length}` },
    h("p", {}, h("strong", {}, reasons[range.why][0]), h("span", { class: "quiet" }, range.application || range.holder || bytes(range.count * log.extentBytes))),
    h("div", { class: "files" }, files));
}

/** @param {Log} log */
export function logPicture(log) {
  /**
   * @param {string} kind
   * @param {string} label
   * @param {Position} p
   */
  const key = (kind, label, p) => h("span", {}, h("i", { class: `key ${kind}` }), label, h("strong", {}, `${fileName(log, p.extent)} at ${bytes(p.offset)}`));
  return h("div", { class: "picture" },
    h("ol", { "aria-label": "The log's extents, oldest first" }, log.extents.map((range) => extentRange(log, range))),
    h("div", { class: "legend" }, key("checkpoint", "Checkpoint", log.checkpoint), key("position", "Writing", log.position)));
}

/** @param {Log} log */
function holders(log) {
  /** @param {Position} p */
  const behind = (p) => (log.position.extent - p.extent) * log.extentBytes + log.position.offset - p.offset;
  return table([
    { title: "Kept for", cell: (x) => h("span", { class: `swatch why-${x.kind}` }, reasons[x.kind][0]) },
    { title: "Holder", kind: "wrap", cell: (x) => x.name || "the last checkpoint" },
    { title: "From", kind: "optional", cell: (x) => h("code", {}, fileName(log, x.from.extent)) },
    { title: "Holds", kind: "number", cell: (x) => bytes(behind(x.from)) },
    { title: "Freed by", kind: "optional quiet", cell: (x) => reasons[x.kind][1] },
  ], log.holders);
}

/** @param {AbortSignal} leaving */
export function logPage(leaving) {
  const view = live(leaving, 1000, async () => {
    const log = await getLog();
    const files = log.extents.reduce((sum, range) => sum + range.count, 0);
    return [
      h("dl", { class: "tiles" },
        tile("Type", typeNames[log.type], log.type === "SYNCPOINT" ? "two files, used in turn" : `${log.primaries} primary, ${log.secondaries} secondary`),
        tile("In use", percent(log.inUse), `${percent(log.utilization)} on average`),
        tile("On disk", bytes(files * log.extentBytes), `${counted(files, "file")} of ${bytes(log.extentBytes)}`),
        tile("Last checkpoint", log.checkpointTime ? `${since(log.checkpointTime)} ago` : "None yet", "a restart replays from there")),
      card("Extents, oldest first", log.type === "LINEAR" && button("Image all queues", () => recordImage("*"), "small"), logPicture(log)),
      card("Who holds the log", null, holders(log)),
    ];
  });
  return [heading("Recovery log", "Why each file is kept, and what would free it."), view.element];
}
