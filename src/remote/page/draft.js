// The dialog that shows a draft's changes, and applies or drops them.

import { diff, find, make, reason, visible } from "./elements.js";
import { call } from "./server.js";

/** @import { Json } from "./elements.js" */

const dialog = find("draft", HTMLDialogElement);
const list = find("draft-changes", HTMLElement);
const failure = find("draft-error", HTMLElement);
const apply = find("apply", HTMLButtonElement);
const drop = find("drop", HTMLButtonElement);
find("draft-close", HTMLButtonElement).onclick = () => dialog.close();

/** @param {string} sessionPath @param {string} name */
export async function showDraft(sessionPath, name) {
  const path = `${sessionPath}/draft`;
  find("draft-title", HTMLElement).textContent = visible(`Draft ${name}`);
  list.replaceChildren(make("p", "quiet", "Comparing the draft with the checkout…"));
  dialog.showModal();
  const draft = await attempt("GET", path);
  if (!draft) return list.replaceChildren();
  const isEmpty = draft.changes.length === 0;
  list.replaceChildren(...(isEmpty ? [make("p", "quiet", "The draft changes nothing.")] : draft.changes.map(change)));
  enable(!isEmpty);

  /** @param {string} method @param {string} to @param {Json} [body] */
  const finish = async (method, to, body) => {
    if (await attempt(method, to, body)) dialog.close();
    else enable(true);
  };
  apply.onclick = () => finish("POST", `${path}/apply`, { digest: draft.digest });
  drop.onclick = () =>
    confirm("Drop the draft, with all its changes? That cannot be undone.") && finish("DELETE", path);
}

/** @param {boolean} isEnabled */
function enable(isEnabled) {
  apply.disabled = !isEnabled;
  drop.disabled = !isEnabled;
}

/** @param {string} method @param {string} path @param {Json} [body] */
async function attempt(method, path, body) {
  failure.textContent = "";
  enable(false);
  list.focus();
  try {
    return await call(method, path, body);
  } catch (error) {
    failure.textContent = reason(error);
    return null;
  }
}

/** One line of `cordon draft diff --json`. @param {Json} row */
function change(row) {
  const isFile = "path" in row;
  const what = isFile ? row.change : [row.type, row.change].filter(Boolean).join(", ");
  const name = row.type === "git" ? `${row.path} (git's own files)` : (row.path ?? row.subject ?? row.reference);
  const warnings = [
    row.flag && `Review: ${row.flag}`,
    row.destroys && "This cannot be undone: git ignores the old content.",
    row.conflict && `Conflict: ${row.conflict}`,
    row.refused && `It will be held or refused: ${row.refused}`,
  ];
  const counts = row.lines && make("span", "quiet", ` +${row.lines.added} −${row.lines.removed}`);
  return make(
    "section",
    "",
    make("p", "", make("b", "", `${what} `), make("code", "", name), counts),
    ...warnings.map((warning) => warning && make("p", "error", warning)),
    row.diff && diff(row.diff),
  );
}
