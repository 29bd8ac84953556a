// The API key. It lasts as long as the tab, and is asked for when the server wants one.

import { h } from "../lib/dom.js";
import { field } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";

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

/** Resolves once there is another key than `refused`. Requests that fail together ask once. */
export async function replaceKey(refused) {
  if (currentKey() !== refused) return;
  question ??= askForKey(refused !== null).finally(() => (question = null));
  await question;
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
  keyEvents.dispatchEvent(new Event("change"));
}
