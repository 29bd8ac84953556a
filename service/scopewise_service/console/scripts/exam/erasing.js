// Asks before erasing, and says how many exams will go. Each resolves to whether they went.

import { postJson, request } from "../api/http.js";
import { countExamsOf, countExamsOfRecording, firstExamOf } from "../api/search.js";
import { h, onKeys, show } from "../lib/dom.js";
import { count, shortId } from "../lib/format.js";
import { hasEnded } from "../lib/vocabulary.js";
import { choice, hint } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { worklistState } from "../worklist/state.js";

const LOST = "Recordings, results and reviews are erased for good.";
const SENT = "What was downloaded, or sent to an archive or another system, stays there.";
const UNFINISHED = "The patient's live exams, and files that are not yet an exam, go too.";
const STAYING = "The recording stays with its other exams.";

const eraseExam = (id, query = "") => request(`/v1/exams/${id}${query}`, { method: "DELETE" });

async function erasePatient(patient_id) {
  await postJson("/v1/patients/erase", { patient_id });
  worklistState.forgetPatient();
}

export async function askToEraseExam(exam) {
  const scopes = await scopesOf(exam);
  const isRunning = !hasEnded(exam);
  const [action, remark] = [h("span", {}), hint()];
  // A recording that is erased should not live on in its reruns. A rerun is often just a trial.
  let scope = (!exam.first_exam && scopes.recording) || scopes.exam;

  function choose(chosen) {
    scope = chosen;
    const alone = isRunning ? "Stop and erase" : "Erase";
    show(action, scope.exams > 1 ? `Erase ${count(scope.exams, "exam")}` : alone);
    show(remark, scope.remark && `${scope.remark} `, SENT);
  }

  const entries = Object.entries(scopes).map(([name, { label }]) => [name, label]);
  const [first] = entries.find(([name]) => scopes[name] === scope);
  const offer = choice("What to erase", entries, first, (name) => choose(scopes[name]));
  offer.classList.add("listed");
  // The focus starts here, so a second Enter on the button that asked would erase.
  onKeys(offer, { Enter() {} });
  choose(scope);
  return ask(
    isRunning ? "Stop this exam and erase it?" : "Erase this exam?",
    [entries.length > 1 && offer, h("p", {}, LOST), remark],
    action,
    () => scope.erase(),
    isRunning ? "Let it run" : "Keep it",
  );
}

async function scopesOf(exam) {
  const { patient_id } = exam;
  const [ofRecording, ofPatient] = await Promise.all([
    countExamsOfRecording(exam),
    patient_id && countExamsOf(patient_id),
  ]);
  const scopes = {
    exam: {
      label: "Only this exam",
      exams: 1,
      remark: ofRecording > 1 && STAYING,
      erase: () => eraseExam(exam.id),
    },
  };
  if (ofRecording > 1) {
    scopes.recording = {
      label: exam.first_exam
        ? `All ${ofRecording} exams of this recording`
        : `This exam and its ${ofRecording > 2 ? `${ofRecording - 1} reruns` : "rerun"}`,
      exams: ofRecording,
      erase: () => eraseExam(firstExamOf(exam), "?reruns=true"),
    };
  }
  if (patient_id) {
    scopes.patient = {
      label: `All of patient ${patient_id}: ${count(ofPatient, "exam")}`,
      exams: ofPatient,
      remark: UNFINISHED,
      erase: () => erasePatient(patient_id),
    };
  }
  return scopes;
}

export async function askToErasePatient(patientId) {
  const exams = count(await countExamsOf(patientId), "exam");
  const content = [
    h("p", {}, "Patient ", h("strong", {}, patientId), ` has ${exams}, counting reruns. ${LOST}`),
    hint(`${UNFINISHED} ${SENT}`),
  ];
  const erase = () => erasePatient(patientId);
  return ask("Erase all of this patient?", content, `Erase ${exams}`, erase, "Keep them");
}

/** Nothing but its id is known of an exam whose record can't be read. */
export function askToEraseDamaged(id) {
  const content = [h("p", {}, LOST), hint("Its reruns stay. A backup may still have its record.")];
  const title = `Erase the damaged exam ${shortId(id)}?`;
  return ask(title, content, "Erase", () => eraseExam(id), "Keep it");
}
