// Every queue and topic of the domain.

import { call, get, liveServers } from "../api.js";
import { ask } from "../dialog.js";
import { badge, button, card, choice, destinationLink, heading, search } from "../dom.js";
import { age, count, pairs, size } from "../format.js";
import { Pager, Table } from "../table.js";

/** @param {string[]} servers */
function create(servers) {
  const fields = [
    { name: "name", label: "Name", required: true },
    { name: "kind", label: "Kind", choices: ["queue", "topic"] },
    { name: "server", label: "Home", choices: servers },
    { name: "settings", label: "Settings", rows: 3, hint: "Optional; one a line, such as maxMessages=1000" },
  ];
  ask({ title: "New destination", fields, verb: "Create" }, async ({ name, kind, server, settings }) => {
    await call("PUT", ["destinations", name], {}, { kind, server, settings: pairs(settings) });
    return `Created the ${kind} ${name}.`;
  });
}

/** @param {Destination} destination */
function state({ up, attention, active }) {
  if (!up) return badge("home down", "bad");
  const shown = attention ? badge("stuck", "warning") : badge(active ? "active" : "idle", active ? "good" : "");
  shown.title = attention ?? "";
  return shown;
}

/** @type {(query: URLSearchParams) => View} */
export const destinations = (query) => {
  const filter = search("Filter by name");
  const show = choice("Show", { "": "All", queue: "Queues", topic: "Topics", stuck: "Stuck", system: "All, with system" });
  const sort = choice("Order", { name: "By name", depth: "Deepest first" });
  if (query.has("stuck")) show.value = "stuck";
  const pager = new Pager();
  /** @type {string[]} */
  let servers = [];
  /** @type {Table<Destination>} */
  const table = new Table("No destinations here. One appears when a client first uses its name.", ({ address }) => address, [
    ["Name", ({ name, address }) => destinationLink(name, address)],
    ["Kind", ({ kind }) => badge(kind)],
    ["Home", ({ server }) => server],
    ["State", state],
    ["Depth", ({ depth }) => count(depth), "number"],
    ["Size", ({ bytes }) => size(bytes), "number"],
    ["Oldest", ({ oldest }) => age(oldest), "number"],
    ["Unacknowledged", ({ unacked }) => count(unacked), "number"],
    ["Consumers", ({ consumers }) => count(consumers), "number"],
  ]);
  return {
    parts: [
      heading("Destinations", "Queues and topics, wherever they live.", button("New destination", () => create(servers), "primary")),
      card("Queues and topics", [table.element, pager.element], filter, show, sort),
    ],
    async load(status) {
      servers = liveServers(status);
      const only = ["stuck", "system"].includes(show.value) ? { [show.value]: true } : { kind: show.value };
      const listing = await get(["destinations"], pager.query({ ...only, search: filter.value, sort: sort.value, cached: true }));
      table.show(listing);
      pager.show(listing);
    },
  };
};
