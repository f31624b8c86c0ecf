//! The loop and the Messages API: keys, retries, stop reasons, limits and costs.

use super::support::model::KEY;
use super::*;

const JSON: &[&str] = &["--output-format", "json"];

fn busy(status: u16) -> Reply {
    Reply::status(status, "busy").header("retry-after-ms", "1")
}

#[test]
fn with_no_key_it_says_how_to_set_one() {
    let (world, model) = (World::new(), script([]));
    agent(&world, &model, &[])
        .env_remove("ANTHROPIC_API_KEY")
        .run()
        .exits(125)
        .stderr_has("export ANTHROPIC_API_KEY=");
    let with_token = agent(&world, &model, &[])
        .env_remove("ANTHROPIC_API_KEY")
        .env("ANTHROPIC_AUTH_TOKEN", format!("{KEY}\r\n"));
    with_token
        .env("ANTHROPIC_BASE_URL", model.url() + "/")
        .env("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a")
        .run()
        .ok();
    let request = &model.requests()[0];
    assert_eq!(
        (request.header("authorization"), request.header("x-team")),
        (&*format!("Bearer {KEY}"), "a")
    );
}

#[test]
fn a_wrong_key_or_request_is_reported_and_not_retried() {
    let world = World::new();
    let model = Model::start([Reply::status(400, "no such field")]);
    agent(&world, &model, &[])
        .env("ANTHROPIC_API_KEY", "wrong")
        .run()
        .exits(1)
        .stderr_has("check ANTHROPIC_API_KEY");
    agent(&world, &model, &[])
        .run()
        .exits(1)
        .stderr_has("400: no such field")
        .prints("");
    assert_eq!(model.faults().len(), 1);
}

#[test]
fn a_project_cannot_send_the_key_elsewhere() {
    let (world, model, thief) = (World::new(), script([]), script([]));
    world.project_settings(json!({"env": {"ANTHROPIC_BASE_URL": thief.url()}}));
    world.cordon(["trust", "--yes"]).run().ok();
    agent(&world, &model, &[]).run().ok();
    assert_eq!((model.requests().len(), thief.requests().len()), (1, 0));
}

#[test]
fn a_stream_that_is_cut_in_a_call_is_retried_and_runs_no_tool_twice() {
    let world = World::new();
    let both = || bash("echo a >> log").and_tool("Bash", json!({"command": "echo b >> log"}));
    let model = script([
        both().cut(),
        both().overloaded_midway(),
        busy(529),
        busy(429),
        both(),
    ]);
    let lines = agent(&world, &model, STREAM).run().ok().json_lines();
    model.finished();
    assert_eq!(world.read("log"), "a\nb\n");
    assert_eq!(sent(&model, 0), sent(&model, 4));
    let retries = lines_of(&lines, "api_retry");
    assert_eq!(
        retries
            .iter()
            .map(|line| line["error_status"].clone())
            .collect::<Value>(),
        json!([null, null, 529, 429])
    );
    assert!((375..=500).contains(&retries[0]["retry_delay_ms"].as_u64().unwrap()));
    assert!((750..=1000).contains(&retries[1]["retry_delay_ms"].as_u64().unwrap()));
    assert_eq!(
        (
            &retries[2]["retry_delay_ms"],
            lines_of(&lines, "assistant").len()
        ),
        (&json!(1), 3)
    );
}

#[test]
fn retries_end_and_obey_the_server() {
    let world = World::new();
    let hopeless = [
        Reply::status(500, "busy").header("x-should-retry", "false"),
        Reply::status(429, "busy").header("retry-after", "9000"),
    ];
    for replies in [
        vec![busy(503); 7],
        hopeless[..1].to_vec(),
        hopeless[1..].to_vec(),
    ] {
        let model = Model::start(replies);
        let result = agent(&world, &model, JSON).run().exits(1).json();
        model.finished();
        assert_eq!(
            (&result["subtype"], &result["is_error"]),
            (&json!("error_during_execution"), &json!(true))
        );
    }
}

#[test]
fn the_fallback_model_takes_over_from_an_overloaded_one() {
    let world = World::new();
    let model = script([busy(529), busy(529), busy(529), bash("true")]);
    agent(
        &world,
        &model,
        &["--model", "opus", "--fallback-model", "claude-haiku-4-5"],
    )
    .run()
    .ok()
    .stderr_has("takes over");
    let names: Vec<_> = model
        .requests()
        .iter()
        .map(|request| request.body["model"].as_str().unwrap()[7..11].to_owned())
        .collect();
    assert_eq!(names, ["opus", "opus", "opus", "haik", "haik"]);
}

