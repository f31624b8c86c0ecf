// The session that is shown: its heading, its conversation, its questions and the box to type in.

import { Conversation } from "./conversation.js";
import { showDraft } from "./draft.js";
import { find, items, make, reason, textOf, visible } from "./elements.js";
import { question } from "./questions.js";
import { Connection, call } from "./server.js";

/** @import { Json } from "./elements.js" */

const scroll = find("scroll", HTMLElement);
const questions = find("questions", HTMLElement);
const prompt = find("prompt", HTMLTextAreaElement);
const compose = find("compose", HTMLFormElement);
const stop = find("stop", HTMLButtonElement);
const changes = find("changes", HTMLButtonElement);
const tasks = find("tasks", HTMLDetailsElement);

/** The conversation follows its end until the reader scrolls up. */
let isFollowing = true;
let lastTop = 0;
scroll.onscroll = () => {
  const isAtEnd = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 40;
  isFollowing = isAtEnd || (isFollowing && scroll.scrollTop >= lastTop);
  lastTop = scroll.scrollTop;
};
const follower = new ResizeObserver(() => {
  if (isFollowing) scroll.scrollTop = scroll.scrollHeight;
});
for (const part of [scroll, ...scroll.children]) follower.observe(part);

// A phone's Enter key makes a new line.
prompt.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !stop.hidden) stop.click();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  compose.requestSubmit();
});

export class Session {
  /** What the server and the session have said of it. @type {Json} */
  #facts = {};
  /** By request id. @type {Map<string, HTMLElement>} */
  #open = new Map();
  /** The greeting of the latest connection. @type {Json} */
  #hello = null;
  #isInTurn = false;
  #trouble = "Connecting…";

  /** @param {string} id @param {() => void} onChange Called when the list of sessions is out of date. */
  constructor(id, onChange) {
    this.onChange = onChange;
    this.conversation = new Conversation(find("log", HTMLElement));
    this.connection = new Connection(
      id,
      (line) => this.#take(line),
      (trouble) => {
        this.#trouble = trouble;
        this.#draw();
      },
    );
    questions.replaceChildren();
    tasks.hidden = true;
    prompt.value = "";
    isFollowing = true;
    compose.onsubmit = (event) => {
      event.preventDefault();
      this.#send();
    };
    stop.onclick = () => {
      this.connection.request({ subtype: "interrupt" });
      prompt.focus();
    };
    changes.onclick = () => showDraft(this.connection.path, this.#facts.draft);
    find("end", HTMLButtonElement).onclick = () => this.#end();
    this.#draw();
  }

  #send() {
    const [uuid, content] = [crypto.randomUUID(), prompt.value.trim()];
    if (!content) return;
    try {
      this.connection.deliver(uuid, { type: "user", uuid, message: { role: "user", content } });
    } catch (error) {
      return this.conversation.note(reason(error), "error");
    }
    this.conversation.queue(uuid, content);
    prompt.value = "";
    isFollowing = true;
  }

  async #end() {
    if (!confirm("End this session? Its transcript and its draft stay on the server's machine.")) return;
    try {
      await call("DELETE", this.connection.path);
      location.hash = "";
    } catch (error) {
      this.conversation.note(reason(error), "error");
    }
  }

  /** @param {Json} line */
  #take(line) {
    this.conversation.take(line);
    if (line.type === "stream_event") return;
    const isNews = line.cordon_seq > this.#hello?.session.last_seq;
    const own = line.type === "cordon_server" ? line.subtype : "";
    if (own === "hello") {
      this.#hello = line;
      Object.assign(this.#facts, line.session);
      this.conversation.workspace = line.session.workspace;
    } else if (own === "queued") {
      this.#facts.title ||= textOf(line.content).slice(0, 100);
    } else if (own === "started" || line.subtype === "cordon_state") {
      const { model, permission_mode, cost_usd, busy } = own ? (line.initialize.cordon ?? {}) : line;
      Object.assign(this.#facts, { model, permission_mode, cost_usd });
      this.#isInTurn = busy === true;
    } else if (line.subtype === "cordon_tasks") {
      drawTasks(items(line.tasks));
    } else if (line.type === "control_request") {
      if (isNews || this.#hello.open.includes(line.request_id)) this.#ask(line);
    } else if (line.type === "control_cancel_request") {
      this.#withdraw(line.request_id);
    } else if (line.type === "control_response" && line.response.error) {
      this.conversation.note(line.response.error, "error");
    } else if (line.isReplay || line.type === "result") {
      this.#isInTurn = line.type !== "result";
    }
    this.#draw();
    if (isNews && (line.isReplay || line.type === "result" || line.request_id)) this.onChange();
  }

  /** @param {Json} line */
  #ask({ request_id, request }) {
    if (request.subtype !== "can_use_tool") return;
    const card = question(
      request,
      (path) => this.conversation.short(path),
      (response) => {
        const body = { subtype: "success", request_id, response };
        this.connection.deliver(request_id, { type: "control_response", response: body });
        this.#withdraw(request_id);
      },
    );
    this.#open.set(request_id, questions.appendChild(card));
    isFollowing = true;
    // The card and no button gets the focus, so that a key that was on its way answers nothing.
    if (!prompt.value && this.#open.size === 1) card.focus({ preventScroll: true });
  }

  /** @param {string} id */
  #withdraw(id) {
    const card = this.#open.get(id);
    const hadFocus = card?.contains(document.activeElement);
    card?.remove();
    this.#open.delete(id);
    const next = matchMedia("(pointer: coarse)").matches ? scroll : prompt;
    if (hadFocus) (this.#open.values().next().value ?? next).focus();
  }

  #draw() {
    const { title, workspace, draft, model, permission_mode: mode, cost_usd: cost } = this.#facts;
    const facts = [mode && `${mode} mode`, workspace?.split("/").pop(), draft && `draft ${draft}`, model];
    const isBusy = this.#isInTurn || this.conversation.isWaiting;
    const state = this.#open.size ? "Waiting for an answer" : isBusy ? "Working…" : "";
    const role = this.#hello?.role === "view" ? "You are watching" : "";
    setText("title", title || "New session");
    setText("facts", [...facts, cost >= 0.005 && `$${cost.toFixed(2)}`].filter(Boolean).join(" · "));
    setText("status", this.#trouble || [role, state].filter(Boolean).join(" · "));
    document.title = this.#open.size ? "Question · Cordon" : "Cordon";
    stop.hidden = !isBusy;
    changes.hidden = !draft;
  }
}

/** A screen reader repeats a status that is written again. @param {string} id @param {string} text */
function setText(id, text) {
  const element = find(id, HTMLElement);
  if (element.textContent !== visible(text)) element.textContent = visible(text);
}

/** @param {Json[]} all */
function drawTasks(all) {
  /** @type {Record<string, string>} */
  const marks = { completed: "✓", in_progress: "▸" };
  const done = all.filter((task) => task.status === "completed").length;
  tasks.hidden = all.length === 0;
  tasks.querySelector("summary")?.replaceChildren(`Tasks: ${done} of ${all.length} done`);
  const rows = all.map((task) => make("li", "", `${marks[task.status] ?? "○"} ${task.subject}`));
  tasks.querySelector("ul")?.replaceChildren(...rows);
}
