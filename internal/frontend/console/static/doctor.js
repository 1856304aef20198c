import { get } from "./api.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { badge, button, empty, heading, live } from "./ui.js";

/** @typedef {{severity: string, summary: string, detail: string, fixes?: {text: string, command?: string}[]}} Finding */
/** @typedef {{time: string, status: string, findings: Finding[], checks: string[], notes?: string[]}} Report */

/** @param {Finding} finding */
const findingCard = ({ severity, summary, detail, fixes }) =>
  h("section", { class: "card finding" },
    h("h2", {}, severity === "critical" ? badge("Critical", "bad") : badge("Warning", "warn"), summary),
    h("p", { class: "quiet" }, detail),
    fixes?.map((fix) => h("div", {}, h("p", {}, fix.text), fix.command && h("pre", { class: "command", tabindex: 0 }, fix.command))));

/** @param {AbortSignal} leaving */
export function doctorPage(leaving) {
  const view = live(leaving, 10_000, async () => {
    /** @type {Report} */
    const { findings, checks, time, notes = [] } = await get("doctor");
    return [
      findings.length > 0 ? findings.map(findingCard) : h("section", { class: "card healthy" }, empty("Nothing needs attention", "No check found anything wrong, or about to be.")),
      notes.map((note) => h("p", {}, note)),
      h("p", { class: "quiet" }, `Checked on ${moment(time)}: ${checks.join(", ").replaceAll("-", " ")}.`),
    ];
  });
  return [heading("Doctor", "What is wrong or about to be, and the command that fixes it.", button("Check again", view.refresh)), view.element];
}
