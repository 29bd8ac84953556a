// The observed picture, with the benign one or their difference drawn over it from the right.

import { h, onDrag } from "../lib/dom.js";
import { cssShare } from "../lib/format.js";
import { clamp } from "../lib/numbers.js";
import { checkbox } from "./controls.js";
import { loadPicture } from "./picture.js";

export const BENIGN_CAVEAT =
  "The benign picture is the model's drawing. It is no observation and no forecast.";

/** `images` are a result's, of one frame. It starts as observed, so that no lesion is hidden. */
export async function comparison(images, subject, signal) {
  const load = (kind, alt) => {
    const image = images.find((one) => one.kind === kind);
    return image && loadPicture(image.url, `${subject}, ${alt}`, signal);
  };
  const [observed, benign, difference] = await Promise.all([
    load("observed", "as observed"),
    load("benign_counterfactual", "redrawn as benign"),
    load("difference", "where the benign picture differs"),
  ]);

  const tag = h("span", { class: "tag right" }, "Benign, synthetic");
  const cover = h("div", { class: "cover" }, benign, tag);
  const divider = h("div", { class: "divider" });
  const aspect = observed.naturalWidth / observed.naturalHeight;
  const stage = h(
    "div",
    { class: "stage", style: { "--aspect": aspect } },
    observed,
    h("span", { class: "tag" }, "Observed"),
    cover,
    divider,
  );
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

  divide(1);
  onDrag(divider, stage, (x) => divide(clamp(x, 0, 1)));
  const tools = h(
    "div",
    { class: "row tools" },
    h("div", { class: "blend" }, "Benign", slider, "Observed"),
    difference && checkbox("Difference", { onchange: showDifference }),
  );
  const element = h("div", { class: "viewer" }, h("div", { class: "screen" }, stage), tools);
  return { element, stage, tools, aspect };
}
