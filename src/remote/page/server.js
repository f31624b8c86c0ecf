// Calls to the server, and a session's socket, which is mended whenever it is cut.

/** @import { Json } from "./elements.js" */

const STORED = "cordon-token";
const LONGEST_PAUSE = 3000;
/** The server says something every fifteen seconds. */
const SILENCE = 45_000;
const LONGEST_MESSAGE = 8 << 20;
const encoder = new TextEncoder();

/** The server has said no. */
export class Refused extends Error {
  /** @param {number} status @param {string} why */
  constructor(status, why) {
    super(why);
    this.status = status;
  }
}

// The token is stored only across a reload, and only while the server is known to be there:
// whatever takes the port of a stopped server could serve a page that reads it.
let token = sessionStorage.getItem(STORED) ?? "";
let isReachable = false;
sessionStorage.removeItem(STORED);
addEventListener("pagehide", () => {
  if (token && isReachable) sessionStorage.setItem(STORED, token);
});

export const hasToken = () => token !== "";

/** @param {string} given */
export function setToken(given) {
  token = given.trim();
}

/** @param {ArrayBuffer | Uint8Array} bytes */
function hex(bytes) {
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Without TLS, the server must show that it knows the token before it is sent. */
async function checkServer() {
  if (location.protocol === "https:") return;
  const challenge = crypto.randomUUID();
  const response = await fetch("/sessions", { headers: { "Cordon-Challenge": challenge } });
  await response.arrayBuffer();
  const digest = await crypto.subtle.digest("SHA-256", encoder.encode(token));
  const key = await crypto.subtle.importKey("raw", digest, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const proof = hex(await crypto.subtle.sign("HMAC", key, encoder.encode(`proof ${challenge}`)));
  if (!response.headers.get("Cordon-Proof")?.split(" ").includes(proof)) {
    throw new Refused(401, "This server does not know that token.");
  }
}

/** @param {string} method @param {string} path @param {Json} [body] @returns {Promise<Json>} */
export async function call(method, path, body) {
  /** @type {Response} */
  let response;
  try {
    await checkServer();
    const headers = { Authorization: `Bearer ${token}` };
    response = await fetch(path, { method, headers, body: JSON.stringify(body) });
  } catch (error) {
    isReachable = false;
    throw error instanceof Refused ? error : new Error("The server cannot be reached.");
  }
  isReachable = true;
  const answer = await response.json();
  if (!response.ok) throw new Refused(response.status, answer.error);
  return answer;
}

/** Gives each of a session's lines once, and has each prompt and answer arrive once. */
export class Connection {
  #after = 0;
  #pause = 0;
  #timer = 0;
  #isClosed = false;
  /** @type {WebSocket | null} */
  #socket = null;
  /** By a prompt's uuid or a question's id. @type {Map<string, string>} */
  #unconfirmed = new Map();

  /**
   * @param {string} id
   * @param {(line: Json) => void} onLine
   * @param {(trouble: string) => void} onTrouble It is empty while all is well.
   */
  constructor(id, onLine, onTrouble) {
    this.path = `/sessions/${encodeURIComponent(id)}`;
    this.onLine = onLine;
    this.onTrouble = onTrouble;
    void this.#connect();
  }

  /** @param {string} key @param {Json} line */
  deliver(key, line) {
    const text = JSON.stringify({ ...line, cordon_receipt: true });
    if (encoder.encode(text).length > LONGEST_MESSAGE) throw new Error("A message holds 8 MiB at most.");
    this.#unconfirmed.set(key, text);
    this.#send(text);
  }

  /** @param {Json} request */
  request(request) {
    this.#send(JSON.stringify({ type: "control_request", request_id: crypto.randomUUID(), request }));
  }

  close() {
    this.#isClosed = true;
    this.#drop();
  }

  /** @param {string} text */
  #send(text) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(text);
  }

  #drop() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onclose = null;
    this.#socket.onmessage = null;
    this.#socket.close();
    this.#socket = null;
  }

  #retry() {
    this.#drop();
    if (this.#isClosed) return;
    isReachable = false;
    if (this.#pause) this.onTrouble("The connection is lost. Trying again…");
    this.#pause = Math.min(LONGEST_PAUSE, this.#pause * 2 + 100);
    this.#timer = setTimeout(() => this.#connect(), this.#pause);
  }

  async #connect() {
    try {
      // A socket that fails does not say why.
      const session = await call("GET", this.path);
      if (session.last_seq < this.#after) return location.reload();
    } catch (error) {
      if (!(error instanceof Refused && error.status === 404)) return this.#retry();
      if (!this.#isClosed) this.onTrouble("This session has ended.");
      return;
    }
    if (this.#isClosed) return;
    const url = `${location.origin.replace("http", "ws")}${this.path}/ws?after=${this.#after}`;
    const socket = new WebSocket(url, ["cordon.v1", `bearer.${hex(encoder.encode(token))}`]);
    this.#socket = socket;
    socket.onclose = () => this.#retry();
    socket.onopen = () => {
      this.#pause = 0;
      this.onTrouble("");
      for (const text of this.#unconfirmed.values()) socket.send(text);
    };
    socket.onmessage = (message) => this.#receive(JSON.parse(message.data));
  }

  /** @param {Json} line */
  #receive(line) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(), SILENCE);
    this.#after = line.cordon_seq ?? this.#after;
    if (line.type === "cordon_server" && ["receipt", "refused"].includes(line.subtype)) {
      this.#unconfirmed.delete(line.uuid ?? line.request_id);
    }
    if (!line.cordon_again) this.onLine(line);
  }
}
