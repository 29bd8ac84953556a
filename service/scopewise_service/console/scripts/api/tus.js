// Sends files by tus, and goes on after a lost connection, a restarted server or a reload.

import { addressOf, ApiError, request as call } from "./http.js";
import { keyHeaders } from "./key.js";

const CHUNK_BYTES = 8 * 2 ** 20;
const SAMPLE_BYTES = 2 ** 18;
const PATIENCE_MS = 10 * 60_000;
const SILENCE_MS = 60_000;
const LONGEST_PAUSE_MS = 5000;
const PREFIX = "scopewise-upload-";
const TUS = { "Tus-Resumable": "1.0.0" };

/** Resolves to the finished XMLHttpRequest. Only that kind tells how far an upload has got. */
export function send(method, path, { headers, body, onProgress, onSent, signal, silenceMs } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    let watchdog;
    const watch = () => {
      clearTimeout(watchdog);
      if (silenceMs) watchdog = setTimeout(abort, silenceMs);
    };
    request.open(method, addressOf(path));
    for (const header of Object.entries({ ...keyHeaders(), ...headers })) {
      request.setRequestHeader(...header);
    }
    request.upload.onprogress = ({ loaded, total }) => {
      watch();
      onProgress?.(loaded, total);
    };
    request.upload.onload = () => onSent?.();
    request.onloadend = () => {
      clearTimeout(watchdog);
      signal?.removeEventListener("abort", abort);
      if (request.status >= 200 && request.status < 300) resolve(request);
      else if (signal?.aborted) reject(signal.reason);
      else reject(new ApiError(request.status, request.responseText));
    };
    signal?.addEventListener("abort", abort);
    watch();
    request.send(body);
  });
}

/** Repeats `attempt` through an outage or a new sign-in, and after the statuses `also`. */
export async function patiently(attempt, { signal, onWait, also = [] }) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let failures = 0; ; failures++) {
    try {
      return await attempt(failures > 0);
    } catch (error) {
      const isPassing = error.isPassing || [401, 408, ...also].includes(error.status);
      if (!isPassing || Date.now() > deadline) throw error;
      onWait?.();
      // This asks for the key or the sign-in.
      if (error.status === 401) await call("/v1/limits", { signal });
      await pause(Math.min(250 * 2 ** failures, LONGEST_PAUSE_MS), signal);
    }
  }
}

const pause = (ms, signal) =>
  new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => reject(signal.reason), { once: true });
    setTimeout(resolve, ms);
  });

export class Upload {
  /** This is the upload's address, once the server has one. */
  path = null;
  #file;
  #item = null;
  #offset = 0;

  constructor(file) {
    this.#file = file;
  }

  /** Sends what the server lacks. `onProgress` is told how many of the bytes are there. */
  async finish({ signal, onProgress, onWait }) {
    this.#item = PREFIX + (await fingerprintOf(this.#file));
    this.path = recall(this.#item);
    await patiently(() => this.#locate(signal), { signal, onWait });
    while (this.#offset < this.#file.size) {
      const start = this.#offset;
      const advance = async (isRepeat) => {
        if (isRepeat) await this.#locate(signal);
        if (this.#offset === start) await this.#sendChunk(signal, onProgress);
      };
      onProgress(start);
      await patiently(advance, { signal, onWait, also: [404, 409] });
    }
  }

  forget() {
    withStorage((storage) => storage.removeItem(this.#item));
  }

  /** If this fails, the upload expires. */
  async erase() {
    this.forget();
    if (this.path) await this.#ask("DELETE", this.path).catch(() => {});
  }

  /** Asks how far the upload has got, and begins one if the server has none. */
  async #locate(signal) {
    try {
      if (this.path) return this.#note(await this.#ask("HEAD", this.path, { signal }));
    } catch (error) {
      if (error.status !== 404) throw error;
    }
    const headers = { "Upload-Length": this.#file.size };
    const created = await this.#ask("POST", "/v1/uploads", { headers, signal });
    this.path = created.getResponseHeader("Location");
    this.#note(created);
  }

  async #sendChunk(signal, onProgress) {
    const start = this.#offset;
    const reply = await this.#ask("PATCH", this.path, {
      headers: { "Upload-Offset": start, "Content-Type": "application/offset+octet-stream" },
      body: await read(this.#file.slice(start, start + CHUNK_BYTES)),
      onProgress: (loaded) => onProgress(start + loaded),
      signal,
    });
    this.#note(reply);
  }

  #ask(method, path, { headers, ...rest } = {}) {
    return send(method, path, { ...rest, headers: { ...TUS, ...headers }, silenceMs: SILENCE_MS });
  }

  #note(reply) {
    const offset = reply.getResponseHeader("Upload-Offset");
    if (!/^\d+$/.test(offset)) throw new Error("A proxy drops the headers that uploads need.");
    this.#offset = Number(offset);
    const kept = { path: this.path, until: Date.parse(reply.getResponseHeader("Upload-Expires")) };
    withStorage((storage) => storage.setItem(this.#item, JSON.stringify(kept)));
  }
}

/** A request would take a file that has gone for a broken network, and wait for that to mend. */
const read = (blob) =>
  blob.arrayBuffer().catch(() => {
    throw new Error("A file can't be read any more. Choose it again, and the upload goes on.");
  });

/**
 * Knows a file again without its name, which may be the patient's. It hashes with FNV-1a, since a
 * page on plain HTTP has no `crypto.subtle`.
 */
async function fingerprintOf(file) {
  let fingerprint = `${file.size}-${file.lastModified}`;
  for (const start of [0, Math.floor(file.size / 2), Math.max(file.size - SAMPLE_BYTES, 0)]) {
    const sample = new Uint8Array(await read(file.slice(start, start + SAMPLE_BYTES)));
    const hash = sample.reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5);
    fingerprint += `-${(hash >>> 0).toString(16)}`;
  }
  return fingerprint;
}

/** Returns the path of a file's earlier upload, and forgets those that have expired. */
function recall(item) {
  return withStorage((storage) => {
    const path = JSON.parse(storage.getItem(item))?.path;
    for (const name of Object.keys(storage).filter((one) => one.startsWith(PREFIX))) {
      if (JSON.parse(storage.getItem(name)).until < Date.now()) storage.removeItem(name);
    }
    return path;
  });
}

/** Storage may be forbidden or full, and then only a reload loses the upload. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
