// One exam, from the queue to its review.

import { getJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { moment, shortId, words } from "../lib/format.js";
import { sleep } from "../lib/numbers.js";
import { hasEnded } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { caveats, unassessedLines } from "../ui/caveats.js";
import { hint, panel } from "../ui/controls.js";
import { isStills } from "../ui/player.js";
import { actions } from "./actions.js";
import { colonoscopyView } from "./colonoscopy.js";
import { colposcopyView } from "./colposcopy.js";
import { withHoles } from "./holes.js";
import { mammographyView } from "./mammography.js";
import { reviewPanel } from "./review.js";
import { surgeryView } from "./surgery.js";
import { unassessedView } from "./unassessed.js";

// A view has a `viewer`, its `findings` and any `details`. Its `labels` are what a review needs:
// `describe(findings)`, `editor(findings)` and perhaps `draw(findings)`.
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
  const page = h("div", { class: "page" }, heading(exam), panel("Analysis", status, bar));
  untilEnded(exam, bar, status, signal)
    .then((ended) => endedExam(ended, signal))
    .then(
      (content) => show(page, content),
      (error) => show(page, heading(exam), h("p", { class: "problem" }, error.message)),
    );
  return page;
}

async function untilEnded(exam, bar, status, signal) {
  let trouble = null;
  while (!hasEnded(exam)) {
    const isRunning = exam.status === "running";
    const text = trouble ?? (isRunning ? "Analysing…" : "Waiting in the queue…");
    if (status.textContent !== text) show(status, text);
    if (isRunning && exam.progress) bar.value = exam.progress;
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
  const result = exam.result && withHoles(exam.result);
  if (!result)
    return [heading(exam), panel("Analysis", headline("Failed"), h("p", {}, exam.error))];
  const [{ times_s: previews, crops }, { reviews }] = await Promise.all([
    getJson(`/v1/exams/${exam.id}/previews`, signal),
    getJson(`/v1/exams/${exam.id}/reviews`, signal),
  ]);
  const makeView = result.assessed ? VIEWS[exam.task] : unassessedView;
  const view = await makeView({ exam: { ...exam, result }, previews, crops, signal });
  return [
    heading(exam),
    caveats(result.model, result.warnings, unassessedLines(result.not_assessed, isStills(result))),
    h(
      "div",
      { class: "workspace" },
      view.viewer,
      h(
        "div",
        { class: "stack" },
        view.findings,
        view.labels && reviewPanel(exam, reviews, view.labels),
      ),
    ),
    view.details,
    modelFacts(result),
  ];
}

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
    `on ${model.provider}. ${model.intended_use}`,
  );
