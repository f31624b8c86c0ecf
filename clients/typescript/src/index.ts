// Runs commands in Cordon's sandbox, through `cordon serve --stdio`.

import { Command, type Result } from "./command.js";
import { Connection, type Json } from "./connection.js";

export type { Chunk, Command, Refusal, Result } from "./command.js";
export { CordonError, type Json, Refused } from "./connection.js";

export interface SessionOptions {
  /** Policy flags, such as `["--allow-domain", "example.com"]`. */
  flags?: string[];
  /** The session's workspace is the one around it. */
  cwd?: string;
  program?: string;
}

export interface CommandOptions {
  cwd?: string;
  env?: Record<string, string | null>;
  timeoutMs?: number;
}

export interface Size {
  rows: number;
  columns: number;
}

/** One session. */
export class Cordon {
  readonly #connection: Connection;

  private constructor(
    connection: Connection,
    readonly session: string,
  ) {
    this.#connection = connection;
  }

  static async open({ flags = [], cwd, program = "cordon" }: SessionOptions = {}): Promise<Cordon> {
    const connection = new Connection(program, ["serve", "--stdio", ...flags], cwd);
    const { session } = await connection.send("initialize", { version: 1 });
    return new Cordon(connection, session as string);
  }

  /** Ends every command, and resolves once the session's changes have been scrubbed. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  /** Any method of the control protocol. */
  call(method: string, params: Json = {}): Promise<Json> {
    return this.#connection.send(method, params);
  }

  /** Runs a script for bash, or a program and its arguments, to its end. */
  async run(
    command: string | string[],
    { input = "", ...options }: CommandOptions & { input?: string | Uint8Array } = {},
  ): Promise<Result> {
    const started = await this.start(command, options);
    await started.write(input);
    await started.endInput();
    return started.wait();
  }

  /** Starts one whose input stays open, on a terminal of this size if one is given. */
  start(command: string | string[], options: CommandOptions & { terminal?: Size } = {}): Promise<Command> {
    const what = typeof command === "string" ? { command } : { argv: command };
    return Command.start(this.#connection, { ...what, ...options, stream: true, input: true });
  }
}
