// Builds elements. A string only ever becomes a text node, so nothing that is shown can be markup.

/** A line of stream-json, or any other of the server's JSON. @typedef {any} Json */

/** Characters that would hide or reorder the text around them. */
const DECEPTIVE = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\u2028\u2029]/gu;

/** @param {unknown} text */
export function visible(text) {
  const spelled = (/** @type {string} */ found) => `\\u{${found.codePointAt(0)?.toString(16)}}`;
  return String(text ?? "")
    .replaceAll("\r\n", "\n")
    .replace(DECEPTIVE, spelled);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {(Node | string | null | undefined | false)[]} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children) {
    if (child) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no ${id}`);
  return element;
}

/** @param {unknown} error */
export function reason(error) {
  return visible(error instanceof Error ? error.message : error);
}

/** @param {Json} value @returns {Json[]} */
export function items(value) {
  return Array.isArray(value) ? value : [];
}

/** The text of a message's content. @param {Json} content @returns {string} */
export function textOf(content) {
  if (typeof content === "string") return content;
  return items(content)
    .map((block) => block.text ?? `[${block.type}]`)
    .join("\n");
}

/** A unified diff, from its first hunk on. @param {string} text */
export function diff(text) {
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const block = make("pre", "diff");
  for (const line of text
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\n$/, "")
    .split("\n")) {
    block.append(make("span", kinds[line.charAt(0)] ?? "", line || " "));
  }
  return block;
}

/**
 * The common part of Markdown. Links and images stay as they are written, so that the model can
 * neither hide where one leads nor have the browser fetch one.
 * @param {string} text
 */
export function markdown(text) {
  const said = make("div", "said");
  for (const [index, part] of text.split(/^ {0,3}```.*\n?/m).entries()) {
    if (index % 2) {
      said.append(make("pre", "", part.trimEnd()));
      continue;
    }
    /** @type {HTMLElement | null} */
    let open = null;
    for (const line of part.split("\n")) {
      const heading = /^#{1,6} (.*)/.exec(line)?.[1];
      const item = /^[-*] (.*)/.exec(line)?.[1];
      if (heading || !line.trim()) {
        if (heading) said.append(make("h3", "", ...inline(heading)));
        open = null;
      } else if (item) {
        if (open?.localName !== "ul") open = said.appendChild(make("ul", ""));
        open.append(make("li", "", ...inline(item)));
      } else {
        if (open?.localName === "p") open.append("\n");
        else open = said.appendChild(make("p", ""));
        open.append(make("span", "", ...inline(line)));
      }
    }
  }
  return said;
}

/** @param {string} line */
function inline(line) {
  return line.split(/(`[^`]+`|\*\*[^*]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("`") ? make("code", "", part.slice(1, -1)) : make("b", "", part.slice(2, -2));
  });
}
