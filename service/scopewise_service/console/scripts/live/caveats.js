// A live stream's caveats: its model's, its recent frames', and what has gone unanswered.

import { h, show } from "../lib/dom.js";
import { count, list, span, words } from "../lib/format.js";
import { caveats } from "../ui/caveats.js";

/** A warning that came and went with single frames would flicker. */
const WARNING_HELD_MS = 5000;
const LISTED = 3;

/** `ready` is the stream's first message. */
export function liveCaveats(ready) {
  const element = h("div", { class: "contents" });
  const [recent, faults] = [new Map(), new Map()];
  const gaps = [];
  let shown = null;

  function note({ warnings = [], reason }) {
    const now = performance.now();
    for (const warning of warnings) recent.set(warning.code, { warning, at: now });
    for (const [code, { at }] of recent) if (now - at > WARNING_HELD_MS) recent.delete(code);
    if (reason) faults.set(reason, (faults.get(reason) ?? 0) + 1);
    draw();
  }

  function noteGap(gap) {
    gaps.push(span(gap));
    draw();
  }

  function draw() {
    const warnings = [...ready.warnings, ...[...recent.values()].map(({ warning }) => warning)];
    const lines = [...faults].map(
      ([reason, frames]) => `${words(reason)}: ${count(frames, "frame")}`,
    );
    const earlier = gaps.length > LISTED ? [`${gaps.length - LISTED} earlier`] : [];
    if (gaps.length) lines.push(`No frames: ${list([...gaps.slice(-LISTED), ...earlier])}`);
    const gist = JSON.stringify([warnings, lines]);
    if (gist !== shown) show(element, caveats(ready.model, warnings, lines));
    shown = gist;
  }

  draw();
  return { element, note, noteGap };
}
