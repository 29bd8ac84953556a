// The REST API. Every failure is an Error whose message is written for the user.

import { currentKey, keyHeaders, replaceKey } from "./key.js";

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, body = "") {
    super(status ? detailOf(status, body) : "The server can't be reached.");
    this.status = status;
    try {
      ({ code: this.code, detail: this.detail } = JSON.parse(body));
    } catch {
      // A proxy's answer is no problem document.
    }
  }

  get isPassing() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

/** Relative to the console, which a proxy may serve under a prefix. The server's links have it. */
export const addressOf = (path) =>
  new URL(`.${path.replace(/^\/[^?]*(?=\/v1\/)/, "")}`, document.baseURI);

export async function request(path, { method = "GET", json, signal } = {}) {
  for (;;) {
    const key = currentKey();
    const headers = { ...keyHeaders(), ...(json && { "Content-Type": "application/json" }) };
    const body = json && JSON.stringify(json);
    const response = await answered(fetch(addressOf(path), { method, headers, body, signal }));
    if (response.ok) return response;
    if (response.status !== 401) throw new ApiError(response.status, await response.text());
    await replaceKey(key);
  }
}

export const getJson = async (path, signal) => answered((await request(path, { signal })).json());

export const getBlob = async (path, signal) => answered((await request(path, { signal })).blob());

export const postJson = async (path, json) =>
  answered((await request(path, { method: "POST", json })).json());

export const getModels = async (signal) => (await getJson("/v1/models", signal)).models;

const answered = (promise) =>
  promise.catch((error) => Promise.reject(error.name === "AbortError" ? error : new ApiError(0)));

function detailOf(status, body) {
  const otherwise =
    status === 413
      ? "A proxy in front of the server limits the upload's size. Ask for its limit to be lifted."
      : `The server answered with HTTP ${status}.`;
  try {
    const { code, message, detail } = JSON.parse(body);
    // Only whoever runs the server or its proxy can mend this, and needs the detail to do so.
    if (code === "forbidden" && message && message !== detail) return `${message} ${detail}`;
    return message || detail || otherwise;
  } catch {
    return otherwise;
  }
}
