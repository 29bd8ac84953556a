// What a reader has to know about an answer.

import { h } from "../lib/dom.js";

// What else sticks or scrolls has to stay clear of the band.
const heights = new ResizeObserver(([{ target }]) =>
  document.documentElement.style.setProperty("--pinned-height", `${target.offsetHeight}px`),
);

/** The patient and the caveats stick to the top, so they are always in view. */
export function pinned(...content) {
  const band = h("div", { class: "pinned" }, content);
  heights.disconnect();
  heights.observe(band);
  return band;
}

/** `unassessed` is a line for each reason. */
export function caveats(model, warnings, unassessed) {
  const part = (title, lines, isWarning) =>
    h(
      "div",
      { class: isWarning ? "warning" : null },
      h("h2", {}, title),
      (lines.length ? lines : ["None"]).map((line) => h("p", {}, line)),
    );
  const messages = warnings.map((warning) => warning.message);
  return h(
    "section",
    { class: "caveats", "aria-label": "Caveats", tabindex: 0 },
    part("Warnings", messages, messages.length),
    part("Not assessed", unassessed, unassessed.length),
    part("Trained on", [model.trained_on], false),
  );
}
