// One exam, from the queue to its review.

import { currentCaller, may } from "../api/caller.js";
import { getJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { sleep } from "../lib/numbers.js";
import { hasEnded } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { caveats, pinned } from "../ui/caveats.js";
import { button, hint, panel, row } from "../ui/controls.js";
import { colonoscopyView } from "./colonoscopy.js";
import { colposcopyView } from "./colposcopy.js";
import { askToEraseDamaged } from "./erasing.js";
import { examFrame } from "./frame.js";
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
  const [caller, exam] = await Promise.all([
    currentCaller(),
    getJson(`/v1/exams/${id}`, signal).catch(unlessDamaged),
  ]);
  if (!exam) return unreadableExam(id, caller);
  const frame = examFrame(exam, caller, signal);
  const ended = () => endedExam({ exam, caller, signal }, frame).catch(failure);
  // The exam's heading stays, so that one which can't be shown can still be erased.
  const failure = (error) =>
    framed(frame, h("p", { class: "problem", role: "alert" }, error.message));
  if (hasEnded(exam)) return ended();
  const [bar, status] = [h("progress", { "aria-label": "Analysis" }), h("p", { role: "status" })];
  // It stands apart from the status, or a screen reader would read out every step.
  const percentage = h("p", {});
  const progress = panel("Analysis", row(status, percentage), bar);
  const page = h("div", { class: "page" }, framed(frame, progress));
  untilEnded(exam, frame, { bar, status, percentage }, signal)
    .then(ended, failure)
    .then((content) => signal.aborted || show(page, content));
  return page;
}

const unlessDamaged = (error) => (error.code === "damaged" ? null : Promise.reject(error));

function unreadableExam(id, caller) {
  const erase = async () => (await askToEraseDamaged(id)) && (location.hash = "#/exams");
  return [
    h("h1", {}, `Exam ${shortId(id)}`),
    h("p", { class: "problem" }, "This exam is damaged: its stored record can't be read."),
    may(caller, "admin") && row(button("Erase…", erase)),
  ];
}

const framed = (frame, content, band) => [
  frame.heading(),
  pinned(frame.banner, band),
  frame.faults,
  content,
  frame.deliveries,
];

async function untilEnded(exam, frame, { bar, status, percentage }, signal) {
  let trouble = null;
  while (!hasEnded(exam)) {
    const isRunning = exam.status === "running";
    const text = trouble ?? (isRunning ? "Analysing…" : "Waiting in the queue…");
    if (status.textContent !== text) show(status, text);
    if (isRunning && exam.progress) bar.value = exam.progress;
    show(percentage, isRunning && `${Math.floor(100 * exam.progress)}%`);
    await sleep(POLL_S, signal);
    try {
      frame.update(await getJson(`/v1/exams/${exam.id}`, signal));
      trouble = null;
    } catch (error) {
      if (!error.isPassing) throw error;
      trouble = `${error.message} Trying again…`;
    }
  }
}

async function endedExam({ exam, caller, signal }, frame) {
  if (!exam.result)
    return framed(frame, panel("Analysis", headline("Failed"), h("p", {}, exam.error)));
  const [{ times_s: previews, crops }, summary] = await Promise.all([
    getJson(`/v1/exams/${exam.id}/previews`, signal),
    getJson(`/v1/exams/${exam.id}/summary`, signal),
  ]);
  const { not_assessed, withheld, length_s } = summary;
  const result = { ...exam.result, not_assessed, withheld, length_s };
  const makeView = result.assessed ? VIEWS[exam.task] : unassessedView;
  const context = { exam: { ...exam, result }, summary, previews, crops, signal };
  const view = await makeView({ ...context, mayRerun: may(caller, "clinician") });
  const standing = h("div", { class: "stack" });
  const reviewing = { exam, summary, caller, signal, onSaved: frame.refresh };
  const content = [
    h(
      "div",
      { class: "workspace" },
      view.viewer,
      h(
        "div",
        { class: "stack" },
        result.assessed && conclusion(summary, standing),
        view.findings,
        view.labels && reviewPanel(reviewing, view.labels, standing),
      ),
    ),
    view.details,
  ];
  const band = caveats(result.model, summary.warnings, summary.gaps);
  return [framed(frame, content, band), modelFacts(result)];
}

const conclusion = (summary, standing) =>
  panel("Conclusion", standing, h("p", {}, summary.conclusion));

const modelFacts = ({ model, seed }) =>
  hint(
    `${model.name} ${model.version} (${model.sha256.slice(0, 12)}), seed ${seed}, `,
    model.threshold !== null && `threshold ${model.threshold}, `,
    `on ${model.provider}. ${model.intended_use}`,
  );
