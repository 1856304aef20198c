import { send } from "./api.js";
import { form } from "./dialog.js";
import { h } from "./dom.js";
import { badge, button, heading, problem } from "./ui.js";

/** @typedef {{command: string, outcome: string, text?: string}} Result */

const examples = ["DISPLAY QMSTATUS LOG", "DISPLAY QSTATUS(*) WHERE(CURDEPTH GT 0)", "DISPLAY CONN(*) ALL", "DISPLAY QMGR"];
const keptRuns = 20;
const shownCharacters = 200_000;

/** @type {Record<string, string>} */
const failures = { syntaxError: "Syntax error", failed: "Failed", notSupported: "Not supported" };

/** @param {Result} result */
const resultCard = ({ command, outcome, text = "" }) =>
  h("section", { class: "card result" },
    h("header", {}, h("code", {}, command), outcome === "ok" ? badge("OK", "good") : badge(failures[outcome], "bad")),
    h("pre", { tabindex: 0 }, text.slice(0, shownCharacters), text.length > shownCharacters && "\n… The rest is left out. Narrow the command, or use keelq mqsc."));

export function mqscPage() {
  /** @type {string[]} newest first */
  const history = [];
  let recalled = -1;
  const output = h("div", { class: "stack", "aria-live": "polite" });
  const script = h("textarea", { name: "script", rows: 4, required: true, spellcheck: "false", autocapitalize: "off", "aria-label": "MQSC commands", placeholder: "DEFINE QLOCAL(ORDERS) MAXDEPTH(100000)" });
  const hint = h("span", { class: "quiet hint" }, "Enter runs. Shift+Enter adds a line. ↑ recalls.");

  const box = form(script, [hint, h("button", { class: "primary" }, "Run")], async () => {
    const text = script.value;
    /** @type {{results: Result[], stopped?: {message: string}}} */
    const { results, stopped } = await send("POST", "mqsc", {}, { script: text });
    output.prepend(h("div", { class: "stack" }, results.map(resultCard), stopped && problem(stopped.message)));
    output.children[keptRuns]?.remove();
    if (!/pas+w|pwd|ldapp/i.test(text)) history.unshift(text);
    history.splice(keptRuns);
    recalled = -1;
    // A script that failed stays, to be corrected.
    if (!stopped && script.value === text && results.every((r) => r.outcome === "ok")) script.value = "";
  });

  script.onkeydown = (event) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    const untouched = script.value === (history[recalled] ?? "");
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      box.requestSubmit();
    } else if (step && untouched && (!script.value.includes("\n") || script.selectionStart === (step > 0 ? 0 : script.value.length))) {
      event.preventDefault();
      recalled = Math.max(-1, Math.min(recalled + step, history.length - 1));
      script.value = history[recalled] ?? "";
    }
  };

  /** @param {string} example */
  const offer = (example) => button(example, () => {
    script.value = example;
    script.focus();
  }, "small");
  return [
    heading("MQSC", "Commands run with your rights. Names outside quotes become upper case."),
    h("section", { class: "card terminal" }, box),
    h("div", { class: "actions examples" }, examples.map(offer)),
    output,
  ];
}
