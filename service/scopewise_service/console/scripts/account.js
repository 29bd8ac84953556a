// The masthead's part about who is using the console, and their way out.

import { currentCaller, may } from "./api/caller.js";
import { postJson } from "./api/http.js";
import { forgetKey, hasKey, keyEvents } from "./api/key.js";
import { noteSignedIn } from "./api/sign-in.js";
import { h, show } from "./lib/dom.js";
import { discardWork, mayLeave } from "./lib/leaving.js";

const [account, forget, signOut] = ["#account", "#forget-key", "#sign-out"].map((selector) =>
  document.querySelector(selector),
);

export function showAccount() {
  keyEvents.addEventListener("change", refresh);
  forget.addEventListener("click", () => mayLeave() && leave());
  signOut.addEventListener("click", async () => {
    if (!mayLeave()) return;
    try {
      leave((await postJson("/auth/sign-out")).provider_url);
    } catch (error) {
      alert(`You are still signed in. ${error.message}`);
    }
  });
  refresh();
}

async function refresh() {
  forget.hidden = !hasKey();
  // The page says why the server won't tell.
  const caller = await currentCaller().catch(() => null);
  if (!caller) return;
  signOut.hidden = !caller.subject || hasKey();
  if (!signOut.hidden) noteSignedIn();
  document.querySelector('.masthead a[href="#/live"]').hidden = !may(caller, "clinician");
  const isShared = caller.subject || (caller.key_id && caller.key_id !== caller.workspace);
  const rights = h("small", {}, `${caller.role} in ${caller.workspace}`);
  show(account, isShared && [caller.name && h("bdi", {}, caller.name), rights]);
}

function leave(address) {
  discardWork();
  forgetKey();
  if (address) location.assign(address);
  else location.reload();
}
