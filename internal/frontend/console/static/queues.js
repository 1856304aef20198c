import { get } from "./api.js";
import { input } from "./dialog.js";
import { h } from "./dom.js";
import { age, bytes, count } from "./format.js";
import { createQueue } from "./queue-actions.js";
import { Pager, badge, button, empty, heading, live, meter, queueAddress, table } from "./ui.js";

/** @import {Page, Row} from "./api.js" */
/** @import {Column} from "./ui.js" */

// The server filters, sorts and pages, so the number of queues does not matter here.
const pageRows = 50;

export const queueAttributes = "CURDEPTH,MSGAGE,IPPROCS,OPPROCS,DATABYTES,FILEBYTES,DAMAGE";

/** @type {Column<Row>[]} */
export const queueColumns = [
  { title: "Queue", kind: "name", sort: "name", cell: (q) => [h("a", { href: queueAddress(q.name) }, q.name), q.attributes.DAMAGE && badge("Damaged", "bad")] },
  { title: "Depth", kind: "number", sort: "-CURDEPTH", cell: (q) => count(q.attributes.CURDEPTH) },
  { title: "Oldest", kind: "number", sort: "-MSGAGE", cell: (q) => age(q.attributes.CURDEPTH ? q.attributes.MSGAGE : NaN) },
  { title: "Consumers", kind: "number optional", sort: "-IPPROCS", cell: (q) => count(q.attributes.IPPROCS) },
  { title: "Producers", kind: "number optional", sort: "-OPPROCS", cell: (q) => count(q.attributes.OPPROCS) },
  { title: "Live", kind: "number optional", sort: "-DATABYTES", cell: (q) => bytes(q.attributes.DATABYTES) },
  { title: "In files", kind: "number optional", sort: "-FILEBYTES", cell: ({ attributes: a }) => [bytes(a.FILEBYTES), meter(a.FILEBYTES && a.DATABYTES / a.FILEBYTES)] },
];

// What was asked for outlasts a visit to one queue.
const asked = { search: "", system: false, sort: "name" };
const pager = new Pager();

/** @param {AbortSignal} leaving */
export function queuesPage(leaving) {
  /** @param {Partial<typeof asked>} change */
  const ask = (change) => {
    Object.assign(asked, change);
    pager.reset();
    list.refresh();
  };
  const list = live(leaving, 2000, async () => {
    /** @type {Page} */
    const page = await get("queues", { ...asked, after: pager.start, limit: pageRows, attributes: queueAttributes });
    if (page.total > 0) return [table(queueColumns, page.items, { by: asked.sort, change: (sort) => ask({ sort }) }), pager.controls(page, list.refresh)];
    if (asked.search) return empty("No queue matches", "No queue that you may see has “", asked.search, "” in its name.");
    return empty("No queues yet", "Create one here, or with ", h("code", {}, "DEFINE QLOCAL(ORDERS)"), ". Only those that you may display are listed.");
  });
  const search = input("search", { type: "search", value: asked.search, placeholder: "Find a queue  ( / )", "aria-label": "Find a queue", oninput: () => ask({ search: search.value }) });
  const system = input("system", { type: "checkbox", checked: asked.system, onchange: () => ask({ system: system.checked }) });
  return [
    heading("Queues", "Local queues, with what they hold and the disk that they take.", button("Create queue", createQueue, "primary")),
    h("section", { class: "card" }, h("header", {}, search, h("label", { class: "check" }, system, "Show all system queues")), list.element),
  ];
}
