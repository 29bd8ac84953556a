import { h } from "../lib/dom.js";
import { chance, list, words } from "../lib/format.js";
import { HOURS } from "../lib/vocabulary.js";
import { headline } from "../ui/answers.js";
import { BENIGN_CAVEAT, comparison } from "../ui/comparison.js";
import { checkbox, hint, meter, panel } from "../ui/controls.js";
import { isStills } from "../ui/player.js";
import { adjustment } from "./adjustment.js";
import { dial } from "./dial.js";
import { judgedStage } from "./keyframes.js";

const INVITATIONS = {
  video: "Drag the centre, turn the 12, or pick other keyframes.",
  stills:
    "Drag the centre, turn the 12, or change stages. A stage's sharpest still is its keyframe.",
};

/** A review's hours are those of the dial that was run, and not of the one on the screen. */
const UNRUN = "The dial or its pictures were changed. Press Run again or Reset before you review.";

export async function colposcopyView(context) {
  const { result } = context.exam;
  const subject = `${words(judgedStage(result))} keyframe`;
  const pictures = await comparison(result.images, subject, context.signal);
  const face = dial(result, pictures.aspect, (moved) => changes.change(moved));
  const mirrored = checkbox("Mirrored", {
    onchange: ({ target }) => changes.change({ mirrored: target.checked }),
  });
  const invitation = INVITATIONS[isStills(result) ? "stills" : "video"];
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
    viewer: h("div", { class: "stack" }, pictures.element, changes.element, hint(BENIGN_CAVEAT)),
    findings: findings(result),
    labels: {
      obstacle: () => changes.isChanged() && UNRUN,
      editor: (earlier) => hourEditor((earlier ?? result).biopsy_hours),
    },
  };
}

const sites = (hours) => (hours.length ? `${list(hours)} o'clock` : "None");

function findings({ hours, biopsy_hours, model }) {
  const entry = ({ hour, probability }) =>
    h(
      "li",
      { class: biopsy_hours.includes(hour) ? "biopsy" : null },
      h("span", { class: "hour" }, hour),
      meter(probability),
      chance(probability),
    );
  return panel(
    "Suggested biopsy sites",
    headline(sites(biopsy_hours)),
    h("ul", { class: "hours", "aria-label": "Each hour's probability" }, hours.map(entry)),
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
