// Sends a recording. Only XMLHttpRequest tells how far an upload has got.

import { addressOf, ApiError } from "./http.js";
import { keyHeaders } from "./key.js";

/** Resolves to the new exam. The files' names are not sent. */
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
    request.onload = () =>
      request.status === 202
        ? resolve(JSON.parse(request.responseText))
        : reject(new ApiError(request.status, request.responseText));
    request.onerror = () => reject(new Error("The upload broke off. Send it again."));
    request.onabort = () => reject(signal.reason);
    signal?.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}
