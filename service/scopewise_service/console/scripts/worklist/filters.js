// The search box and the filters, and the search that they stand for.

import { midnight, parseDay } from "../lib/days.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { TASKS } from "../lib/vocabulary.js";
import { UNREMEMBERED } from "../patient/fields.js";
import { field, option } from "../ui/controls.js";

const TYPING_PAUSE_MS = 250;
/** Each has its first day, counted from today, and the day after its last. */
const PERIODS = { today: [0, 1], yesterday: [-1, 0], last_7_days: [-6, 1], last_30_days: [-29, 1] };
const CHOSEN = "chosen";

/** `onChange` gets all the filters. */
export function filterForm(given, onChange, signal) {
  const select = (any, ...options) => h("select", {}, option("", any), options);
  const named = (values) => values.map((value) => option(value));
  const day = () => h("input", { type: "date", min: "1970-01-01", max: "2999-12-31" });
  const controls = {
    text: h("input", {
      type: "search",
      maxlength: 1024,
      placeholder: "Name, patient ID or accession number",
      "aria-label": "Search by name, patient ID or accession number",
      ...UNREMEMBERED,
    }),
    days: select("Any", named(Object.keys(PERIODS)), option(CHOSEN, "Choose days…")),
    from: day(),
    to: day(),
    task: select("Any", named(TASKS)),
    status: select("Any", named(["queued", "running", "done", "failed"])),
    verdict: select(
      "Any",
      option("none", "Not reviewed"),
      named(["accepted", "corrected", "rejected"]),
    ),
  };
  const range = h(
    "div",
    { class: "pairs" },
    field("First day", controls.from),
    field("Last day", controls.to),
  );
  let pause = null;

  function set(filters) {
    clearTimeout(pause);
    for (const [name, control] of Object.entries(controls)) control.value = filters[name];
    range.hidden = filters.days !== CHOSEN;
  }

  function report() {
    clearTimeout(pause);
    range.hidden = controls.days.value !== CHOSEN;
    // A year passes through 0002 and 0020 as it is typed.
    const valueOf = (control) => (control.validity.valid ? control.value : "");
    onChange(Object.fromEntries(Object.entries(controls).map(([n, one]) => [n, valueOf(one)])));
  }

  function oninput({ target }) {
    if (target instanceof HTMLSelectElement) return report();
    clearTimeout(pause);
    pause = setTimeout(report, TYPING_PAUSE_MS);
  }

  // It is no form element: a browser may keep what is submitted in one.
  const element = h(
    "div",
    { class: "stack", role: "search", oninput },
    controls.text,
    h(
      "div",
      { class: "filters" },
      field("Date", controls.days),
      field("Task", controls.task),
      field("Status", controls.status),
      field("Verdict", controls.verdict),
    ),
    range,
  );
  controls.text.addEventListener("keydown", ({ key }) => key === "Enter" && report());
  signal.addEventListener("abort", () => clearTimeout(pause));
  set(given);
  return { element, set, focus: () => controls.text.focus() };
}

/** Call it for each request, since "today" moves on at midnight. */
export function searchOf({ text, task, status, verdict, ...when }) {
  const [since, until] = periodOf(when).map((moment) => moment && moment.toISOString());
  const search = { text: text.trim(), task, status, verdict, since, until };
  return Object.fromEntries(Object.entries(search).filter(([, value]) => value));
}

function periodOf({ days, from, to }) {
  if (days === CHOSEN) return [from && parseDay(from), to && midnight(parseDay(to), 1)];
  return (PERIODS[days] ?? []).map((daysOn) => midnight(new Date(), daysOn));
}
