// An exam's patient banner, with the ways to correct it and to the patient's other exams.

import { may } from "../api/caller.js";
import { request } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { patientBanner } from "../patient/banner.js";
import { patientFields, patientOf } from "../patient/fields.js";
import { button, hint } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { worklistState } from "../worklist/state.js";

const SCOPE =
  "This corrects every exam of the recording, reruns too. What its DICOM files state stays.";
const ADVICE = "That can't be changed here. Correct the file where it was made, and send it again.";

/** A correction is written into `exam`. Call `draw` when anything else has changed that. */
export function examPatient(exam, caller, onCorrected) {
  const element = h("div", { class: "contents" });
  let shown = null;

  function draw() {
    const patient = patientOf(exam);
    if (JSON.stringify(patient) === shown) return;
    shown = JSON.stringify(patient);
    const label = Object.values(patient).some(Boolean) ? "Correct patient…" : "Add patient…";
    const controls = [
      patient.patient_id && button("This patient's exams", showOthers, { class: "link" }),
      may(caller, "clinician") && button(label, correct, { class: "link" }),
    ];
    show(element, patientBanner(patient, controls));
  }

  function showOthers() {
    worklistState.openPatient(exam.patient_id);
    location.hash = "#/exams";
  }

  async function correct() {
    const fields = patientFields(exam);
    const save = async () => {
      const sent = request(`/v1/exams/${exam.id}`, { method: "PATCH", json: fields.changed() });
      const response = await sent.catch((error) => Promise.reject(fields.explain(error, ADVICE)));
      Object.assign(exam, patientOf(await response.json()));
    };
    if (!(await ask("Patient and order", [fields.element, hint(SCOPE)], "Save", save))) return;
    draw();
    element.querySelector("button:last-child").focus();
    onCorrected();
  }

  draw();
  return { element, draw };
}
