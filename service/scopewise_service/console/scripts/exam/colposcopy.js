import { h } from "../lib/dom.js";
import { chance, list, percent, words } from "../lib/format.js";
import { HOURS } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { BENIGN_CAVEAT, comparison, hasBenignPicture, withheldReasons } from "../ui/comparison.js";
import { checkbox, hint, panel } from "../ui/controls.js";
import { isStills } from "../ui/player.js";
import { adjustment } from "./adjustment.js";
import { assessmentForm } from "./assessment.js";
import { dial } from "./dial.js";
import { hourList } from "./hours.js";
import { judgedStage } from "./keyframes.js";
import { stillsPanel } from "./stills.js";

const INVITATIONS = {
  video: "Drag the centre, turn the 12, or pick other keyframes.",
  stills:
    "Drag the centre, turn the 12, or change stages. A stage's sharpest still is its keyframe.",
  everyStill: "Drag the centre, turn the 12, or change stages.",
};

/** A review's hours are those of the dial that was run, and not of the one on the screen. */
const UNRUN = "The dial or its pictures were changed. Press Run again or Reset before you review.";
const CIRCLES_OS = "The lesion circles the os. A site marks only where it scores highest.";

export async function colposcopyView(context) {
  const { result } = context.exam;
  const subject = `${words(judgedStage(result))} keyframe`;
  const keyS = result.images.find(({ kind }) => kind === "observed").time_s;
  const images = result.images.filter(({ kind, time_s }) => kind !== "outlined" || time_s === keyS);
  const [pictures, assessment] = await Promise.all([
    comparison(images, subject, context.signal, withheldReasons(result)),
    assessmentForm(result.task, context.signal),
  ]);
  const face = dial(
    result,
    pictures.aspect,
    context.mayRerun && ((moved) => changes.change(moved)),
  );
  const mirrored = checkbox("Mirrored", {
    disabled: !context.mayRerun,
    onchange: ({ target }) => changes.change({ mirrored: target.checked }),
  });
  const forStills = result.model.outlines ? INVITATIONS.everyStill : INVITATIONS.stills;
  const invitation = isStills(result) ? forStills : INVITATIONS.video;
  const changes = adjustment(context, invitation, (changed) => {
    const pose = { ...result, ...changed };
    const isMoved = ["centre", "rotation_deg", "mirrored"].some(
      (name) => String(pose[name]) !== String(result[name]),
    );
    face.draw(pose, { isShaded: !isMoved });
    mirrored.control.checked = pose.mirrored;
  });
  const shown = checkbox("Dial", {
    checked: true,
    onchange: ({ target }) => face.element.classList.toggle("off", !target.checked),
  });
  pictures.stage.append(face.element);
  pictures.tools.append(shown, mirrored);
  return {
    viewer: h(
      "div",
      { class: "stack" },
      pictures.element,
      changes.element,
      hasBenignPicture(result) && hint(BENIGN_CAVEAT),
    ),
    findings: [result.extent && extentPanel(result.extent), sitesPanel(result)],
    details: stillsPanel(context),
    labels: {
      assessment,
      obstacle: () => changes.isChanged() && UNRUN,
      editor: (earlier) => hourEditor((earlier ?? result).biopsy_hours),
    },
  };
}

const sites = (hours) => (hours.length ? `${list(hours)} o'clock` : "None");

function extentPanel({ quadrants, share, circles_os }) {
  if (!quadrants.length && !circles_os) return panel("Extent", hint("Nothing is outlined."));
  const names = quadrants.map((quadrant) => quadrant.replace("-", "–"));
  return panel(
    "Extent",
    headline(circles_os ? "All round the os" : `${quadrants.length} of 4 quadrants`),
    h("p", { class: "figures" }, h("strong", {}, percent(share)), " of the cervix in view"),
    names.length > 0 && hint(`${names.length > 1 ? "Quadrants" : "Quadrant"} ${sites(names)}.`),
  );
}

function sitesPanel({ hours, biopsy_hours, extent, model }) {
  return panel(
    "Suggested biopsy sites",
    headline(sites(biopsy_hours)),
    extent?.circles_os && h("p", { class: "problem" }, CIRCLES_OS),
    hourList(hours, biopsy_hours),
    hint(
      "Yellow shades each hour by its probability. Blue marks the peak of each suspicious area",
      model.threshold ? `, from ${chance(model.threshold)} up.` : ".",
    ),
  );
}

function hourEditor(chosen) {
  const boxes = HOURS.map((hour) =>
    h("input", {
      type: "checkbox",
      "aria-label": `${hour} o'clock`,
      checked: chosen.includes(hour),
    }),
  );
  const labels = boxes.map((box, index) => h("label", {}, box, h("span", {}, HOURS[index])));
  return {
    element: h(
      "fieldset",
      {},
      h("legend", {}, "Biopsy sites, on the dial of this result"),
      h("div", { class: "choice sixes" }, labels),
    ),
    findings: () => ({ biopsy_hours: HOURS.filter((_, index) => boxes[index].checked) }),
  };
}
