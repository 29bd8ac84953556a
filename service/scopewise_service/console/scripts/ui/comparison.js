// The observed picture, with the benign one or their difference drawn over it from the right.

import { h, onDrag } from "../lib/dom.js";
import { cssShare } from "../lib/format.js";
import { clamp } from "../lib/numbers.js";
import { checkbox } from "./controls.js";
import { loadPicture } from "./picture.js";

export const BENIGN_CAVEAT =
  "The benign picture is the model's drawing. It is no observation and no forecast.";

export const hasBenignPicture = ({ images }) =>
  images.some(({ kind }) => kind === "benign_counterfactual");

export const withheldReasons = ({ warnings }) =>
  warnings.filter(({ code }) => code === "counterfactual_withheld").map(({ message }) => message);

/**
 * `images` are a result's, of one frame. It starts as observed, so that no lesion is hidden.
 * `reasons` stand in for a benign picture that is not there.
 */
export async function comparison(images, subject, signal, reasons = []) {
  const load = (kind, alt) => {
    const image = images.find((one) => one.kind === kind);
    return image && loadPicture(image.url, `${subject}, ${alt}`, signal);
  };
  const [observed, outlined, benign, difference] = await Promise.all([
    load("observed", "as observed"),
    load("outlined", "with the model's outlines"),
    load("benign_counterfactual", "redrawn as benign"),
    load("difference", "where the benign picture differs"),
  ]);

  const aspect = observed.naturalWidth / observed.naturalHeight;
  const stage = h(
    "div",
    { class: "stage", style: { "--aspect": aspect } },
    outlined ?? observed,
    h("span", { class: "tag" }, "Observed"),
  );
  const showOutlines = ({ target }) =>
    stage.firstChild.replaceWith(target.checked ? outlined : observed);
  const tools = h(
    "div",
    { class: "row tools" },
    benign && wipe(stage, benign, difference, subject),
    outlined && checkbox("Outlines", { checked: true, onchange: showOutlines }),
  );
  const element = h(
    "div",
    { class: "viewer" },
    h("div", { class: "screen" }, stage),
    tools,
    !benign && reasons.length > 0 && withheld(reasons),
  );
  return { element, stage, tools, aspect };
}

/** Lays the benign picture over the stage, and returns the controls that uncover it. */
function wipe(stage, benign, difference, subject) {
  const tag = h("span", { class: "tag right" }, "Benign, synthetic");
  const cover = h("div", { class: "cover" }, benign, tag);
  const divider = h("div", { class: "divider" });
  const slider = h("input", {
    type: "range",
    "aria-label": `${subject}: the share shown as observed`,
    step: 2,
    oninput: () => divide(slider.value / 100),
  });

  function divide(share) {
    slider.value = 100 * share;
    stage.style.setProperty("--split", cssShare(share));
  }

  function showDifference({ target }) {
    cover.firstChild.replaceWith(target.checked ? difference : benign);
    tag.textContent = target.checked ? "Difference" : "Benign, synthetic";
    if (target.checked) divide(0);
  }

  stage.append(cover, divider);
  divide(1);
  onDrag(divider, stage, (x) => divide(clamp(x, 0, 1)));
  return [
    h("div", { class: "blend" }, "Benign", slider, "Observed"),
    difference && checkbox("Difference", { onchange: showDifference }),
  ];
}

const withheld = (reasons) =>
  h(
    "div",
    { class: "withheld", role: "note" },
    h("strong", {}, "No benign picture"),
    reasons.map((reason) => h("p", {}, reason)),
  );
