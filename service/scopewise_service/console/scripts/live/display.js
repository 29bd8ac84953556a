// The latest answer, and how late it came. It greys out as it goes stale.

import { h, show } from "../lib/dom.js";
import { noAnswer, phaseAnswer, polypScore } from "../ui/answers.js";
import { hint, panel } from "../ui/controls.js";
import { liveAlarm } from "./alarm.js";
import { liveCaveats } from "./caveats.js";

const STALE_AFTER_MS = 2000;
const PRESENTERS = {
  phase: phaseAnswer,
  // The verdict is the alarm's, which holds it steady.
  polyp: polypScore,
  not_assessed: ({ reason }) => noAnswer(reason),
  error: ({ detail }) => noAnswer(detail),
};

export function liveDisplay(video, signal) {
  const alarm = liveAlarm(video, signal);
  const answer = h("div", { class: "answer live" });
  const delay = h("p", { class: "hint delay" });
  const spoken = h("p", { class: "spoken", "aria-live": "polite" });
  const band = h("div", { class: "contents" });
  let model, caveats, takenAt, isInterrupted;

  function reset(task) {
    model = caveats = takenAt = null;
    alarm.reset(task);
    answer.classList.toggle("brief", task === "colonoscopy");
    answer.classList.remove("stale");
    show(answer, hint("No answer yet."));
    show(delay);
    show(band);
  }

  function showReady(ready) {
    model = ready.model;
    alarm.setModel(model);
    caveats ??= liveCaveats(ready);
    show(band, caveats.element);
  }

  function showReply(reply, pictureTakenAt) {
    if (!(reply.type in PRESENTERS)) return;
    takenAt = pictureTakenAt;
    caveats.note(reply);
    show(answer, PRESENTERS[reply.type](reply, model));
    show(delay, `Delay ${Math.round(performance.now() - takenAt)} ms, from picture to answer`);
    isInterrupted = false;
    if (performance.now() - takenAt <= STALE_AFTER_MS) alarm.showReply(reply, takenAt);
    checkAge();
  }

  function interrupt(why) {
    isInterrupted = true;
    alarm.interrupt(why);
  }

  /** By the age of its picture, so an answer that comes late is stale as it comes. */
  function checkAge() {
    if (takenAt === null) return;
    const ageMs = performance.now() - takenAt;
    const isStale = answer.classList.toggle("stale", ageMs > STALE_AFTER_MS);
    if (isStale)
      show(delay, h("strong", {}, `Stale: its picture is ${Math.round(ageMs / 1000)} s old`));
    if (isStale && !isInterrupted) interrupt("No recent answer");
    // A screen reader hears of changes, and not of every frame.
    const gist = isStale ? "Stale" : (alarm.gist() ?? answer.firstChild.textContent);
    if (spoken.textContent !== gist) show(spoken, gist);
  }

  reset();
  const ticker = setInterval(checkAge, 200);
  signal.addEventListener("abort", () => clearInterval(ticker));
  const element = panel("Now", answer, delay, alarm.sound, spoken);
  const showGap = (gap) => caveats.noteGap(gap);
  return { band, showGap, monitor: alarm.element, element, reset, showReady, showReply, interrupt };
}
