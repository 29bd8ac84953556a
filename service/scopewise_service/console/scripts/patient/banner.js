// Says whom an exam is of.

import { h } from "../lib/dom.js";

const FACTS = {
  patient_id: "ID",
  birth_date: "Born",
  accession: "Accession",
  operator: "Operator",
};

export function patientBanner(patient, ...controls) {
  const given = Object.keys(FACTS).filter((name) => patient[name]);
  const valueOf = (name) => (name === "operator" ? personName(patient[name]) : patient[name]);
  const fact = (name) =>
    h("div", {}, h("dt", {}, FACTS[name]), " ", h("dd", { translate: "no" }, valueOf(name)), " ");
  return h(
    "section",
    { class: "banner", "aria-label": "Patient", tabindex: 0 },
    h("p", { class: "name" }, nameOf(patient), " "),
    given.length > 0 && h("dl", {}, given.map(fact)),
    h("div", { class: "row" }, controls),
  );
}

export function nameOf({ patient_name, patient_id }) {
  if (patient_name) return personName(patient_name);
  return h("span", { class: "absent" }, patient_id ? "No name" : "No patient");
}

/**
 * DICOM's `Family^Given^Middle^Prefix^Suffix` looks like "Family, Given Middle, Prefix, Suffix".
 * The carets stay in the text, so the name is copied as it is stored.
 */
function personName(name) {
  const element = h("bdi", { translate: "no", title: name });
  // An equals sign starts the same name in another script.
  for (const group of name.split(/(?<==)/)) {
    const parts = group.split(/(\^+)/);
    let component = 0;
    parts.forEach((part, index) => {
      if (index % 2 === 0) return element.append(part);
      component += part.length;
      const isBetween = parts[index - 1] && !["", "="].includes(parts[index + 1]);
      const shown = isBetween ? (component === 2 && part.length === 1 ? " " : ", ") : "";
      element.append(h("span", { class: "caret", "data-shown": shown }, h("span", {}, part)));
    });
  }
  return element;
}
