//! The official SDK of the revision 2026-07-28, and the official conformance tool. `ci/mcp`
//! installs them and runs these tests.

use std::process::{Command, Stdio};

use super::commands::mcp;
use super::login::browser;
use super::serve::{drive, said};
use super::*;
use crate::support::{installed, wait_until};

const SERVER: &str = r#"
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { WebSocketServer } from "ws";

let handler, hasGrown;
function make() {
  const server = new McpServer({ name: "current", version: "1" });
  const say = (text) => ({ content: [{ type: "text", text }] });
  const add = () => server.registerTool("grown", {}, () => say("here"));
  if (hasGrown) add();
  server.registerTool("grow", {}, () => {
    hasGrown = true;
    add();
    if (process.argv[2] !== "stdio") handler.notify.toolsChanged();
    return say("growing");
  });
  server.registerTool("wait", {}, () => new Promise((done) => setTimeout(() => done(say("waited")), 1000)));
  return server;
}
if (process.argv[2] === "stdio") serveStdio(make, { legacy: "reject" });
else {
  handler = createMcpHandler(make, { legacy: "reject" });
  const http = createServer(toNodeHandler(handler));
  new WebSocketServer({ server: http }).on("connection", (socket) => {
    const transport = { async start() {}, close: async () => socket.close(), send: async (message) => socket.send(JSON.stringify(message)) };
    socket.on("message", (data) => transport.onmessage(JSON.parse(data)));
    socket.ping();
    serveStdio(make, { legacy: "reject", transport });
  });
  http.listen(process.env.PORT, "127.0.0.1", () => console.log("ready"));
}
"#;

fn world_with_the_sdk() -> World {
    let world = World::new();
    world.share(&installed("mcp/node_modules"), "node_modules");
    world
}

#[test]
#[ignore = "ci/mcp installs the SDK"]
fn a_server_that_speaks_only_the_current_revision_works_over_stdio_http_and_websocket() {
    let world = world_with_the_sdk();
    for kind in ["stdio", "http", "ws"] {
        let (_server, port) = start_node(&world, SERVER, "ready");
        let entry = match kind {
            "stdio" => {
                json!({"command": "node", "args": [world.root.join(format!("server-{port}.mjs")), "stdio"]})
            }
            _ => json!({"type": kind, "url": format!("{kind}://127.0.0.1:{port}/")}),
        };
        world.user_settings(
            json!({"mcpServers": {"s": entry}, "permissions": {"allow": ["mcp__s"]}}),
        );
        let allow = format!("--allow-domain=127.0.0.1:{port}");
        mcp(&world, &["get", "s", &allow])
            .run()
            .ok()
            .stdout_has("revision: 2026-07-28");
        let results = results(
            &world,
            &[&allow],
            ["s__grown", "s__grow", "s__wait", "s__grown"].map(call),
        );
        failed(&results[0], "no tool named");
        gave(&results[3], "here");
    }
}

#[test]
#[ignore = "ci/mcp installs the SDK"]
fn a_client_that_speaks_only_the_current_revision_is_served() {
    let imports = r#"
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
const callTool = (call, options) => client.callTool(call, options);
"#;
    let calls = json!([["Read", {"file_path": "README.md"}]]);
    said(
        &drive(&world_with_the_sdk(), imports, &[], calls)[1],
        false,
        "A project",
    );
}

const AGENT_SDK: &str = r#"
import { createSdkMcpServer, query, tool } from "@anthropic-ai/claude-agent-sdk";
const saying = (name) => createSdkMcpServer({ name, tools: [tool("say", "", {}, async () => ({ content: [{ type: "text", text: `from ${name}` }] }))] });
const steps = [{}, {}];
for (const step of steps) step.promise = new Promise((resolve) => (step.resolve = resolve));
async function* prompts() {
  for (const step of steps) {
    yield { type: "user", message: { role: "user", content: "go" } };
    await step.promise;
  }
}
const mcpServers = { first: saying("first"), tiny: JSON.parse(process.argv[3]) };
const session = query({ prompt: prompts(), options: { pathToClaudeCodeExecutable: process.argv[2], mcpServers, allowedTools: ["mcp__first", "mcp__second"] } });
let turn = 0;
for await (const message of session) {
  if (message.type !== "result") continue;
  if (turn === 0) {
    console.log(JSON.stringify(await session.setMcpServers({ second: saying("second") })));
    await session.reconnectMcpServer("tiny");
    await session.toggleMcpServer("tiny", false);
    console.log(JSON.stringify((await session.mcpServerStatus()).map((it) => `${it.name} ${it.status}`)));
  }
  steps[turn++].resolve();
}
"#;

