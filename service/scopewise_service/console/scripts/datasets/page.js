// The reviewed exams of each task, to take away for training.

import { currentCaller, may } from "../api/caller.js";
import { download } from "../api/download.js";
import { getJson } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { count, words } from "../lib/format.js";
import { TASKS } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { button, checkbox, hint, panel, problemLine, row } from "../ui/controls.js";
import { retentionHint } from "../ui/retention.js";

export async function datasetsPage(signal) {
  const mayExport = may(await currentCaller(), "admin");
  const problem = problemLine();
  const cards = h("div", { class: "cards" });
  const phantoms = checkbox("Include exams that a phantom model answered", {
    onchange: () => refresh().catch((error) => show(problem.element, error.message)),
  });

  async function refresh() {
    const isIncluded = phantoms.control.checked;
    const query = `?phantoms=${isIncluded}`;
    const summaries = await Promise.all(
      TASKS.map((task) => getJson(`/v1/datasets/${task}${query}`, signal)),
    );
    if (isIncluded !== phantoms.control.checked) return;
    show(
      cards,
      summaries.map((summary) => card(summary, query, mayExport)),
    );
  }

  const [limits] = await Promise.all([getJson("/v1/limits", signal), refresh()]);
  return [
    h("h1", {}, "Datasets"),
    h(
      "div",
      { class: "prose" },
      h(
        "p",
        {},
        "Accepted and corrected exams make a dataset. Unpacked, it is a folder that ",
        h("code", {}, "scopewise train"),
        " reads. It names each patient by a pseudonym, and its DICOM files lose their identifying ",
        "tags. Text that is burnt into the pictures stays.",
      ),
      retentionHint(limits),
      !mayExport && hint("Only an admin can download a dataset."),
    ),
    phantoms,
    problem.element,
    cards,
  ];
}

function card({ task, exams, left_out }, query, mayExport) {
  const problem = problemLine();
  const save = () => download(`/v1/datasets/${task}/archive${query}`, `${task}-reviewed.zip`);
  return panel(
    words(task),
    headline(count(exams, "exam")),
    Object.entries(left_out).map(([reason, number]) => hint(`${number} left out: ${reason}.`)),
    mayExport && row(button("Download", problem.guard(save), { disabled: !exams })),
    problem.element,
  );
}
