// Sends a recording. Only XMLHttpRequest tells how far an upload has got.

import { addressOf, ApiError, request as call } from "./http.js";
import { keyHeaders } from "./key.js";

/**
 * Resolves to the new exam. The files' names are not sent. A server that has all of the files makes
 * an exam of them, so a late cancel waits for that exam, and erases it.
 */
export function upload({ task, model, options, files }, { onProgress, signal } = {}) {
  const form = new FormData();
  form.append("task", task);
  form.append("model", model);
  form.append("options", JSON.stringify(options));
  for (const file of files) form.append("file", file, "file");

  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", addressOf("/v1/exams"));
    for (const header of Object.entries(keyHeaders())) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded / total);
    let isSent = false;
    request.upload.onload = () => (isSent = true);
    request.onload = () => {
      if (request.status !== 202) return reject(new ApiError(request.status, request.responseText));
      const exam = JSON.parse(request.responseText);
      if (!signal?.aborted) return resolve(exam);
      call(`/v1/exams/${exam.id}`, { method: "DELETE" }).then(
        () => reject(signal.reason),
        () => reject(new Error("It was too late to cancel. Erase the exam from the list.")),
      );
    };
    request.onerror = () => reject(new Error("The upload broke off. Send it again."));
    request.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => isSent || request.abort());
    request.send(form);
  });
}