#[test]
#[ignore = "ci/mcp installs the SDK"]
fn the_agent_sdk_gives_changes_and_asks_about_servers() {
    let world = world_with_the_sdk();
    let wrapper = world.write_executable(
        world.bin.join("agent"),
        "#!/bin/sh\nexec cordon agent \"$@\"\n",
    );
    let model = script([
        call("first__say"),
        Reply::text("One."),
        call("second__say"),
        call("first__say"),
    ]);
    let program = world
        .command("node")
        .arg(world.write(world.root.join("sdk.mjs"), AGENT_SDK));
    let command = model.point(program.arg(wrapper).arg(tiny(&world).to_string()));
    let lines = command.run().ok().json_lines();
    model.finished();
    assert_eq!(
        lines[0],
        json!({"added": ["second"], "removed": ["first"], "errors": {}})
    );
    assert_eq!(lines[1], json!(["second connected", "tiny disabled"]));
    let results = model.results();
    gave(&results[0], "from first");
    gave(&results[1], "from second");
    failed(&results[2], "no tool named");
}

/// Stands for the client under test: passes on what it is told, and waits while Cordon acts.
const STAND_IN: &str = r#"#!/bin/sh
cd "$(dirname "$0")" && mkfifo done
printf '{"url": "%s", "context": %s}' "$1" "${MCP_CONFORMANCE_CONTEXT:-null}" >asking && mv asking asked
cat done
"#;

/// Plays one scenario, and gives the tool's report if Cordon has failed it.
fn play(scenario: &str) -> Option<String> {
    let world = World::new();
    let stand_in = world.write_executable("../outside/client", STAND_IN);
    let mut command = Command::new(installed("mcp-node/bin/node"));
    command
        .arg(installed("mcp/node_modules/.bin/conformance"))
        .current_dir(&world.outside);
    command.args([
        "client",
        "--timeout",
        "300000",
        "--scenario",
        scenario,
        "--command",
    ]);
    let judge = command
        .arg(stand_in)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the scenario's server", || world.exists("../outside/asked"));
    let asked: Value = serde_json::from_str(&world.read("../outside/asked")).unwrap();
    let notes = act(&world, asked["url"].as_str().unwrap(), &asked["context"]);
    std::fs::write(world.outside.join("done"), "").unwrap();
    let output = judge.wait_with_output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let faults = report
        .lines()
        .filter(|line| line.contains("FAILURE") || line.contains("WARNING"));
    let faults = Vec::from_iter(faults).join("\n");
    (!output.status.success()).then(|| format!("{scenario}:\n{faults}\n{notes}"))
}

/// What a user does: adds the server, has each of its tools called, and signs in when told to.
fn act(world: &World, url: &str, context: &Value) -> String {
    let given = |name: &str| context[name].as_str().unwrap_or_default();
    let network = json!({"network": {"allowedDomains": ["localhost", "127.0.0.1", "[::1]"]}});
    world.user_settings(json!({"sandbox": network, "permissions": {"allow": ["mcp__s"]}}));
    let mut add = mcp(world, &["add", "s", url]).env("MCP_CLIENT_SECRET", given("client_secret"));
    if context["client_id"].is_string() {
        add = add.args(["--client-id", given("client_id"), "--client-secret"]);
    }
    if context["idp_issuer"].is_string() {
        add = add.arg("--xaa");
        let setup = [
            "xaa",
            "setup",
            "--issuer",
            given("idp_issuer"),
            "--client-id",
            given("idp_client_id"),
        ];
        mcp(world, &setup).run().ok();
        mcp(world, &["xaa", "login", "--id-token-stdin"])
            .stdin(given("idp_id_token"))
            .run()
            .ok();
    }
    add.run().ok();
    let mut notes = String::new();
    for _ in 0..3 {
        let wanted = context["toolCalls"].clone();
        let model = script([Reply::made(move |request| every_call(request, &wanted))]);
        let said = agent(world, &model, &[]).run().ok().stderr;
        notes += &said;
        if !said.contains("cordon mcp login") {
            break;
        }
        let login = mcp(world, &["login", "s"])
            .env("BROWSER", browser(world))
            .run();
        notes += &login.stderr;
        if !login.stderr.contains("signed in") {
            break;
        }
    }
    notes
}

fn every_call(request: &Request, wanted: &Value) -> Reply {
    let offered = request.body["tools"].as_array().unwrap().iter();
    let names = offered.filter_map(|tool| tool["name"].as_str()?.strip_prefix("mcp__s__"));
    let usual: Vec<_> = names
        .map(|name| json!({"name": name, "arguments": {"a": 1, "b": 2}}))
        .collect();
    let calls = wanted.as_array().unwrap_or(&usual).iter();
    calls.fold(Reply::text("Calling."), |reply, it| {
        reply.and_tool(
            &format!("mcp__s__{}", it["name"].as_str().unwrap()),
            it["arguments"].clone(),
        )
    })
}

#[test]
#[ignore = "ci/mcp installs the conformance tool"]
fn the_conformance_tool_passes_the_client() {
    let scenarios = std::env::var("CORDON_TEST_SCENARIOS");
    let scenarios = scenarios
        .as_deref()
        .unwrap_or(include_str!("scenarios.txt"));
    let scenarios = scenarios.lines().filter(|line| !line.starts_with('#'));
    let faults: Vec<_> = scenarios
        .flat_map(str::split_whitespace)
        .filter_map(play)
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
