// The rows of one page of the worklist. A refresh leaves alone what has not changed, so that it
// takes neither the focus nor a row from under the pointer.

import { firstExamOf } from "../api/search.js";
import { dayName, timeOfDay } from "../lib/days.js";
import { h, show } from "../lib/dom.js";
import { shortId, words } from "../lib/format.js";
import { nameOf } from "../patient/banner.js";
import { patientOf } from "../patient/fields.js";
import { badge, verdictBadge } from "../ui/answers.js";
import { button, hint, table } from "../ui/controls.js";

/** `onOpen` gets an exam's id, and `onPatient` a patient's. `eraser(id)` makes a handler, if given. */
export function examTable({ onOpen, onPatient, eraser }) {
  const element = table(["Time", "Patient", "Accession", "Exam", "Status"], []);
  const [body] = element.tBodies;
  let rows = new Map();

  function draw({ exams, damaged }) {
    const earlier = rows;
    rows = new Map();
    const keep = (id, facts, make) => {
      const gist = JSON.stringify(facts);
      rows.set(id, earlier.get(id)?.gist === gist ? earlier.get(id) : { gist, row: make() });
      return rows.get(id).row;
    };
    for (const id of damaged) keep(id, null, () => damagedRow(id));
    exams.forEach((exam, index) => {
      const isGrouped = index > 0 && firstExamOf(exams[index - 1]) === firstExamOf(exam);
      const facts = [patientOf(exam), isGrouped, dayName(new Date(exam.created_at))];
      const cell = keep(exam.id, facts, () => examRow(exam, isGrouped)).lastChild;
      const badges = h("div", { class: "row" }, statusOf(exam));
      if (cell.textContent !== badges.textContent) show(cell, badges);
    });
    for (const [id, { row }] of earlier) if (rows.get(id)?.row !== row) row.remove();
    [...rows.values()].forEach(({ row }, index) => {
      if (body.children[index] !== row) body.insertBefore(row, body.children[index] ?? null);
    });
    element.hidden = !rows.size;
  }

  function examRow(exam, isGrouped) {
    const came = new Date(exam.created_at);
    const link = h(
      "a",
      { href: `#/exams/${exam.id}`, onclick: () => onOpen(exam.id) },
      `${words(exam.task)} ${shortId(exam.id)}`,
    );
    const onclick = ({ target }) => {
      if (!target.closest("a, button") && getSelection().isCollapsed) link.click();
    };
    return h(
      "tr",
      { class: isGrouped ? "opens rerun" : "opens", onclick },
      h("td", { class: "time" }, h("p", {}, timeOfDay(came), " "), hint(dayName(came))),
      h("td", { class: "who" }, isGrouped ? hint("Rerun") : patientCell(exam)),
      h("td", { class: "accession", translate: "no" }, !isGrouped && exam.accession),
      h("td", { class: "what" }, link, hint(exam.rerun_of && !isGrouped && "Rerun · ", exam.model)),
      h("td", { class: "status" }),
    );
  }

  function patientCell(exam) {
    const { patient_id, birth_date } = exam;
    const others = button(patient_id, () => onPatient(patient_id), {
      class: "link",
      translate: "no",
      title: "Show this patient's exams",
    });
    return [
      h("p", { class: "name" }, nameOf(exam), " "),
      hint(patient_id && others, birth_date && h("span", {}, ` born ${birth_date}`)),
    ];
  }

  const damagedRow = (id) =>
    h(
      "tr",
      { class: "unreadable" },
      h("td", { colspan: 3 }, `The record of exam ${shortId(id)} can't be read.`),
      h("td", {}, eraser && button("Erase…", eraser(id))),
      h("td", {}, badge("Damaged", "warning")),
    );

  element.hidden = true;
  return { element, draw, linkTo: (id) => rows.get(id)?.row.querySelector("a") };
}

const statusOf = (exam) => [stateOf(exam), exam.damaged.length > 0 && badge("Damaged", "warning")];

function stateOf({ status, progress, verdict, assessed }) {
  if (verdict) return verdictBadge(verdict);
  if (assessed === false) return badge("Not assessed", "warning");
  if (status === "running") return badge(`Running, ${Math.floor(100 * progress)}%`);
  return badge(words(status), status === "failed" ? "warning" : "");
}
