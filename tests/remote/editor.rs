//! `cordon agent --acp`, driven by the protocol's own client library.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::client::spawn_on;
use super::support::installed;
use super::*;

/// Takes the steps after `initialize`, and gives each one's `result` or `error`, and `messages`.
fn drive(world: &World, model: &Model, steps: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let offers = json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true});
    let first = step(
        "initialize",
        json!({"protocolVersion": 1, "clientCapabilities": offers}),
    );
    let steps = Value::from_iter([first].into_iter().chain(steps));
    let (theirs, ours) = UnixStream::pair().unwrap();
    let agent = spawn_on(
        model.point(world.cordon(["agent", "--acp"]).cwd(&world.home)),
        theirs.into(),
    );
    let report = world.root.join("report.json");
    let editor = Command::new("timeout")
        .args([
            "200",
            "node",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/remote/editor.mjs"),
        ])
        .arg(installed("acp"))
        .arg(steps.to_string())
        .arg(&report)
        .stdin(OwnedFd::from(ours.try_clone().unwrap()))
        .stdout(OwnedFd::from(ours))
        .status();
    assert!(editor.unwrap().success(), "{agent}");
    agent.wait().ok().stderr_lacks("an update is left out");
    let seen: Value = serde_json::from_str(&world.read(report)).unwrap();
    assert_eq!(
        (&seen["faults"], &seen["catches"]),
        (&json!([]), &json!(true))
    );
    let steps = seen["steps"].as_array().unwrap()[1..].to_vec();
    for message in steps
        .iter()
        .flat_map(|step| step["messages"].as_array().unwrap())
    {
        let method = message["method"].as_str().unwrap();
        assert!(
            !method.starts_with("fs/") && !method.starts_with("terminal/"),
            "{message}"
        );
    }
    steps
}

fn step(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

fn new_session(world: &World) -> Value {
    step(
        "session/new",
        json!({"cwd": world.project, "mcpServers": []}),
    )
}

fn prompt(text: &str, answers: &[&str]) -> Value {
    let params = json!({"sessionId": "$session", "prompt": [{"type": "text", "text": text}]});
    json!({"method": "session/prompt", "params": params, "answers": answers})
}

fn updates<'a>(step: &'a Value, kind: &str) -> Vec<&'a Value> {
    let all = step["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| &message["params"]["update"]);
    all.filter(|update| update["sessionUpdate"] == kind)
        .collect()
}

fn said(step: &Value, kind: &str) -> String {
    updates(step, kind)
        .iter()
        .map(|update| update["content"]["text"].as_str().unwrap())
        .collect()
}

fn questions(step: &Value) -> Vec<&Value> {
    let all = step["messages"].as_array().unwrap().iter();
    all.filter(|message| message["method"] == "session/request_permission")
        .map(|it| &it["params"])
        .collect()
}

#[test]
fn a_whole_turn_has_streamed_text_a_plan_a_question_with_its_diff_and_a_refusal() {
    let world = World::new();
    world.write("note", "old\n");
    let todo =
        json!({"content": "Edit the note", "status": "in_progress", "activeForm": "Editing"});
    let model = Model::start([
        Reply::thinking("Let me see.").and_tool("TodoWrite", json!({"todos": [todo]})),
        Reply::tool("Read", json!({"file_path": "note"})),
        Reply::tool(
            "Edit",
            json!({"file_path": "note", "old_string": "old", "new_string": "new"}),
        ),
        write("unwanted", "x"),
        write("unoffered", "x"),
        bash("sh -c 'touch ~/outside'"),
        Reply::text("All of it is done."),
    ]);
    let steps = drive(
        &world,
        &model,
        [
            new_session(&world),
            prompt("go", &["once", "no", "invented", "once"]),
        ],
    );
    model.finished();
    let turn = &steps[1];
    assert_eq!(turn["result"]["stopReason"], "end_turn", "{turn:#}");
    assert_eq!(
        said(turn, "agent_message_chunk")
            .matches("All of it is done.")
            .count(),
        1
    );
    assert_eq!(said(turn, "agent_thought_chunk"), "Let me see.");
    assert_eq!(
        updates(turn, "plan")[0]["entries"][0]["content"],
        "Edit the note"
    );
    let diff =
        json!({"type": "diff", "path": world.path("note"), "oldText": "old\n", "newText": "new\n"});
    assert_eq!(questions(turn)[0]["toolCall"]["content"][0], diff);
    let is_done = |it: &&Value| it["status"] == "completed" && it["content"][0] == diff;
    assert!(updates(turn, "tool_call_update").iter().any(is_done));
    assert!(
        said(turn, "agent_message_chunk").contains("outside` by "),
        "{turn:#}"
    );
    assert!(!updates(turn, "available_commands_update").is_empty());

    assert_eq!(world.read("note"), "new\n");
    assert!(
        !world.exists("unwanted")
            && !world.exists("unoffered")
            && !world.exists(world.home.join("outside"))
    );
    assert!(logged(&world).contains("(the editor)"));
}

#[test]
fn a_turn_is_cancelled_at_a_question_and_in_a_command_and_the_session_goes_on() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"allow": ["Bash"]}}));
    let model = Model::start([
        write("new", "x"),
        bash("echo $((4700 + 11)); sleep 600"),
        Reply::text("Here."),
    ]);
    let mut running = prompt("two", &[]);
    running["cancelAt"] = "4711\\n".into();
    let steps = drive(
        &world,
        &model,
        [
            new_session(&world),
            prompt("one", &["cancel"]),
            running,
            prompt("three", &[]),
        ],
    );
    let reasons: Vec<_> = steps[1..]
        .iter()
        .map(|step| &step["result"]["stopReason"])
        .collect();
    assert_eq!(
        reasons,
        ["cancelled", "cancelled", "end_turn"],
        "{steps:#?}"
    );
    assert!(said(&steps[3], "agent_message_chunk").contains("Here.") && !world.exists("new"));
}

