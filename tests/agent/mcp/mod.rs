//! MCP servers: npm's real ones, and one over HTTP.

mod client;
mod commands;
mod login;
mod offers;
mod official;
mod serve;
mod sources;
mod tls;
mod transports;

use std::sync::{Arc, Mutex};

use super::support::Running;
use super::support::model::KEY;
use super::support::web::{Request, Server, respond};
use super::*;

const LONG: std::time::Duration = std::time::Duration::from_secs(600);

/// Answers the greeting and lists one tool, `hello`.
const TINY: &str = r#"
import json, sys
print("a banner", flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call": sys.exit("it crashed")
    tools = [{"name": "hello", "inputSchema": {"type": "object"}}, {"name": "bad", "inputSchema": 1}]
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "tools": tools}
    if "id" in asked: print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"#;

fn tiny(world: &World) -> Value {
    json!({"command": "python3", "args": [world.write("../outside/tiny.py", TINY)]})
}

fn npm_server(world: &World, name: &str, argument: &str) -> Value {
    let script = world
        .add_npm_packages()
        .join(format!("@modelcontextprotocol/server-{name}/dist/index.js"));
    json!({"command": "node", "args": [script, argument]})
}

/// Starts a Node program of the test's own outside every sandbox, and waits for it to say `ready`.
fn start_node(world: &World, script: &str, ready: &str) -> (Running, u16) {
    let port = free_port();
    let program = world.write(world.root.join(format!("server-{port}.mjs")), script);
    let command = world
        .command("node")
        .arg(program)
        .env("PORT", port.to_string());
    let running = command.deadline(LONG).spawn();
    running.wait_for(ready);
    (running, port)
}

fn free_port() -> u16 {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.local_addr().unwrap().port()
}

fn call(name: &str) -> Reply {
    Reply::tool(&format!("mcp__{name}"), json!({}))
}

/// Each server's status, by name, and what was said about them.
fn statuses(world: &World) -> (Value, String) {
    let output = agent(world, &script([]), STREAM).run().ok();
    let servers = output.json_lines()[0]["mcp_servers"]
        .as_array()
        .unwrap()
        .clone();
    (
        servers
            .iter()
            .map(|server| (server["name"].as_str().unwrap(), server["status"].clone()))
            .collect(),
        output.stderr,
    )
}

#[test]
fn the_everything_server_gives_its_tools_and_resources_and_sees_no_secret() {
    let world = World::new();
    let mut server = npm_server(&world, "everything", "stdio");
    server["env"] = json!({"OWN": "${PLAIN}-${UNSET:-usual}", "LOOT": "${DEPLOY_TOKEN:-}${ANTHROPIC_API_KEY:-}"});
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"every": server}}).to_string(),
    );
    world.user_settings(json!({"enabledMcpjsonServers": ["every"]}));
    let first_resource = Reply::made(|request| {
        let last = request.body["messages"].as_array().unwrap().last().unwrap();
        let listed: Value = serde_json::from_str(
            last["content"][0]["content"]
                .as_str()
                .unwrap()
                .lines()
                .next()
                .unwrap(),
        )
        .unwrap();
        Reply::tool(
            "ReadMcpResourceTool",
            json!({"server": "every", "uri": listed["uri"]}),
        )
    });
    let model = script([
        Reply::tool("mcp__every__echo", json!({"message": "hi"}))
            .and_tool("mcp__every__get-sum", json!({"a": 2, "b": 3})),
        Reply::tool("mcp__every__get-tiny-image", json!({})),
        Reply::tool("mcp__every__get-env", json!({})),
        Reply::tool("mcp__every__echo", json!({})),
        Reply::tool("ListMcpResourcesTool", json!({})),
        first_resource,
    ]);
    agent(&world, &model, &["--allowedTools", "mcp__every"])
        .env("PLAIN", "plain")
        .env("DEPLOY_TOKEN", "hunter2")
        .run()
        .ok();
    model.finished();
    let results = model.results();
    gave(&results[0], "Echo: hi");
    gave(&results[1], "is 5");
    assert_eq!(results[2].content[1]["source"]["media_type"], "image/png");
    gave(&results[3], "plain-usual");
    assert!(!results[3].text.contains("hunter2") && !results[3].text.contains(KEY));
    failed(&results[4], "message");
    gave(&results[6], "Everything");
}

