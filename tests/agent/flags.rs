//! The flags that programs pass, and the lines that the Agent SDK's types promise.

use super::client::Client;
use super::*;

const ID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";
const MANAGED: &str = "/etc/claude-code/managed-settings.json";

fn answer(input: Value) -> Reply {
    Reply::tool("StructuredOutput", input)
}

fn with_schema(world: &World, model: &Model, schema: Value) -> support::Output {
    agent(
        world,
        model,
        &[
            "--output-format",
            "json",
            "--json-schema",
            &schema.to_string(),
        ],
    )
    .run()
}

#[test]
fn the_init_and_retry_lines_have_what_the_sdks_types_require() {
    let model = Model::start([
        Reply::status(529, "Overloaded").header("retry-after", "0"),
        Reply::text("Done."),
    ]);
    let lines = agent(&World::new(), &model, STREAM).run().ok().json_lines();
    let init = lines_of(&lines, "init")[0];
    for name in [
        "apiKeySource",
        "claude_code_version",
        "cwd",
        "model",
        "permissionMode",
        "output_style",
        "uuid",
        "session_id",
    ] {
        assert!(init[name].is_string(), "{name} in {init}");
    }
    for name in [
        "tools",
        "mcp_servers",
        "slash_commands",
        "skills",
        "plugins",
    ] {
        assert!(init[name].is_array(), "{name} in {init}");
    }
    assert_eq!(lines_of(&lines, "api_retry")[0]["error"], "overloaded");
}

#[test]
fn an_answer_must_match_the_schema_and_the_model_is_told_why_it_does_not() {
    let world = World::new();
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]});
    let model = Model::start([
        Reply::text("Three."),
        answer(json!({"count": 0})),
        answer(json!({"count": 3})),
    ]);
    let result = with_schema(&world, &model, schema.clone()).ok().json();
    assert_eq!(
        [&result["structured_output"], &result["result"]],
        [&json!({"count": 3}), &json!("{\"count\":3}")]
    );
    failed(&model.results()[0], "/count");

    let list = json!({"type": "array", "items": {"$ref": "#/$defs/word"}, "$defs": {"word": {"type": "string"}}});
    model.then([
        answer(json!({"output": [1]})),
        answer(json!({"output": ["a"]})),
    ]);
    assert_eq!(
        with_schema(&world, &model, list).ok().json()["structured_output"],
        json!(["a"])
    );

    model.then(vec![answer(json!({})); 5]);
    assert_eq!(
        with_schema(&world, &model, schema).exits(1).json()["subtype"],
        "error_max_structured_output_retries"
    );
    for bad in [
        json!({"type": "thing"}),
        json!({"$ref": format!("file://{}", world.write("schema.json", "{}").display())}),
    ] {
        with_schema(&world, &model, bad)
            .exits(125)
            .stderr_has("schema is not valid");
    }
    model.finished();
}

#[test]
fn a_tool_that_is_not_listed_is_neither_offered_nor_run_nor_handed_down() {
    let world = World::new();
    let sub = Reply::tool("Agent", json!({"description": "d", "prompt": "p"}));
    let model = script([bash("touch a"), sub, Reply::text("Back.")]);
    agent(&world, &model, &["--tools", "Read", "Task"])
        .run()
        .ok();
    assert_eq!(
        [offered(&model, 0), offered(&model, 2)],
        [vec!["Agent", "Read"], vec!["Read"]]
    );
    failed(&model.results()[0], "no tool named");
    let model = Model::start([Reply::text("Done.").when("go")]);
    agent(&world, &model, &["--tools", ""]).run().ok();
    assert!(offered(&model, 0).is_empty() && !world.exists("a"));
}

#[test]
fn setting_sources_drop_claude_codes_files_and_never_the_managed_layer_or_cordons_denies() {
    let world = World::new();
    let deny = |word: &str| json!({"permissions": {"deny": [format!("Bash(echo {word})")]}});
    world.managed(MANAGED, deny("managed"));
    world.user_settings(deny("user"));
    world.project_settings(deny("project"));
    world.local_settings(deny("local"));
    world.user_policy("permissions.deny = ['Bash(echo own)']");
    world.write("CLAUDE.md", "the-projects-words");
    let words = ["managed", "own", "user", "project", "local"];
    let refused = |sources: &str| {
        let model = script(words.map(|word| bash(&format!("echo {word}"))));
        agent(&world, &model, &["--setting-sources", sources])
            .run()
            .ok();
        let refused = words
            .iter()
            .zip(model.results())
            .filter(|(_, result)| result.is_error);
        (
            refused.map(|(word, _)| *word).collect::<Vec<_>>(),
            sent(&model, 0).contains("the-projects-words"),
        )
    };
    assert_eq!(refused(""), (vec!["managed", "own"], false));
    assert_eq!(
        refused("Project, user"),
        (vec!["managed", "own", "user", "project"], true)
    );
    agent(&world, &script([]), &["--setting-sources", "managed"])
        .run()
        .exits(125)
        .stderr_has("none of user");
}

