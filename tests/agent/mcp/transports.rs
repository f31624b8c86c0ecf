//! Remote servers: each transport, and the ways in which a connection is lost.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use super::*;

/// The official test server, over `streamableHttp` or `sse`.
fn everything(world: &World, transport: &str, port: u16) -> Cmd {
    let script = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";
    let command = world
        .command("sh")
        .args(["-c", "exec node \"$@\" 2>&1", "sh"]);
    let command = command.arg(world.root.join(script)).arg(transport);
    command.env("PORT", port.to_string()).deadline(LONG)
}

fn listening(command: Cmd) -> Running {
    let running = command.spawn();
    running.wait_for("on port");
    running
}

/// The official test server's lines as frames. It lets in only those who know the key.
fn everything_over_websocket(world: &World) -> u16 {
    let script = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";
    let (script, listener) = (
        world.root.join(script),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let request = Request::read(&stream).unwrap();
        assert_eq!(
            [
                request.header("x-key"),
                request.header("sec-websocket-protocol")
            ],
            ["k3y", "mcp"]
        );
        let accept = tungstenite::handshake::derive_accept_key(
            request.header("sec-websocket-key").as_bytes(),
        );
        let head = "HTTP/1.1 101 -\r\nconnection: upgrade\r\nupgrade: websocket";
        write!(&stream, "{head}\r\nsec-websocket-accept: {accept}\r\n\r\n").unwrap();
        let [mut reader, mut writer] = [stream.try_clone().unwrap(), stream].map(|stream| {
            tungstenite::WebSocket::from_raw_socket(
                stream,
                tungstenite::protocol::Role::Server,
                None,
            )
        });
        let mut node = Command::new("node");
        let mut child = node
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        std::thread::spawn(move || lines.for_each(|line| drop(writer.send(line.into()))));
        while let Ok(frame) = reader.read() {
            writeln!(child.stdin.as_ref().unwrap(), "{frame}").unwrap();
        }
        child.kill().unwrap();
        child.wait()
    });
    port
}

#[test]
fn the_everything_server_works_over_each_remote_transport_where_the_policy_allows_its_host() {
    let world = World::new();
    world.add_npm_packages();
    let (http, sse, ws) = (free_port(), free_port(), everything_over_websocket(&world));
    let _servers = [("streamableHttp", http), ("sse", sse)]
        .map(|(kind, port)| listening(everything(&world, kind, port)));
    world.user_settings(json!({"mcpServers": {
        "http": {"type": "http", "url": format!("http://127.0.0.1:{http}/mcp")},
        "sse": {"type": "sse", "url": format!("http://127.0.0.1:{sse}/sse")},
        "untyped": {"url": format!("http://127.0.0.1:{sse}/sse")},
        "ws": {"type": "ws", "url": format!("ws://127.0.0.1:{ws}/"), "headers": {"X-Key": "${WS_TOKEN:-}"}},
    }}));
    let all = ["http", "sse", "untyped", "ws"];
    assert_eq!(
        statuses(&world).0,
        all.map(|name| (name, "failed"))
            .into_iter()
            .collect::<Value>()
    );
    let denied = world.events_of("network");
    assert_eq!(
        denied.iter().filter(|it| it["decision"] == "deny").count(),
        4
    );

    let long = "é".repeat(20_000);
    let model = script(all.map(|name| {
        Reply::tool(
            &format!("mcp__{name}__echo"),
            json!({"message": format!("{name} {long}")}),
        )
    }));
    let mut command = agent(&world, &model, &["--permission-mode", "bypassPermissions"]);
    for port in [http, sse, ws] {
        command = command.arg(format!("--allow-domain=127.0.0.1:{port}"));
    }
    command
        .env("WS_TOKEN", "k3y")
        .run()
        .ok()
        .stderr_lacks("left out");
    model.finished();
    for (result, name) in model.results().iter().zip(all) {
        gave(result, &format!("Echo: {name} {long}"));
    }
}

#[test]
fn calls_go_on_after_a_remote_server_has_restarted() {
    for (kind, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let (world, port) = (World::new(), free_port());
        world.add_npm_packages();
        let url = format!("http://127.0.0.1:{port}/{path}");
        world.user_settings(
            json!({"mcpServers": {"s": {"url": url}}, "permissions": {"allow": ["mcp__s"]}}),
        );
        let first = listening(everything(&world, kind, port));
        let servers = Arc::new(Mutex::new((
            Some(first),
            Some(everything(&world, kind, port)),
        )));
        let restart = Arc::clone(&servers);
        let echo = |word: &str| Reply::tool("mcp__s__echo", json!({"message": word}));
        let after_a_restart = Reply::made(move |_| {
            let (running, next) = &mut *restart.lock().unwrap();
            let old = running.take().unwrap();
            old.signal(rustix::process::Signal::KILL);
            old.wait();
            *running = next.take().map(listening);
            echo("after")
        });
        let host = format!("127.0.0.1:{port}");
        let results = results(
            &world,
            &["--allow-domain", &host],
            [echo("before"), after_a_restart],
        );
        gave(&results[0], "Echo: before");
        gave(&results[1], "Echo: after");
    }
}

/// A server of the revision 2025-11-25 with the tools `write` and `look`. `special` may answer first.
fn plain_server(
    special: impl Fn(&Request, &mut dyn Write) -> bool + Send + Sync + 'static,
) -> Server {
    Server::start(move |request, out| {
        if special(&request, out) {
            return;
        }
        let tool = |name, reads| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": reads}});
        let said = format!("{} with key {:?}", request.path, request.header("x-key"));
        let result = json!({
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
            "tools": [tool("write", false), tool("look", true)], "content": [{"type": "text", "text": said}],
        });
        respond(
            out,
            200,
            &[],
            json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result}).to_string(),
        );
    })
}

