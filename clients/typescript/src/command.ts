// A command that runs, and its result.

import { type Connection, CordonError, type Json } from "./connection.js";

const NOT_FOUND = 5;
const PIECE = 1 << 20;
/** Of input that the command has not read. Cordon takes four times as much. */
const WINDOW = 4 << 20;

export interface Refusal {
  type: string;
  target: string | null;
  rule: string;
  source: string;
  count: number;
}

export interface Result {
  status: number;
  stdout: string;
  stderr: string;
  timedOut: boolean;
  refusals: Refusal[];
  /** The refusals, worded for a model. */
  explanation: string;
}

export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
}

/** Iterate over it for the output as it comes. What is not taken that way ends up in the result. */
export class Command implements AsyncIterable<Chunk> {
  readonly #connection: Connection;
  readonly #result: Promise<Json>;
  readonly #chunks: Chunk[] = [];
  readonly #waiting: (() => void)[] = [];
  /** Each piece of input waits for the one before, so that they stay in order. */
  #input: Promise<unknown> = Promise.resolve();
  #id: unknown;
  #hasEnded = false;
  #sent = 0;
  #taken = 0;

  private constructor(connection: Connection, params: Json) {
    this.#connection = connection;
    this.#result = connection.send("command.run", params, (method, told) => this.#hear(method, told));
    const end = () => {
      this.#hasEnded = true;
      this.#hear("", {});
    };
    this.#result.then(end, end);
  }

  static async start(connection: Connection, params: Json): Promise<Command> {
    const command = new Command(connection, params);
    await command.#until(() => command.#id !== undefined);
    if (command.#id === undefined) await command.#result;
    return command;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    for (;;) {
      await this.#until(() => this.#chunks.length > 0);
      const chunk = this.#chunks.shift();
      if (!chunk) return;
      yield chunk;
    }
  }

  /** Waits while the command is far behind. Input for a command that has ended is dropped. */
  write(data: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(data);
    return this.#inTurn(async () => {
      for (let start = 0; start < bytes.length; start += PIECE) {
        const piece = bytes.subarray(start, start + PIECE);
        await this.#until(() => this.#sent - this.#taken < WINDOW);
        this.#sent += piece.length;
        await this.#call("command.input", { data: piece.toString("base64") });
      }
    });
  }

  endInput(): Promise<void> {
    return this.#inTurn(() => this.#call("command.input", { end: true }));
  }

  resize(rows: number, columns: number): Promise<void> {
    return this.#call("command.resize", { rows, columns });
  }

  /** 9 kills all that the command has started. */
  signal(signal = 15): Promise<void> {
    return this.#call("command.signal", { signal });
  }

  async wait(): Promise<Result> {
    const { status, timedOut, refusals, explanation = "" } = (await this.#result) as unknown as Result;
    const chunks = this.#chunks.splice(0);
    const text = (stream: string) =>
      Buffer.concat(chunks.filter((chunk) => chunk.stream === stream).map((chunk) => chunk.data)).toString();
    return { status, stdout: text("stdout"), stderr: text("stderr"), timedOut, refusals, explanation };
  }

  #hear(method: string, params: Json): void {
    if (method === "command.started") this.#id = params.id;
    if (method === "command.taken") this.#taken = params.bytes as number;
    if (method === "command.data") {
      const data = Buffer.from(params.data as string, "base64");
      this.#chunks.push({ stream: params.stream as Chunk["stream"], data });
    }
    for (const wake of this.#waiting.splice(0)) wake();
  }

  /** Or until the command has ended. */
  async #until(holds: () => boolean): Promise<void> {
    while (!holds() && !this.#hasEnded) await new Promise<void>((wake) => this.#waiting.push(wake));
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#input.then(work, work);
    this.#input = done;
    return done;
  }

  async #call(method: string, params: Json): Promise<void> {
    try {
      await this.#connection.send(method, { id: this.#id, ...params });
    } catch (error) {
      if (!(error instanceof CordonError && error.code === NOT_FOUND)) throw error;
    }
  }
}