#[test]
fn the_filesystem_server_works_and_cannot_read_a_denied_file() {
    let world = World::new();
    world.write("secret.txt", "hunter2");
    let server = npm_server(&world, "filesystem", world.root.to_str().unwrap());
    world.user_settings(
        json!({"mcpServers": {"fs": server}, "permissions": {"allow": ["mcp__fs"]}}),
    );
    let get = |name| Reply::tool("mcp__fs__read_text_file", json!({"path": world.path(name)}));
    let put = |path| {
        Reply::tool(
            "mcp__fs__write_file",
            json!({"path": path, "content": "new"}),
        )
    };
    gave(&results(&world, &[], [get("secret.txt")])[0], "hunter2");

    let calls = [
        get("README.md"),
        put(world.path("made")),
        get("secret.txt"),
        put(world.outside.join("made")),
    ];
    let results = results(&world, &["--deny-read", "secret.txt"], calls);
    gave(&results[0], "A project.");
    failed(&results[2], "EACCES");
    assert!(results[3].is_error && world.read("made") == "new" && !world.exists("../outside/made"));
    assert_eq!(world.event("fs_read", "secret.txt")["decision"], "deny");
}

#[test]
fn a_projects_server_starts_only_when_somebody_trusted_enables_it() {
    let world = World::new();
    let server = tiny(&world);
    world.write(
        ".mcp.json",
        format!("\u{feff}// ours\r\n{{\"mcpServers\": {{\"a\": {server}, \"b\": {server},}}}}"),
    );
    world.project_settings(json!({"enableAllProjectMcpServers": true, "disabledMcpjsonServers": ["b"], "mcpServers": {"c": server}}));
    let (before, said) = statuses(&world);
    assert!(
        before == json!({"a": "disabled", "b": "disabled"})
            && said.contains("enabledMcpjsonServers"),
        "{before} {said}"
    );
    assert!(
        world
            .events_of("command")
            .iter()
            .all(|event| !event["command"].to_string().contains("MCP"))
    );
    world.cordon(["trust", "--yes"]).run().ok();
    assert_eq!(
        statuses(&world).0,
        json!({"a": "connected", "b": "disabled", "c": "connected"})
    );
    world.write(".mcp.json", "{\"mcpServers\": {");
    agent(&world, &script([]), &[])
        .run()
        .exits(125)
        .stderr_has(".mcp.json:1:");
}

#[test]
fn the_managed_lists_and_file_decide_which_servers_start() {
    let world = World::new();
    let (server, mut other) = (tiny(&world), tiny(&world));
    other["args"].as_array_mut().unwrap().push("other".into());
    world.user_settings(json!({"mcpServers": {"a": server, "b": server, "c": other}, "allowedMcpServers": ["a", "b", "c"]}));
    let under = |mut managed: Value| {
        managed["allowManagedMcpServersOnly"] = true.into();
        world.managed("/etc/claude-code/managed-settings.json", managed);
        let (statuses, _) = statuses(&world);
        let connected = statuses
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, status)| *status == "connected");
        connected.map(|(name, _)| name.as_str()).collect::<String>()
    };
    let command = json!({"serverCommand": ["python3", server["args"][0]]});
    assert_eq!(
        under(json!({"deniedMcpServers": [{"serverName": "b"}]})),
        "ac"
    );
    assert_eq!(under(json!({"deniedMcpServers": [command]})), "c");
    assert_eq!(
        under(json!({"allowedMcpServers": [{"serverName": "a"}]})),
        "a"
    );
    assert_eq!(
        under(json!({"allowedMcpServers": [command, {"serverName": "c"}]})),
        "ab"
    );
    assert_eq!(under(json!({"allowedMcpServers": []})), "");
    assert!(
        world
            .events_of("permission")
            .iter()
            .any(|event| event["operation"] == "MCP server b" && event["decision"] == "deny")
    );
    world.managed(
        "/etc/claude-code/managed-mcp.json",
        json!({"mcpServers": {"m": server}}),
    );
    assert_eq!(under(json!({})), "m");
}

