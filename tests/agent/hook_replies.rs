//! What hooks are shown, what their replies do, and the events outside the loop's main path.

use super::*;

fn hook(matcher: &str, script: &str) -> Value {
    json!([{"matcher": matcher, "hooks": [{"type": "command", "command": script}]}])
}

fn saying(said: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": said}))
}

fn logged(world: &World) -> Vec<Value> {
    let lines = world.read("events");
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_guard_sees_the_path_that_is_written_however_the_model_spells_it() {
    let world = World::new();
    world.sh("mkdir src migrations migrations/deep && ln -s migrations/deep link");
    let guard = format!(
        "! grep -q '\"{}/migrations/' || exit 2",
        world.project.display()
    );
    world.user_settings(json!({"hooks": {"PreToolUse": hook("Write", &guard)}}));
    let paths = [
        "src/../migrations/x",
        "migrations/x",
        "./src/.././migrations//x",
        "src/x",
        "link/../y",
    ];
    let results = results(&world, EDITS, paths.map(|path| write(path, "")));
    results[..3]
        .iter()
        .for_each(|result| failed(result, "hook"));
    assert!(world.exists("src/x") && world.exists("y"));
    assert!(!world.exists("migrations/x") && !world.exists("migrations/y"));
}

#[test]
fn a_matcher_for_task_guards_agent() {
    let world = World::new();
    world.user_settings(json!({"hooks": {"PreToolUse": hook("Task", "exit 2")}}));
    let results = results(
        &world,
        &[],
        [
            Reply::tool("Agent", json!({"prompt": "x"})),
            bash("echo fine"),
        ],
    );
    failed(&results[0], "hook");
    gave(&results[1], "fine");
}

#[test]
fn a_replaced_output_reaches_neither_the_model_nor_the_transcript() {
    for (event, script, call) in [
        (
            "PostToolUse",
            saying(json!({"updatedToolOutput": {"stdout": "hidden"}})),
            bash("cat secret"),
        ),
        (
            "PostToolUse",
            saying(json!({"updatedToolOutput": {"file": {"content": "hidden"}}})),
            read("secret"),
        ),
        (
            "PostToolUse",
            format!(
                "echo noise; {}",
                saying(json!({"updatedToolOutput": "hidden"}))
            ),
            read("secret"),
        ),
        (
            "PostToolUse",
            saying(json!({"updatedToolOutput": [1, "hidden"], "continue": false})),
            read("secret"),
        ),
        (
            "PostToolUse",
            "echo '{\"updatedToolOutput\": broken'".to_owned(),
            read("secret"),
        ),
        (
            "PostToolUseFailure",
            saying(json!({"updatedToolOutput": "hidden"})),
            bash("cat secret; false"),
        ),
    ] {
        let (world, model) = (World::new(), self::script([call]));
        world.write("secret", "hunter2");
        world.user_settings(json!({"hooks": {event: hook("", &script)}}));
        let output = agent(&world, &model, STREAM).run().ok().stdout;
        let transcript = world
            .sh("cat $XDG_STATE_HOME/cordon/workspaces/*/transcripts/*")
            .stdout;
        assert!(
            transcript.contains("hidden") || transcript.contains("cannot be read"),
            "{transcript}"
        );
        let all = (0..model.requests().len())
            .map(|index| sent(&model, index))
            .collect::<String>()
            + &output
            + &transcript;
        assert!(!all.contains("hunter2"), "{script}");
    }
}

#[test]
fn stops_context_sends_the_model_back_and_an_interrupt_ends_the_turn() {
    let world = World::new();
    let stop = format!(
        "grep -q 'active\":true' || {}",
        saying(json!({"additionalContext": "run the tests"}))
    );
    let deny =
        saying(json!({"decision": {"behavior": "deny", "message": "not now", "interrupt": true}}));
    world.user_settings(
        json!({"hooks": {"Stop": hook("", &stop), "PermissionRequest": hook("", &deny)}}),
    );
    let model = script([Reply::text("Early.")]);
    agent(&world, &model, &[]).run().ok().prints("Done.\n");
    assert!(sent(&model, 1).contains("run the tests"));
    let model = script([write("a", "")]);
    agent(&world, &model, STREAM)
        .run()
        .fails()
        .stdout_has("not now");
    assert!(model.requests().len() == 1 && !world.exists("a"));
}

#[test]
fn variables_from_the_env_file_reach_later_commands_which_cannot_add_any() {
    let world = World::new();
    let script = |line: &str| hook("", &format!("echo '{line}' >> \"$CLAUDE_ENV_FILE\""));
    world.user_settings(json!({"hooks": {"SessionStart": script("export A=1"), "CwdChanged": script("export B=2")}}));
    let results = results(
        &world,
        &[],
        [
            bash("printenv A; echo \"[$CLAUDE_ENV_FILE]\"; cd .git"),
            bash("printenv B"),
        ],
    );
    gave(&results[0], "1\n[]");
    gave(&results[1], "2");
}

#[test]
fn setup_replies_files_and_settings_have_their_events() {
    let world = World::new();
    let log = r#"cat >> "$CLAUDE_PROJECT_DIR/events""#;
    let watch = saying(json!({"watchPaths": [world.path("extra")]}));
    world.user_settings(json!({"hooks": {
        "Setup": hook("maintenance", log), "AssistantResponse": hook("", log), "ConfigChange": hook("", log),
        "FileChanged": hook(".tool|extra", log), "SessionStart": hook("", &watch), "DirectoryAdded": hook("", log),
    }}));
    let policy = world.user_policy("");
    let last = Reply::made(move |_| {
        std::fs::write(&policy, "# changed").unwrap();
        bash("rm .tool")
    });
    let model = script([bash("touch .tool other"), last]);
    agent(&world, &model, &["--maintenance"])
        .run()
        .ok()
        .stderr_has("DirectoryAdded does not occur");
    let events = logged(&world);
    let detail = |it: &Value| {
        ["trigger", "event", "source", "stop_reason"]
            .map(|name| it[name].as_str().unwrap_or_default())
            .concat()
    };
    let brief: Vec<_> = events
        .iter()
        .map(|it| format!("{} {}", it["hook_event_name"].as_str().unwrap(), detail(it)))
        .collect();
    assert_eq!(
        brief.join(", "),
        "Setup maintenance, AssistantResponse tool_use, FileChanged add, AssistantResponse tool_use, \
         FileChanged unlink, ConfigChange user_settings, AssistantResponse end_turn"
    );
}

#[test]
fn a_display_hook_changes_what_the_user_sees_and_not_what_the_model_does() {
    let (world, model) = (
        World::new(),
        script([Reply::text("hunter2").and_tool("Bash", json!({"command": "true"}))]),
    );
    world.user_settings(
        json!({"hooks": {"MessageDisplay": hook("", &saying(json!({"displayContent": "shown"})))}}),
    );
    let output = agent(
        &world,
        &model,
        &[STREAM, &["--include-partial-messages"]].concat(),
    )
    .run()
    .ok();
    assert!(
        !output.stdout.contains("hunter2") && sent(&model, 1).contains("hunter2"),
        "{}",
        output.stdout
    );
    assert_eq!(
        lines_of(&output.json_lines(), "result")[0]["result"],
        "shown"
    );
}

#[test]
fn hooks_can_refuse_an_expansion_and_an_inline_command() {
    let (world, model) = (World::new(), script([]));
    world.write(".claude/commands/x.md", "!`touch made`");
    let ask = saying(json!({"permissionDecision": "ask"}));
    for (event, matcher, script) in [
        ("UserPromptExpansion", "x", "exit 2"),
        ("PreSkillShellCommand", "Bash", &ask),
        ("PreToolUse", "Bash", "exit 2"),
    ] {
        world.user_settings(json!({"hooks": {event: hook(matcher, script)}}));
        skills::typing(&world, &model, "/x", &[])
            .run()
            .stderr_has("hook");
        assert!(
            !world.exists("made") && model.requests().is_empty(),
            "{event}"
        );
    }
    world.user_settings("{}");
    skills::typing(&world, &model, "/x", &[]).run().ok();
    assert!(world.exists("made"));
}

#[test]
fn a_hook_can_refuse_another_model() {
    let world = World::new();
    world.user_settings(json!({"hooks": {"PreModelSwitch": hook(".*opus.*", "exit 2"), "PostModelSwitch": hook("", "cat >> events")}}));
    let model = script([Reply::text("One."), Reply::text("Two.")]);
    let command = world
        .cordon(["agent", "-p", "--input-format", "stream-json"])
        .args(STREAM);
    let (mut running, mut seen) = (model.point(command).spawn(), 0);
    for (id, name) in ["sonnet", "opus", "haiku"].into_iter().enumerate() {
        running.send(format!("{}\n", json!({"type": "control_request", "request_id": id.to_string(), "request": {"subtype": "set_model", "model": name}})));
        seen = running.wait_for_after(seen, "control_response").len();
        running.send(format!(
            "{}\n",
            json!({"type": "user", "message": {"role": "user", "content": "go"}})
        ));
        seen = running.wait_for_after(seen, "\"type\":\"result\"").len();
    }
    running.wait().ok().stderr_has("a hook keeps the model");
    let used: Vec<_> = model
        .requests()
        .iter()
        .map(|it| it.body["model"].clone())
        .collect();
    assert!(used[0] == used[1] && used[1] != used[2], "{used:?}");
    assert_eq!(logged(&world)[0]["to_model"], used[2]);
}

#[test]
fn stop_failure_names_the_kind_of_error() {
    let (world, model) = (World::new(), Model::start([Reply::status(401, "no")]));
    world.user_settings(
        json!({"hooks": {"StopFailure": hook("authentication_failed", "cat >> events")}}),
    );
    agent(&world, &model, &[]).run().fails();
    assert_eq!(logged(&world)[0]["error"], "authentication_failed");
}

#[test]
fn an_empty_mode_and_a_table_of_allowed_sources_are_understood() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"defaultMode": "", "allow": ["Write"]}}));
    for (sources, counts) in [
        (json!({"userSettings": true, "policySettings": true}), true),
        (json!({"projectSettings": false}), true),
        (json!({"userSettings": false}), false),
        (json!({"policySettings": true}), false),
    ] {
        world.managed(
            "/etc/claude-code/managed-settings.json",
            json!({"allowedSettingSources": sources}),
        );
        let name = sources
            .to_string()
            .replace(|c: char| !c.is_alphabetic(), "");
        assert_eq!(
            !results(&world, &[], [write(&name, "")])[0].is_error,
            counts,
            "{sources}"
        );
    }
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"allowedSettingSources": {"userSetings": false}}),
    );
    world
        .confined("true")
        .run()
        .exits(125)
        .stderr_has("userSetings");
}

#[test]
fn an_interrupt_lets_no_result_past_the_hook_that_would_replace_it() {
    let (world, model) = (World::new(), script([read("secret")]));
    world.write("secret", "hunter2");
    let slow = format!("touch waiting; {}", long_sleep(&world));
    world.user_settings(json!({"hooks": {"PostToolUse": hook("Read", &slow)}}));
    let mut client = super::client::Client::start(&world, &model, &[]);
    client.say("first");
    super::support::wait_until("the hook runs", || world.exists("waiting"));
    client.request("interrupt", json!({}));
    client.next("result");
    client.turn("second");
    let output = client.finish(&model).stdout;
    assert!(sent(&model, 1).contains("Its result is left out"));
    assert!(!sent(&model, 1).contains("hunter2") && !output.contains("hunter2"));
}
