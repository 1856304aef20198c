// A replicated queue manager: its members, and where to go when this one does not serve.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, sentence, since } from "./format.js";
import { badge, card, empty, live, table } from "./ui.js";

/** @typedef {{node?: string, role?: string, active?: {name: string, http?: string}}} Membership from /readyz */
/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} address
 * @property {string} role
 * @property {string} condition
 * @property {number} lag
 * @property {string} [http]
 * @property {string} [lastHeard]
 */
/** @typedef {{node: string, quorum: boolean, voters: number, reachable: number, margin: number, term: number, waiting?: string, members: Member[]}} Group */

/**
 * It needs no login, and answers before the member has any data.
 * @returns {Promise<Membership | undefined>} nothing if there is no answer
 */
export function askMembership() {
  const url = new URL("readyz", location.href);
  url.username = url.password = "";
  return fetch(url).then((response) => response.json()).catch(() => undefined);
}

/** @param {Membership} membership */
export const follows = ({ role }) => role !== undefined && role !== "active";

/**
 * Another member chose the address, so nothing of it is kept but a web origin. One
 * that is this page's own is a loopback address of another host.
 * @param {string | undefined} address
 * @param {string} place
 */
export function consoleAt(address, place = "") {
  try {
    const { protocol, origin } = new URL(address ?? "");
    return ["http:", "https:"].includes(protocol) && origin !== location.origin ? `${origin}/${place}` : undefined;
  } catch {
    return undefined;
  }
}

/** @param {Membership} membership */
export function banner({ node, role = "", active }) {
  const doing = { learner: "is catching up", joining: "is joining its group" }[role] ?? "is a replica";
  const other = active?.name === node ? undefined : active;
  const href = consoleAt(other?.http, location.hash);
  return h("div", { class: `notice membership ${other ? "info" : "bad"}`, role: "status" },
    h("span", {}, h("strong", {}, `Member ${node} ${doing}, and serves no applications. `), other ? `The active member is ${other.name}.` : "It knows of no active member."),
    href && h("a", { href }, `Open the console of ${other?.name}`));
}

/** @param {string} what */
export const needsActive = (what) =>
  h("section", { class: "card" }, empty("This page needs the active member", `Only that one has ${what}. This member has its own overview, log, doctor and MQSC displays.`));

/** @type {Record<string, "good" | "warn" | "bad">} */
const tones = { "in sync": "good", unreachable: "bad", damaged: "bad", "disk full": "bad" };

/** @param {Group} group */
function members(group) {
  /** @param {Member} m */
  const name = (m) => {
    const href = m.name !== group.node && m.condition !== "unreachable" && consoleAt(m.http);
    return [href ? h("a", { href }, m.name) : h("span", {}, m.name), m.name === group.node && badge("this")];
  };
  return table([
    { title: "Member", kind: "name", cell: name },
    { title: "Role", cell: (m) => (m.condition === "unreachable" ? "–" : m.role === "active" ? h("strong", {}, m.role) : m.role) },
    { title: "State", cell: (m) => badge(m.condition, tones[m.condition] ?? "warn") },
    { title: "Lag", kind: "number", cell: (m) => count(m.role === "joining" ? NaN : m.lag) },
    { title: "Last heard", kind: "optional quiet", cell: (m) => (m.condition !== "unreachable" && m.lastHeard ? "now" : m.lastHeard ? `${since(m.lastHeard)} ago` : "–") },
    { title: "Address", kind: "optional wrap", cell: (m) => h("code", {}, m.address) },
  ], group.members);
}

/** @param {AbortSignal} leaving */
export function groupCard(leaving) {
  const view = live(leaving, 1000, async () => {
    /** @type {Group} */
    const group = await get("group");
    const { quorum, margin, reachable, voters, term, waiting } = group;
    return [
      h("p", { class: "quorum" },
        !quorum ? badge("No quorum", "bad") : margin === 0 ? badge("No margin", "warn") : badge("Quorum", "good"),
        h("span", { class: "quiet" }, `${reachable} of ${voters} voters reachable${quorum ? `; ${margin || "no more"} may be lost` : ""}. Term ${term}. Lag is in log entries.`),
        waiting && h("span", {}, sentence(waiting))),
      members(group),
    ];
  });
  return card("Group", null, view.element);
}
