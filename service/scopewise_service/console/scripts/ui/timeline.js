// Lanes over a time axis, with a cursor that a pointer or the keyboard moves.

import { h, onDrag, onKeys, setAttributes } from "../lib/dom.js";
import { clock, cssShare, preciseClock, words } from "../lib/format.js";
import { ribbon } from "./lanes.js";

const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const MOST_TICKS = 8;

export function timeline({ durationS, lanes, unassessed, seek, step }) {
  const cursor = h("div", { class: "cursor" });
  const hatching = ribbon(unassessed, durationS, "unassessed", ({ reason }) => ({
    title: `Not assessed: ${words(reason).toLowerCase()}`,
  }));
  const element = h(
    "div",
    {
      class: "timeline",
      role: "slider",
      tabindex: 0,
      "aria-label": "Time in the recording",
      "aria-valuemin": 0,
      "aria-valuemax": durationS,
      "aria-valuenow": 0,
    },
    h("div", { class: "lanes" }, lanes, hatching, cursor),
    axis(durationS),
  );
  onDrag(element, element, (x) => seek(x * durationS));
  onKeys(element, {
    ArrowLeft: (stride) => step(-stride),
    ArrowRight: (stride) => step(stride),
    ArrowDown: (stride) => step(-stride),
    ArrowUp: (stride) => step(stride),
    PageDown: () => step(-60),
    PageUp: () => step(60),
    Home: () => seek(0),
    End: () => seek(durationS),
  });

  function point(timeS) {
    cursor.style.left = cssShare(timeS / durationS);
    setAttributes(element, { "aria-valuenow": timeS, "aria-valuetext": preciseClock(timeS) });
  }

  return { element, point };
}

function axis(durationS) {
  const everyS = TICKS_S.find((tickS) => durationS / tickS <= MOST_TICKS) ?? TICKS_S.at(-1);
  const ticks = [];
  for (let timeS = 0; timeS < 0.94 * durationS; timeS += everyS) {
    ticks.push(h("span", { style: { left: cssShare(timeS / durationS) } }, clock(timeS)));
  }
  return h("div", { class: "axis" }, ticks);
}
