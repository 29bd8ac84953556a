// One live stream, over as many connections as it takes. One frame is under way at a time, so
// frames never queue up and each answer is about the newest picture. A server that answers at video
// rate may have a few, so that the time on the wire doesn't hold the rate down.

import { addressOf } from "./http.js";
import { keyProtocols } from "./key.js";

const SILENCE_MS = 10_000;
/** The server writes a whole stream out before it answers its end. */
const ENDING_MS = 60_000;
const LONGEST_RETRY_MS = 3000;
const REFUSED = 1008;
const BRISK_MS = 40;
const MOST_UNDER_WAY = 3;

export class LiveStream {
  #query;
  #listeners;
  #socket = null;
  #timer = null;
  #failures = 0;
  #refusal = null;
  #isEnding = false;
  #isOver = false;
  /** When the picture of each unanswered frame was taken. Replies come in the same order. */
  #underWay = [];
  #room = 0;
  id = null;
  model = null;

  /**
   * The listeners are `onReady(ready)`, `onReply(reply, takenAt)`, `onLost(cause)` and
   * `onOver(error)`.
   */
  constructor(query, listeners) {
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

  /** Without a connection, the server ends the stream by itself later. */
  end() {
    if (this.#isEnding || this.#isOver) return;
    this.#isEnding = true;
    if (this.id && this.#socket?.readyState === WebSocket.OPEN) this.#say({ type: "end" });
    else this.#finish(this.id && "The server was out of reach. It will end the stream by itself.");
  }

  #connect() {
    const address = addressOf("/v1/streams");
    address.protocol = address.protocol.replace("http", "ws");
    address.search = new URLSearchParams({
      ...this.#query,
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
    if (message.type === "error" && message.seq === null) {
      this.#refusal = message.detail;
      return;
    }
    const takenAt = this.#underWay.shift();
    if (!this.#isEnding && !this.#underWay.length) clearTimeout(this.#timer);
    this.#room = this.model?.outlines && message.latency_ms < BRISK_MS ? MOST_UNDER_WAY : 1;
    if (message.type !== "ready") return this.#listeners.onReply(message, takenAt);
    this.id = message.stream_id;
    this.model = message.model;
    this.#failures = 0;
    this.#listeners.onReady(message);
  }

  /** A connection that dies silently would take minutes to close. */
  #expectAnswer(withinMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#lose(null), withinMs);
  }

  #lose(code) {
    if (code === REFUSED || this.#isEnding) {
      return this.#finish(this.#refusal ?? "The connection closed before the stream had ended.");
    }
    this.#hangUp();
    this.#listeners.onLost(this.#refusal);
    const pauseMs = Math.min(250 * 2 ** this.#failures++, LONGEST_RETRY_MS);
    this.#timer = setTimeout(() => this.#connect(), pauseMs);
  }

  #finish(error) {
    this.#isOver = true;
    this.#hangUp();
    this.#listeners.onOver(error);
  }

  #hangUp() {
    clearTimeout(this.#timer);
    [this.#underWay, this.#room] = [[], 0];
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }
}