#[test]
fn an_added_folder_is_writable_unless_an_administrator_has_locked_that() {
    let world = World::new();
    world.mkdir("../outside/more");
    let flags = ["--add-dir", "../outside/more"];
    results(
        &world,
        &flags,
        [bash("touch ../outside/more/a ../outside/b")],
    );
    assert!(world.exists("../outside/more/a") && !world.exists("../outside/b"));
    world.managed(
        MANAGED,
        json!({"cordon": {"locked": ["sandbox.filesystem.allowWrite"]}}),
    );
    failed(
        &results(&world, &flags, [bash("touch ../outside/more/c")])[0],
        "refused to write",
    );
}

#[test]
fn a_fork_leaves_the_original_and_a_session_without_persistence_leaves_nothing() {
    let (world, model) = (
        World::new(),
        Model::start(["one", "two", "three", "four"].map(Reply::text)),
    );
    let run = |flags: &[&str]| agent(&world, &model, flags).run().ok();
    run(&["--session-id", ID]);
    run(&["--resume", ID, "--fork-session"]);
    run(&["--resume", ID, "--no-session-persistence"]);
    run(&["--resume", ID]);
    let lengths = model
        .requests()
        .into_iter()
        .map(|request| request.body["messages"].as_array().unwrap().len());
    assert_eq!(lengths.collect::<Vec<_>>(), [1, 3, 3, 3]);
    world
        .sh("ls ../state/cordon/workspaces/*/transcripts/*.jsonl | wc -l")
        .prints("2\n");
}

#[test]
fn a_flag_that_is_not_followed_is_named_and_debug_tells_steps_but_no_content() {
    let (world, model) = (World::new(), script([bash("echo the-output")]));
    for flag in [
        "--managed-settings",
        "--project-config-root",
        "--plugin-dir-no-mcp",
        "--resume-session-at",
    ] {
        agent(&world, &model, &[flag, "x"])
            .run()
            .exits(125)
            .stderr_has(&format!("cannot follow {flag}"));
    }
    let output = agent(&world, &model, &["--task-budget", "9", "--debug"])
        .run()
        .ok()
        .prints("Done.\n");
    output
        .stderr_has("--task-budget is not supported")
        .stderr_has("assistant tool_use Bash")
        .stderr_lacks("the-output");
}

#[test]
fn awaited_settings_hold_and_with_no_prompts_the_client_is_not_asked() {
    let (world, model) = (
        World::new(),
        script([bash("echo a"), bash("echo b"), write("c", "x")]),
    );
    let mut client = Client::spawn(
        &world,
        &model,
        &["--await-initialize", "--permission-prompts", "none"],
    );
    let members = json!({"settings": {"permissions": {"deny": ["Bash(echo a)"]}}, "disallowedTools": ["Bash(echo b)"]});
    let id = client.request("initialize", members);
    client.turn("go");
    let response = client.response(id)["response"].take();
    assert_eq!(
        [
            &response["settings_applied"],
            &response["disallowed_tools_applied"]
        ],
        [true, true]
    );
    assert!(lines_of(&client.lines, "control_request").is_empty());
    client.finish(&model);
    assert!(model.results().iter().all(|result| result.is_error));
}

#[test]
fn a_clients_guard_that_is_never_heard_refuses_and_a_lock_on_hooks_stops_the_session() {
    let (world, model) = (
        World::new(),
        script([bash("touch a"), bash("touch b"), bash("touch c")]),
    );
    let hooks =
        json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hookCallbackIds": ["guard"]}]}});
    let mut client = Client::spawn(&world, &model, &[]);
    client.ask("initialize", hooks.clone());
    client.say("go");
    assert_eq!(
        client.answer(json!({}))["input"]["tool_input"]["command"],
        "touch a"
    );
    client.answer(json!("nonsense"));
    client.next("control_request");
    client.finish(&model);
    assert_eq!(world.git_status(), "?? a\n");

    world.managed(MANAGED, json!({"allowManagedHooksOnly": true}));
    let mut client = Client::spawn(&world, &model, &[]);
    client.request("initialize", hooks);
    client
        .running
        .wait()
        .exits(125)
        .stderr_has("allowManagedHooksOnly");
}
