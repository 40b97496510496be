// Shows the page that the address names, and keeps it fresh.

import { get } from "./api.js";
import { byId, html, pageLink, prose, update } from "./dom.js";
import { brief, sentence } from "./format.js";
import { showSession } from "./session.js";
import { clients } from "./views/clients.js";
import { dead } from "./views/dead.js";
import { destination } from "./views/destination.js";
import { destinations } from "./views/destinations.js";
import { factories } from "./views/factories.js";
import { forwards } from "./views/forwards.js";
import { names } from "./views/names.js";
import { overview } from "./views/overview.js";
import { subscriptions } from "./views/subscriptions.js";
import { transactions } from "./views/transactions.js";
import { users } from "./views/users.js";

const REFRESH_MILLIS = 2000;

/** @type {{path: string, title: string, open: (query: URLSearchParams) => View, under?: string, alarm?: "deadDepth" | "inDoubt"}[]} */
const PAGES = [
  { path: "", title: "Overview", open: overview },
  { path: "destinations", title: "Destinations", open: destinations },
  { path: "destination", title: "Destination", open: destination, under: "destinations" },
  { path: "subscriptions", title: "Subscriptions", open: subscriptions },
  { path: "dead", title: "Dead messages", open: dead, alarm: "deadDepth" },
  { path: "clients", title: "Clients", open: clients },
  { path: "forwards", title: "Forwards", open: forwards },
  { path: "transactions", title: "Transactions", open: transactions, alarm: "inDoubt" },
  { path: "factories", title: "Factories", open: factories },
  { path: "names", title: "Names", open: names },
  { path: "users", title: "Users", open: users },
];

const menu = PAGES.filter((page) => !page.under).map((page) => {
  const alarm = html("span", { class: "count", hidden: true });
  return { page, alarm, link: html("a", { href: pageLink(page.path) }, page.title, alarm) };
});

/** @type {{view: View, isLoading: boolean, isStale: boolean}} */
let shown;

function navigate() {
  const [path, query] = location.hash.slice(2).split("?");
  const page = PAGES.find((page) => page.path === path) ?? PAGES[0];
  for (const entry of menu) entry.link.ariaCurrent = entry.page.path === (page.under ?? page.path) ? "page" : null;
  document.title = `${page.title} · Waypost`;
  shown = { view: page.open(new URLSearchParams(query)), isLoading: false, isStale: false };
  byId("view").replaceChildren(...shown.view.parts);
  load();
}

/** @param {Status} status */
function showStatus({ domain, server, brokers }) {
  update(byId("place"), html("div", {}, "Domain ", html("b", {}, domain)), html("div", {}, "Server ", html("b", {}, server)));
  for (const { page, alarm } of menu) {
    const total = brokers.reduce((sum, broker) => sum + (page.alarm ? broker[page.alarm] : 0), 0);
    alarm.hidden = total === 0;
    update(alarm, brief(total));
  }
}

/** One load at a time, so that an old answer never replaces a newer one. */
async function load() {
  const current = shown;
  current.isStale = true;
  if (current.isLoading) return;
  current.isLoading = true;
  while (current.isStale && current === shown) {
    current.isStale = false;
    let trouble = "";
    try {
      await showSession();
      const status = await get(["status"], { cached: true });
      showStatus(status);
      await current.view.load(status);
    } catch (error) {
      trouble = sentence(error);
    }
    if (current !== shown) return;
    byId("trouble").hidden = !trouble;
    update(byId("trouble"), ...prose(trouble));
  }
  current.isLoading = false;
}

byId("pages").append(...menu.map(({ link }) => link));
byId("skip").addEventListener("click", () => byId("view").focus());
addEventListener("refresh", load);
addEventListener("hashchange", () => {
  navigate();
  byId("view").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = document.activeElement?.matches("input, textarea, select, dialog *");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
setInterval(() => document.hidden || shown.isLoading || load(), REFRESH_MILLIS);
navigate();
