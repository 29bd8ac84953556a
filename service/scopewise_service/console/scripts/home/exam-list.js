// The exams, newest first. Those that have not ended are kept up to date.

import { getJson } from "../api/http.js";
import { h } from "../lib/dom.js";
import { moment, shortId, words } from "../lib/format.js";
import { sleep } from "../lib/numbers.js";
import { hasEnded } from "../lib/vocabulary.js";
import { badge } from "../ui/answers.js";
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

  async function addPage(path) {
    const page = { path, ...(await getJson(path, signal)) };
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

  await addPage(FIRST_PAGE);
  const content = statusCells.size
    ? [h("div", { class: "exam-list" }, listing), row(older), problem.element]
    : hint("There is no exam yet. Upload a recording, or try a phantom.");
  return panel("Recent", content);
}

function statusOf({ status, progress, verdict }) {
  if (verdict) return badge(words(verdict), "affirmed");
  if (status === "running") return badge(`Running, ${Math.floor(100 * progress)}%`);
  return badge(words(status), status === "failed" ? "warning" : "");
}
