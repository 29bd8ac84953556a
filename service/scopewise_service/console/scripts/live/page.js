// Answers for a camera or a playing file, as it runs.

import { currentCaller, may } from "../api/caller.js";
import { getModels } from "../api/http.js";
import { LiveStream } from "../api/stream.js";
import { h, show } from "../lib/dom.js";
import { patientBanner } from "../patient/banner.js";
import { badge } from "../ui/answers.js";
import { pinned } from "../ui/caveats.js";
import { button, newId, panel, problemLine, row } from "../ui/controls.js";
import { liveDisplay } from "./display.js";
import { sendFrames } from "./sender.js";
import { liveSetup } from "./setup.js";

const UNREACHED = "The server is out of reach. The exam is saved as soon as it is back.";

export async function livePage(signal) {
  const [caller, models] = await Promise.all([currentCaller(), getModels(signal)]);
  if (!may(caller, "clinician")) {
    return [h("h1", {}, "Live"), h("p", {}, "A viewer can read exams, but can't start one.")];
  }
  const banner = h("div", { class: "contents" });
  const problem = problemLine();
  const video = h("video", { playsinline: true, "aria-label": "The live picture" });
  const display = liveDisplay(video, signal);
  const setup = liveSetup(models, display.reset, signal);
  const status = h("p", { class: "row", role: "status" }, badge("Not started"));
  const formId = newId();
  const starter = h("button", { class: "primary", form: formId }, "Start");
  const stopper = button("Stop", () => stop(), { hidden: true });
  let [stream, stop] = [null, () => {}];
  video.muted = true;

  async function start() {
    const [query, patient] = [setup.query(), setup.patient.filled()];
    const source = await setup.open(video);
    if (signal.aborted) return source.close();
    display.reset(query.task);
    let isStopped = false;
    const own = new LiveStream(query, {
      onReady(ready) {
        display.showReady(ready);
        show(status, badge("Live", "affirmed"));
      },
      onReply(reply, takenAt) {
        if (isStopped) return;
        display.showReply(reply, takenAt);
        sender.offer();
      },
      onGap: display.showGap,
      onLost(cause) {
        if (isStopped) return show(status, badge("Ending…", "warning"), UNREACHED);
        display.interrupt("The connection was lost");
        show(status, badge("Reconnecting…", "warning"), cause);
      },
      onOver(error) {
        letGo();
        setStream(null);
        show(banner);
        // A stream that never began is tried again, for the same patient.
        if (own.id) setup.patient.clear();
        const exam =
          !error && own.id && h("a", { href: `#/exams/${own.id}` }, "Open it as an exam");
        show(status, badge("Ended"), exam);
        if (error) show(problem.element, error);
      },
    });
    if (Object.keys(patient).length) {
      own.patient = patient;
      show(banner, patientBanner(patient));
    }
    const sender = sendFrames(video, source, own);

    function letGo() {
      if (isStopped) return;
      isStopped = stopper.hidden = true;
      sender.stop();
      display.interrupt("The stream has ended");
      source.close();
    }

    stop = () => {
      if (isStopped) return;
      letGo();
      show(status, badge("Ending…"));
      own.end(sender.nowS());
    };
    source.ended.then((fault) => {
      if (stream !== own) return;
      show(problem.element, fault);
      stop();
    });
    setStream(own);
    show(status, badge("Connecting…"));
  }

  function setStream(running) {
    stream = running;
    setup.element.disabled = starter.hidden = Boolean(stream);
    stopper.hidden = !stream;
    (stream ? stopper : starter).focus({ preventScroll: true });
  }

  signal.addEventListener("abort", () => stop());
  addEventListener("pagehide", () => stop(), { signal });
  addEventListener("beforeunload", (event) => stream && event.preventDefault(), { signal });
  const form = h("form", { id: formId, onsubmit: problem.guard(start) }, setup.element);
  return [
    h("header", { class: "heading" }, h("h1", {}, "Live"), row(status, starter, stopper)),
    problem.element,
    pinned(banner, display.band),
    h(
      "div",
      { class: "workspace" },
      h("div", { class: "viewer" }, display.monitor),
      h("div", { class: "stack" }, display.element, panel("Stream", form)),
    ),
  ];
}
