// What a reader has to know about an answer. It sticks to the top, so it is always in view.

import { h } from "../lib/dom.js";
import { clock, span, words } from "../lib/format.js";
import { lasting } from "../lib/stretches.js";

const LISTED = 3;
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

export function unassessedLines(stretches, isStills) {
  return [...Map.groupBy(stretches, (one) => one.reason)].map(([reason, all]) => {
    const places = all.slice(0, LISTED).map(isStills ? files : span);
    const more = all.length - places.length;
    if (more) places.push(`${more} more${isStills ? "" : `, ${clock(lasting(all))} in all`}`);
    return `${words(reason)}: ${places.join(", ")}`;
  });
}

const files = ({ start_s, end_s }) =>
  end_s - start_s > 1 ? `files ${start_s + 1}–${end_s}` : `file ${start_s + 1}`;
