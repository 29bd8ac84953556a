// The exams, newest first. Those that have not ended are kept up to date.

import { getJson } from "../api/http.js";
import { hasLeftStreams, streamEvents } from "../api/stream.js";
import { h } from "../lib/dom.js";
import { moment, shortId, words } from "../lib/format.js";
import { sleep } from "../lib/numbers.js";
import { hasEnded } from "../lib/vocabulary.js";
import { badge, verdictBadge } from "../ui/answers.js";
import { button, cells, hint, panel, problemLine, row, table } from "../ui/controls.js";

const FIRST_PAGE = "/v1/exams?limit=25";
const POLL_S = 1.5;

export async function examList(signal) {
  const problem = problemLine();
  const listing = table(["Exam", "Time", "Model", "Status"], []);
  const older = button(
    "Show older exams",
    problem.guard(() => addPage(pages.at(-1).next)),
  );
  const pages = [];
  const statusCells = new Map();

  const empty = hint("There is no exam yet. Upload a recording, or try a phantom.");
  const saving = hint("A live exam is being saved. It appears here once the server has it.");

  async function addPage(path) {
    const page = { path, ...(await getJson(path, signal)) };
    if (path === FIRST_PAGE) {
      pages.length = 0;
      listing.tBodies[0].replaceChildren();
    }
    listing.hidden = !page.exams.length && !pages.length;
    empty.hidden = !listing.hidden;
    saving.hidden = !hasLeftStreams();
    pages.push(page);
    listing.tBodies[0].append(...page.exams.map(entry));
    older.hidden = !page.next;
    follow(page);
  }

  function entry(exam) {
    const link = h("a", { href: `#/exams/${exam.id}` }, `${words(exam.task)} ${shortId(exam.id)}`);
    const content = cells(link, moment(exam.created_at), exam.model, statusOf(exam));
    statusCells.set(exam.id, content.at(-1));
    return h("tr", {}, content);
  }

  async function follow({ path, exams }) {
    while (!exams.every(hasEnded) && !signal.aborted) {
      await sleep(POLL_S, signal);
      ({ exams } = await getJson(path, signal).catch(() => ({ exams })));
      for (const exam of exams) statusCells.get(exam.id)?.replaceChildren(statusOf(exam));
    }
  }

  const refresh = () => addPage(FIRST_PAGE).catch(() => {});
  streamEvents.addEventListener("over", refresh, { signal });
  await addPage(FIRST_PAGE);
  const content = [h("div", { class: "exam-list" }, listing), empty, row(older), problem.element];
  return panel("Recent", saving, content);
}

function statusOf({ status, progress, verdict, assessed }) {
  if (verdict) return verdictBadge(verdict);
  if (assessed === false) return badge("Not assessed", "warning");
  if (status === "running") return badge(`Running, ${Math.floor(100 * progress)}%`);
  return badge(words(status), status === "failed" ? "warning" : "");
}
