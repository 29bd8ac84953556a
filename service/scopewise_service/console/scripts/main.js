// Shows the page that the address names.

import { showAccount } from "./account.js";
import { restorePage } from "./api/sign-in.js";
import { endLeftStreams } from "./api/stream.js";
import { datasetsPage } from "./datasets/page.js";
import { examPage } from "./exam/page.js";
import { homePage } from "./home/page.js";
import { h, show } from "./lib/dom.js";
import { mayLeave } from "./lib/leaving.js";
import { livePage } from "./live/page.js";

// A page resolves to its content, and lets go of all that it holds when its signal aborts.
const PAGES = [
  [/^#\/exams\/([0-9a-f]+)$/, examPage],
  [/^#\/live$/, livePage],
  [/^#\/datasets$/, datasetsPage],
  [/^/, homePage],
];

const main = document.querySelector("main");
let visit = null;

async function navigate() {
  const isFirst = visit === null;
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(location.hash));
  markSection(page === homePage ? "#/exams" : location.hash);
  show(main, h("p", { class: "loading" }, "Loading…"));
  const content = await page(signal, ...pattern.exec(location.hash).slice(1)).catch(failure);
  if (signal.aborted) return;
  show(main, content);
  document.title = `${main.querySelector("h1").textContent} · scopewise`;
  if (!isFirst) main.focus({ preventScroll: true });
}

function failure(error) {
  return [
    h("h1", {}, "This page can't be shown"),
    h("p", { class: "problem", role: "alert" }, error.message),
    h("p", {}, h("button", { type: "button", onclick: navigate }, "Try again")),
  ];
}

function markSection(hash) {
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = hash.startsWith(link.hash) ? "page" : null;
  }
}

// A file that misses the drop zone would otherwise take the console's place.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("hashchange", ({ oldURL }) =>
  mayLeave() ? navigate() : history.pushState(null, "", oldURL),
);
restorePage();
showAccount();
navigate();
endLeftStreams();
