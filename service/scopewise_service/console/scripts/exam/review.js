// A clinician's verdict. The model's answer stays on the page beside it.

import { postJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { count, moment, words } from "../lib/format.js";
import { badge } from "../ui/answers.js";
import { button, field, hint, panel, problemLine, row } from "../ui/controls.js";

const REVIEWER_ITEM = "scopewise-reviewer";

/** `reviews` are the exam's so far, the newest first. */
export function reviewPanel(exam, reviews, labels) {
  const problem = problemLine();
  const body = h("div", { class: "stack", tabindex: -1 });
  const text = (value) => h("input", { maxlength: 100, autocomplete: "off", value });
  const reviewer = text(sessionStorage.getItem(REVIEWER_ITEM));
  const patient = text(reviews[0]?.patient);
  const note = h("textarea", { maxlength: 2000, rows: 2 });
  const particulars = h(
    "details",
    {},
    h("summary", {}, "Reviewer, patient and note"),
    h(
      "div",
      { class: "stack" },
      field("Reviewer", reviewer),
      field("Patient code", patient),
      hint("Exams with the same code stay on one side of a dataset's split."),
      field("Note", note),
    ),
  );

  function turnTo(state) {
    show(problem.element);
    state();
    body.focus({ preventScroll: true });
  }

  const saving = (verdict, findings = () => null) =>
    problem.guard(async () => {
      const review = await postJson(`/v1/exams/${exam.id}/reviews`, {
        verdict,
        findings: findings(),
        reviewer: reviewer.value,
        patient: patient.value,
        note: note.value,
      });
      sessionStorage.setItem(REVIEWER_ITEM, reviewer.value);
      reviews = [review, ...reviews];
      note.value = "";
      turnTo(reviewed);
    });

  function deciding() {
    labels.draw?.(reviews[0]?.findings);
    show(
      body,
      particulars,
      row(
        button("Accept", saving("accepted"), { class: "primary" }),
        button("Correct…", () => turnTo(correcting)),
        button("Reject", saving("rejected")),
        reviews.length > 0 && button("Cancel", () => turnTo(reviewed)),
      ),
      hint("Accept takes the model's findings. Reject keeps the exam out of datasets."),
    );
  }

  function correcting() {
    const editor = labels.editor(reviews[0]?.findings);
    const save = saving("corrected", () => ({ task: exam.task, ...editor.findings() }));
    show(
      body,
      editor.element,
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
    const history = h("details", {}, h("summary", {}, count(earlier.length, "earlier review")));
    history.append(...earlier.map(entry));
    show(
      body,
      entry(latest),
      earlier.length > 0 && history,
      row(button("Review again", () => turnTo(deciding))),
    );
  }

  const entry = (review) =>
    h(
      "div",
      { class: "review" },
      row(
        badge(words(review.verdict), "affirmed"),
        hint([review.reviewer, moment(review.created_at)].filter(Boolean).join(" · ")),
      ),
      review.findings && h("p", {}, labels.describe(review.findings)),
      review.patient && hint(`Patient ${review.patient}`),
      review.note && h("p", { class: "note" }, review.note),
    );

  (reviews.length ? reviewed : deciding)();
  return panel("Review", body, problem.element);
}
