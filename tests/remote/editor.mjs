// An editor, made of the Agent Client Protocol's own library. Its standard input and output lead to
// the agent. It checks each message in either direction against the published schema.
//
// Usage: editor.mjs PACKAGES STEPS REPORT
// A step is {method, params, answers?, cancelAt?}. "$session" stands for the latest session's id. An
// answer is an option's id, or "cancel". The turn is also cancelled when an update holds `cancelAt`.
// A step {touch, until, answers?} makes a file, and waits until the agent has said `until`.

import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Readable, Writable } from "node:stream";

const [packages, steps, report] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const acp = await import(require.resolve("@agentclientprotocol/sdk"));
const schema = require(`${packages}/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json`);
const Ajv = require("ajv/dist/2020");
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

const seen = { steps: [], faults: [], checked: 0 };
const asked = { agent: new Map(), editor: new Map() };

// The schema's top level lets anything pass as an extension, so each method's own type is used too.
function check(sender, message) {
  const isCall = "method" in message;
  if (isCall && "id" in message) asked[sender].set(message.id, message.method);
  const method = isCall ? message.method : asked[sender === "agent" ? "editor" : "agent"].get(message.id);
  const fits = ([name, type]) => type["x-method"] === method && name.endsWith("Response") !== isCall;
  const type = message.error ? "Error" : Object.entries(schema.$defs).find(fits)?.[0];
  const body = message.params ?? message.result ?? message.error;
  if (!type || !ajv.validate("acp", message) || !ajv.validate(`acp#/$defs/${type}`, body)) {
    seen.faults.push({ message, errors: type ? ajv.errorsText().slice(0, 500) : "no such method" });
  }
  seen.checked += 1;
  if (sender === "agent" && isCall) seen.steps.at(-1).messages.push(message);
}

const checking = (sender) =>
  new TransformStream({
    transform(message, controller) {
      check(sender, message);
      controller.enqueue(message);
    },
  });
const wire = acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin));
const outgoing = checking("editor");
outgoing.readable.pipeTo(wire.writable);
const stream = { readable: wire.readable.pipeThrough(checking("agent")), writable: outgoing.writable };

let step;
let sessionId;
let cancel;
let said = "";
let arrived;
await acp
  .client({ name: "test" })
  .onRequest(acp.methods.client.session.requestPermission, async () => {
    const optionId = step.answers.shift();
    if (optionId !== "cancel") return { outcome: { outcome: "selected", optionId } };
    await cancel();
    return { outcome: { outcome: "cancelled" } };
  })
  .onNotification(acp.methods.client.session.update, async ({ params }) => {
    if (step.cancelAt && JSON.stringify(params).includes(step.cancelAt)) await cancel();
    said += params.update.content?.text ?? "";
    if (step.until && said.includes(step.until)) arrived();
  })
  .connectWith(stream, async (agent) => {
    cancel = () => agent.notify("session/cancel", { sessionId });
    for (step of JSON.parse(steps)) {
      const done = { messages: [] };
      seen.steps.push(done);
      if (step.until) {
        writeFileSync(step.touch, "");
        await new Promise((resolve) => {
          arrived = resolve;
        });
        continue;
      }
      const params = JSON.parse(JSON.stringify(step.params).replaceAll("$session", sessionId));
      try {
        done.result = await agent.request(step.method, params);
        sessionId = done.result.sessionId ?? sessionId;
      } catch (error) {
        done.error = error.message;
      }
    }
  });

// The check must be able to fail.
const faults = seen.faults.splice(0);
check("editor", { jsonrpc: "2.0", method: "session/update", params: { sessionId: "s", update: {} } });
writeFileSync(report, JSON.stringify({ ...seen, faults, catches: seen.faults.length === 1 }));
process.exit(0);
