// The dialogs that change a queue. Each resolves when it has closed.

import { get, request, send } from "./api.js";
import { ask, field, input, pair, select } from "./dialog.js";
import { h } from "./dom.js";
import { counted, sentence } from "./format.js";
import { queueAddress, toast } from "./ui.js";

/** @typedef {{name: string, help: string, range: string, choices?: string[], effect: string}} Attribute */

/** @type {Record<string, string>} those that the form shows first */
const usualAttributes = {
  DESCR: "Description", MAXDEPTH: "Most messages", MAXMSGL: "Largest message", DEFPSIST: "Persistent by default",
  BOTHRESH: "Backout threshold", BOQNAME: "Backout queue", PUT: "Puts", GET: "Gets",
};

/**
 * The fields for a queue's attributes, starting from those of the queue `like`.
 * @param {Promise<{attributes: Record<string, unknown>}>} like
 */
async function attributeForm(like) {
  /** @type {[{items: Attribute[]}, Awaited<typeof like>]} */
  const [{ items }, { attributes }] = await Promise.all([get("attributes/qlocal"), like]);
  const settable = items.filter((a) => a.effect === "acts" || a.name in usualAttributes);
  /** @param {string} name */
  const before = (name) => String(attributes[name] ?? "");
  /** @param {Attribute} a */
  const control = ({ name, choices }) =>
    choices ? select(name, [...new Set([before(name), ...choices])].map((c) => [c, c]), before(name)) : input(name, { value: before(name) });
  const usual = Object.keys(usualAttributes).flatMap((name) => settable.filter((a) => a.name === name));
  return {
    fields: [
      pair(...usual.map((a) => field(`${usualAttributes[a.name]} (${a.name})`, control(a)))),
      h("details", {}, h("summary", {}, "More attributes"), pair(...settable.filter((a) => !usual.includes(a)).map((a) => field(a.name, control(a), a.help)))),
    ],
    /** @param {Record<string, string>} values */
    changed: (values) => Object.fromEntries(settable.filter((a) => values[a.name] !== before(a.name)).map((a) => [a.name, values[a.name]])),
  };
}

/**
 * @param {string} text
 * @param {{warnings?: string[]}} change
 */
const report = (text, { warnings = [] }) => toast([text, ...warnings.map(sentence)].join(" "), warnings.length > 0 ? "warn" : "good");

export async function createQueue() {
  // One who may not see the defaults gets them all the same, for each field left blank.
  const { fields, changed } = await attributeForm(get("objects/qlocal/SYSTEM.DEFAULT.LOCAL.QUEUE").catch(() => ({ attributes: {} })));
  const name = field("Name", input("name", { required: true }), "Case-sensitive, and up to 255 bytes.");
  return ask({ title: "Create a queue", verb: "Create" }, [name, fields], async (values) => {
    report(`Created ${values.name}.`, await send("POST", "objects", {}, { type: "qlocal", name: values.name, attributes: changed(values) }));
    location.hash = queueAddress(values.name);
  });
}

/** @param {string} name */
export async function alterQueue(name) {
  const { fields, changed } = await attributeForm(get("objects/qlocal/-", { name }));
  return ask({ title: `Alter ${name}`, verb: "Save" }, fields, async (values) => {
    const attributes = changed(values);
    if (Object.keys(attributes).length > 0) report(`Altered ${name}.`, await send("PATCH", "objects/qlocal/-", { name }, { attributes }));
  });
}

/** @param {string} name */
export function putMessage(name) {
  const body = h("textarea", { name: "body", rows: 6, spellcheck: "false" });
  const file = h("input", { type: "file" });
  file.onchange = () => (body.disabled = Boolean(file.files?.length));
  const fields = [
    field("Body", body),
    field("Or a file", file),
    pair(
      field("Persistence", select("persistent", [["", "The queue's default"], ["true", "Persistent"], ["false", "Non-persistent"]])),
      field("Priority", input("priority", { type: "number", min: 0, max: 9, placeholder: "0 to 9" })),
      field("Correlation id", input("correlationId")),
      field("Time to live", input("ttl", { placeholder: "Such as 30s or 2h" }))),
    field("Properties", h("textarea", { name: "properties", rows: 2, spellcheck: "false", placeholder: "name=value, one on each line" })),
  ];
  return ask({ title: `Put a message on ${name}`, verb: "Put" }, fields, async ({ persistent, priority, correlationId, ttl, properties }) => {
    const content = file.files?.[0] ?? new Blob([body.value], { type: "text/plain;charset=utf-8" });
    await request("POST", "queues/-/messages", { name, persistent, priority, correlationId, ttl, property: properties.split(/\r?\n/) }, content);
    toast(`Put a message on ${name}.`);
  });
}

/** @typedef {{handle: string, id?: string}} One */

