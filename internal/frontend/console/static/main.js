// The frame around the pages: logging in, navigation and the theme.

import { ApiError, forgetLogin, get, hasLogin, session, useLogin } from "./api.js";
import { connectionsPage } from "./connections.js";
import { field, form, input } from "./dialog.js";
import { doctorPage } from "./doctor.js";
import { h, show, svg } from "./dom.js";
import { askMembership, banner, follows, needsActive } from "./group.js";
import { logPage } from "./log.js";
import { mqscPage } from "./mqsc.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { queuesPage } from "./queues.js";
import { collect } from "./statistics.js";
import { button, empty, heading, problem } from "./ui.js";

/** @import {Membership} from "./group.js" */
/** @typedef {{qmgr: string, user: string, version: string}} Identity */

/**
 * `served` is what the page shows that only the active member of a group has.
 * @type {{path: string, title: string, icon: string, served?: string, open: (leaving: AbortSignal, membership: Membership) => Node[]}[]}
 */
const pages = [
  { path: "", title: "Overview", icon: "M2 10h3l2.5-6 4 12 2.5-6h4", open: overviewPage },
  { path: "queues", title: "Queues", icon: "M3 5h14M3 10h14M3 15h9", served: "queues to browse and change", open: queuesPage },
  { path: "log", title: "Log", icon: "M2.5 6h15v8h-15zM7.5 6v8M12.5 6v8", open: logPage },
  { path: "connections", title: "Connections", icon: "M3 7h13l-3-3M17 13H4l3 3", served: "connections and transactions", open: connectionsPage },
  { path: "doctor", title: "Doctor", icon: "M8 3h4v5h5v4h-5v5H8v-5H3V8h5z", open: doctorPage },
  { path: "mqsc", title: "MQSC", icon: "M4 5l5 5-5 5M11 15h5", open: mqscPage },
];

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const logo = () => h("img", { src: "console/icon.svg", alt: "", width: 32, height: 32 });

/** Ends all that runs for the user who is logged in. */
let loggedIn = new AbortController();

function storage() {
  try {
    return localStorage;
  } catch {
    return undefined; // the browser is set to keep nothing
  }
}

function themeButton() {
  const themes = ["auto", "light", "dark"];
  const element = button("", () => apply(themes[(themes.indexOf(document.documentElement.dataset.theme ?? "") + 1) % themes.length]), "small");
  /** @param {string} theme */
  function apply(theme) {
    document.documentElement.dataset.theme = theme;
    element.textContent = `Theme: ${theme}`;
    storage()?.setItem("keelq-theme", theme);
  }
  apply(storage()?.getItem("keelq-theme") ?? "auto");
  return element;
}
const theme = themeButton();

function place() {
  const [, path = "", name = ""] = location.hash.split("/");
  try {
    return { path, name: decodeURIComponent(name) };
  } catch {
    return { path, name };
  }
}

async function showConsole() {
  /** @type {Identity} */
  const who = await get("whoami");
  let membership = (await askMembership()) ?? {};
  const { signal } = (loggedIn = new AbortController());
  const notice = h("div");
  const main = h("main", { class: "stack" });
  const links = pages.map(({ path, title, icon }) =>
    h("a", { href: `#/${path}` }, svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: icon })), title));
  let visit = new AbortController();

  function navigate() {
    visit.abort();
    visit = new AbortController();
    const leaving = AbortSignal.any([signal, visit.signal]);
    const { path, name } = place();
    const page = pages.find((p) => p.path === path);
    links.forEach((link, i) => (link.ariaCurrent = pages[i] === page ? "page" : null));
    closeDialogs();
    showMembership();
    if (page?.served && follows(membership)) main.replaceChildren(notice, heading(name || page.title, ""), needsActive(page.served));
    else if (path === "queues" && name) main.replaceChildren(notice, ...queuePage(leaving, name));
    else main.replaceChildren(notice, ...(page?.open(leaving, membership) ?? [heading("Not found", ""), empty("The console has no such page", "Choose one from the menu.")]));
    document.title = `${name || page?.title || "Not found"} · ${who.qmgr} · keelq`;
    /** @type {HTMLElement | null} */ (main.querySelector("textarea") ?? main.querySelector("h1"))?.focus();
    scrollTo(0, 0);
  }

  function showMembership() {
    notice.hidden = !follows(membership);
    show(notice, follows(membership) && banner(membership));
  }

  /** A page is opened anew only if it differs by role, so that what is being typed stays. */
  async function followRole() {
    while (membership.node && !signal.aborted) {
      await new Promise((resolve) => setTimeout(resolve, 1000));
      const before = membership;
      const now = await askMembership();
      if (now?.node) membership = now;
      const { path } = place();
      if (signal.aborted) return;
      if (follows(before) !== follows(membership) && (path === "" || pages.find((p) => p.path === path)?.served)) navigate();
      else showMembership();
    }
  }

  app.replaceChildren(h("div", { class: "frame" },
    h("aside", {},
      h("div", { class: "brand" }, logo(), h("div", {}, h("strong", {}, who.qmgr), h("small", { class: "quiet" }, `keelq ${who.version}`), membership.node && h("small", { class: "quiet" }, `member ${membership.node}`))),
      h("nav", { "aria-label": "Pages" }, links),
      h("footer", {}, who.user && h("span", { class: "quiet" }, who.user), hasLogin() && button("Log out", () => location.reload(), "small"), theme)),
    main));
  collect(signal);
  followRole();
  addEventListener("hashchange", navigate, { signal });
  addEventListener("keydown", focusSearch, { signal });
  session.addEventListener("unauthorized", showLogin, { signal });
  navigate();
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("main input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !document.activeElement?.closest("input, textarea, dialog")) {
    event.preventDefault();
    search.focus();
  }
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * @param {string} title
 * @param {Node} content
 */
const showAlone = (title, content) => app.replaceChildren(h("main", { class: "alone" }, h("section", { class: "card" }, logo(), h("h1", {}, title), content)));

function showLogin() {
  loggedIn.abort();
  forgetLogin();
  closeDialogs();
  const user = input("user", { required: true, autocomplete: "username" });
  const fields = [field("User", user), field("Password", input("password", { type: "password", required: true, autocomplete: "current-password" }))];
  showAlone("Log in to keelq", form(fields, h("button", { class: "primary" }, "Log in"), async (values) => {
    useLogin(values.user, values.password);
    await showConsole();
  }));
  user.focus();
}

async function start() {
  try {
    await showConsole();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) return showLogin();
    const membership = error.status === 503 && (await askMembership());
    showAlone(error.status === 403 ? "Not allowed" : "Waiting for the queue manager", membership && follows(membership) ? banner(membership) : problem(error));
    if (error.status !== 403) setTimeout(start, 1000);
  }
}

start();
