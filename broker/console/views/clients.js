// Who is connected.

import { call } from "../api.js";
import { ask } from "../dialog.js";
import { button, code } from "../dom.js";
import { age, count } from "../format.js";
import { Table } from "../table.js";
import { listing } from "./listing.js";

/** @param {Client} client */
function disconnect({ id, clientId, origin }) {
  const text = "The messages that it holds go to other consumers. It may connect again.";
  ask({ title: `Disconnect ${clientId ?? origin}?`, text, verb: "Disconnect", danger: true }, async () => {
    await call("DELETE", ["clients", id]);
    return "Disconnected.";
  });
}

export function clients() {
  /** @type {Table<Client>} */
  const table = new Table("Nobody is connected.", ({ id }) => id, [
    ["Client id", ({ clientId }) => clientId],
    ["User", ({ user }) => user],
    ["From", ({ origin }) => code(origin)],
    ["Library", ({ product }) => product],
    ["Server", ({ server }) => server],
    ["Connected", ({ connected }) => age(connected), "number"],
    ["Producers", ({ producers }) => count(producers), "number"],
    ["Consumers", ({ consumers }) => count(consumers), "number"],
    ["Holds", ({ unacked }) => count(unacked), "number"],
    ["", (client) => button("Disconnect", () => disconnect(client), "danger"), "number"],
  ]);
  return listing("clients", "Clients", "Connections to every broker of the domain.", table);
}
