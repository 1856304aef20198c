// Modal forms. The browser's <dialog> keeps the focus inside, and gives it back.

import { h, show } from "./dom.js";
import { button, problem } from "./ui.js";

/** @import {Attributes, Child} from "./dom.js" */

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), ...content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A form whose failure is shown inside it, so that nothing typed is lost.
 * @param {Child} fields
 * @param {Child} buttons
 * @param {(values: Record<string, string>) => Promise<unknown>} submit
 */
export function form(fields, buttons, submit) {
  const fault = h("div");
  const element = h("form", {}, h("div", { class: "fields" }, fields), fault, h("footer", { class: "actions" }, buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    show(fault);
    try {
      await submit(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)])));
    } catch (error) {
      show(fault, problem(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * Resolves when the dialog has closed, for whatever reason.
 * @param {{title: string, verb: string, danger?: boolean}} words
 * @param {Child} fields
 * @param {(values: Record<string, string>) => Promise<unknown>} submit
 */
export function ask({ title, verb, danger }, fields, submit) {
  const buttons = [button("Cancel", () => dialog.close()), h("button", { class: danger ? "primary danger" : "primary" }, verb)];
  const dialog = openDialog(title, form(fields, buttons, (values) => submit(values).then(() => dialog.close())));
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export const field = (label, control, help) => h("label", { class: "field" }, h("span", {}, label), control, help && h("small", { class: "quiet" }, help));

/**
 * @param {string} name
 * @param {Attributes} more
 */
export const input = (name, more = {}) => h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...more });

/**
 * @param {string} name
 * @param {[value: string, label: string][]} choices
 * @param {string} [chosen]
 */
export const select = (name, choices, chosen) => h("select", { name }, choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

/** @param {HTMLElement[]} fields */
export const pair = (...fields) => h("div", { class: "pair" }, fields);
