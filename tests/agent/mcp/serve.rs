//! `cordon mcp serve`, driven by the official client.

use super::*;

const IMPORTS: &str = r#"
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
const client = new Client({ name: "test", version: "1" });
const callTool = (call, options) => client.callTool(call, undefined, options);
"#;

/// Prints the tools' names, and then each call's result. A call with `giveUp` is withdrawn once
/// that file exists.
const CLIENT: &str = r#"
import { existsSync } from "node:fs";
const [calls, ...flags] = process.argv.slice(2);
await client.connect(new StdioClientTransport({ command: "cordon", args: ["mcp", "serve", ...flags], env: process.env }));
console.log(JSON.stringify((await client.listTools()).tools.map((tool) => tool.name)));
for (const [name, input, giveUp] of JSON.parse(calls)) {
  const stop = new AbortController();
  const watch = setInterval(() => giveUp && existsSync(giveUp) && stop.abort(), 20);
  const result = await callTool({ name, arguments: input }, { signal: stop.signal }).catch((error) => `${error}`);
  clearInterval(watch);
  console.log(JSON.stringify(result));
}
await client.close();
"#;

/// `imports` make `client` and `callTool`.
pub fn drive(world: &World, imports: &str, flags: &[&str], calls: Value) -> Vec<Value> {
    let program = world.write(world.root.join("client.mjs"), [imports, CLIENT].concat());
    let command = world.command("node").arg(program).arg(calls.to_string());
    command.args(flags).run().ok().json_lines()
}

#[track_caller]
pub fn said(result: &Value, is_error: bool, text: &str) {
    let has_it = result["content"].to_string().contains(text);
    assert!(
        result["isError"] == is_error && has_it,
        "no {text:?} in {result}"
    );
}

#[test]
fn a_client_gets_the_confined_tools_under_the_policy_and_the_hooks() {
    let world = World::new();
    world.add_npm_packages();
    world.write("secret.txt", "hunter2");
    world.write("try.sh", "cat README.md secret.txt; touch ../outside/made");
    world.write("dot.png", crate::attachments::png(2, 2));
    let hook = json!({"matcher": "Grep", "hooks": [{"type": "command", "command": "echo no searching >&2; exit 2"}]});
    world.user_settings(json!({"hooks": {"PreToolUse": [hook]}}));
    let edit = json!({"file_path": "README.md", "old_string": "A project", "new_string": "Ours"});
    let calls = json!([
        ["Edit", edit], ["Read", {"file_path": "README.md"}], ["Edit", edit],
        ["Bash", {"command": "sh try.sh"}],
        ["Read", {"file_path": "secret.txt"}], ["Grep", {"pattern": "x"}],
        ["Read", {"file_path": "dot.png"}], ["Read", {}], ["Agent", {}],
    ]);
    let flags = [
        "--deny-read",
        "secret.txt",
        "--disallowedTools",
        "Write",
        "--allowedTools",
        "Bash,Edit",
    ];
    let lines = drive(&world, IMPORTS, &flags, calls);
    let names = lines[0].to_string();
    assert!(
        names.contains("\"Bash\"") && !names.contains("\"Write\"") && !names.contains("Agent"),
        "{names}"
    );
    said(&lines[1], true, "ead");
    said(&lines[2], false, "A project");
    said(&lines[3], false, "README.md");
    said(&lines[4], true, "Ours.");
    said(&lines[5], true, "secret.txt");
    said(&lines[6], true, "no searching");
    said(&lines[7], false, "image/png");
    said(&lines[8], true, "file_path");
    assert!(lines[9].to_string().contains("no tool named Agent"));
    assert!(!json!(lines).to_string().contains("hunter2") && !world.exists("../outside/made"));
    assert_eq!(world.event("fs_read", "secret.txt")["decision"], "deny");
    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn a_withdrawn_call_ends_its_command_and_one_that_needs_a_person_is_refused() {
    let world = World::new();
    world.add_npm_packages();
    let calls = json!([
        ["Bash", {"command": "exec 3>lock; flock 3; touch began; sleep 600"}, "began"],
        ["Bash", {"command": "flock lock echo free"}],
        ["Write", {"file_path": "new", "content": ""}],
    ]);
    let lines = drive(&world, IMPORTS, &["--allowedTools", "Bash"], calls);
    assert!(lines[1].to_string().contains("abort"), "{lines:?}");
    said(&lines[2], false, "free");
    said(&lines[3], true, "approval");
    world
        .cordon(["mcp", "serve"])
        .stdin("not JSON\n")
        .run()
        .ok();
}

#[test]
fn a_client_on_pipes_is_answered_and_its_signal_ends_the_session_in_order() {
    let world = World::new();
    let mut server = world.cordon(["mcp", "serve"]).spawn();
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "", "version": ""}});
    server.send(format!(
        "{}\n",
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
    ));
    server.wait_for("2025-06-18");
    server.signal(rustix::process::Signal::TERM);
    crate::support::wait_until("its end", || server.has_exited());
    server.wait().ok();
    world.cordon(["audit", "verify"]).run().ok();
}
