// Browsing a queue. Bodies are only ever shown as text, or saved as bytes.

import { get, request } from "./api.js";
import { input, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, moment } from "./format.js";
import { moveMessages, retryMessages } from "./queue-actions.js";
import { Pager, badge, button, card, empty, facts, live, table } from "./ui.js";

/** @typedef {{handle: string, bodySize: number, truncated?: boolean, message: Record<string, any>}} Item */

const pageRows = 15;
const shownBytes = 32 << 10;

/**
 * Where a dead letter goes back to, if it is one.
 * @param {Item["message"]} m
 */
const origin = (m) => m.annotations?.["x-opt-keelq-source-queue"] ?? m.properties?.keelq_dlq_dest_queue;

/** @param {string} base64 */
function hexDump(base64) {
  return (atob(base64).match(/[^]{1,16}/g) ?? []).map((line, i) => {
    const hex = [...line].map((c) => c.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
    return `${(i * 16).toString(16).padStart(4, "0")}  ${hex.padEnd(47)}  ${line.replace(/[^ -~]/g, ".")}`;
  }).join("\n");
}

/**
 * @param {string} queue
 * @param {Item} item
 */
async function download(queue, { handle }) {
  const response = await request("GET", "queues/-/messages", { name: queue, format: "raw", handle });
  const body = await response.blob();
  if (response.status === 204) throw new Error("that message has left the queue");
  const href = URL.createObjectURL(body);
  h("a", { href, download: "message.bin" }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {Record<string, unknown>} values
 * @returns {[string, string][]}
 */
const pairsOf = (values = {}) => Object.entries(values).map(([name, value]) => [name, value && typeof value === "string" ? value : JSON.stringify(value)]);

/**
 * @param {string} queue
 * @param {Item} item
 * @param {() => void} changed
 */
function showMessage(queue, item, changed) {
  const m = item.message;
  /** @param {typeof moveMessages} action */
  const act = (action) => async () => {
    dialog.close();
    await action(queue, { handle: item.handle, id: m.id });
    changed();
  };
  const dialog = openDialog("Message",
    h("div", { class: "fields" },
      h("pre", { class: m.body === undefined ? "body hex" : "body", tabindex: 0, "aria-label": "Body" }, m.body ?? hexDump(m.bodyBase64)),
      item.truncated && h("p", { class: "quiet" }, `The first ${bytes(shownBytes)} of ${bytes(item.bodySize)}. Download has all of it.`),
      facts([
        ["Id", m.id], ["Correlation id", m.correlationId], ["Put", moment(m.putTime)], ["Size", bytes(item.bodySize)], ["Content type", m.contentType],
        ["Persistent", m.persistent ? "yes" : "no"], ["Priority", m.priority], ["Backouts", m.backoutCount], ["Expires", m.expiry && moment(m.expiry)],
        ["Delayed until", m.deliverAt && moment(m.deliverAt)], ["Reply to", m.replyTo], ["Group", m.groupId], ["Subject", m.subject],
      ]),
      m.properties && [h("h3", {}, "Properties"), facts(pairsOf(m.properties))],
      m.annotations && [h("h3", {}, "Annotations"), facts(pairsOf(m.annotations))]),
    h("footer", { class: "actions" },
      button("Download", () => download(queue, item)),
      button("Move", act(moveMessages)),
      origin(m) && button("Retry", act(retryMessages)),
      button("Close", () => dialog.close(), "primary")));
  dialog.classList.add("wide");
}

/** @param {Item} item */
function notes({ message: m }) {
  return [
    origin(m) && badge(`${m.properties?.keelq_dlq_channel ? "for" : "from"} ${origin(m)}`, "warn"),
    m.backoutCount > 0 && badge(`failed ${m.backoutCount}×`, "warn"),
    m.heldUntil && badge(`held until ${moment(m.heldUntil)}`, "warn"),
    Date.parse(m.deliverAt) > Date.now() && badge("delayed"),
    !m.persistent && badge("non-persistent"),
  ];
}

/**
 * It loads only when asked, so that a row stays under the pointer.
 * @param {AbortSignal} leaving
 * @param {string} name
 */
export function messageBrowser(leaving, name) {
  const pager = new Pager();
  const filter = input("selector", { type: "search", placeholder: "Selector, such as region = 'EU'", "aria-label": "Message selector" });
  const list = live(leaving, 0, async () => {
    const [selector, skip] = [filter.value.trim(), Number(pager.start ?? 0)];
    /** @type {{items: Item[], next?: number}} */
    const page = await get("queues/-/messages", { name, selector, skip, limit: pageRows, maxBody: shownBytes });
    /** @param {Item} item */
    const opener = (item) => h("button", { type: "button", class: "preview", onclick: () => showMessage(name, item, refresh) },
      item.bodySize === 0 ? "(empty)" : (item.message.body?.trim().slice(0, 200) || "(bytes)"));
    return [
      page.items.length === 0 ? empty(selector ? "No message matches" : "No messages to show", "Those that are being delivered, or not yet committed, are not listed.") : table([
        { title: "Body", kind: "fill", cell: opener },
        { title: "Notes", kind: "optional", cell: notes },
        { title: "Priority", kind: "number optional", cell: (x) => x.message.priority },
        { title: "Size", kind: "number", cell: (x) => bytes(x.bodySize) },
        { title: "Put", kind: "number optional quiet", cell: (x) => moment(x.message.putTime) },
      ], page.items),
      pager.controls(page, list.refresh),
    ];
  });
  function refresh() {
    pager.reset();
    list.refresh();
  }
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    refresh();
  };
  return { refresh, element: card("Messages", h("form", { class: "actions", onsubmit }, filter, h("button", {}, "Browse")), list.element) };
}