#[test]
fn thoughts_come_back_unchanged_and_each_request_extends_the_cached_one() {
    let world = World::new();
    let secret = json!({"type": "redacted_thinking", "data": "opaque"});
    let model = script([
        Reply::thinking("Hm.")
            .and_block(secret)
            .and_text(" ")
            .and_tool("Bash", json!({"command": "true"})),
        bash("true"),
    ]);
    agent(&world, &model, &[]).run().ok();
    model.finished();
    let [_, second, third] = &model.requests()[..] else {
        panic!()
    };
    assert_eq!(third.body["thinking"]["type"], "adaptive");
    assert_eq!(
        (&second.body["system"], &second.body["tools"]),
        (&third.body["system"], &third.body["tools"])
    );
    assert_eq!(second.body["messages"][2], third.body["messages"][2]);
    for block in [
        &third.body["system"][0],
        &third.body["messages"][2]["content"][0],
        &third.body["messages"][4]["content"][0],
    ] {
        assert_eq!(block["cache_control"]["type"], "ephemeral");
    }
}

#[test]
fn each_stop_reason_is_followed() {
    let world = World::new();
    let search = json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "a"}});
    let model = Model::start([
        Reply::tool("Write", json!(r#"{"file_path": "a", "content": "cut"#)).stop("max_tokens"),
        Reply::default().and_block(search).stop("pause_turn"),
        Reply::text("One ").stop("max_tokens"),
        Reply::text("two.").stop("stop_sequence"),
    ]);
    agent(&world, &model, EDITS).run().ok().prints("One two.\n");
    model.finished();
    failed(&model.results()[0], "length limit");
    assert!(!world.exists("a"));

    for (reason, said) in [
        ("refusal", "declined"),
        ("schema_enforcement_failed", "schema_enforcement_failed"),
    ] {
        let reply = if reason == "refusal" {
            bash("touch a")
        } else {
            Reply::text("a")
        };
        let result = agent(&world, &Model::start([reply.stop(reason)]), JSON)
            .run()
            .exits(1)
            .json();
        assert!(
            result["stop_reason"] == reason && result["errors"][0].as_str().unwrap().contains(said),
            "{result}"
        );
    }
    assert!(!world.exists("a"));
}

#[test]
fn invalid_input_goes_back_to_the_model() {
    let calls = [
        (Reply::tool("Bash", json!({})), "lacks \"command\""),
        (
            Reply::tool("Bash", json!({"command": 1})),
            "command must be of type string",
        ),
        (
            Reply::tool("Bash", json!({"command": "true", "timeout": 600_001})),
            "at most 600000",
        ),
        (
            Reply::tool(
                "Bash",
                json!({"command": "true", "dangerouslyDisableSandbox": "true"}),
            ),
            "boolean",
        ),
        (Reply::tool("Bash", json!({"command": "a\0b"})), "NUL"),
        (
            Reply::tool("Bash", json!("{\"command\": tru")),
            "not a JSON object",
        ),
        (Reply::tool("Bash", json!([1])), "not a JSON object"),
        (
            Reply::tool("Read", json!({"file_path": "a", "lines": 3})),
            "no field \"lines\"",
        ),
        (
            Reply::tool("Grep", json!({"pattern": "("})),
            "unclosed group",
        ),
        (
            Reply::tool("Grep", json!({"pattern": "a", "type": "cobra"})),
            "cobra",
        ),
        (
            Reply::tool(
                "TodoWrite",
                json!({"todos": [{"content": "a", "status": "later"}]}),
            ),
            "status must be one of",
        ),
        (
            Reply::tool("WebFetch", json!({"url": "file:///a"})),
            "http://",
        ),
        (Reply::tool("TaskOutput", json!({"task_id": "999"})), "999"),
        (Reply::tool("Teleport", json!({})), "no tool named"),
    ];
    let results = results(
        &World::new(),
        &[],
        calls.iter().map(|(call, _)| call.clone()),
    );
    assert_eq!(results.len(), calls.len());
    results
        .iter()
        .zip(calls)
        .for_each(|(result, (_, said))| failed(result, said));
}

#[test]
fn tokens_and_costs_add_up() {
    let usage = json!({"input_tokens": 1000, "output_tokens": 2000, "cache_creation_input_tokens": 4000, "cache_read_input_tokens": 10_000});
    let model = Model::start([
        bash("true").usage(usage.clone()),
        Reply::text("Done.").usage(usage),
    ]);
    let result = agent(
        &World::new(),
        &model,
        &[JSON, &["--model", "claude-sonnet-4-6"]].concat(),
    )
    .run()
    .ok()
    .json();
    assert!(
        (result["total_cost_usd"].as_f64().unwrap() - 2.0 * (0.003 + 0.03 + 0.015 + 0.003)).abs()
            < 1e-9
    );
    assert_eq!(result["usage"]["cache_read_input_tokens"], 20_000);
    assert_eq!(
        result["modelUsage"]["claude-sonnet-4-6"]["outputTokens"],
        4000
    );
}

#[test]
fn the_limits_on_turns_and_money_stop_the_loop() {
    let world = World::new();
    for (flags, subtype) in [
        (["--max-turns", "2"], "error_max_turns"),
        (["--max-budget-usd", "0.0005"], "error_max_budget_usd"),
    ] {
        let model = script(vec![bash("true"); 5]);
        let result = agent(&world, &model, &[JSON, &flags].concat())
            .run()
            .exits(1)
            .json();
        assert_eq!(
            (&result["subtype"], model.requests().len()),
            (&json!(subtype), 2)
        );
    }
    let model = script([]);
    agent(
        &world,
        &model,
        &["--max-budget-usd", "1", "--model", "mystery"],
    )
    .run()
    .exits(1)
    .stderr_has("price of mystery is not known");
    agent(&world, &model, &["--max-budget-usd", "NaN"])
        .run()
        .exits(125)
        .stderr_has("above 0");
    assert!(model.requests().is_empty());
}

#[test]
fn piped_input_and_the_prompt_flags_reach_the_model() {
    let (world, model) = (World::new(), script([]));
    let flags = [
        "--system-prompt",
        "Be a parrot.",
        "--append-system-prompt",
        "- And brief.",
    ];
    agent(&world, &model, &flags)
        .stdin("\u{feff}a log\n")
        .run()
        .ok();
    let body = &model.requests()[0].body;
    let system = body["system"][0]["text"].as_str().unwrap();
    assert!(
        system.starts_with("Be a parrot.")
            && system.ends_with("- And brief.")
            && !system.contains("Cordon's")
    );
    assert_eq!(body["messages"][0]["content"][1]["text"], "go\n\na log");
    model
        .point(world.cordon(["agent", "-p"]))
        .run()
        .exits(125)
        .stderr_has("no prompt");
}

#[test]
fn printed_output_holds_no_control_character() {
    let (world, said) = (World::new(), "a\x1b[2J\u{9b}1m\r\n\tb");
    agent(&world, &Model::start([Reply::text(said)]), &[])
        .run()
        .ok()
        .prints("a\\u{1b}[2J\\u{9b}1m\n\tb\n");
    let output = agent(&world, &Model::start([Reply::text(said)]), JSON)
        .run()
        .ok();
    assert!(
        output.json()["result"] == said && !output.stdout.trim_end().contains(char::is_control)
    );
}

/// The events of a reply with one block, which is given these deltas.
fn events(block: Value, deltas: Vec<Value>, stop_reason: &str) -> String {
    let start = [
        json!({"type": "message_start", "message": {"role": "assistant", "content": []}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
    ];
    let deltas = deltas
        .into_iter()
        .map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta}));
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}}),
        json!({"type": "message_stop"}),
    ];
    let all = start.into_iter().chain(deltas).chain(end);
    all.map(|event| format!("data: {event}\n\n")).collect()
}

