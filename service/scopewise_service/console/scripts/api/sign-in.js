// Signing in at the hospital's identity provider. The session is a cookie that no script can read.

import { h } from "../lib/dom.js";
import { ask } from "../ui/dialog.js";

const PAGE_ITEM = "scopewise-page-before-sign-in";
let wasSignedIn = false;

export const noteSignedIn = () => (wasSignedIn = true);

/** Resolves to what the server takes: `{keys, sign_in}`. */
export const accessMethods = () =>
  fetch("auth/methods")
    .then((response) => response.json())
    .catch(() => ({}));

/** Resolves to whether the user has signed in, unless the page is left for the provider's. */
export function askToSignIn(declineLabel) {
  if (!wasSignedIn) {
    const content = h("p", {}, "Use your hospital's account to see its exams.");
    const answer = ask("This server needs you to sign in", content, "Sign in", leave, declineLabel);
    content.closest("form").querySelector(".primary").focus();
    return answer;
  }
  // Leaving this page would lose an unsaved review, an upload or a live exam.
  const link = h("a", { href: "auth/sign-in", target: "_blank" }, "Sign in again in a new tab");
  const content = h("p", {}, link, ", then come back here. Your work on this page is kept.");
  return ask("Your sign-in has ended", content, "Continue", undefined, declineLabel);
}

function leave() {
  sessionStorage.setItem(PAGE_ITEM, location.hash);
  location.assign("auth/sign-in");
  // A page that the Back button restores may be asked again.
  return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

/** Goes back to the page that was wanted before the sign-in. */
export function restorePage() {
  const hash = sessionStorage.getItem(PAGE_ITEM);
  sessionStorage.removeItem(PAGE_ITEM);
  if (hash && !location.hash) history.replaceState(null, "", hash);
}
