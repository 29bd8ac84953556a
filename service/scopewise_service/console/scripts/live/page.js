// Answers for a camera or a playing file, as it runs.

import { getModels } from "../api/http.js";
import { LiveStream } from "../api/stream.js";
import { h, show } from "../lib/dom.js";
import { badge } from "../ui/answers.js";
import { button, panel, problemLine, row } from "../ui/controls.js";
import { liveDisplay } from "./display.js";
import { sendFrames } from "./sender.js";
import { liveSetup } from "./setup.js";

export async function livePage(signal) {
  const models = await getModels(signal);
  const problem = problemLine();
  const video = h("video", { playsinline: true, "aria-label": "The live picture" });
  const display = liveDisplay(video, signal);
  const setup = liveSetup(models, display.reset, signal);
  const status = h("p", { class: "row", role: "status" }, badge("Not started"));
  const starter = h("button", { class: "primary" }, "Start");
  const stopper = button("Stop", () => stream.end(), { hidden: true });
  let stream = null;
  video.muted = true;

  async function start() {
    const query = setup.query();
    const source = await setup.open(video);
    if (signal.aborted) return source.close();
    display.reset(query.task);
    const own = new LiveStream(query, {
      onReady(ready) {
        display.showReady(ready);
        show(status, badge("Live", "affirmed"));
      },
      onReply(reply, takenAt) {
        display.showReply(reply, takenAt);
        sender.offer();
      },
      onLost(cause) {
        display.interrupt("The connection was lost");
        show(status, badge("Reconnecting…", "warning"), cause);
      },
      onOver(error) {
        sender.stop();
        display.interrupt("The stream has ended");
        source.close();
        setStream(null);
        const exam =
          !error && own.id && h("a", { href: `#/exams/${own.id}` }, "Open it as an exam");
        show(status, badge("Ended"), exam);
        if (error) show(problem.element, error);
      },
    });
    const sender = sendFrames(video, source, own);
    source.ended.then((fault) => {
      if (stream !== own) return;
      show(problem.element, fault);
      own.end();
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

  signal.addEventListener("abort", () => stream?.end());
  addEventListener("beforeunload", (event) => stream && event.preventDefault(), { signal });
  const form = h(
    "form",
    { class: "stack", onsubmit: problem.guard(start) },
    setup.element,
    row(starter),
  );
  return [
    h("header", { class: "heading" }, h("h1", {}, "Live"), row(status, stopper)),
    display.band,
    h(
      "div",
      { class: "workspace" },
      h("div", { class: "viewer" }, display.monitor),
      h("div", { class: "stack" }, display.element, panel("Stream", form, problem.element)),
    ),
  ];
}
