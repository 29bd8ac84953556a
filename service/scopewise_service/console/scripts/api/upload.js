// Sends a recording: a small one in one request, and a large one so that it can resume.

import { request as call } from "./http.js";
import { patiently, send, Upload } from "./tus.js";

const RESUMABLE_FROM_BYTES = 8 * 2 ** 20;

/**
 * Resolves to the new exam. The files' names are not sent. A server that has all of the files makes
 * an exam of them, so a late cancel waits for that exam, and erases it. `onWait` is told when a
 * large upload waits for the server.
 */
export async function upload({ task, model, options, files, patient = {} }, watchers = {}) {
  const form = new FormData();
  const fields = { task, model, options: JSON.stringify(options), ...patient };
  for (const field of Object.entries(fields)) form.append(...field);
  const size = files.reduce((sum, file) => sum + file.size, 0);
  const sending = size < RESUMABLE_FROM_BYTES ? inOneRequest : resumably;
  const exam = JSON.parse((await sending(form, files, { ...watchers, size })).responseText);
  if (!watchers.signal?.aborted) return exam;
  await call(`/v1/exams/${exam.id}`, { method: "DELETE" }).catch(() => {
    throw new Error("It was too late to cancel. The exam is in the list, and can be erased there.");
  });
  throw watchers.signal.reason;
}

async function inOneRequest(form, files, { onProgress, signal }) {
  await call("/v1/me", { signal }); // This asks for a sign-in or a key, if one is needed.
  for (const file of files) form.append("file", file, "file");
  const transfer = new AbortController();
  const cancel = () => transfer.abort(signal.reason);
  signal?.addEventListener("abort", cancel);
  return send("POST", "/v1/exams", {
    body: form,
    onProgress: (loaded, total) => onProgress?.(loaded / total),
    onSent: () => signal?.removeEventListener("abort", cancel),
    signal: transfer.signal,
  }).catch((error) => {
    throw error.status === 0 ? new Error("The upload broke off. Send it again.") : error;
  });
}

/** After any failure but a cancel, the server keeps what it has for the next try. */
async function resumably(form, files, { onProgress, onWait, signal, size }) {
  const uploads = files.map((file) => new Upload(file));
  try {
    let sent = 0;
    for (const [position, one] of uploads.entries()) {
      await one.finish({ signal, onWait, onProgress: (at) => onProgress?.((sent + at) / size) });
      sent += files[position].size;
      form.append("upload", one.path);
    }
    onProgress?.(1);
    const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const create = () => send("POST", "/v1/exams", { headers, body: form });
    const reply = await patiently(create, { signal, onWait, also: [429] });
    for (const one of uploads) one.forget();
    return reply;
  } catch (error) {
    if (signal?.aborted) await Promise.all(uploads.map((one) => one.erase()));
    throw error;
  }
}
