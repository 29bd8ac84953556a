// One exam, from the queue to its review.

import { getJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { moment, shortId, words } from "../lib/format.js";
import { sleep } from "../lib/numbers.js";
import { hasEnded } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { caveats } from "../ui/caveats.js";
import { hint, panel, row } from "../ui/controls.js";
import { actions } from "./actions.js";
import { colonoscopyView } from "./colonoscopy.js";
import { colposcopyView } from "./colposcopy.js";
import { mammographyView } from "./mammography.js";
import { reviewPanel } from "./review.js";
import { surgeryView } from "./surgery.js";
import { unassessedView } from "./unassessed.js";

// A view has a `viewer`, its `findings` and any `details`. Its `labels` are what a review needs:
// `editor(findings)`, and perhaps `draw(findings)`, an `obstacle()` to labelling just now, and the
// form of the clinician's `assessment`. Without findings, there is only that form.
const VIEWS = {
  colposcopy: colposcopyView,
  colonoscopy: colonoscopyView,
  surgery: surgeryView,
  mammography: mammographyView,
};
const POLL_S = 0.5;

export async function examPage(signal, id) {
  const exam = await getJson(`/v1/exams/${id}`, signal);
  if (hasEnded(exam)) return endedExam(exam, signal);
  const [bar, status] = [h("progress", { "aria-label": "Analysis" }), h("p", { role: "status" })];
  // It stands apart from the status, or a screen reader would read out every step.
  const percentage = h("p", {});
  const progress = panel("Analysis", row(status, percentage), bar);
  const page = h("div", { class: "page" }, heading(exam), progress);
  untilEnded(exam, { bar, status, percentage }, signal)
    .then((ended) => endedExam(ended, signal))
    .then(
      (content) => show(page, content),
      (error) => show(page, heading(exam), h("p", { class: "problem" }, error.message)),
    );
  return page;
}

async function untilEnded(exam, { bar, status, percentage }, signal) {
  let trouble = null;
  while (!hasEnded(exam)) {
    const isRunning = exam.status === "running";
    const text = trouble ?? (isRunning ? "Analysing…" : "Waiting in the queue…");
    if (status.textContent !== text) show(status, text);
    if (isRunning && exam.progress) bar.value = exam.progress;
    show(percentage, isRunning && `${Math.floor(100 * exam.progress)}%`);
    await sleep(POLL_S, signal);
    try {
      [exam, trouble] = [await getJson(`/v1/exams/${exam.id}`, signal), null];
    } catch (error) {
      if (!error.isPassing) throw error;
      trouble = `${error.message} Trying again…`;
    }
  }
  return exam;
}

async function endedExam(exam, signal) {
  if (!exam.result)
    return [heading(exam), panel("Analysis", headline("Failed"), h("p", {}, exam.error))];
  const [{ times_s: previews, crops }, summary] = await Promise.all([
    getJson(`/v1/exams/${exam.id}/previews`, signal),
    getJson(`/v1/exams/${exam.id}/summary`, signal),
  ]);
  const { not_assessed, withheld, length_s } = summary;
  const result = { ...exam.result, not_assessed, withheld, length_s };
  const makeView = result.assessed ? VIEWS[exam.task] : unassessedView;
  const view = await makeView({ exam: { ...exam, result }, summary, previews, crops, signal });
  const standing = h("div", { class: "stack" });
  return [
    heading(exam),
    caveats(result.model, summary.warnings, summary.gaps),
    h(
      "div",
      { class: "workspace" },
      view.viewer,
      h(
        "div",
        { class: "stack" },
        result.assessed && conclusion(summary, standing),
        view.findings,
        view.labels && reviewPanel({ exam, summary, signal }, view.labels, standing),
      ),
    ),
    view.details,
    modelFacts(result),
  ];
}

const conclusion = (summary, standing) =>
  panel("Conclusion", standing, h("p", {}, summary.conclusion));

function heading(exam) {
  const earlier = exam.rerun_of;
  return h(
    "header",
    { class: "heading" },
    h(
      "div",
      {},
      h("h1", {}, `${words(exam.task)} ${shortId(exam.id)}`),
      hint(
        `${moment(exam.created_at)} · ${exam.model}`,
        earlier && [" · a rerun of ", h("a", { href: `#/exams/${earlier}` }, shortId(earlier))],
      ),
    ),
    actions(exam),
  );
}

const modelFacts = ({ model, seed }) =>
  hint(
    `${model.name} ${model.version} (${model.sha256.slice(0, 12)}), seed ${seed}, `,
    model.threshold !== null && `threshold ${model.threshold}, `,
    `on ${model.provider}. ${model.intended_use}`,
  );
