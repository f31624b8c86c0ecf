//! Servers that speak OpenAI's Chat Completions.

use super::*;

const KEY: &str = "sk-openai-0123456789abcdef";
pub const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn reply(deltas: &[Value], finish_reason: &str) -> (u16, Vec<u8>) {
    let chunks = deltas.iter().map(|it| json!({"choices": [{"delta": it}]}));
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 400}});
    let end = [
        json!({"choices": [{"delta": {}, "finish_reason": finish_reason}]}),
        json!({"choices": [], "usage": usage}),
    ];
    let all = server_sent(chunks.chain(end));
    (200, [&all[..], b"data: [DONE]\n\n"].concat())
}

fn says(text: &str) -> (u16, Vec<u8>) {
    reply(&[json!({"role": "assistant", "content": text})], "stop")
}

fn calls(name: &str, input: Value) -> (u16, Vec<u8>) {
    let function = json!({"name": name, "arguments": input.to_string()});
    let call = json!({"index": 0, "id": "a", "function": function});
    reply(&[json!({"tool_calls": [call]})], "tool_calls")
}

fn chat(world: &World, server: &Canned, flags: &[&str]) -> Cmd {
    let command = agent(world, flags).env("OPENAI_MODEL", "small");
    command.env("OPENAI_BASE_URL", server.url() + "/v1/")
}

fn messages(server: &Canned, request: usize) -> Vec<Value> {
    let body = &server.requests()[request].body;
    body["messages"].as_array().unwrap().clone()
}

