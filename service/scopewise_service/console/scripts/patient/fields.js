// The inputs for a patient and an order, and the server's refusal of them in the form's words.

import { isoDay } from "../lib/days.js";
import { h } from "../lib/dom.js";
import { list } from "../lib/format.js";
import { field } from "../ui/controls.js";

const FIELDS = {
  patient_name: { label: "Patient name", noun: "name", most: 200 },
  patient_id: { label: "Patient ID", noun: "patient ID", most: 64 },
  birth_date: { label: "Birth date", noun: "birth date" },
  accession: { label: "Accession number", noun: "accession number", most: 64 },
  operator: { label: "Operator", noun: "operator", most: 200 },
};
const EARLIEST_BIRTH = "1850-01-01";

/** A browser must not offer these to the next patient, restore them, or send them off to be spelt. */
export const UNREMEMBERED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export const patientOf = (exam) =>
  Object.fromEntries(Object.keys(FIELDS).map((name) => [name, exam[name] ?? null]));

export function patientFields(given = {}) {
  const inputs = Object.entries(FIELDS).map(([name, { most }]) => {
    const input = h("input", {
      ...(most ? { dir: "auto" } : { type: "date", max: "9999-12-31" }),
      ...UNREMEMBERED,
      value: given[name],
      // Only what is typed is checked: a DICOM file may state what could not be typed.
      oninput: () => {
        input.setCustomValidity(most ? textFault(input.value, most) : dateFault(input.value));
        input.ariaInvalid = null;
      },
    });
    return { name, input, initial: input.value };
  });
  const valuesOf = (some) =>
    Object.fromEntries(some.map(({ name, input }) => [name, input.value.trim() || null]));

  function clear() {
    for (const { input } of inputs) {
      input.value = "";
      input.setCustomValidity("");
      input.ariaInvalid = null;
    }
  }

  /** Marks the fields that contradict the file, and returns an error that names them. */
  function explain(error, advice) {
    if (error.code !== "patient_mismatch") return error;
    const differing = inputs.filter(({ name }) => error.detail.includes(`\`${name}\``));
    if (!differing.length) return error;
    for (const { input } of differing) input.ariaInvalid = true;
    const nouns = list(differing.map(({ name }) => FIELDS[name].noun));
    return new Error(`The DICOM file states another ${nouns}. ${advice}`);
  }

  return {
    element: h(
      "div",
      { class: "patient-fields" },
      inputs.map(({ name, input }) => field(FIELDS[name].label, input)),
    ),
    filled: () => valuesOf(inputs.filter(({ input }) => input.value.trim())),
    changed: () => valuesOf(inputs.filter(({ input, initial }) => input.value !== initial)),
    clear,
    explain,
  };
}

export const patientFieldset = (fields) =>
  h("fieldset", { class: "patient" }, h("legend", {}, "Patient, optional"), fields.element);

/** The server checks these too, but only once a whole upload is sent or a stream has begun. */
function textFault(text, most) {
  // A `maxlength` would cut a pasted identifier without a word.
  if ([...text.trim()].length > most) return `Use at most ${most} characters.`;
  return /[\\\p{Cc}]/u.test(text.trim()) ? "DICOM can't hold a backslash or a tab here." : "";
}

function dateFault(day) {
  if (day > isoDay(new Date())) return "That day has not come yet.";
  return day && day < EARLIEST_BIRTH ? "Give all four digits of the year." : "";
}
