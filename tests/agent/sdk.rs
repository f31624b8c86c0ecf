//! The official Agent SDK, for TypeScript and for Python, which `ci/setup` installs.

use std::time::Duration;

use super::*;

const DEADLINE: Duration = Duration::from_secs(180);

/// Runs a scenario of `sdk/query.mjs`, and gives what it saw.
#[track_caller]
fn query(world: &World, model: &Model, scenario: &str, arguments: &[&str]) -> Value {
    let folder = world
        .add_agent_sdk("node_modules")
        .with_file_name("query.mjs");
    let script = world.write(folder, include_str!("sdk/query.mjs"));
    let node = world
        .command("node")
        .arg(script)
        .arg(scenario)
        .arg(world.binary())
        .args(arguments);
    let seen = model.point(node).deadline(DEADLINE).run().ok().json();
    model.finished();
    seen
}

fn add() -> Reply {
    Reply::tool("mcp__sums__add", json!({"a": 2, "b": 3}))
}

#[test]
fn the_sdks_hooks_questions_prompt_agents_schema_and_partial_messages_work() {
    let world = World::new();
    world.write(
        "../outside/try",
        "touch ../outside/added; echo new > locked; echo ran",
    );
    let review = json!({"subagent_type": "reviewer", "description": "Review", "prompt": "Look."});
    let model = Model::start([
        bash("touch forbidden"),
        bash("sh ../outside/try"),
        write("allowed", "x"),
        write("refused", "x"),
        Reply::tool("Agent", review),
        Reply::text("Fine."),
        Reply::text("Here it is.").and_tool("StructuredOutput", json!({"verdict": "good"})),
    ]);
    let seen = query(&world, &model, "everything", &["agent"]);
    let (results, lines) = (model.results(), seen["messages"].as_array().unwrap());
    failed(&results[0], "the-hooks-reason");
    assert!(sent(&model, 2).contains("the-hooks-context"));
    assert!(
        seen["hooks"][2]["tool_response"]["stdout"]
            .as_str()
            .unwrap()
            .contains("ran")
    );
    assert_eq!(seen["asked"], json!(["Write", "Write"]));
    failed(&results[3], "the-hosts-reason");
    assert_eq!(world.git_status(), "?? allowed\n");
    assert!(world.exists("../outside/added"));

    let system = |index: usize| model.requests()[index].body["system"].to_string();
    assert!(system(0).contains("the-system-prompt") && system(5).contains("the-reviewers-prompt"));
    assert!(!offered(&model, 0).contains(&"WebFetch".to_owned()));
    assert_eq!(offered(&model, 5), ["Read"]);
    assert_eq!(
        lines.last().unwrap()["structured_output"],
        json!({"verdict": "good"})
    );
    let own = lines
        .iter()
        .filter(|line| line["parent_tool_use_id"].is_null());
    assert_eq!(
        own.filter_map(|line| line["event"]["delta"]["text"].as_str())
            .collect::<String>(),
        "Here it is."
    );
    assert_eq!(
        lines_of(lines, "hook_started")[0]["hook_name"],
        "PreToolUse:Bash"
    );
    assert_eq!(lines_of(lines, "hook_response").len(), 3);
    assert!(world.events_of("hook").iter().any(|event| event["decision"] == "deny" && event["source"] == "the initialize request"));
}

#[test]
fn the_sdks_control_requests_work() {
    let (world, model) = (World::new(), script([write("a", "x")]));
    let seen = query(&world, &model, "control", &["agent"]);
    gave(&model.results()[0], "");
    assert_eq!(seen["asked"], json!([]));
    assert_eq!(model.requests()[0].body["model"], "claude-opus-4-6");
    for (list, member) in [
        ("models", "displayName"),
        ("commands", "argumentHint"),
        ("agents", "description"),
    ] {
        assert!(seen[list][0][member].is_string(), "{list}: {}", seen[list]);
    }
    assert!(seen["usage"]["totalTokens"].as_u64() < seen["usage"]["maxTokens"].as_u64());
    assert_eq!(
        [&seen["servers"], &seen["interrupted"]["still_queued"]],
        [&json!([]); 2]
    );
    assert!(
        seen["rewound"]["filesChanged"][0]
            .as_str()
            .unwrap()
            .ends_with("/a")
            && !world.exists("a")
    );
}

#[test]
fn the_sdks_in_process_server_is_called_after_a_question() {
    let (world, model) = (World::new(), script([add()]));
    assert_eq!(
        query(&world, &model, "server", &["agent"])["asked"],
        json!(["mcp__sums__add"])
    );
    gave(&model.results()[0], "the sum is 5");
}

#[test]
fn the_sdk_for_python_works() {
    let world = World::new();
    let model = Model::start([
        bash("touch forbidden"),
        write("a", "x"),
        add(),
        Reply::tool("StructuredOutput", json!({"verdict": "good"})),
    ]);
    let wrapper = format!(
        "#!/bin/sh\nexec {} agent \"$@\"\n",
        world.binary().display()
    );
    let wrapper = world.write_executable(world.bin.join("cordon-sdk"), wrapper);
    let python = world
        .command("/usr/bin/python3")
        .args(["-c", include_str!("sdk/drive.py")])
        .arg(wrapper);
    let python = python
        .env("PYTHONPATH", world.add_agent_sdk("python"))
        .deadline(DEADLINE);
    let seen = model.point(python).run().ok().json();
    model.finished();
    failed(&model.results()[0], "the-hooks-reason");
    gave(&model.results()[2], "the sum is 5");
    assert_eq!(
        [&seen["asked"], &seen["answer"]],
        [
            &json!(["Write", "mcp__sums__add"]),
            &json!({"verdict": "good"})
        ]
    );
    assert!(
        seen["kinds"]
            .as_array()
            .unwrap()
            .contains(&json!("StreamEvent"))
    );
    assert!(
        ["the-system-prompt", "the-reviewer", "claude-opus-4-6"]
            .iter()
            .all(|text| sent(&model, 0).contains(text))
    );
    assert_eq!(world.git_status(), "?? a\n");
}

#[test]
fn the_sdk_drives_a_supervised_claude_code_whose_commands_stay_confined() {
    let world = World::new();
    world.add_claude();
    let model = script([bash("touch forbidden"), bash("touch inside ../outside/a")]);
    query(&world, &model, "plain", &["supervise", "--", "claude"]);
    failed(&model.results()[0], "the-hooks-reason");
    failed(&model.results()[1], "refused to write");
    assert!(sent(&model, 0).contains("the-system-prompt"));
    assert_eq!(world.git_status(), "?? inside\n");
    assert!(!world.exists("../outside/a"));
}
