// Who is using the console, and what their role allows. The server checks the role again.

import { getJson } from "./http.js";
import { keyEvents } from "./key.js";

const ROLES = ["viewer", "clinician", "admin"];
let known = null;

keyEvents.addEventListener("change", () => (known = null));

/** Resolves to `{workspace, role, subject, name}`. Only a signed-in person has the last two. */
export async function currentCaller() {
  known ??= getJson("/v1/me").catch((error) => {
    known = null;
    throw error;
  });
  return known;
}

export const may = (caller, role) => ROLES.indexOf(caller.role) >= ROLES.indexOf(role);