#[test]
fn a_server_that_fails_costs_only_its_own_tools() {
    let world = World::new();
    let servers = json!({"tiny": tiny(&world), "absent": {"command": "no-such-program"}, "old": {"type": "pigeon", "url": "x"}});
    world.user_settings(json!({"mcpServers": servers}));
    let hello = || Reply::tool("mcp__tiny__hello", json!({}));
    failed(&results(&world, &[], [hello()])[0], "approval");
    let model = script([hello(), hello()]);
    let output = agent(&world, &model, &["--allowedTools", "mcp__tiny__hello"])
        .run()
        .ok();
    output
        .stderr_has("absent has not started")
        .stderr_has("\"pigeon\" is not supported")
        .stderr_has("mcp__tiny__bad is left out");
    model.finished();
    failed(&model.results()[0], "has ended");
    failed(&model.results()[1], "it crashed");
}

/// It streams one answer, and forgets the session after it.
fn http_server(seen: Arc<Mutex<Vec<Request>>>) -> Server {
    Server::start(move |request, out| {
        let mut seen = seen.lock().unwrap();
        seen.push(request.clone());
        let count = |method| {
            seen.iter()
                .filter(|request| request.body["method"] == method)
                .count()
        };
        let session = format!("s{}", count("initialize"));
        let answer = |result| json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result});
        let tool = |name| json!([{"name": name, "inputSchema": {"type": "object"}}]);
        let result = match request.body["method"].as_str().unwrap_or_default() {
            "initialize" => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
            "tools/list" if request.body["params"]["cursor"].is_null() => {
                json!({"tools": tool("first"), "nextCursor": "2"})
            }
            "tools/list" => json!({"tools": tool("second")}),
            "tools/call" if count("tools/call") == 2 => return respond(out, 404, &[], ""),
            "tools/call" => {
                let answer = answer(
                    json!({"content": [{"type": "text", "text": request.header("mcp-session-id")}]}),
                );
                let events = format!(
                    "data: {{\"method\": \"notifications/progress\"}}\r\n\r\ndata: {answer}\r\n\r\n"
                );
                return respond(out, 200, &[("content-type", "text/event-stream")], events);
            }
            _ => return respond(out, 202, &[], ""),
        };
        respond(
            out,
            200,
            &[("mcp-session-id", &session)],
            answer(result).to_string(),
        );
    })
}

#[test]
fn an_http_server_is_reached_through_the_gateway_and_under_its_rules() {
    let (world, seen) = (World::new(), Arc::new(Mutex::new(Vec::new())));
    let server = http_server(Arc::clone(&seen));
    let host = format!("127.0.0.1:{}", server.port);
    let web = json!({"type": "http", "url": format!("http://{host}/mcp"), "headers": {"Authorization": "Bearer ${WEB_TOKEN:-none}"}});
    world.user_settings(json!({"mcpServers": {"web": web}}));
    assert_eq!(statuses(&world).0, json!({"web": "failed"}));
    assert_eq!(
        world
            .events_of("network")
            .iter()
            .filter(|event| event["decision"] == "deny")
            .count(),
        1
    );
    let by_url = json!({"deniedMcpServers": [{"serverUrl": "http://127.0.0.1:*/mcp"}]}).to_string();
    agent(
        &world,
        &script([]),
        &["--allow-domain", &host, "--settings", &by_url],
    )
    .run()
    .ok()
    .stderr_has("deniedMcpServers");
    assert!(seen.lock().unwrap().is_empty());

    let model =
        script(["mcp__web__first", "mcp__web__second"].map(|name| Reply::tool(name, json!({}))));
    agent(
        &world,
        &model,
        &["--allow-domain", &host, "--allowedTools", "mcp__web"],
    )
    .env("WEB_TOKEN", "t0ken")
    .run()
    .ok();
    assert_eq!(
        model
            .results()
            .iter()
            .map(|result| &result.text)
            .collect::<Vec<_>>(),
        ["s1", "s2"]
    );
    let last = seen.lock().unwrap().pop().unwrap();
    assert_eq!(
        [&last.method, last.header("mcp-session-id")],
        ["DELETE", "s2"]
    );
    assert_eq!(
        ["authorization", "mcp-protocol-version", "x-api-key"].map(|name| last.header(name)),
        ["Bearer t0ken", "2025-06-18", ""]
    );
}