/** @param {One} [one] */
const whichFields = (one) =>
  one ? h("p", {}, "Message ", h("code", {}, one.id ?? one.handle)) : pair(
    field("Selector", input("selector", { placeholder: "All messages" })),
    field("At most", input("count", { type: "number", min: 1, placeholder: "No limit" })));

/**
 * @param {Record<string, string>} values
 * @param {One} [one]
 */
const which = (values, one) => (one ? { handle: one.handle } : { selector: values.selector, count: Number(values.count) });

/**
 * @param {string} name
 * @param {One} [one] if only that one
 */
export function moveMessages(name, one) {
  const fields = [
    field("To queue", input("to", { required: true })),
    whichFields(one),
    h("label", { class: "check" }, input("copy", { type: "checkbox" }), "Leave a copy here"),
  ];
  return ask({ title: `Move from ${name}`, verb: "Move" }, fields, async (values) => {
    const copy = "copy" in values;
    const { moved, created } = await send("POST", "queues/-/move", { name }, { to: values.to, copy, ...which(values, one) });
    toast(`${copy ? "Copied" : "Moved"} ${counted(moved, "message")} to ${values.to}${created ? ", which did not exist and was created" : ""}.`, moved > 0 && !created ? "good" : "warn");
  });
}

/**
 * @param {string} name
 * @param {One} [one] if only that one
 */
export function retryMessages(name, one) {
  const fields = [h("p", {}, "Messages that were moved here because they failed go back to the queues that they came from."), whichFields(one)];
  return ask({ title: `Retry from ${name}`, verb: "Retry" }, fields, async (values) => {
    const { moved, noSource, refused, refusals } = await send("POST", "queues/-/retry", { name }, which(values, one));
    toast([
      `Sent ${counted(moved, "message")} back.`,
      noSource ? `${counted(noSource, "message")} named no queue, and stayed.` : "",
      refused ? `${counted(refused, "message")} could not go back, and stayed: ${refusals[0].error}` : "",
    ].filter(Boolean).join(" "), moved > 0 && !refused ? "good" : "warn");
  });
}

/**
 * Has the queue's name typed, before messages are destroyed.
 * @param {string} verb
 * @param {string} name
 * @param {(depth: number) => Promise<unknown>} destroy
 */
async function confirmLoss(verb, name, destroy) {
  const depth = (await get("queues/-", { name, attributes: "CURDEPTH" })).attributes.CURDEPTH;
  const fields = [h("p", {}, `It holds ${counted(depth, "message")} now. Only with a linear log can keelq undo bring them back.`), field("Type the queue's name to confirm", input("name", { required: true }))];
  return ask({ title: `${verb} ${name}?`, verb, danger: true }, fields, async (values) => {
    if (values.name !== name) throw new Error("that is not this queue's name; names are case-sensitive");
    await destroy(depth);
  });
}

/** @param {string} name */
export const clearQueue = (name) =>
  confirmLoss("Clear", name, async () => {
    await send("POST", "queues/-/clear", { name });
    toast(`Cleared ${name}.`);
  });

/** @param {string} name */
export const deleteQueue = (name) =>
  confirmLoss("Delete", name, async (depth) => {
    // If it was shown as empty, a message that has come since stops the deletion.
    report(`Deleted ${name}.`, await send("DELETE", "objects/qlocal/-", { name, purge: depth > 0 }));
    location.hash = "#/queues";
  });

/**
 * @param {string} path
 * @param {string} name
 * @returns {Promise<{messages?: number, lostNonPersistent?: number}[]>}
 */
async function onMedia(path, name) {
  /** @type {{objects: {name: string, error?: string, messages?: number}[]}} */
  const { objects } = await send("POST", path, {}, { names: [name], ...(name !== "*" && { kinds: ["QLOCAL"] }) });
  const failed = objects.find((o) => o.error);
  if (failed) throw new Error(failed.error);
  return objects;
}

/** @param {string} name or "*" for all objects */
export function recordImage(name) {
  const what = name === "*" ? "all queues" : name;
  const text = h("p", {}, "An image writes the messages to a linear log, so that the extents before it are no longer needed for recovery. Applications carry on meanwhile.");
  return ask({ title: `Record an image of ${what}`, verb: "Record" }, text, async () => {
    await onMedia("images", name);
    toast(`Recorded an image of ${what}.`);
  });
}

/** @param {string} name */
export function recoverQueue(name) {
  const text = h("p", {}, "Its files are rebuilt from its last image and the log, while the other queues carry on.");
  return ask({ title: `Recover ${name}`, verb: "Recover" }, text, async () => {
    const [{ messages = 0, lostNonPersistent: lost = 0 }] = await onMedia("recover", name);
    toast(`Recovered ${name}, with ${counted(messages, "message")}.${lost ? ` Lost: ${counted(lost, "non-persistent message")}.` : ""}`, lost ? "warn" : "good");
  });
}
