// The API key. It lasts as long as the tab. It, or a sign-in, is asked for when the server wants one.

import { h } from "../lib/dom.js";
import { field } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { accessMethods, askToSignIn } from "./sign-in.js";

const ITEM = "scopewise-key";
let question = null;

export const keyEvents = new EventTarget();
export const currentKey = () => sessionStorage.getItem(ITEM);
export const hasKey = () => currentKey() !== null;
/** All that the tab has kept is the key holder's, such as the reviewer's name. */
export const forgetKey = () => sessionStorage.clear();
export const keyHeaders = () => (hasKey() ? { Authorization: `Bearer ${currentKey()}` } : {});

/** A browser can't set a WebSocket's headers, so the key travels as a subprotocol. */
export function keyProtocols() {
  if (!hasKey()) return [];
  const encoded = btoa(currentKey()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return ["scopewise", `scopewise.key.${encoded}`];
}

/** Resolves once there is a sign-in, or another key. Requests that fail together ask once. */
export async function replaceKey(refused) {
  if (!question && currentKey() !== refused) return;
  question ??= askForAccess(refused !== null).finally(() => (question = null));
  await question;
}

async function askForAccess(wasWrong) {
  const methods = await accessMethods();
  const offersSignIn = methods.sign_in && !(wasWrong && methods.keys);
  // A key would be sent in place of the session's cookie.
  if (methods.sign_in) sessionStorage.removeItem(ITEM);
  if (!(offersSignIn && (await askToSignIn(methods.keys ? "Use a key" : "Cancel")))) {
    if (methods.sign_in && !methods.keys) throw new Error("You are not signed in.");
    await askForKey(wasWrong);
  }
  keyEvents.dispatchEvent(new Event("change"));
}

async function askForKey(wasWrong) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
    title: "A key has only ASCII characters.",
  });
  const content = [
    wasWrong && h("p", { class: "problem", role: "alert" }, "The server refused that key."),
    field("API key", input),
    h("p", { class: "hint" }, "It is kept until this tab is closed."),
  ];
  if (!(await ask("This server needs a key", content, "Continue"))) {
    throw new Error("The server needs an API key.");
  }
  forgetKey();
  sessionStorage.setItem(ITEM, input.value.trim());
}
