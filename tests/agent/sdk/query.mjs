// Drives a session with the Agent SDK, and prints what it saw as one JSON object.
// Arguments: the scenario's name, then the program and its first arguments.

import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
import { z } from "zod";

const [scenario, program, ...executableArgs] = process.argv.slice(2);
const seen = { messages: [], hooks: [], asked: [], stderr: "" };

const guard = async (input) => {
  seen.hooks.push(input);
  if (!input.tool_input.command.includes("forbidden")) return {};
  const hookSpecificOutput = {
    hookEventName: "PreToolUse",
    permissionDecision: "deny",
    permissionDecisionReason: "the-hooks-reason",
  };
  return { hookSpecificOutput };
};
const remark = async (input) => {
  seen.hooks.push(input);
  const additionalContext = "the-hooks-context";
  return { hookSpecificOutput: { hookEventName: "PostToolUse", additionalContext } };
};
const canUseTool = async (name, input) => {
  seen.asked.push(name);
  return input.file_path === "refused"
    ? { behavior: "deny", message: "the-hosts-reason" }
    : { behavior: "allow", updatedInput: input };
};
const common = {
  pathToClaudeCodeExecutable: program,
  executableArgs,
  systemPrompt: "the-system-prompt",
  hooks: {
    PreToolUse: [{ matcher: "Bash", hooks: [guard], onFailure: "block" }],
    PostToolUse: [{ matcher: "Bash", hooks: [remark] }],
  },
  canUseTool,
  stderr: (text) => {
    seen.stderr += text;
  },
};

async function once(options) {
  for await (const message of query({ prompt: "go", options: { ...common, ...options } })) {
    seen.messages.push(message);
  }
}

const scenarios = {
  plain: () => once({ permissionMode: "default" }),

  everything: () =>
    once({
      agents: { reviewer: { description: "Reviews", prompt: "the-reviewers-prompt", tools: ["Read"] } },
      outputFormat: {
        type: "json_schema",
        schema: { type: "object", properties: { verdict: { type: "string" } }, required: ["verdict"] },
      },
      includePartialMessages: true,
      includeHookEvents: true,
      disallowedTools: ["WebFetch"],
      settingSources: [],
      additionalDirectories: ["../outside"],
      sandbox: { filesystem: { denyWrite: ["locked"] } },
      thinking: { type: "adaptive" },
      effort: "low",
      maxTurns: 20,
    }),

  server: () => {
    const add = tool("add", "Adds", { a: z.number(), b: z.number() }, async ({ a, b }) => ({
      content: [{ type: "text", text: `the sum is ${a + b}` }],
    }));
    return once({ mcpServers: { sums: createSdkMcpServer({ name: "sums", tools: [add] }) } });
  },

  async control() {
    const uuid = crypto.randomUUID();
    let finish;
    const finished = new Promise((resolve) => {
      finish = resolve;
    });
    let start;
    const started = new Promise((resolve) => {
      start = resolve;
    });
    async function* prompts() {
      await started;
      yield { type: "user", uuid, message: { role: "user", content: "go" }, parent_tool_use_id: null };
      await finished;
    }
    const session = query({ prompt: prompts(), options: common });
    await session.setPermissionMode("acceptEdits");
    await session.setModel("claude-opus-4-6");
    start();
    for await (const message of session) {
      seen.messages.push(message);
      if (message.type !== "result") continue;
      await session.setMaxThinkingTokens(2048);
      seen.models = await session.supportedModels();
      seen.commands = await session.supportedCommands();
      seen.agents = await session.supportedAgents();
      seen.servers = await session.mcpServerStatus();
      seen.usage = await session.getContextUsage();
      seen.interrupted = await session.interrupt();
      seen.rewound = await session.rewindFiles(uuid);
      finish();
    }
  },
};

await scenarios[scenario]();
console.log(JSON.stringify(seen));