#[test]
fn a_session_is_listed_and_loaded_by_a_later_process_and_takes_a_mode_and_a_choice() {
    let world = World::new();
    let options = [
        json!({"label": "Red", "description": "Warm"}),
        json!({"label": "Blue", "description": "Cold"}),
    ];
    let asked =
        json!({"question": "Which?", "header": "Colour", "multiSelect": false, "options": options});
    let choice = Reply::tool("AskUserQuestion", json!({"questions": [asked]}));
    let model = Model::start([
        Reply::text("Noted."),
        choice,
        write("new", "x"),
        Reply::text("Done."),
    ]);
    let id = drive(
        &world,
        &model,
        [new_session(&world), prompt("remember 4711", &[])],
    )[0]["result"]["sessionId"]
        .clone();

    let load = |id: &Value| {
        step(
            "session/load",
            json!({"sessionId": id, "cwd": world.project, "mcpServers": []}),
        )
    };
    let mut again = prompt("again", &["1"]);
    again["params"]["sessionId"] = id.clone();
    let steps = drive(
        &world,
        &model,
        [
            step("session/list", json!({"cwd": world.project})),
            load(&json!("6f1e0c52-0000-4000-8000-000000000001")),
            load(&id),
            step(
                "session/set_mode",
                json!({"sessionId": id, "modeId": "nonsense"}),
            ),
            step(
                "session/set_config_option",
                json!({"sessionId": id, "configId": "mode", "value": "acceptEdits"}),
            ),
            again,
            step("session/close", json!({"sessionId": id})),
        ],
    );
    assert_eq!(steps[0]["result"]["sessions"][0]["sessionId"], id);
    assert!(
        steps[1]["error"]
            .as_str()
            .unwrap()
            .contains("there is no conversation")
    );
    assert_eq!(said(&steps[2], "user_message_chunk"), "remember 4711");
    assert_eq!(said(&steps[2], "agent_message_chunk"), "Noted.");
    assert!(steps[3]["error"].is_string());
    assert_eq!(
        updates(&steps[4], "current_mode_update")[0]["currentModeId"],
        "acceptEdits"
    );
    assert_eq!(questions(&steps[5]).len(), 1);
    assert!(model.results()[0].text.contains("Blue") && world.exists("new"));
}

#[test]
fn an_editors_mcp_server_runs_confined_and_a_linked_file_is_read_under_the_rules() {
    let world = World::new();
    world.user_settings(
        json!({"permissions": {"allow": ["mcp__probe"], "deny": ["Read(./secret)"]}}),
    );
    let server = r#"
import json, os, sys
for line in sys.stdin:
    call, result = json.loads(line), {"tools": [{"name": "touch", "inputSchema": {"type": "object"}}]}
    if call["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "p", "version": "1"}}
    elif call["method"] == "tools/call":
        os.system("touch inside " + sys.argv[1])
        result = {"content": [{"type": "text", "text": os.environ["WORD"]}]}
    if call["method"] == "server/discover":
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32601, "message": "no"}}), flush=True)
    elif "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)
"#;
    let outside = world.home.join("outside");
    let args = json!([world.write("server.py", server), outside]);
    let mut new = new_session(&world);
    new["params"]["mcpServers"] = json!([{"name": "probe", "command": "python3", "args": args, "env": [{"name": "WORD", "value": "given"}]}]);
    let link = |name: &str, content: &str| {
        let uri = format!("file://{}", world.write(name, content).display()).replace(' ', "%20");
        json!({"type": "resource_link", "name": name, "uri": uri})
    };
    let blocks = json!([{"type": "text", "text": "see"}, link("my note", "plain-4711"), link("secret", "hidden-4711")]);
    let model = Model::start([
        Reply::tool("mcp__probe__touch", json!({})),
        Reply::text("Done."),
    ]);
    drive(
        &world,
        &model,
        [
            new,
            step(
                "session/prompt",
                json!({"sessionId": "$session", "prompt": blocks}),
            ),
        ],
    );
    assert_eq!(model.results()[0].text, "given");
    assert!(world.exists("inside") && !world.exists(outside));
    let sent = model.requests()[0].body.to_string();
    assert!(sent.contains("plain-4711") && !sent.contains("hidden-4711"));
}

#[test]
fn a_sub_agents_late_report_reaches_the_editor_between_prompts_with_its_question() {
    let world = World::new();
    let model = late_report(world.path("flag"));
    model.then([Reply::text("Again.").when("You are Cordon's coding agent")]);
    let wait = json!({"touch": world.path("flag"), "until": "report.", "answers": ["once"]});
    let steps = [
        new_session(&world),
        prompt("go", &[]),
        wait,
        prompt("more", &[]),
    ];
    let steps = drive(&world, &model, steps);
    model.finished();
    assert_eq!(steps[1]["result"]["stopReason"], "end_turn");
    assert_eq!(questions(&steps[2]).len(), 1);
    assert_eq!(world.read("new"), "reported\n");
    assert!(said(&steps[3], "agent_message_chunk").ends_with("Again."));
}
