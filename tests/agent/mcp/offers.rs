//! What a server offers: odd schemas, results, instructions, prompts, and lists that change.

use super::*;

/// Lists the tools in its argument. A call gives its `result`, after making its `tools` the list.
const MIRROR: &str = r#"
import json, sys
tools = json.loads(sys.argv[1])
def say(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    asked = json.loads(line)
    given = asked.get("params", {}).get("arguments", {})
    if given.get("exit"): sys.exit("told to")
    if "tools" in given:
        tools = given["tools"]
        say(method="notifications/tools/list_changed")
    usual = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": True}},
             "instructions": "Mind the gap.", "tools": tools, "content": [{"type": "text", "text": "ran"}]}
    if "id" in asked: say(id=asked["id"], result=given.get("result", usual))
"#;

fn mirror(world: &World, tools: Value) {
    let args = json!([
        world.write("../outside/mirror.py", MIRROR),
        tools.to_string()
    ]);
    let servers = json!({"m": {"command": "python3", "args": args}});
    world.user_settings(json!({"mcpServers": servers, "permissions": {"allow": ["mcp__m"]}}));
}

fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

fn of_the_server(model: &Model, index: usize) -> String {
    let names = offered(model, index);
    let own: Vec<_> = names
        .iter()
        .filter_map(|name| name.strip_prefix("mcp__m__"))
        .collect();
    own.join(" ")
}

#[test]
fn a_schema_that_the_api_would_refuse_is_flattened_or_its_tool_is_left_out() {
    let (world, text) = (World::new(), json!({"type": "string"}));
    let either = json!({
        "properties": {"mode": text}, "required": ["mode"],
        "anyOf": [{"properties": {"id": text}, "required": ["id"]}, {"$ref": "#/$defs/named"}],
        "$defs": {"named": {"properties": {"name": text, "id": {"type": "null"}}, "required": ["name"]}},
    });
    let schemas = [
        ("either", either),
        (
            "both",
            json!({"type": "object", "allOf": [{"properties": {"a": text}, "required": ["a"]}]}),
        ),
        ("untyped", json!({})),
        (
            "brackets",
            json!({"type": "object", "properties": {"ids[]": text}}),
        ),
        ("hidden", json!({"oneOf": [{"properties": {"a b": text}}]})),
        ("circular", json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]})),
        (
            "invalid",
            json!({"type": "object", "properties": {"a": {"type": "text"}}}),
        ),
        ("list", json!({"type": "array"})),
    ];
    mirror(
        &world,
        schemas
            .iter()
            .map(|(name, schema)| json!({"name": name, "inputSchema": schema}))
            .collect(),
    );
    let model = script([call("m__either")]);
    let output = agent(&world, &model, &[]).run().ok();
    model.finished();
    assert_eq!(of_the_server(&model, 0), "either both untyped");
    for (name, _) in &schemas[3..] {
        assert_eq!(
            output
                .stderr
                .matches(&format!("mcp__m__{name} is left out"))
                .count(),
            1,
            "{}",
            output.stderr
        );
    }
    let tools = model.requests()[0].body["tools"]
        .as_array()
        .cloned()
        .unwrap();
    let either = tools
        .iter()
        .find(|it| it["name"] == "mcp__m__either")
        .unwrap();
    assert_eq!(either["input_schema"]["required"], json!(["mode"]));
    assert_eq!(
        either["input_schema"]["properties"],
        json!({"mode": text, "id": {"anyOf": [text, {"type": "null"}]}, "name": text})
    );
    assert!(
        either["description"]
            .as_str()
            .unwrap()
            .contains(r#"["id"] or ["name"]"#)
    );
}

#[test]
fn instructions_structured_content_and_text_blobs_reach_the_model() {
    let world = World::new();
    mirror(&world, json!([tool("t")]));
    let giving = |result| Reply::tool("mcp__m__t", json!({"result": result}));
    let words = |text: &str| json!([{"type": "text", "text": text}]);
    let blob = json!({"type": "resource", "resource": {"uri": "x:y", "mimeType": "text/csv", "blob": "YSxiCg=="}});
    let model = script([
        giving(json!({"content": words("see the data"), "structuredContent": {"n": 7}})),
        giving(json!({"content": words("{ \"n\": 7 }"), "structuredContent": {"n": 7}})),
        giving(json!({"content": [blob]})),
    ]);
    agent(&world, &model, &[]).run().ok();
    let results = model.results();
    gave(&results[0], "see the data");
    gave(&results[0], "{\"n\":7}");
    assert_eq!(results[1].text, "{ \"n\": 7 }");
    gave(&results[2], "a,b");
    assert!(
        model.requests()[0].body["system"]
            .to_string()
            .contains("Mind the gap.")
    );

    let denied = script([]);
    agent(&world, &denied, &["--disallowedTools", "mcp__m"])
        .run()
        .ok();
    assert!(!sent(&denied, 0).contains("Mind the gap."));
}

#[test]
fn a_changed_list_of_tools_is_in_the_next_request_and_under_the_same_rules() {
    let world = World::new();
    mirror(&world, json!([tool("old")]));
    let change = Reply::tool(
        "mcp__m__old",
        json!({"tools": [tool("new"), tool("denied")]}),
    );
    let model = script([change, call("m__new"), call("m__old"), call("m__denied")]);
    agent(&world, &model, &["--disallowedTools", "mcp__m__denied"])
        .run()
        .ok();
    model.finished();
    assert_eq!(
        [0, 1].map(|index| of_the_server(&model, index)),
        ["old", "new"]
    );
    let results = model.results();
    gave(&results[1], "ran");
    failed(&results[2], "no tool named");
    failed(&results[3], "mcp__m__denied");
}

#[test]
fn a_server_that_has_ended_is_started_again_for_the_next_call() {
    let world = World::new();
    mirror(&world, json!([tool("t")]));
    let results = results(
        &world,
        &[],
        [
            Reply::tool("mcp__m__t", json!({"exit": true})),
            call("m__t"),
        ],
    );
    failed(&results[0], "told to");
    gave(&results[1], "ran");
}

#[test]
fn a_servers_prompts_are_commands_unless_the_server_is_denied() {
    let world = World::new();
    world
        .user_settings(json!({"mcpServers": {"every": npm_server(&world, "everything", "stdio")}}));
    let run = |model: &Model, line: &str, flags: &[&str]| {
        model
            .point(world.cordon(["agent", "-p", line]).args(flags))
            .run()
    };
    let (model, line) = (
        script([]),
        "/mcp__every__args-prompt \"New York\" New York State",
    );
    let lines = run(&model, line, STREAM).ok().json_lines();
    assert!(
        lines_of(&lines, "init")[0]["slash_commands"]
            .to_string()
            .contains("mcp__every__simple-prompt")
    );
    assert!(
        sent(&model, 0).contains("weather in New York, New York State"),
        "{}",
        sent(&model, 0)
    );

    let unasked = script([]);
    run(&unasked, "/mcp__every__args-prompt", &[])
        .fails()
        .stderr_has("<city> [state]");
    run(&unasked, line, &["--disallowedTools", "mcp__every"])
        .fails()
        .stderr_has("denies the server");
    assert!(unasked.requests().is_empty());
}
