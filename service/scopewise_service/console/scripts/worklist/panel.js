// The worklist: the exams that match, or those of one patient. It keeps itself up to date.

import { may } from "../api/caller.js";
import { keyEvents } from "../api/key.js";
import { searchExams } from "../api/search.js";
import { hasLeftStreams, streamEvents } from "../api/stream.js";
import { askToEraseDamaged, askToErasePatient } from "../exam/erasing.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { hasEnded } from "../lib/vocabulary.js";
import { button, hint, panel, problemLine, row } from "../ui/controls.js";
import { retentionHint } from "../ui/retention.js";
import { filterForm, searchOf } from "./filters.js";
import { NO_FILTERS, worklistState as state } from "./state.js";
import { examTable } from "./table.js";

const PAGE_SIZE = 50;
const BUSY_POLL_MS = 1500;
/** Exams also come from a PACS and from colleagues. */
const IDLE_POLL_MS = 15_000;
const WHOLE_WORDS = "Give a whole patient ID or accession number, or whole words of a name.";

export function worklistPanel(caller, limits, signal) {
  const [problem, isAdmin] = [problemLine(), may(caller, "admin")];
  const form = filterForm(state.filters, filter, signal);
  const listing = examTable({
    onOpen: (id) => (state.openedId = id),
    onPatient: (id) => turnTo(() => state.openPatient(id)),
    eraser: isAdmin && ((id) => problem.guard(() => askToEraseDamaged(id).then(load))),
  });
  const patient = h("div", { class: "row apart" });
  const tally = h("p", { role: "status", tabindex: -1 }, "Loading…");
  const trouble = h("p", { class: "problem", role: "status" });
  const clear = button("Clear filters", clearFilters, { class: "link", hidden: true });
  const saving = hint("A live exam is being saved. It appears here once the server has it.");
  const empty = hint();
  const newer = button("Newer", () => turnTo(() => state.paths.pop()), { hidden: true });
  const older = button("Older", () => turnTo(() => state.paths.push(next)), { hidden: true });
  const results = h("div", { class: "worklist" }, listing.element, empty);
  let [next, pending, timer] = [null, null, null];

  function filter(filters) {
    state.setFilters(filters);
    search();
  }

  function clearFilters() {
    form.set(NO_FILTERS);
    form.focus();
    filter(NO_FILTERS);
  }

  /** For a change that takes away the control which made it. */
  function turnTo(change) {
    change();
    search();
    tally.focus();
  }

  const followState = () => turnTo(() => form.set(state.filters));

  /** The rows belong to the search before until the answer is here, and are dimmed. */
  function search() {
    const { patientId } = state;
    form.element.hidden = Boolean(patientId);
    show(patient, patientId && patientHeading(patientId));
    show(problem.element);
    results.ariaBusy = newer.disabled = older.disabled = true;
    return load();
  }

  function patientHeading(patientId) {
    const erase = problem.guard(async () => {
      if (await askToErasePatient(patientId)) followState();
    });
    return [
      h("p", { class: "headline" }, "Patient ", h("span", { translate: "no" }, patientId)),
      row(
        button("Back to all patients", () => turnTo(() => (state.patientId = null))),
        isAdmin && button("Erase patient…", erase),
      ),
    ];
  }

  async function load() {
    // A request that is abandoned can't put its answer over a newer one.
    stop();
    if (signal.aborted) return;
    const own = (pending = new AbortController()).signal;
    const filters = state.patientId ? { patient_id: state.patientId } : searchOf(state.filters);
    let waitMs = IDLE_POLL_MS;
    try {
      const body = { ...filters, group_reruns: true, limit: PAGE_SIZE };
      const page = await searchExams(body, { path: state.paths.at(-1), signal: own });
      if (own.aborted) return;
      if (!page.exams.length && !page.damaged.length && state.paths.length > 1) {
        state.paths.pop(); // This page's exams have been erased.
        return load();
      }
      draw(page, filters);
      if (!page.exams.every(hasEnded)) waitMs = BUSY_POLL_MS;
    } catch (error) {
      if (own.aborted) return;
      showFailure(error);
      if (!error.isPassing) return;
      waitMs = 2 * BUSY_POLL_MS;
    }
    timer = setTimeout(() => document.hidden || load(), waitMs);
  }

  function stop() {
    pending?.abort();
    clearTimeout(timer);
  }

  function draw(page, filters) {
    const [number, isFiltered] = [state.paths.length, Object.keys(filters).length > 0];
    const pages = Math.max(Math.ceil(page.count / PAGE_SIZE), number);
    listing.draw(page);
    next = page.next;
    [newer.hidden, older.hidden] = [number === 1, !next];
    newer.disabled = older.disabled = false;
    clear.hidden = !isFiltered || Boolean(state.patientId);
    saving.hidden = !hasLeftStreams();
    results.ariaBusy = null;
    show(trouble);
    show(empty, listing.element.hidden && whyEmpty(filters, isFiltered));
    const text = count(page.count, "exam") + (pages > 1 ? `, page ${number} of ${pages}` : "");
    if (tally.textContent !== text) show(tally, text);
  }

  function showFailure(error) {
    // Rows that an earlier search found must not pass for this one's.
    if (results.ariaBusy) {
      listing.draw({ exams: [], damaged: [] });
      [empty, tally].forEach((part) => show(part));
    }
    const again = button("Try again", search, { class: "link" });
    show(trouble, error.message, " ", error.isPassing ? "Trying again…" : again);
  }

  async function open() {
    saving.hidden = true;
    await search();
    const link = listing.linkTo(state.openedId);
    state.openedId = null;
    // Someone who has begun to type keeps the focus.
    if (document.activeElement.matches("main, body")) (link ?? (state.patientId && tally))?.focus();
  }

  signal.addEventListener("abort", stop);
  // Another person may have signed in, so the state has let go of the search.
  keyEvents.addEventListener("change", followState, { signal });
  streamEvents.addEventListener("over", load, { signal });
  document.addEventListener("visibilitychange", () => document.hidden || load(), { signal });
  open();
  return panel(
    "Worklist",
    form.element,
    patient,
    h("div", { class: "row apart tally" }, tally, clear),
    [trouble, problem.element, saving],
    results,
    row(newer, older),
    retentionHint(limits),
  );
}

function whyEmpty({ text, patient_id }, isFiltered) {
  if (patient_id) return "This patient has no exam.";
  if (!isFiltered) return "There is no exam yet.";
  return text ? `No exam matches. ${WHOLE_WORDS}` : "No exam matches.";
}
