// One live stream, over as many connections as it takes. One frame is under way at a time, so
// frames never queue up and each answer is about the newest picture. A server that answers at video
// rate may have a few, so that the time on the wire doesn't hold the rate down.

import { may } from "./caller.js";
import { addressOf, getJson } from "./http.js";
import { keyProtocols } from "./key.js";

const SILENCE_MS = 10_000;
/** The server writes a whole stream out before it answers its end. */
const ENDING_MS = 60_000;
const LONGEST_RETRY_MS = 3000;
const REFUSED = 1008;
const MOST_FAILED_HANDSHAKES = 3;
const NO_HANDSHAKE =
  "The server answers, but a live connection can't be opened. " +
  "A proxy in front of it may not pass WebSockets on. Ask whoever runs it.";
const NO_ROLE = "Your role doesn't allow live exams. Ask whoever runs the server.";
const BRISK_MS = 40;
const MOST_UNDER_WAY = 3;
/** A stream that has been told to end is noted until it has, so that it outlasts a reload. */
const LEFT = "scopewise-left-stream:";

export const streamEvents = new EventTarget();
const leftItems = () => Object.keys(localStorage).filter((item) => item.startsWith(LEFT));
export const hasLeftStreams = () => leftItems().length > 0;

/** Makes exams of the streams that an earlier page could not end. */
export function endLeftStreams() {
  for (const item of leftItems()) {
    const { task, endS } = JSON.parse(localStorage.getItem(item));
    new LiveStream({ task }, {}, item.slice(LEFT.length)).end(endS);
  }
}

export class LiveStream {
  #query;
  #listeners;
  #socket = null;
  #timer = null;
  #failures = 0;
  #failedHandshakes = 0;
  #refusal = null;
  #isReady = false;
  #isEnding = false;
  #endS = null;
  #isOver = false;
  /** When the picture of each unanswered frame was taken. Replies come in the same order. */
  #underWay = [];
  #room = 0;
  id = null;
  model = null;
  /** These fields are sent after each `ready`, since a lost connection may have lost them. */
  patient = null;

  /**
   * The listeners are `onReady(ready)`, `onReply(reply, takenAt)`, `onGap(gap)`, `onLost(cause)`
   * and `onOver(error)`. With an `id`, that stream is resumed.
   */
  constructor(query, listeners, id = null) {
    this.id = id;
    this.#query = query;
    this.#listeners = listeners;
    this.#connect();
  }

  /** Whether a frame may be sent now. */
  get isFree() {
    return !this.#isEnding && this.#underWay.length < this.#room;
  }

  send(picture, timeS, takenAt) {
    this.#underWay.push(takenAt);
    this.#say({ type: "frame", time_s: timeS });
    this.#socket.send(picture);
  }

  /** Without a connection, it goes on trying until the server can be told. */
  end(timeS) {
    if (this.#isEnding || this.#isOver) return;
    [this.#isEnding, this.#endS] = [true, timeS];
    if (!this.id) return this.#finish(null);
    localStorage.setItem(LEFT + this.id, JSON.stringify({ task: this.#query.task, endS: timeS }));
    if (this.#isReady) this.#say({ type: "end", time_s: timeS });
  }

  #connect() {
    const address = addressOf("/v1/streams");
    address.protocol = address.protocol.replace("http", "ws");
    address.search = new URLSearchParams({
      ...this.#query,
      report_gaps: true,
      ...(this.id && { stream_id: this.id }),
    });
    this.#refusal = null;
    this.#socket = new WebSocket(address, keyProtocols());
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = ({ code }) => this.#lose(code);
    this.#expectAnswer(SILENCE_MS);
  }

  #say(message) {
    this.#socket.send(JSON.stringify(message));
    this.#expectAnswer(this.#isEnding ? ENDING_MS : SILENCE_MS);
  }

  #receive(message) {
    if (message.type === "summary") return this.#finish(null);
    if (message.type === "gap") return this.#listeners.onGap?.(message);
    if (message.type === "error" && message.seq === null) {
      this.#refusal = { code: message.code, text: message.message ?? message.detail };
      return;
    }
    const takenAt = this.#underWay.shift();
    if (!this.#isEnding && !this.#underWay.length) clearTimeout(this.#timer);
    this.#room = this.model?.outlines && message.latency_ms < BRISK_MS ? MOST_UNDER_WAY : 1;
    if (message.type !== "ready") return this.#listeners.onReply?.(message, takenAt);
    this.id = message.stream_id;
    this.model = message.model;
    this.#failures = 0;
    this.#isReady = true;
    if (this.patient) this.#socket.send(JSON.stringify({ type: "patient", ...this.patient }));
    if (this.#isEnding) this.#say({ type: "end", time_s: this.#endS });
    else this.#listeners.onReady(message);
  }

  /** A connection that dies silently would take minutes to close. */
  #expectAnswer(withinMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#lose(null), withinMs);
  }

  async #lose(code) {
    const [refusal, wasReady] = [this.#refusal, this.#isReady];
    if (code === REFUSED) {
      const isAsWished = this.#isEnding && refusal?.code === "stream_ended";
      return this.#finish(isAsWished ? null : (refusal?.text ?? "The server refused the stream."));
    }
    this.#hangUp();
    this.#listeners.onLost?.(refusal?.text);
    const { denial, isUp } = wasReady || refusal ? {} : await askServer();
    if (this.#isOver) return;
    if (denial) return this.#finish(denial, { isLeft: true });
    // A stream that has begun is never given up while it might be resumed.
    if (isUp && !this.id && ++this.#failedHandshakes >= MOST_FAILED_HANDSHAKES) {
      return this.#finish(NO_HANDSHAKE);
    }
    const pauseMs = Math.min(250 * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#timer = setTimeout(() => this.#connect(), pauseMs);
  }

  #finish(error, { isLeft = false } = {}) {
    this.#isOver = true;
    this.#hangUp();
    if (!isLeft) {
      localStorage.removeItem(LEFT + this.id);
      streamEvents.dispatchEvent(new Event("over"));
    }
    this.#listeners.onOver?.(error);
  }

  #hangUp() {
    clearTimeout(this.#timer);
    this.#isReady = false;
    [this.#underWay, this.#room] = [[], 0];
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }
}

/** A browser can't see why a handshake failed. A plain request can, and asks for another key. */
async function askServer() {
  try {
    const caller = await getJson("/v1/me", AbortSignal.timeout(SILENCE_MS));
    return may(caller, "clinician") ? { isUp: true } : { denial: NO_ROLE };
  } catch (error) {
    const isDenied = error.status === 403 || !("status" in error || error.name === "AbortError");
    return { denial: isDenied && error.message };
  }
}