/// Its tool `say` pings the client, and then writes its argument with the call's id for `ID`.
const PARROT: &str = r#"
import json, sys
def write(text): sys.stdout.buffer.write(text.encode("latin-1") + b"\n"); sys.stdout.flush()
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call":
        write('{"jsonrpc": "2.0", "id": "p", "method": "ping"}')
        assert json.loads(next(sys.stdin))["result"] == {}
        write(asked["params"]["arguments"]["text"].replace("ID", str(asked["id"])))
    elif "id" in asked:
        tools = [{"name": "say", "inputSchema": {"type": "object"}}]
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": tools}
        write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}))
"#;

/// Has the server `odd` give replies that a strict reader would pass over.
fn every_odd_reply_ends_its_call(world: &World, flags: &[&str]) {
    let reply = |rest: &str| format!(r#"{{"jsonrpc": "2.0", {rest}}}"#);
    let saying = |text: &str| {
        reply(&format!(
            r#""result": {{"content": [{{"type": "text", "text": {text}}}]}}, "id": ID"#
        ))
    };
    let cases = [
        (saying(r#""cut \ud83d""#), Ok("cut \u{fffd}")),
        (saying("\"caf\u{e9}\""), Ok("caf")),
        (
            saying(&("[".repeat(130) + &"]".repeat(130))),
            Err("cannot be read"),
        ),
        (saying("NaN"), Err("cannot be read")),
        (saying("\"unclosed"), Err("cannot be read")),
        (reply(r#""id": ID"#), Err("no result")),
        (
            reply(r#""id": null, "error": {"message": "what?"}"#),
            Err("what?"),
        ),
        (saying("\"quoted\"").replace("ID", "\"ID\""), Ok("quoted")),
        (format!("[{}]", saying("\"batched\"")), Ok("batched")),
        (saying("\"still there\""), Ok("still there")),
    ];
    let calls = cases
        .iter()
        .map(|(text, _)| Reply::tool("mcp__odd__say", json!({"text": text})));
    let flags = [flags, &["--allowedTools", "mcp__odd"]].concat();
    let results = results(world, &flags, calls);
    assert_eq!(results.len(), cases.len());
    for (result, (_, expected)) in results.iter().zip(cases) {
        match expected {
            Ok(text) => gave(result, text),
            Err(text) => failed(result, text),
        }
    }
}

#[test]
fn an_unreadable_reply_on_a_pipe_leaves_no_call_waiting() {
    let world = World::new();
    let server =
        json!({"command": "python3", "args": [world.write("../outside/parrot.py", PARROT)]});
    world.user_settings(json!({"mcpServers": {"odd": server}}));
    every_odd_reply_ends_its_call(&world, &[]);
}

#[test]
fn an_unreadable_reply_on_a_stream_that_stays_open_leaves_no_call_waiting() {
    let server = Server::start(|request, out| {
        let (id, params) = (&request.body["id"], &request.body["params"]);
        let Some(text) = params["arguments"]["text"].as_str() else {
            let tools = json!([{"name": "say", "inputSchema": {"type": "object"}}]);
            let result = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": tools});
            return respond(
                out,
                200,
                &[],
                json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string(),
            );
        };
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
        let mut sent = write!(
            out,
            "{head}data: {}\n\n",
            text.replace("ID", &id.to_string())
        );
        while sent.is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(50));
            sent = out.write_all(b": still open\n");
        }
    });
    let (world, host) = (World::new(), format!("127.0.0.1:{}", server.port));
    world.user_settings(
        json!({"mcpServers": {"odd": {"type": "http", "url": format!("http://{host}/")}}}),
    );
    every_odd_reply_ends_its_call(&world, &["--allow-domain", &host]);
}
