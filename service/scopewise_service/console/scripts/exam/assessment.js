// The colposcopist's own record. It is never given a result, so no entry can come from the model.

import { getJson } from "../api/http.js";
import { h, onKeys, show } from "../lib/dom.js";
import { list } from "../lib/format.js";
import { button, choice, field, hint, row } from "../ui/controls.js";

const HELP =
  "Every entry is optional, and none comes from the model. Tap a choice again to clear it.";
const KEYS = "A digit picks a choice and moves on. Backspace clears it.";
const CARRIED = "These are the last review's entries. Change or clear them if they are not yours.";

/** The fields and their words are the server's, so that the reports say what was picked. */
export async function assessmentForm(task, signal) {
  const form = await getJson(`/v1/assessment-forms/${task}`, signal);
  const general = form.fields.map((one) => (one.choices.length ? options(one) : text(one)));
  const swede = form.swede.map((item) => options(item, { showsPoints: true }));
  const named = (name) => general.find((entry) => entry.name === name);
  const [adequacy, reason, impression] = ["adequacy", "inadequate_reason", "impression"].map(named);
  // The impression is formed last.
  const entries = [...general.filter((entry) => entry !== impression), ...swede, impression];
  const elementsOf = (some) => some.map((entry) => entry.element);
  const carried = row(hint(CARRIED), button("Clear all", clear));
  // It stands beside the entry at fault, since the form is taller than a screen.
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h(
    "details",
    { class: "assessment" },
    h("summary", {}, form.title),
    h(
      "div",
      { class: "stack" },
      hint(HELP, h("span", { class: "keys" }, ` ${KEYS}`)),
      carried,
      elementsOf(entries.slice(0, entries.indexOf(swede[0]))),
      h(
        "fieldset",
        { class: "stack swede" },
        h("legend", {}, "Swede score: all five items, or none"),
        elementsOf(swede),
        hint("The total is shown once the review is saved."),
      ),
      impression.element,
    ),
  );
  let saved;

  function options({ name, label, choices }, { showsPoints = false } = {}) {
    const caption = (one) => (showsPoints ? [h("b", {}, one.value), " ", one.label] : one.label);
    const group = choice(
      label,
      choices.map((one) => [one.value, caption(one)]),
    );
    const radios = [...group.querySelectorAll("input")];
    let value = null;

    function set(chosen) {
      value = chosen;
      radios.forEach((radio, index) => (radio.checked = choices[index].value === value));
      offerReason();
      problem.remove();
    }

    choices.forEach((one, index) => {
      // Arrow keys click too, but only on a radio button that is not yet chosen.
      radios[index].addEventListener("click", () => set(one.value === value ? null : one.value));
      onKeys(group, {
        [typeof one.value === "number" ? one.value : index + 1]: () => {
          set(one.value);
          radios[index].focus();
          focusAfter(name);
        },
      });
    });
    onKeys(group, { Backspace: () => set(null), Delete: () => set(null) });
    const focus = () => (radios.find((radio) => radio.checked) ?? radios[0]).focus();
    return { name, label, element: group, get: () => value, set, focus };
  }

  function text({ name, label }) {
    const input = h("input", {
      maxlength: 200,
      autocomplete: "off",
      oninput: () => problem.remove(),
    });
    const wrapper = field(label, input);
    onKeys(input, { Enter: () => focusAfter(name) });
    return {
      name,
      element: wrapper,
      get: () => (!wrapper.hidden && input.value.trim()) || null,
      set: (value) => (input.value = value ?? ""),
      focus: () => input.focus(),
    };
  }

  function offerReason() {
    reason.element.hidden = adequacy.get() !== "inadequate";
  }

  function focusAfter(name) {
    const later = entries.slice(entries.findIndex((entry) => entry.name === name) + 1);
    later.find((entry) => !entry.element.hidden)?.focus();
  }

  function fill(assessment) {
    for (const entry of general) entry.set(assessment?.[entry.name] ?? null);
    for (const item of swede) item.set(assessment?.swede?.[item.name] ?? null);
    carried.hidden = !assessment;
  }

  function clear() {
    fill(null);
    entries[0].focus();
  }

  const state = () => JSON.stringify(entries.map((entry) => entry.get()));

  /** A review doesn't inherit the last one's assessment, so the form starts from it. */
  function reset(assessment) {
    fill(assessment);
    if (assessment) element.open = true;
    saved = state();
  }

  function refuse(entry, message) {
    element.open = true;
    entry.element.before(show(problem, message));
    problem.scrollIntoView({ block: "center" });
    entry.focus();
    return false;
  }

  /** Tells whether the entries can be saved, and shows why if they can't. */
  function reportValidity() {
    if (!reason.element.hidden && !reason.get()) {
      return refuse(reason, "Say why the examination was inadequate.");
    }
    const missing = swede.filter((item) => item.get() === null);
    if (missing.length && missing.length < swede.length) {
      const labels = list(missing.map(({ label }) => label.toLowerCase()));
      return refuse(missing[0], `Give all five Swede items, or none. Still to score: ${labels}.`);
    }
    return true;
  }

  /** Gives null if nothing was entered. */
  function read() {
    const given = valuesOf(general);
    if (swede.some((item) => item.get() !== null)) given.swede = valuesOf(swede);
    return Object.keys(given).length ? given : null;
  }

  return { element, reset, reportValidity, read, isChanged: () => state() !== saved };
}

const valuesOf = (entries) =>
  Object.fromEntries(
    entries.map((entry) => [entry.name, entry.get()]).filter(([, value]) => value !== null),
  );

/** A saved review's assessment, in the reports' words. */
export const assessmentRecord = ({ assessment_title, assessment_entries }) =>
  assessment_entries.length > 0 &&
  h(
    "div",
    { class: "assessment" },
    h("h3", {}, assessment_title),
    h(
      "dl",
      {},
      assessment_entries.map(({ label, text }) => [h("dt", {}, label), h("dd", {}, text)]),
    ),
  );
