// The page of one queue.

import { get } from "./api.js";
import { h } from "./dom.js";
import { age, bytes, count, sentence } from "./format.js";
import { messageBrowser } from "./messages.js";
import { alterQueue, clearQueue, deleteQueue, moveMessages, putMessage, recordImage, recoverQueue, retryMessages } from "./queue-actions.js";
import { button, card, empty, facts, heading, live, table, tile } from "./ui.js";

/** @import {Page, Row} from "./api.js" */

const shownAttributes = ["DESCR", "PUT", "GET", "MAXDEPTH", "MAXMSGL", "DEFPSIST", "DEFPRTY", "MSGDLVSQ", "BOTHRESH", "BOQNAME"];

/** @param {Row} queue */
function figures({ attributes: a }) {
  return [
    a.DAMAGE && h("div", { class: "notice bad" }, h("strong", {}, "This queue is damaged"), h("span", {}, sentence(a.DAMAGE))),
    h("dl", { class: "tiles" },
      tile("Depth", count(a.CURDEPTH), a.UNCOM === "NO" ? "nothing uncommitted" : `${count(a.UNCOM)} uncommitted`),
      tile("Oldest message", age(a.CURDEPTH ? a.MSGAGE : NaN), a.LGETTIME ? `last get at ${a.LGETTIME.replaceAll(".", ":")}` : "no get since the start"),
      tile("Consumers", count(a.IPPROCS), `producers: ${count(a.OPPROCS)}`),
      tile("Live data", bytes(a.DATABYTES), `${bytes(a.FILEBYTES)} in files, ${bytes(a.RECLAIM)} reclaimable`)),
  ];
}

/** @param {Row[]} handles */
function users(handles) {
  if (handles.length === 0) return empty("Nobody has it open", "Applications that put, get or browse appear here.");
  return table([
    { title: "Application", kind: "name", cell: (x) => x.attributes.APPLTAG },
    { title: "Open to", cell: ({ attributes: a }) => (a.OUTPUT === "YES" ? "put" : a.BROWSE === "YES" ? "browse" : "get") },
    { title: "From", kind: "optional quiet", cell: ({ attributes: a }) => a.CONNAME || a.CHANNEL },
  ], handles);
}

/**
 * @param {AbortSignal} leaving
 * @param {string} name
 */
export function queuePage(leaving, name) {
  const status = live(leaving, 2000, async () => {
    const queue = await get("queues/-", { name }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    const readable = queue && !queue.attributes.DAMAGE;
    if (readable && messages.element.hidden) for (const part of [messages, settings]) part.refresh();
    messages.element.hidden = !readable;
    actions.hidden = details.hidden = !queue;
    return queue ? figures(queue) : h("section", { class: "card" }, empty("There is no such local queue", "It may have been deleted. Names are case-sensitive."));
  });
  const messages = messageBrowser(leaving, name);
  const settings = live(leaving, 0, async () => {
    /** @type {Row} */
    const { attributes } = await get("objects/qlocal/-", { name, attributes: shownAttributes.join() });
    return facts(shownAttributes.map((keyword) => [keyword, attributes[keyword]]));
  });
  const handles = live(leaving, 3000, async () => {
    /** @type {Page} */
    const page = await get("queue-handles", { name, limit: 20 });
    return [users(page.items.filter((x) => x.name === name)), page.next && h("footer", { class: "pager quiet" }, `The first 20 of ${count(page.total)}`)];
  });

  /** @param {(name: string) => Promise<unknown>} action */
  const act = (action) => async () => {
    await action(name);
    for (const part of [status, messages, settings]) part.refresh();
  };
  const actions = h("div", { class: "actions" },
    button("Put", act(putMessage), "primary"), button("Move", act(moveMessages)), button("Retry", act(retryMessages)),
    button("Image", act(recordImage)), button("Recover", act(recoverQueue)),
    button("Clear", act(clearQueue), "danger"), button("Delete", act(deleteQueue), "danger"));
  const details = h("div", { class: "stack" },
    messages.element,
    h("div", { class: "columns" }, card("Settings", button("Alter", act(alterQueue), "small"), settings.element), card("Open by", null, handles.element)));
  return [heading(name, h("a", { href: "#/queues" }, "← All queues"), actions), status.element, details];
}
