// For someone who has no recording.

import { getBlob } from "../api/http.js";
import { upload } from "../api/upload.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { phantomModel, SIDES, TASKS } from "../lib/vocabulary.js";
import { button, hint, panel, problemLine } from "../ui/controls.js";

export function phantomPanel(models, signal) {
  const problem = problemLine();
  const offered = TASKS.filter((task) => models.some(({ name }) => name === phantomModel(task)));
  const trial = (task) =>
    button(
      words(task),
      problem.guard(() => analysePhantom(task, signal)),
    );
  return (
    offered.length > 0 &&
    panel(
      "Try a phantom",
      hint("A drawn recording, answered by a model that has seen only drawings."),
      h("div", { class: "pairs" }, offered.map(trial)),
      problem.element,
    )
  );
}

async function analysePhantom(task, signal) {
  const isPair = task === "mammography";
  const queries = isPair ? SIDES.map((side) => `?side=${side}`) : [""];
  const files = await Promise.all(
    queries.map((query) => getBlob(`/v1/phantoms/${task}${query}`, signal)),
  );
  const options = isPair ? { sides: SIDES } : {};
  const exam = await upload({ task, model: phantomModel(task), options, files }, { signal });
  location.hash = `#/exams/${exam.id}`;
}
