// An exam without findings. Its frames show why. A colposcopy takes its stages, and the
// clinician's own assessment.

import { h } from "../lib/dom.js";
import { headline } from "../ui/answers.js";
import { panel } from "../ui/controls.js";
import { lane } from "../ui/lanes.js";
import { player } from "../ui/player.js";
import { adjustment } from "./adjustment.js";
import { assessmentForm } from "./assessment.js";

export async function unassessedView(context) {
  const { task, result } = context.exam;
  const viewer = h("div", { class: "stack" });
  if (context.previews.length) {
    const frames = player(context, { lanes: lane("Recording", h("div", { class: "ribbon" })) });
    frames.seek(0);
    viewer.append(frames.element);
    if (task === "colposcopy") {
      viewer.append(adjustment(context, "If a stage was missed, say where it is.").element);
    }
  }
  return {
    viewer,
    findings: panel("Result", headline("Not assessed"), h("p", {}, result.reason)),
    labels: task === "colposcopy" && { assessment: await assessmentForm(task, context.signal) },
  };
}