fn declare(world: &World, server: &Server, kind: &str, more: Value) {
    let entry = json!({"type": kind, "url": format!("http://127.0.0.1:{}/mcp", server.port), "headers": {"X-Key": "k3y"}});
    let mut settings = json!({"mcpServers": {"s": entry}, "permissions": {"allow": ["mcp__s"]}});
    settings
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap());
    world.user_settings(settings);
}

fn allowing(server: &Server) -> String {
    format!("--allow-domain=127.0.0.1:{}", server.port)
}

#[test]
fn a_stream_that_closes_early_is_resumed_and_a_call_that_writes_is_never_sent_twice() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&calls);
    let server = plain_server(move |request, out| {
        let events = [("content-type", "text/event-stream")];
        let mut calls = seen.lock().unwrap();
        if request.method == "GET" {
            let result = json!({"content": [{"type": "text", "text": "resumed"}]});
            let reply =
                json!({"jsonrpc": "2.0", "id": request.header("last-event-id"), "result": result});
            respond(out, 200, &events, format!("data: {reply}\n\n"));
            return true;
        }
        calls.extend(request.body["params"]["name"].as_str().map(str::to_owned));
        match (request.body["method"] == "tools/call", calls.len()) {
            (true, 1) => respond(
                out,
                200,
                &events,
                format!("id: {}\nretry: 10\ndata:\n\n", request.body["id"]),
            ),
            (true, 2 | 3) => respond(out, 200, &events, ": nothing\n\n"),
            _ => return false,
        }
        true
    });
    let world = World::new();
    declare(&world, &server, "http", json!({}));
    let results = results(
        &world,
        &[&allowing(&server)],
        ["s__write", "s__write", "s__look"].map(call),
    );
    gave(&results[0], "resumed");
    failed(&results[1], "may have done the work");
    gave(&results[2], "/mcp");
    assert_eq!(*calls.lock().unwrap(), ["write", "write", "look", "look"]);
}

#[test]
fn a_redirect_is_followed_under_the_policy_and_takes_no_secret_to_another_origin() {
    let other = plain_server(|_, _| false);
    let there = format!("http://127.0.0.1:{}/moved", other.port);
    let location = there.clone();
    let server = plain_server(move |request, out| {
        let location = match request.body["params"]["name"] == "write" {
            _ if request.path == "/mcp" => "/mcp/",
            true => &location,
            false => return false,
        };
        respond(out, 307, &[("location", location)], "");
        true
    });
    let world = World::new();
    let run = |flags: &[&str]| results(&world, flags, ["s__look", "s__write"].map(call));
    declare(&world, &server, "http", json!({}));
    let both = [allowing(&server), allowing(&other)];
    let results = run(&[&both[0], &both[1]]);
    gave(&results[0], "/mcp/ with key \"k3y\"");
    gave(&results[1], "/moved with key \"\"");
    failed(&run(&[&both[0]])[1], "To allow it");
    declare(
        &world,
        &server,
        "http",
        json!({"deniedMcpServers": [{"serverUrl": there}]}),
    );
    failed(&run(&[&both[0], &both[1]])[1], "deniedMcpServers");
}

#[test]
fn an_sse_server_cannot_have_its_secrets_sent_to_another_origin() {
    let was_reached = Arc::new(Mutex::new(false));
    let flag = Arc::clone(&was_reached);
    let other = Server::start(move |_, _| *flag.lock().unwrap() = true);
    let endpoint = format!(
        "event: endpoint\ndata: http://127.0.0.1:{}/messages\n\n",
        other.port
    );
    let server = Server::start(move |_, out| {
        let mut sent = write!(
            out,
            "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{endpoint}"
        );
        while sent.is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(50));
            sent = out.write_all(b": still open\n");
        }
    });
    let world = World::new();
    declare(&world, &server, "sse", json!({}));
    let model = script([]);
    let command = agent(&world, &model, &[&allowing(&server), &allowing(&other)]);
    command.run().ok().stderr_has("no address of its own");
    assert!(!*was_reached.lock().unwrap());
}

#[test]
fn a_server_of_the_current_revision_gets_its_headers_and_no_handshake() {
    let server = Server::start(|request, out| {
        let (method, params) = (
            request.body["method"].as_str().unwrap(),
            &request.body["params"],
        );
        assert_eq!(
            [
                request.header("mcp-protocol-version"),
                request.header("mcp-method")
            ],
            ["2026-07-28", method]
        );
        let tool = |name, kind| json!({"name": name, "inputSchema": {"type": "object", "properties": {"region": {"type": kind, "x-mcp-header": "Region"}}}});
        let said = [
            request.header("mcp-name"),
            request.header("mcp-param-region"),
        ]
        .join(" ");
        let result = match method {
            "server/discover" => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
            }
            "tools/list" => json!({"tools": [tool("sql", "string"), tool("odd", "object")]}),
            _ if params["requestState"] != "s" => {
                json!({"resultType": "input_required", "requestState": "s"})
            }
            _ => json!({"content": [{"type": "text", "text": said}]}),
        };
        respond(
            out,
            200,
            &[],
            json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result}).to_string(),
        );
    });
    let world = World::new();
    declare(&world, &server, "http", json!({}));
    let model = script([Reply::tool("mcp__s__sql", json!({"region": "a\r\nb"}))]);
    let command = agent(&world, &model, &[&allowing(&server)]);
    command.run().ok().stderr_has("mcp__s__odd is left out");
    gave(&model.results()[0], "sql =?base64?YQ0KYg==?=");
}