#[test]
fn a_local_server_needs_no_key_and_its_mixed_calls_and_thoughts_go_back_whole() {
    let piece = |index, id: Value, name: Value, arguments| {
        let function = json!({"name": name, "arguments": arguments});
        json!({"tool_calls": [{"index": index, "id": id, "function": function}]})
    };
    let deltas = [
        json!({"role": "assistant", "content": null, "reasoning_content": "H"}),
        json!({"reasoning_content": "m."}),
        json!({"content": "Both."}),
        piece(0, json!("a"), json!("Bash"), r#"{"command": "#),
        piece(1, json!("b"), json!("Bash"), r#"{"command": "exit"#),
        piece(0, Value::Null, Value::Null, r#""echo one"}"#),
        piece(1, Value::Null, Value::Null, r#" 3"}"#),
    ];
    let (world, server) = (
        World::new(),
        Canned::start([reply(&deltas, "stop"), says("Done.")]),
    );
    let price = json!({"input": 1, "output": 10, "cacheRead": 0.5});
    world.user_settings(json!({"cordon": {"models": {"Small": {"price": price}}}}));
    let result = chat(&world, &server, JSON).run().ok().json();
    assert_eq!(result["result"], "Done.");
    assert!((result["total_cost_usd"].as_f64().unwrap() - 0.0018).abs() < 1e-9);

    let request = &server.requests()[1];
    assert_eq!(request.path, "/v1/chat/completions");
    assert_eq!(request.header("authorization"), "");
    assert_eq!(request.body["model"], "small");
    let tools = request.body["tools"].as_array().unwrap();
    let is_offered = |name| tools.iter().any(|tool| tool["function"]["name"] == name);
    assert!(is_offered("Bash") && !is_offered("WebSearch"));
    let sent = messages(&server, 1);
    let roles = Value::from_iter(sent.iter().map(|it| it["role"].clone()));
    assert_eq!(
        roles,
        json!(["system", "user", "assistant", "tool", "tool"])
    );
    assert_eq!(sent[2]["reasoning_content"], "Hm.");
    assert_eq!(sent[2]["content"], "Both.");
    let arguments = &sent[2]["tool_calls"][0]["function"]["arguments"];
    assert_eq!(arguments, r#"{"command":"echo one"}"#);
    let result = |n: usize| format!("{} {}", sent[n]["tool_call_id"], sent[n]["content"]);
    assert!(result(3).starts_with(r#""a" "one"#), "{}", result(3));
    assert!(result(4).starts_with(r#""b" "Error: "#), "{}", result(4));

    // Anthropic would refuse a thought that it has not signed.
    let resumed = request_of(&world, &["--continue"], |it| it)
        .body
        .to_string();
    assert!(resumed.contains("Both.") && !resumed.contains("Hm."));
}

#[test]
fn calls_with_no_number_no_id_or_broken_input_each_get_a_result() {
    let call = |id: Value, arguments: Value| json!({"id": id, "function": {"name": "Bash", "arguments": arguments}});
    let all = [
        call(Value::Null, json!({"command": "echo one"})),
        call(json!("b"), json!("{\"command\": tru")),
    ];
    let first = reply(&[json!({"tool_calls": all})], "tool_calls");
    let server = Canned::start([first, says("Done.")]);
    chat(&World::new(), &server, &[]).run().ok();
    let sent = messages(&server, 1);
    assert_eq!(sent[2]["tool_calls"][0]["id"], sent[3]["tool_call_id"]);
    assert!(sent[3]["content"].to_string().contains("one"));
    assert!(sent[4]["content"].to_string().contains("not a JSON object"));
}

#[test]
fn a_cut_or_failed_stream_is_tried_again_and_a_filtered_one_ends_the_turn() {
    let half = json!({"choices": [{"delta": {"content": "Ha"}}]});
    let error = json!({"error": {"code": 503, "message": "loading"}});
    let server = Canned::start([
        (200, server_sent([half.clone()])),
        (200, server_sent([half, error])),
        reply(&[json!({"content": "One "})], "length"),
        says("two."),
        reply(&[], "content_filter"),
    ]);
    let world = World::new();
    chat(&world, &server, &[]).run().ok().prints("One two.\n");
    let filtered = chat(&world, &server, &[]).run();
    filtered.exits(1).stderr_has("declined");
}

#[test]
fn its_key_reaches_no_command_and_anthropics_never_reaches_it() {
    let world = World::new();
    world.user_settings(json!({"env": {"OPENAI_API_KEY": KEY}, "apiKeyHelper": "echo helped"}));
    let shown = world.confined("env").run().ok();
    assert!(shown.stdout.contains(KEY));
    let server = Canned::start([calls("Bash", json!({"command": "env"})), says("Done.")]);
    let command = chat(&world, &server, &["--provider", "OpenAI"]).env("COPY", KEY);
    let command = command.env("ANTHROPIC_API_KEY", "sk-ant-0123456789abcdef");
    let command = command.env("ANTHROPIC_CUSTOM_HEADERS", "x-secret: a");
    command.run().ok();
    let request = &server.requests()[1];
    assert_eq!(request.header("authorization"), format!("Bearer {KEY}"));
    assert_eq!(
        [request.header("x-api-key"), request.header("x-secret")],
        [""; 2]
    );
    let sent = request.body.to_string();
    assert!(sent.contains("PATH=") && !sent.contains("0123456789abcdef"));
}

#[test]
fn an_image_follows_its_result_and_is_left_out_once_the_model_refuses_it() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let world = World::new();
    world.write("a.png", BASE64_STANDARD.decode(PIXEL).unwrap());
    let refusal = json!({"error": {"code": 500, "message": "image input is not supported"}});
    let server = Canned::start([
        calls("Read", json!({"file_path": "a.png"})),
        (500, refusal.to_string().into()),
        calls("Bash", json!({"command": "true"})),
        says("Done."),
    ]);
    let output = chat(&world, &server, &[]).run().ok();
    output.stderr_has("images and PDFs are left out");
    let url = &messages(&server, 1)[4]["content"][0]["image_url"]["url"];
    assert!(url.as_str().unwrap().starts_with("data:image/png;base64,"));
    for request in &server.requests()[2..] {
        let sent = request.body.to_string();
        assert!(sent.contains("cannot take it") && !sent.contains("image_url"));
    }
}

#[test]
fn it_needs_a_models_name_which_then_stands_for_claudes_families() {
    let world = World::new();
    let task = json!({"description": "a", "prompt": "b", "subagent_type": "general-purpose", "model": "haiku"});
    let server = Canned::start([calls("Agent", task), says("Found."), says("Done.")]);
    let nameless = chat(&world, &server, &[]).env_remove("OPENAI_MODEL").run();
    nameless.exits(125).stderr_has("--model or OPENAI_MODEL");
    chat(&world, &server, &["--effort", "low"]).run().ok();
    assert_eq!(server.requests().len(), 3);
    for request in server.requests() {
        assert_eq!(request.body["model"], "small");
        assert_eq!(request.body["reasoning_effort"], "low");
    }
}

#[test]
fn a_small_window_from_the_settings_or_a_servers_complaint_brings_a_summary() {
    let world = World::new();
    let complaint = json!({"error": {"code": "context_length_exceeded", "message": "no"}});
    let call = || calls("Bash", json!({"command": "true"}));
    let small = json!({"cordon": {"models": {"small": {"window": 1024, "maxOutput": 64}}}});
    for (settings, between) in [
        (json!({}), Some((400, complaint.to_string().into()))),
        (small, None),
    ] {
        world.user_settings(settings);
        let ending = [says("A summary."), says("Done.")];
        let server = Canned::start([call()].into_iter().chain(between).chain(ending));
        let lines = chat(&world, &server, STREAM).run().ok().json_lines();
        assert_eq!(lines_of(&lines, "compact_boundary").len(), 1);
    }
}

#[test]
fn its_reply_is_streamed_as_the_messages_apis_events() {
    let deltas = [json!({"reasoning": "Hm."}), json!({"content": "Done."})];
    let server = Canned::start([reply(&deltas, "stop")]);
    let flags = [
        STREAM,
        &["--include-partial-messages", "--thinking", "disabled"],
    ]
    .concat();
    let lines = chat(&World::new(), &server, &flags).run().ok().json_lines();
    let events = lines_of(&lines, "stream_event");
    let events = events.iter().map(|line| &line["event"]);
    let names = events.map(|it| {
        it["delta"]["type"]
            .as_str()
            .or(it["type"].as_str())
            .unwrap()
    });
    assert_eq!(
        Vec::from_iter(names).join(" "),
        "message_start content_block_start thinking_delta signature_delta content_block_stop \
         content_block_start text_delta content_block_stop message_delta message_stop"
    );
    assert_eq!(server.requests()[0].body["reasoning_effort"], "none");
}