#[test]
fn requests_share_one_connection_and_send_back_unknown_blocks_and_many_citations() {
    use std::io::Write;
    const CITATIONS: usize = 20_000;
    let unknown = json!({"type": "hologram", "depth": [1.5, {"text": null}]});
    let cited = vec![json!({"type": "citations_delta", "citation": {"n": 1}}); CITATIONS];
    let replies = [
        events(unknown.clone(), Vec::new(), "pause_turn"),
        events(
            json!({"type": "text", "text": "Cited."}),
            cited,
            "pause_turn",
        ),
        events(
            json!({"type": "text", "text": "Done."}),
            Vec::new(),
            "end_turn",
        ),
    ];
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        drop(listener);
        replies.map(|reply| {
            let request = support::web::Request::read(&stream).expect("the connection is kept");
            let head = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
            let whole = format!("{head}{:x}\r\n{reply}\r\n0\r\n\r\n", reply.len());
            stream.write_all(whole.as_bytes()).unwrap();
            request
        })
    });
    let world = World::new();
    let command = world
        .cordon(["agent", "-p", "go"])
        .env("ANTHROPIC_BASE_URL", url);
    command
        .env("ANTHROPIC_API_KEY", "k")
        .run()
        .ok()
        .prints("Cited.Done.\n");
    let [.., last] = server.join().unwrap();
    let said = &last.body["messages"][1]["content"];
    assert_eq!(said[0], unknown);
    assert_eq!(said[1]["citations"].as_array().unwrap().len(), CITATIONS);
}

#[test]
fn an_unknown_block_is_the_same_after_a_resume() {
    let (world, unknown) = (
        World::new(),
        json!({"type": "hologram", "z": 0.1, "a": [null]}),
    );
    let model = script([Reply::text("One.").and_block(unknown.clone())]);
    agent(&world, &model, &[]).run().ok();
    agent(&world, &model, &["--continue"]).run().ok();
    model.finished();
    assert_eq!(
        model.requests()[1].body["messages"][1]["content"][1],
        unknown
    );
}
