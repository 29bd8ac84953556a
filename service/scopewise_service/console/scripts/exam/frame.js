// What every screen of an exam has: its heading, its patient, its faults and its deliveries.

import { getJson } from "../api/http.js";
import { isoDay, timeOfDay } from "../lib/days.js";
import { h, show } from "../lib/dom.js";
import { list, moment, shortId, words } from "../lib/format.js";
import { hint } from "../ui/controls.js";
import { actions } from "./actions.js";
import { deliveriesPanel } from "./deliveries.js";
import { examPatient } from "./patient.js";

const [FIRST_POLL_MS, LONGEST_POLL_MS] = [1000, 30_000];
const PARTS = { outcome: "status", review: "latest review", patient: "patient's details" };

/** `update` takes a newer state of `exam`. `refresh` fetches one, and follows its deliveries. */
export function examFrame(exam, caller, signal) {
  const patient = examPatient(exam, caller, refresh);
  const deliveries = deliveriesPanel(exam, caller, refresh);
  const faults = h("p", { class: "problem" });
  let [pending, timer] = [null, null];

  function update(latest, waitMs = FIRST_POLL_MS) {
    Object.assign(exam, latest);
    patient.draw();
    deliveries.draw();
    show(faults, faultsOf(exam));
    clearTimeout(timer);
    if (exam.deliveries.some(({ status }) => status === "waiting")) {
      timer = setTimeout(() => poll(Math.min(1.5 * waitMs, LONGEST_POLL_MS)), waitMs);
    }
  }

  async function poll(waitMs) {
    pending?.abort();
    const own = AbortSignal.any([signal, (pending = new AbortController()).signal]);
    try {
      update(await getJson(`/v1/exams/${exam.id}`, own), waitMs);
    } catch (error) {
      if (error.isPassing) update(exam, waitMs);
    }
  }

  function refresh() {
    return poll(FIRST_POLL_MS);
  }

  signal.addEventListener("abort", () => clearTimeout(timer));
  update(exam);
  return {
    heading: () => heading(exam, caller),
    banner: patient.element,
    faults,
    deliveries: deliveries.element,
    update,
    refresh,
  };
}

function faultsOf({ damaged, deliveries }) {
  const parts = list(damaged.map((part) => PARTS[part] ?? part));
  return [
    parts && `This exam is damaged: its stored ${parts} can't be read. `,
    deliveries.some(({ status }) => status === "failed") &&
      "Sending it to another system failed. The deliveries below say why.",
  ];
}

function heading(exam, caller) {
  const earlier = exam.rerun_of;
  const [utc, came] = [moment(exam.created_at), new Date(exam.created_at)];
  const ownDay = utc.startsWith(isoDay(came)) ? "" : `${isoDay(came)} `;
  return h(
    "header",
    { class: "heading" },
    h(
      "div",
      {},
      h("h1", {}, `${words(exam.task)} ${shortId(exam.id)}`),
      hint(
        `${utc} · `,
        came.getTimezoneOffset() !== 0 && `${ownDay}${timeOfDay(came)} your time · `,
        exam.model,
        earlier && [" · a rerun of ", h("a", { href: `#/exams/${earlier}` }, shortId(earlier))],
      ),
    ),
    actions(exam, caller),
  );
}
