// Draws a session's lines.

import { diff, items, make, markdown, textOf, visible } from "./elements.js";

/** @import { Json } from "./elements.js" */

/** Older entries leave the page, and stay on the server. */
const MOST_ENTRIES = 3000;
const LONGEST_OUTPUT = 20_000;
const SUBJECTS = ["command", "file_path", "notebook_path", "pattern", "url", "query", "description"];

export class Conversation {
  /** The reply that is coming in pieces. @type {HTMLElement | null} */
  #pieces = null;
  #hasSpoken = false;
  /** Prompts whose turn has not begun, by uuid. @type {Map<string, HTMLElement>} */
  #waiting = new Map();
  /** Calls without a result, by id. @type {Map<string, HTMLDetailsElement>} */
  #calls = new Map();
  workspace = "";

  /** @param {HTMLElement} log */
  constructor(log) {
    this.log = log;
    log.replaceChildren();
  }

  get isWaiting() {
    return this.#waiting.size > 0;
  }

  /** A path as it is from the workspace. @param {string} path */
  short(path) {
    return path.startsWith(`${this.workspace}/`) ? path.slice(this.workspace.length + 1) : path;
  }

  /** @param {string} text @param {string} [kind] */
  note(text, kind = "notice") {
    this.#add(make("p", kind, text));
  }

  /** @param {string} uuid @param {Json} content */
  queue(uuid, content) {
    if (this.#waiting.has(uuid)) return;
    this.#waiting.set(uuid, this.log.appendChild(make("p", "prompt waiting", textOf(content))));
  }

  /** @param {Json} line */
  take(line) {
    const isOwn = line.type === "system" || line.type === "cordon_server";
    switch (isOwn ? `${line.type}/${line.subtype}` : line.type) {
      case "cordon_server/queued":
        return this.queue(line.uuid, line.content);
      case "cordon_server/cancelled":
      case "cordon_server/failed":
      case "cordon_server/refused":
        for (const uuid of line.dropped ?? [line.uuid]) {
          this.#waiting.get(uuid)?.append(" (not run)");
          this.#waiting.delete(uuid);
        }
        return line.error && this.note(line.error, "error");
      case "cordon_server/conversation":
        return this.note("The session has turned to another conversation.");
      case "stream_event":
        return line.parent_tool_use_id ? undefined : this.#piece(line.event?.delta?.text);
      case "assistant":
        for (const block of items(line.message?.content)) this.#block(block, !line.parent_tool_use_id);
        return;
      case "user":
        return line.isReplay ? this.#begin(line) : this.#results(line);
      case "result":
        return this.#end(line);
      case "system/cordon_output":
        return this.#output(line);
      case "system/cordon_refusal":
        return this.#refusal(line);
      case "system/permission_denied":
        return void this.#add(make("p", "refusal", make("b", "", "Refused "), `${line.tool_name}: ${line.message}`));
      case "system/cordon_notice":
        return this.note(line.text);
      case "system/compact_boundary":
        return this.note("The conversation so far was summarised.");
    }
  }

  /** Puts an entry at the end, but before the prompts that wait. @param {HTMLElement} entry */
  #add(entry) {
    this.log.insertBefore(entry, this.#waiting.values().next().value ?? null);
    if (this.log.childElementCount > MOST_ENTRIES) {
      const first = [...this.log.children].slice(0, MOST_ENTRIES / 10);
      for (const old of first.filter((it) => !it.matches(".waiting"))) old.remove();
      this.log.prepend(make("p", "notice", "Earlier entries are not shown."));
    }
    return entry;
  }

  /** @param {Json} line */
  #begin(line) {
    this.#waiting.get(line.uuid)?.remove();
    this.#waiting.delete(line.uuid);
    this.#add(make("p", "prompt", textOf(line.message?.content)));
    this.#hasSpoken = false;
  }

  /** @param {string | undefined} text */
  #piece(text) {
    if (!text) return;
    this.#pieces ??= this.#add(make("div", "said", make("p", "")));
    this.#pieces.firstElementChild?.append(visible(text));
  }

  /** @param {Json} block @param {boolean} isMain */
  #block(block, isMain) {
    this.#hasSpoken = true;
    if (block.type === "text" && isMain) {
      this.#pieces?.remove();
      this.#pieces = null;
      this.#add(markdown(block.text));
    } else if (block.type === "thinking" && block.thinking && isMain) {
      const thought = make("details", "thought", make("summary", "", "Thinking"), block.thinking);
      if (this.#pieces) this.#pieces.before(thought);
      else this.#add(thought);
    } else if (block.type === "tool_use") {
      const subject = SUBJECTS.map((name) => block.input?.[name]).find((it) => typeof it === "string");
      const parts = [
        make("b", "", block.name),
        make("code", "", this.short(subject ?? "")),
        make("span", "working", "pending"),
      ];
      const call = make("details", isMain ? "call" : "call nested", make("summary", "", ...parts));
      this.#calls.set(block.id, call);
      this.#add(call);
    }
  }

  /** @param {Json} line */
  #output(line) {
    const call = this.#calls.get(line.tool_use_id);
    if (!call) return;
    const output = call.querySelector("pre") ?? call.appendChild(make("pre", ""));
    output.textContent = (output.textContent + visible(line.text)).slice(-2000);
    call.open = true;
  }

  /** @param {Json} line */
  #results(line) {
    for (const block of items(line.message?.content)) {
      const hunks = items(line.tool_use_result?.structuredPatch);
      const patch = hunks.flatMap((hunk) => [`@@ line ${hunk.newStart} @@`, ...items(hunk.lines)]).join("\n");
      const text = patch || textOf(block.content) || "(no output)";
      const cut = text.length > LONGEST_OUTPUT ? `${text.slice(0, LONGEST_OUTPUT)}\n… and more` : text;
      const shown = patch ? diff(cut) : make("pre", "", cut);
      const call = this.#finish(block.tool_use_id, block.is_error ? "failed" : "done");
      if (!call) continue;
      call.querySelector("pre")?.remove();
      call.append(shown);
      call.open = Boolean(patch) && cut.length < 2000;
    }
  }

  /** @param {string} id @param {string} outcome */
  #finish(id, outcome) {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    call?.querySelector("summary span")?.replaceWith(make("span", outcome === "failed" ? "error" : "quiet", outcome));
    return call;
  }

  /** @param {Json} line */
  #end(line) {
    this.#pieces = null;
    for (const [id, call] of this.#calls) {
      if (!call.matches(".nested")) this.#finish(id, "stopped");
    }
    if (line.is_error) this.note(items(line.errors).join("\n") || line.result || "The turn has failed.", "error");
    else if (line.result && !this.#hasSpoken) this.#add(markdown(line.result));
  }

  /** @param {Json} line */
  #refusal(line) {
    /** @type {Record<string, string>} */
    const deeds = { fs_read: "to read", fs_write: "to write", network: "to reach" };
    const what = make("b", "", `Refused ${deeds[line.kind] ?? ""} `);
    const who = line.program && ` (${line.program})`;
    this.#add(
      make(
        "div",
        "refusal",
        make("p", "", what, make("code", "", this.short(String(line.target))), who),
        make("p", "", "Rule: ", make("code", "", line.rule), line.source && ` (${line.source})`),
        line.advice && make("p", "", "To allow it: ", line.advice),
      ),
    );
  }
}
