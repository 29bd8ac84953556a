// Searches the exams. The filters travel in a body, so that no identifier is in an address.

import { ApiError, request } from "./http.js";

export const FIRST_PAGE = "/v1/exams/search";

/** Resolves to one page. The `path` of a later one is the `next` of the page before it. */
export async function searchExams(filters, { path = FIRST_PAGE, signal } = {}) {
  const response = await request(path, { method: "POST", json: filters, signal });
  return response.json().catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError(0);
  });
}

/** Reruns are counted too. */
export const countExamsOf = async (patientId) =>
  (await searchExams({ patient_id: patientId, limit: 1 })).count;

export const firstExamOf = (exam) => exam.first_exam ?? exam.id;

/** Counts the exams of one recording: the first one, if it is still stored, and all reruns. */
export async function countExamsOfRecording(exam) {
  const first = firstExamOf(exam);
  // Ids sort by age, so this recording's group is the newest one before the following id.
  const before = (BigInt(`0x${first}`) + 1n).toString(16).padStart(first.length, "0");
  const { exams, damaged } = await searchExams({ before, group_reruns: true, limit: 1 });
  const own = exams.filter((one) => firstExamOf(one) === first).map((one) => one.id);
  return new Set([exam.id, ...own, ...(own.length ? damaged : [])]).size;
}
