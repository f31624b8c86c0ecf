// Draws a `can_use_tool` request, with all that an answer would allow.

import { diff, items, make, markdown } from "./elements.js";

/** @import { Json } from "./elements.js" */

const YES = { once: "Allow", session: "Allow for this session", always: "Always allow" };
/** A tap that was meant for what stood there before must not answer. */
const SETTLING_TIME = 400;

/**
 * @param {Json} request
 * @param {(path: string) => string} short
 * @param {(response: Json) => void} respond
 */
export function question(request, short, respond) {
  const input = request.input ?? {};
  const isChoice = request.tool_name === "AskUserQuestion";
  const title = make("h3", "", isChoice ? "The agent has a question" : heading(request.tool_name, input, short));
  const card = make("section", "question", title);
  card.tabIndex = -1;
  card.ariaLabel = title.textContent;
  const answers = make("div", "answers drives");

  /** @param {string} label @param {string} kind @param {() => Json} response */
  const offer = (label, kind, response) => {
    const button = answers.appendChild(make("button", kind, label));
    button.disabled = true;
    setTimeout(() => button.toggleAttribute("disabled", false), SETTLING_TIME);
    button.onclick = () => respond(response());
  };

  if (isChoice) {
    const asked = items(input.questions).map((it) => ({ text: it.question, ...choices(it) }));
    card.append(...asked.map((it) => it.fields));
    offer("Answer", "primary", () => {
      const given = Object.fromEntries(asked.map((it) => [it.text, it.read()]));
      return { behavior: "allow", updatedInput: { ...input, answers: given } };
    });
  } else {
    card.append(subject(request));
    if (request.decision_reason) card.append(make("p", "quiet", `Asked because of ${request.decision_reason}`));
    for (const [lasts, label] of Object.entries(YES)) {
      if (lasts !== "once" && !items(request.cordon?.answers).includes(lasts)) continue;
      offer(label, lasts === "once" ? "primary" : "", () => ({ behavior: "allow", cordon: { lasts } }));
    }
  }
  offer(isChoice ? "Skip" : "Refuse", "danger", () => ({ behavior: "deny", message: "The user said no." }));
  card.append(answers);
  return card;
}

/** @param {string} tool @param {Json} input @param {(path: string) => string} short */
function heading(tool, input, short) {
  const file = input.file_path ?? input.notebook_path;
  if (tool === "Bash") return input.dangerouslyDisableSandbox ? "Run this OUTSIDE the sandbox?" : "Run this command?";
  if (tool === "ExitPlanMode") return "Go ahead with this plan?";
  if (tool === "SandboxNetworkAccess" && input.host) return `Connect to ${input.host}:${input.port}?`;
  return typeof file === "string" ? `${tool} ${short(file)}?` : `Use ${tool}?`;
}

/** @param {Json} request */
function subject({ tool_name: tool, input, cordon }) {
  if (cordon?.diff) return diff(cordon.diff);
  if (tool === "ExitPlanMode") return markdown(String(input.plan ?? ""));
  return make("pre", "", tool === "Bash" ? input.command : JSON.stringify(input, null, 2));
}

/** @param {Json} asked */
function choices(asked) {
  const name = crypto.randomUUID();
  const fields = make("fieldset", "", make("legend", "", asked.question));
  const boxes = items(asked.options).map((option) => {
    const box = Object.assign(make("input", ""), { type: asked.multiSelect ? "checkbox" : "radio", name });
    box.value = option.label;
    fields.append(make("label", "", box, make("div", "", `${option.label} `, make("p", "quiet", option.description))));
    return box;
  });
  const other = Object.assign(make("input", "drives"), { placeholder: "Something else", ariaLabel: "Something else" });
  fields.append(other);
  const read = () =>
    [...boxes.filter((box) => box.checked), other]
      .map((it) => it.value)
      .filter(Boolean)
      .join(", ");
  return { fields, read };
}
