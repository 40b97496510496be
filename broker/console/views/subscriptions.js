// Subscriptions to topics.

import { call } from "../api.js";
import { ask } from "../dialog.js";
import { badge, button, code, destinationLink } from "../dom.js";
import { age, count, size } from "../format.js";
import { Table } from "../table.js";
import { listing } from "./listing.js";

/** @param {Subscription} subscription */
function unsubscribe({ address, name, clientId }) {
  const text = "The messages that it has not consumed are lost, and its consumers are detached.";
  ask({ title: `Unsubscribe ${name}?`, text, verb: "Unsubscribe", danger: true }, async () => {
    await call("DELETE", ["destinations", address, "subscriptions", name ?? ""], { clientId, force: true });
    return `Unsubscribed ${name}.`;
  });
}

/** @returns {Table<Subscription>} */
export const subscriptionTable = () =>
  new Table("No subscriptions.", (one, index) => JSON.stringify([one.address, one.clientId, one.durable, one.name ?? index]), [
    ["Topic", ({ topic, address }) => destinationLink(topic, address)],
    ["Name", ({ name }) => name],
    ["Client id", ({ clientId }) => clientId],
    ["Kind", ({ durable, shared }) => badge(`${shared ? "shared " : ""}${durable ? "durable" : "non-durable"}`, "")],
    ["Selector", ({ selector }) => code(selector)],
    ["Depth", ({ depth }) => count(depth), "number"],
    ["Size", ({ bytes }) => size(bytes), "number"],
    ["Consumers", ({ consumers, unusedSince }) => (consumers > 0 ? count(consumers) : `none for ${age(unusedSince)}`), "number"],
    ["", (one) => one.durable && button("Unsubscribe", () => unsubscribe(one), "danger"), "number"],
  ]);

export const subscriptions = () =>
  listing("subscriptions", "Subscriptions", "A durable subscription keeps messages while its consumer is away.", subscriptionTable());
