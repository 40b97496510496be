// Shows single messages.

import { inform } from "../dialog.js";
import { button, code, html } from "../dom.js";
import { shortened } from "../format.js";

/** @type {(message: Message) => string} */
const bodyText = ({ body }) => (typeof body === "string" ? body : (JSON.stringify(body) ?? ""));

/** @type {(message: Message) => import("../dom.js").Child} */
export const preview = (message) =>
  message.bodyType === "text" ? code(shortened(bodyText(message), 90)) : html("span", { class: "quiet" }, message.bodyType);

/** @param {Message} message */
export function viewButton(message) {
  const { truncated, ...headers } = { ...message, body: undefined };
  const body = bodyText(message) + (truncated ? "\n… (shortened)" : "");
  return button("View", () => inform("Message", html("pre", {}, body), html("pre", {}, JSON.stringify(headers, null, 2))));
}
