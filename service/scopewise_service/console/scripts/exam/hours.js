// Clock hours, as a list of probabilities and in words.

import { h } from "../lib/dom.js";
import { chance, list } from "../lib/format.js";
import { HOURS } from "../lib/vocabulary.js";
import { meter } from "../ui/controls.js";

export function hourList(hours, biopsyHours = []) {
  const entry = ({ hour, probability }) =>
    h(
      "li",
      { class: biopsyHours.includes(hour) ? "biopsy" : null },
      h("span", { class: "hour" }, hour),
      meter(probability),
      chance(probability),
    );
  return h("ul", { class: "hours", "aria-label": "Each hour's probability" }, hours.map(entry));
}

/** "4 and 11–1 o'clock". Neighbours are joined clockwise, also across 12. */
export function hourRanges(hours) {
  if (hours.length === HOURS.length) return "All twelve hours";
  const next = (hour) => (hour % HOURS.length) + 1;
  const endOf = (hour) => (hours.includes(next(hour)) ? endOf(next(hour)) : hour);
  const starts = hours.filter((hour) => !hours.some((other) => next(other) === hour));
  const ranges = starts.map((hour) => (endOf(hour) === hour ? hour : `${hour}–${endOf(hour)}`));
  return `${list(ranges)} o'clock`;
}
