// What can be done with a whole exam.

import { may } from "../api/caller.js";
import { download, openInTab } from "../api/download.js";
import { getModels, postJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { discardWork } from "../lib/leaving.js";
import { hasEnded } from "../lib/vocabulary.js";
import { button, field, hint, offerModels, problemLine, row } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { hindsightOption } from "../ui/hindsight.js";
import { isStills } from "../ui/player.js";
import { polypOptions } from "../ui/polyp-options.js";
import { askToEraseExam } from "./erasing.js";

const DOWNLOADS = [
  ["PDF", "pdf", "pdf"],
  ["CSV", "csv", "csv"],
  ["FHIR", "fhir", "json"],
  ["DICOM", "dicom", "dcm"],
];
const TASK_OPTIONS = { colonoscopy: polypOptions, surgery: hindsightOption };

export function actions(exam, caller) {
  const { element, guard } = problemLine();
  const report = (format) => `/v1/exams/${exam.id}/report?format=${format}`;
  const downloads = DOWNLOADS.map(([label, format, suffix]) =>
    button(
      label,
      guard(() => download(report(format), `${exam.task}-${exam.id}.${suffix}`)),
    ),
  );
  const status = h("p", { class: "hint", role: "status" });
  const video = exam.task === "colonoscopy" && button("MP4", guard(downloadVideo));

  async function downloadVideo() {
    show(status, "Making the video. A long recording takes minutes.");
    await download(report("mp4"), `${exam.task}-${exam.id}.mp4`).finally(() => show(status));
  }

  const printable = button(
    "Report",
    guard(() => openInTab(report("html"))),
  );
  const again = button(
    "Other options…",
    guard(() => askForOptions(exam)),
  );
  const eraser = button(
    hasEnded(exam) ? "Erase…" : "Cancel and erase…",
    guard(() => erase(exam)),
  );
  const buttons = row(
    exam.result &&
      h(
        "div",
        { class: "joined", role: "group", "aria-label": "Reports" },
        printable,
        downloads,
        video,
      ),
    hasEnded(exam) && may(caller, "clinician") && again,
    may(caller, "admin") && eraser,
  );
  return h("div", { class: "stack" }, buttons, video && status, element);
}

/** `changes` are laid over the exam's options. A null one goes back to its default. */
export async function runAgain(exam, changes, model = exam.model) {
  const options = { ...exam.options, ...changes };
  // A centre belongs to the picture on which it was placed, whichever is judged next.
  if (options.centre && (changes.centre || options.centre_time_s === null)) {
    options.centre_time_s = exam.result?.images.find(({ kind }) => kind === "observed")?.time_s;
  }
  const rerun = await postJson(`/v1/exams/${exam.id}/reruns`, { model, options });
  location.hash = `#/exams/${rerun.id}`;
}

async function askForOptions(exam) {
  const model = offerModels(h("select", {}), await getModels(), exam.task, exam.model);
  const number = (name, attributes) =>
    h("input", { type: "number", value: exam.options[name], ...attributes });
  const effort = { min: 1, max: 1000, placeholder: "Model's own" };
  const inputs = {
    seed: number("seed", { min: 0, required: true }),
    steps: number("steps", effort),
    samples: number("samples", effort),
  };
  const isVideo = !(exam.result && isStills(exam.result));
  const own = TASK_OPTIONS[exam.task]?.(exam.options, { isVideo });
  const content = [
    field("Model", model),
    row(field("Seed", inputs.seed), field("Steps", inputs.steps), field("Samples", inputs.samples)),
    own?.element,
    hint("This makes a new exam from the same recording. The present one stays."),
  ];
  await ask("Run with other options", content, "Run again", () => {
    const typed = Object.entries(inputs).map(([name, { value }]) => [name, value ? +value : null]);
    return runAgain(exam, { ...Object.fromEntries(typed), ...own?.read() }, model.value);
  });
}

async function erase(exam) {
  if (!(await askToEraseExam(exam))) return;
  discardWork();
  location.hash = "#/exams";
}
