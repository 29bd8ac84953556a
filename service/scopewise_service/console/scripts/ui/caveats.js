// What a reader has to know about an answer. It sticks to the top, so it is always in view.

import { h } from "../lib/dom.js";

// What else sticks or scrolls has to stay clear of the band.
const heights = new ResizeObserver(([{ target }]) =>
  document.documentElement.style.setProperty("--caveats-height", `${target.offsetHeight}px`),
);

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
  const band = h(
    "section",
    { class: "caveats", "aria-label": "Caveats", tabindex: 0 },
    part("Warnings", messages, messages.length),
    part("Not assessed", unassessed, unassessed.length),
    part("Trained on", [model.trained_on], false),
  );
  heights.disconnect();
  heights.observe(band);
  return band;
}
