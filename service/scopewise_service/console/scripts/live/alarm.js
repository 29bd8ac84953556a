// A live colonoscopy's state, in a bar above the picture and a frame around it, and its outlines.

import { h, show } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { POLYP_VERDICTS, polypState } from "../ui/answers.js";
import { outlines } from "../ui/outlines.js";
import { chime } from "./chime.js";

/** The graver of these states outlasts its last frame by this long, so that nothing flickers. */
const HELD_MS = { alarm: 1500, unassessed: 700 };
/** The scope moves on, so an outline is dropped sooner than its answer goes stale. */
const OUTLINE_FRESH_MS = 1000;
const LATE = "Slow answers: the outline may lag or be missing";
const TITLES = { ...POLYP_VERDICTS, unassessed: "Not assessed" };

export function liveAlarm(video, signal) {
  const [overlay, sound] = [outlines(), chime(signal)];
  const bar = h("p", { class: "state" });
  const announced = h("p", { class: "spoken", "aria-live": "assertive" });
  const screen = h("div", { class: "screen steady tall" }, video, overlay.element);
  const element = h("div", { class: "monitor" }, bar, screen, announced);
  let model, heldUntil, cause, alarms, expiry, isLate;

  /** Only a colonoscopy has a state. */
  function reset(task) {
    [model, alarms] = [null, 0];
    bar.hidden = sound.element.hidden = task !== "colonoscopy";
    sound.reset();
    interrupt("No answer yet");
  }

  function showReply(reply, takenAt) {
    if (bar.hidden) return;
    const now = performance.now();
    const state = reply.type === "polyp" ? polypState(reply, model) : "unassessed";
    if (state in HELD_MS) heldUntil[state] = now + HELD_MS[state];
    // An outline has to last until the next answer, which takes as long again.
    isLate ||= model.outlines && 2 * (now - takenAt) > OUTLINE_FRESH_MS;
    if (state === "unassessed") cause = words(reply.reason ?? reply.detail);
    enter(Object.keys(HELD_MS).find((held) => now < heldUntil[held]) ?? state);

    const lesions = reply.lesions ?? [];
    outline(lesions, takenAt + OUTLINE_FRESH_MS - now);
    if (state !== "alarm") return;
    sound.note(model.outlines ? Math.max(0, ...lesions.map(({ track }) => track)) : alarms);
  }

  /** No answer is current, so nothing is held. */
  function interrupt(why) {
    [heldUntil, cause] = [{}, why];
    outline([], 0);
    enter("unassessed");
  }

  function outline(lesions, forMs) {
    clearTimeout(expiry);
    overlay.draw(forMs > 0 ? lesions : [], video.videoWidth, video.videoHeight);
    if (forMs > 0) expiry = setTimeout(overlay.clear, forMs);
  }

  function enter(state) {
    isLate &&= state === "alarm";
    const [before, note] = [
      element.dataset.state,
      state === "unassessed" ? cause : isLate ? LATE : "",
    ];
    element.dataset.state = bar.hidden ? "" : state;
    if (bar.textContent !== TITLES[state] + note) {
      show(bar, h("strong", {}, TITLES[state]), note && h("span", {}, note));
    }
    if (state === before) return;
    if (state === "alarm") alarms += 1;
    show(announced, state === "alarm" && TITLES.alarm);
  }

  /** What a screen reader is told in passing. An alarm interrupts it instead. */
  const gist = () => (element.dataset.state === "alarm" ? "" : TITLES[element.dataset.state]);

  const setModel = (ready) => (model = ready);
  return { element, sound: sound.element, reset, setModel, showReply, interrupt, gist };
}
