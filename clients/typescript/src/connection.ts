// JSON-RPC with one `cordon serve --stdio`.

import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Readable, Writable } from "node:stream";

export type Json = Record<string, unknown>;
export type Listener = (method: string, params: Json) => void;

const REFUSED = 4;
const LONGEST_LINE = 8 << 20;

/** A call has failed. `code` is the protocol's, or absent if the session has ended. */
export class CordonError extends Error {
  constructor(
    message: string,
    readonly code?: number,
    readonly data: Json = {},
  ) {
    super(message);
  }
}

/** The policy or a person said no. `data` has `rule` and `source`. */
export class Refused extends CordonError {}

interface Call {
  resolve(result: Json): void;
  reject(error: CordonError): void;
  listener?: Listener;
  command?: unknown;
}

interface Message {
  id: number;
  method?: string;
  params: Json;
  result: Json;
  error?: { code: number; message: string; data?: Json };
}

export class Connection {
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  readonly #calls = new Map<unknown, Call>();
  readonly #commands = new Map<unknown, Call>();
  readonly #closed: Promise<void>;
  #ending?: CordonError;
  #lastId = 0;

  constructor(program: string, args: string[], cwd?: string) {
    this.#child = spawn(program, args, { cwd, stdio: ["pipe", "pipe", "inherit"] });
    // If Cordon has gone, "close" fails the calls.
    this.#child.stdin.on("error", () => {});
    let rest = "";
    this.#child.stdout.setEncoding("utf8").on("data", (text: string) => {
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) this.#take(JSON.parse(line));
    });
    this.#closed = new Promise<string>((end) => {
      this.#child.on("error", (error) => end(`cannot start ${program}: ${error.message}`));
      this.#child.on("close", (status, signal) =>
        end(`cordon has ended with status ${status ?? signal}; its stderr says why`),
      );
    }).then((why) => {
      this.#ending = new CordonError(why);
      for (const call of this.#calls.values()) call.reject(this.#ending);
    });
  }

  /** `listener` hears the notifications about the command that this call starts. */
  send(method: string, params: Json, listener?: Listener): Promise<Json> {
    return new Promise((resolve, reject) => {
      if (this.#ending) throw this.#ending;
      const id = ++this.#lastId;
      const line = JSON.stringify({ jsonrpc: "2.0", id, method, params });
      if (Buffer.byteLength(line) >= LONGEST_LINE) {
        throw new CordonError(`a request holds ${LONGEST_LINE} bytes at most`, 3);
      }
      this.#calls.set(id, { resolve, reject, listener });
      this.#child.stdin.write(`${line}\n`);
    });
  }

  close(): Promise<void> {
    this.#child.stdin.end();
    return this.#closed;
  }

  #take({ id, method, params, result, error }: Message): void {
    if (method?.startsWith("command.")) {
      const starter = method === "command.started" && this.#calls.get(params.request);
      if (starter) {
        starter.command = params.id;
        this.#commands.set(params.id, starter);
      }
      this.#commands.get(params.id)?.listener?.(method, params);
    }
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    this.#commands.delete(call?.command);
    if (error)
      call?.reject(new (error.code === REFUSED ? Refused : CordonError)(error.message, error.code, error.data));
    else call?.resolve(result);
  }
}
