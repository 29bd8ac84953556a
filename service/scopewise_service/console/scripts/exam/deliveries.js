// What is sent of an exam to the hospital's other systems, and how far each has got.

import { may } from "../api/caller.js";
import { request } from "../api/http.js";
import { h, show } from "../lib/dom.js";
import { count, moment, words } from "../lib/format.js";
import { badge } from "../ui/answers.js";
import { button, hint, panel, problemLine } from "../ui/controls.js";

const DESTINATIONS = { archive: "Archive (PACS)", fhir: "FHIR server", webhook: "Webhook" };
const EVENTS = {
  ended: "When the exam ended",
  reviewed: "After a review",
  corrected: "After the patient was corrected",
};
const LOOKS = { delivered: "affirmed", failed: "warning" };

/** Call `draw` when the exam's `deliveries` have changed. */
export function deliveriesPanel(exam, caller, onRetried) {
  const problem = problemLine();
  const listing = h("ul", { class: "deliveries", tabindex: -1 });
  const element = panel("Deliveries", listing, problem.element);
  let shown = null;

  function draw() {
    if (JSON.stringify(exam.deliveries) === shown) return;
    shown = JSON.stringify(exam.deliveries);
    element.hidden = !exam.deliveries.length;
    show(listing, exam.deliveries.map(entry));
  }

  function entry({ id, kind, destination, event, status, attempts, error, delivered_at }) {
    const retry = problem.guard(async () => {
      await request(`/v1/exams/${exam.id}/deliveries/${id}/retry`, { method: "POST" });
      listing.focus({ preventScroll: true });
      await onRetried();
    });
    const name = destination !== kind && ` ${destination}`;
    const hasFault = status !== "delivered" && error;
    return h(
      "li",
      {},
      h("div", {}, h("strong", {}, DESTINATIONS[kind]), name, hint(EVENTS[event])),
      h("div", {}, badge(words(status), LOOKS[status])),
      delivered_at && hint(moment(delivered_at)),
      hasFault && h("p", { class: "problem" }, `After ${count(attempts, "attempt")}: ${error}`),
      status === "failed" && may(caller, "admin") && button("Send again", retry),
    );
  }

  draw();
  return { element, draw };
}
