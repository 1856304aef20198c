import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { bytes, count, counted, latency, percent, rate, since } from "./format.js";
import { follows, groupCard } from "./group.js";
import { getLog, logPicture } from "./log.js";
import { queueColumns, queueAttributes } from "./queues.js";
import { current, samples } from "./statistics.js";
import { card, empty, heading, live, table, tile } from "./ui.js";

/** @import {Report} from "./doctor.js" */
/** @import {Membership} from "./group.js" */

/**
 * @param {AbortSignal} leaving
 * @param {Membership} membership
 */
export function overviewPage(leaving, membership) {
  const health = live(leaving, membership.node ? 2000 : 10_000, async () => {
    /** @type {Report} */
    const { findings, status } = await get("doctor");
    return findings.length > 0 && h("div", { class: `notice ${status === "critical" ? "bad" : "warn"}` },
      h("span", {}, findings[0].summary), h("a", { href: "#/doctor" }, `See ${counted(findings.length, "finding")}`));
  });
  health.element.classList.add("silent");

  const log = live(leaving, 1000, async () => logPicture(await getLog()));
  const logCard = card("Recovery log", h("a", { href: "#/log" }, "Details"), log.element);
  const group = membership.node ? [groupCard(leaving)] : [];
  if (follows(membership)) return [heading("Overview", "The group as this member sees it, and this member's log."), health.element, ...group, logCard];

  const charts = [
    chart({ title: "Messages a second", series: { puts: "Puts", gets: "Gets" }, format: rate, least: 10 }),
    chart({ title: "Commit time", series: { commitMedian: "Median", commitSlow: "99%" }, format: latency, least: 0.001 }),
    chart({ title: "Log use", series: { inUse: "Now", utilization: "Average" }, format: percent, least: 100 }),
    chart({ title: "Log bytes a second", series: { physical: "Written", logical: "Payload" }, format: bytes, least: 4096, binary: true }),
  ];

  const figures = live(leaving, 1000, async () => {
    const { gauges, counters, started } = await current();
    const now = samples.at(-1);
    for (const c of charts) c.draw();
    return h("dl", { class: "tiles" },
      tile("Puts a second", rate(now?.puts ?? NaN), `${count(counters.puts)} since the start`),
      tile("Gets a second", rate(now?.gets ?? NaN), `${count(counters.gets)} since the start`),
      tile("Log in use", percent(gauges.logInUsePercent), `of ${bytes(gauges.logPrimaryBytes)} in primaries`),
      tile("Connections", count(gauges.connections), `running for ${since(started)}`));
  });

  const deepest = live(leaving, 3000, async () => {
    const { items } = await get("queues", { where: "CURDEPTH GT 0", sort: "-CURDEPTH", limit: 5, attributes: queueAttributes });
    return items.length > 0 ? table(queueColumns, items) : empty("No message is waiting", "Queues that hold messages appear here, deepest first.");
  });

  return [
    heading("Overview", "What the queue manager is doing now."),
    health.element,
    figures.element,
    ...group,
    h("div", { class: "charts" }, charts.map((c) => c.element)),
    logCard,
    card("Deepest queues", h("a", { href: "#/queues" }, "All queues"), deepest.element),
  ];
}
