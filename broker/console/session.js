// Logging in and out. The password is sent once; after that the broker's cookie stands for it.

import { call, get, withPassword } from "./api.js";
import { ask } from "./dialog.js";
import { button, byId, html, update } from "./dom.js";

/** So that a dialog that was dismissed does not come back at every refresh. */
let wasLockedOut = false;
/** A login dialog that opened now would vanish with the page, under the user's hands. */
let isLeaving = false;

/** @param {boolean} isRequired */
function logIn(isRequired) {
  if (document.querySelector("dialog[aria-label='Log in']")) return;
  const fields = [
    { name: "user", label: "User", required: true, autocomplete: "username" },
    { name: "password", label: "Password", required: true, type: "password", autocomplete: "current-password" },
  ];
  const text = isRequired ? "This domain needs a login." : undefined;
  ask({ title: "Log in", text, fields, verb: "Log in" }, async ({ user, password }) => {
    await call("POST", ["session"], {}, undefined, withPassword(user, password));
    await showSession();
    return `Logged in as ${user}.`;
  });
}

async function logOut() {
  isLeaving = true;
  await call("DELETE", ["session"]).catch((error) => {
    isLeaving = false;
    throw error;
  });
  // Nothing that the user saw stays on the page.
  location.reload();
}

/** Shows who is logged in, and asks for a login where one is needed. */
export async function showSession() {
  /** @type {Session} */
  const { user, loginRequired, hasUsers } = await get(["session"]);
  const parts = user ? [html("span", {}, user), button("Log out", logOut)] : [button("Log in", () => logIn(loginRequired))];
  byId("session").hidden = !hasUsers;
  update(byId("session"), ...parts);
  const isLockedOut = loginRequired && !user;
  if (isLockedOut && !wasLockedOut && !isLeaving) logIn(true);
  wasLockedOut = isLockedOut;
}
