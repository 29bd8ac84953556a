// A clinician's verdict. The model's answer stays on the page beside it.

import { may } from "../api/caller.js";
import { getJson, postJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { protectWork } from "../lib/leaving.js";
import { badge, verdictBadge } from "../ui/answers.js";
import { button, field, hint, panel, problemLine, row } from "../ui/controls.js";
import { assessmentRecord } from "./assessment.js";

const REVIEWER_ITEM = "scopewise-reviewer";
const VERDICTS = "Accept takes the model's findings. Reject keeps the exam out of datasets.";
const NO_FINDINGS = "The model has no findings here. Either verdict saves your own assessment.";

/** `standing` gets the latest verdict, to be shown beside the model's conclusion. */
export function reviewPanel({ exam, summary, caller, signal, onSaved }, labels, standing) {
  let [{ reviews }, isCorrected] = [summary, () => false];
  const [problem, { assessment }] = [problemLine(), labels];
  const body = h("div", { class: "stack", tabindex: -1 });
  const text = (value) => h("input", { maxlength: 100, autocomplete: "off", value });
  const [mayReview, isSignedIn] = [may(caller, "clinician"), Boolean(caller.subject)];
  const reviewer = text(isSignedIn ? caller.name : sessionStorage.getItem(REVIEWER_ITEM));
  reviewer.readOnly = isSignedIn;
  const patient = text(summary.patient);
  const note = h("textarea", { maxlength: 2000, rows: 2 });
  const particulars = h(
    "details",
    {},
    h("summary", {}, "Reviewer, patient and note"),
    h(
      "div",
      { class: "stack" },
      field("Reviewer", reviewer),
      isSignedIn && hint("You are signed in, so the review carries your verified name."),
      field("Patient code", patient),
      hint("Exams with the same code stay on one side of a dataset's split."),
      field("Note", note),
    ),
  );

  function turnTo(state) {
    show(problem.element);
    isCorrected = () => false;
    state();
    body.focus({ preventScroll: true });
  }

  function checkUnobstructed() {
    const obstacle = labels.obstacle?.();
    if (obstacle) throw new Error(obstacle);
  }

  const saving = (verdict, findings = () => null) =>
    problem.guard(async () => {
      if (verdict !== "rejected") checkUnobstructed();
      if (assessment && !assessment.reportValidity()) return;
      await postJson(`/v1/exams/${exam.id}/reviews`, {
        verdict,
        findings: findings(),
        reviewer: isSignedIn ? "" : reviewer.value,
        // A code that was left as it was may be out of date, so the server's stays.
        patient: patient.value === patient.defaultValue ? "" : patient.value,
        note: note.value,
        assessment: assessment?.read(),
      });
      if (!isSignedIn) sessionStorage.setItem(REVIEWER_ITEM, reviewer.value);
      onSaved();
      [note.value, isCorrected] = ["", () => false];
      const latest = await getJson(`/v1/exams/${exam.id}/summary`, signal);
      reviews = latest.reviews;
      patient.value = patient.defaultValue = latest.patient;
      turnTo(reviewed);
    });

  const correct = problem.guard(() => {
    checkUnobstructed();
    turnTo(correcting);
  });

  function deciding() {
    labels.draw?.(reviews[0]?.findings);
    show(
      body,
      assessment?.element,
      particulars,
      row(
        button("Accept", saving("accepted"), { class: "primary" }),
        labels.editor && button("Correct…", correct),
        button("Reject", saving("rejected")),
        reviews.length > 0 && button("Cancel", () => turnTo(reviewed)),
      ),
      hint(labels.editor ? VERDICTS : NO_FINDINGS),
    );
  }

  function correcting() {
    const editor = labels.editor(reviews[0]?.findings);
    const before = JSON.stringify(editor.findings());
    isCorrected = () => {
      try {
        return JSON.stringify(editor.findings()) !== before;
      } catch {
        return true; // A stretch has been typed, and not yet applied.
      }
    };
    const save = saving("corrected", () => ({ task: exam.task, ...editor.findings() }));
    show(
      body,
      editor.element,
      assessment?.element,
      particulars,
      row(
        button("Save correction", save, { class: "primary" }),
        button("Cancel", () => turnTo(deciding)),
      ),
    );
  }

  function reviewed() {
    const [latest, ...earlier] = reviews;
    labels.draw?.(latest.findings);
    assessment?.reset(latest.assessment);
    show(
      standing,
      row(
        verdictBadge(latest.verdict),
        latest.verdict === "rejected" && "Don't rely on the model's answer.",
      ),
    );
    const history = h("details", {}, h("summary", {}, count(earlier.length, "earlier review")));
    history.append(...earlier.map(entry));
    show(
      body,
      entry(latest),
      earlier.length > 0 && history,
      mayReview && row(button("Review again", () => turnTo(deciding))),
    );
  }

  const entry = (review) =>
    h(
      "div",
      { class: "review" },
      h("p", {}, h("strong", {}, review.statement)),
      review.signed_in_as && row(badge("Verified", "affirmed")),
      review.description && h("p", {}, review.description),
      assessmentRecord(review),
      review.patient && hint(`Patient code ${review.patient}`),
      review.note && h("p", { class: "note" }, review.note),
    );

  assessment?.reset(null);
  protectWork(() => isCorrected() || note.value !== "" || assessment?.isChanged(), signal);
  if (reviews.length) reviewed();
  else if (mayReview) deciding();
  else show(body, hint("No one has reviewed this exam."));
  return panel("Review", body, problem.element);
}
