// One destination: why it is as it is, its messages, consumers and settings.

import { call, get, liveServers } from "../api.js";
import { Chart, Rates } from "../chart.js";
import { ask } from "../dialog.js";
import { badge, button, card, code, figure, heading, html, pageLink, prose, refresh, search, update } from "../dom.js";
import { age, count, counted, pairs, size } from "../format.js";
import { Table } from "../table.js";
import { preview, viewButton } from "./messages.js";
import { subscriptionTable } from "./subscriptions.js";

const BROWSED = 25;

/**
 * The buttons that act on a destination.
 * @param {string} name
 * @param {() => void} changed Called when its messages may have changed.
 * @param {() => string[]} otherServers
 */
function actions(name, changed, otherServers) {
  const path = ["destinations", name];
  const sendFields = [
    { name: "body", label: "Text", rows: 4 },
    { name: "properties", label: "Properties", rows: 2, hint: "Optional; one a line, such as region=eu" },
    { name: "priority", label: "Priority", choices: [..."0123456789"], value: "4" },
  ];
  const send = () =>
    ask({ title: "Send a message", fields: sendFields, verb: "Send" }, async ({ body, properties, priority }) => {
      const message = { body, properties: pairs(properties), priority: Number(priority) };
      await call("POST", [...path, "messages"], { format: "json" }, message);
      changed();
      return "Sent.";
    });
  /** @type {(verb: string, text: string, done: (count: number) => string) => HTMLElement} */
  const command = (verb, text, done) =>
    button(verb, () =>
      ask({ title: `${verb} ${name}?`, text, verb, danger: verb === "Purge" }, async () => {
        const answer = await call("POST", [...path, verb.toLowerCase()]);
        changed();
        return done(answer.count);
      }),
    );
  const move = () => {
    const fields = [{ name: "to", label: "New home", choices: otherServers(), required: true }];
    const text = "Its messages, subscriptions and settings go with it, while clients work.";
    ask({ title: `Move ${name}`, text, fields, verb: "Move" }, async ({ to }) => {
      await call("POST", [...path, "move"], { to });
      return `Moved to ${to}.`;
    });
  };
  const force = { name: "force", label: "If it has messages, consumers or forwards", choices: ["Keep it", "Delete them too"] };
  const remove = () =>
    ask({ title: `Delete ${name}?`, fields: [force], verb: "Delete", danger: true }, async (values) => {
      await call("DELETE", path, { force: values.force === force.choices[1] });
      location.hash = pageLink("destinations");
      return `Deleted ${name}.`;
    });
  return [
    button("Send", send, "primary"),
    command("Purge", "Every message that no consumer holds is lost.", (purged) => `Purged ${counted(purged, "message")}.`),
    command("Compact", "This gives the space of consumed messages back now.", () => "Compacted."),
    command("Close", "It leaves memory, and returns when it is next used.", () => "Closed."),
    button("Move", move),
    button("Delete", remove, "danger"),
  ];
}

/** @param {string} name */
function settingsTable(name) {
  /** @param {Setting} setting */
  const edit = ({ key }) => {
    const field = { name: "value", label: key, hint: "Leave it empty to return to the broker's own settings." };
    ask({ title: `Change ${key}`, fields: [field], verb: "Save" }, async ({ value }) => {
      await call("PATCH", ["destinations", name, "settings"], {}, { [key]: value });
      return `Changed ${key}.`;
    });
  };
  /** @type {Table<Setting>} */
  const table = new Table("", ({ key }) => key, [
    ["Setting", ({ key }) => key],
    ["Value", ({ value }) => code(value)],
    ["From", ({ source }) => badge(source, source === "default" ? "" : "good")],
    ["", (setting) => html("button", { click: () => edit(setting), "aria-label": `Change ${setting.key}` }, "Change"), "number"],
  ]);
  return table;
}

/** @type {(query: URLSearchParams) => View} */
export const destination = (query) => {
  const name = query.get("name") ?? "";
  const [title, place] = [html("span", {}, name), html("span")];
  const [figures, why] = [html("dl", { class: "figures" }), html("ul", { class: "findings" })];
  const [flow, depth] = [new Chart("Messages a second", ["in", "out"]), new Chart("Depth", ["depth"])];
  const [rates, settings, subscriptions] = [new Rates(), settingsTable(name), subscriptionTable()];
  /** @type {Table<Consumer>} */
  const consumers = new Table("Nobody is consuming.", (_, index) => String(index), [
    ["Client", ({ client }) => client],
    ["Selector", ({ selector }) => code(selector)],
    ["Credit", ({ credit }) => count(credit), "number"],
    ["Holds", ({ unacked }) => count(unacked), "number"],
    ["Holding for", ({ holdingSince }) => age(holdingSince), "number"],
  ]);
  /** @type {Table<Message>} */
  const messages = new Table("No message is waiting.", (message, index) => `${index} ${JSON.stringify(message)}`, [
    ["Body", preview],
    ["Properties", ({ properties }) => code(Object.entries(properties ?? {}).map((pair) => pair.join("=")).join(" "))],
    ["Priority", ({ priority }) => String(priority), "number"],
    ["Age", ({ timestamp }) => age(timestamp), "number"],
    ["", viewButton, "number"],
  ]);
  const selector = search("Selector, such as region = 'eu'", "change");
  /** Browsing reads the store, so it is done only when asked. @type {string | undefined} */
  let browsedWith;
  let browsed = { items: [] };
  const browseAgain = () => {
    browsedWith = undefined;
    refresh();
  };
  /** @type {string[]} */
  let otherServers = [];
  const messageCard = card(`First ${BROWSED} messages`, messages.element, selector, button("Refresh", browseAgain));
  const subscriptionCard = card("Subscriptions", subscriptions.element);
  messageCard.hidden = subscriptionCard.hidden = true;
  return {
    parts: [
      heading(title, place, ...actions(name, browseAgain, () => otherServers)),
      card("Why", why),
      figures,
      html("div", { class: "columns" }, flow.element, depth.element),
      subscriptionCard,
      card("Consumers", consumers.element),
      messageCard,
      card("Settings", settings.element),
    ],
    async load(status) {
      const detail = await get(["destinations", name]);
      /** @type {{text: string, stuck: boolean}[]} */
      const findings = detail.findings;
      otherServers = liveServers(status).filter((server) => server !== detail.server);
      update(title, detail.name);
      update(place, badge(detail.kind), " ", code(detail.address), ` at ${detail.server}`);
      update(why, ...findings.map(({ text, stuck }) => html("li", { class: stuck && "stuck" }, ...prose(text))));
      if (!detail.up) return;
      update(
        figures,
        figure("Depth", count(detail.depth)),
        figure("Size", size(detail.bytes)),
        figure("Oldest", age(detail.oldest) || "–"),
        figure("Unacknowledged", count(detail.unacked)),
        figure("Expired", count(detail.expired)),
        figure("Dead", count(detail.dead), detail.dead > 0 && "warning"),
      );
      flow.add(rates.of("in", detail.enqueued), rates.of("out", detail.acknowledged));
      depth.add(detail.depth);
      consumers.show({ items: detail.consumerList });
      subscriptions.show({ items: detail.subscriptions });
      settings.show({ items: detail.settings });
      messageCard.hidden = detail.kind !== "queue";
      subscriptionCard.hidden = detail.kind !== "topic";
      if (detail.kind === "queue" && browsedWith !== selector.value) {
        const asked = selector.value;
        browsed = await get(["destinations", name, "messages"], { limit: BROWSED, selector: asked, maxBodyBytes: 65_536 });
        browsedWith = asked;
      }
      messages.show(browsed);
    },
  };
};
