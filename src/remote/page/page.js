// The way in, and the list of sessions. The address's fragment names the one that is shown.

import { find, make, reason, visible } from "./elements.js";
import { call, hasToken, Refused, setToken } from "./server.js";
import { Session } from "./session.js";

/** @import { Json } from "./elements.js" */

const REFRESH_TIME = 3000;
/** @type {Record<string, string>} */
const STATUS = { asking: "Needs an answer", working: "Working", idle: "Idle", stopped: "Idle" };

const app = find("app", HTMLElement);
const list = find("sessions", HTMLElement);
const failure = find("list-error", HTMLElement);
const token = find("token", HTMLInputElement);
const workspace = find("workspace", HTMLSelectElement);
const inDraft = find("in-draft", HTMLInputElement);

/** @type {Session | null} */
let shown = null;
let hasListFailed = false;

async function enter() {
  try {
    const listed = await call("GET", "/sessions");
    token.value = "";
    app.classList.toggle("viewing", listed.role === "view");
    workspace.replaceChildren(
      ...listed.workspaces.map((/** @type {Json} */ it) => new Option(visible(it.path), it.path)),
    );
    workspace.hidden = listed.workspaces.length < 2;
    drawList(listed.sessions);
    find("login", HTMLElement).hidden = true;
    app.hidden = false;
    route();
  } catch (error) {
    leave(error instanceof Refused && error.status === 401 ? "This server does not know that token." : reason(error));
  }
}

/** @param {string} why */
function leave(why) {
  setToken("");
  shown?.connection.close();
  app.hidden = true;
  find("login", HTMLElement).hidden = false;
  find("login-error", HTMLElement).textContent = why;
  token.select();
}

function route() {
  if (app.hidden) return;
  const id = location.hash.slice(1);
  shown?.connection.close();
  shown = id ? new Session(id, refresh) : null;
  find("session", HTMLElement).hidden = !id;
  find("nothing", HTMLElement).hidden = Boolean(id);
  document.title = "Cordon";
  const types = !app.matches(".viewing") && !matchMedia("(pointer: coarse)").matches;
  find(id ? (types ? "prompt" : "scroll") : "begin", HTMLElement).focus();
  void refresh();
}

async function refresh() {
  if (app.hidden || document.hidden) return;
  try {
    drawList((await call("GET", "/sessions")).sessions);
    if (hasListFailed) failure.textContent = "";
    hasListFailed = false;
  } catch (error) {
    failure.textContent = reason(error);
    hasListFailed = true;
  }
}

/** Rows are kept and do not change places, so that neither the focus nor a tap goes astray. @param {Json[]} sessions */
function drawList(sessions) {
  const links = new Map([...list.querySelectorAll("a")].map((link) => [link.hash, link]));
  for (const session of sessions.toReversed()) {
    const hash = `#${session.id}`;
    const link = links.get(hash) ?? Object.assign(make("a", ""), { href: hash });
    if (!links.delete(hash)) list.prepend(make("li", "", link));
    link.ariaCurrent = String(hash === location.hash);
    const place = `${session.workspace.split("/").pop()}${session.draft ? ", in a draft" : ""}`;
    const status = make("span", session.status, STATUS[session.status]);
    const row = make(
      "div",
      "",
      make("p", "", session.title || "New session"),
      make("p", "quiet", status, ` · ${place}`),
    );
    if (!link.firstChild?.isEqualNode(row)) link.replaceChildren(row);
  }
  for (const gone of links.values()) gone.parentElement?.remove();
}

find("login-form", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  setToken(token.value);
  void enter();
};

find("new", HTMLFormElement).onsubmit = async (event) => {
  event.preventDefault();
  const begin = find("begin", HTMLButtonElement);
  begin.disabled = true;
  failure.textContent = "";
  try {
    location.hash = (await call("POST", "/sessions", { workspace: workspace.value, draft: inDraft.checked })).id;
  } catch (error) {
    failure.textContent = reason(error);
  }
  begin.disabled = false;
};

find("leave", HTMLButtonElement).onclick = () => {
  setToken("");
  location.replace("/");
};

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, REFRESH_TIME);
if (hasToken()) void enter();
else leave("");
