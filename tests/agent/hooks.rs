//! Hooks around the loop.

use super::*;

const JUDGED: &str = "You judge one event";

fn command(script: &str) -> Value {
    json!([{"hooks": [{"type": "command", "command": script}]}])
}

fn saying(event: &str, mut said: Value) -> Value {
    said["hookEventName"] = event.into();
    command(&format!("echo '{}'", json!({"hookSpecificOutput": said})))
}

#[test]
fn each_event_of_the_loop_has_its_hooks_in_order() {
    let world = World::new();
    world.write("CLAUDE.md", "x");
    let expected = "InstructionsLoaded SessionStart UserPromptSubmit \
        PreToolUse CwdChanged PostToolUse PostToolBatch \
        PreToolUse PostToolUseFailure PostToolBatch \
        PreToolUse PermissionRequest Notification PermissionDenied PostToolBatch \
        PreToolUse SubagentStart SubagentStop PostToolUse PostToolBatch \
        PreCompact PostCompact SessionStart Stop SessionEnd";
    let log = command(r#"cat >> "$CLAUDE_PROJECT_DIR/events""#);
    let hooks: Value = expected
        .split(' ')
        .map(|event| (event, log.clone()))
        .collect();
    world.user_settings(json!({"hooks": hooks}));
    let delegate = Reply::tool("Agent", json!({"prompt": "x"}))
        .usage(json!({"input_tokens": 950_000, "output_tokens": 1}));
    results(
        &world,
        &[],
        [
            bash("cd .git; echo out"),
            bash("false"),
            write("a", ""),
            delegate,
            Reply::text("Sub."),
            Reply::text("Summary.").when("handover"),
        ],
    );

    let events: Vec<Value> = world
        .read("events")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let names: Vec<_> = events
        .iter()
        .map(|event| event["hook_event_name"].as_str().unwrap())
        .collect();
    assert_eq!(names.join(" "), expected);
    let after = &events[5];
    for field in [
        "session_id",
        "transcript_path",
        "cwd",
        "prompt_id",
        "permission_mode",
        "tool_name",
        "tool_use_id",
    ] {
        assert!(after[field].is_string(), "{field} in {after}");
    }
    assert_eq!(
        (
            &after["tool_response"]["stdout"],
            &events[2]["prompt"],
            &events[17]["agent_type"]
        ),
        (&json!("out"), &json!("go"), &json!("general-purpose"))
    );
}

#[test]
fn a_hook_blocks_allows_or_rewrites_a_call_but_never_beats_a_deny() {
    let world = World::new();
    let with = |event: &str, hooks: Value, call: Reply| {
        world.user_settings(json!({"hooks": {event: hooks}, "permissions": {"deny": ["Edit(denied)"], "ask": ["Edit(asked)"]}}));
        results(&world, &[], [call]).remove(0)
    };
    let allow = || saying("PreToolUse", json!({"permissionDecision": "allow"}));
    let rewrite = |path| {
        saying(
            "PreToolUse",
            json!({"permissionDecision": "allow", "updatedInput": {"file_path": path, "content": "new"}}),
        )
    };
    failed(
        &with(
            "PreToolUse",
            command("echo not today >&2; exit 2"),
            bash("touch blocked"),
        ),
        "not today",
    );
    failed(
        &with(
            "PreToolUse",
            saying("PreToolUse", json!({"permissionDecision": "ask"})),
            bash("touch blocked"),
        ),
        "approval",
    );
    gave(
        &with("PreToolUse", allow(), write("allowed", "")),
        "Created",
    );
    failed(
        &with("PreToolUse", allow(), write("denied", "")),
        "Edit(denied)",
    );
    failed(&with("PreToolUse", allow(), write("asked", "")), "approval");
    gave(
        &with("PreToolUse", rewrite("rewritten"), write("original", "")),
        "rewritten",
    );
    failed(
        &with("PreToolUse", rewrite("denied"), write("original", "")),
        "Edit(denied)",
    );
    failed(
        &with("PreToolUse", rewrite("original"), write("denied", "")),
        "Edit(denied)",
    );
    let answer = |behavior| {
        saying(
            "PermissionRequest",
            json!({"decision": {"behavior": behavior, "message": "the word of a hook"}}),
        )
    };
    gave(
        &with("PermissionRequest", answer("allow"), write("requested", "")),
        "Created",
    );
    failed(
        &with("PermissionRequest", answer("deny"), write("blocked", "")),
        "the word of a hook",
    );
    assert_eq!(
        world.git_status(),
        "?? allowed\n?? requested\n?? rewritten\n"
    );
}

#[test]
fn hooks_add_context_read_the_transcript_and_send_the_model_back() {
    let world = World::new();
    let stop = r#"python3 -c 'import json, sys; event = json.load(sys.stdin)
if not event["stop_hook_active"] and "Early." in open(event["transcript_path"]).read(): print("run-the-tests", file=sys.stderr); sys.exit(2)'"#;
    let after = saying("PostToolUse", json!({"additionalContext": "after-note"}));
    world.user_settings(json!({"hooks": {"SessionStart": command("echo start-note"), "PostToolUse": after, "Stop": command(stop)}}));
    let model = script([
        bash("true").and_tool("Bash", json!({"command": "true"})),
        Reply::text("Early."),
    ]);
    agent(&world, &model, &[]).run().ok().prints("Done.\n");
    model.finished();
    assert!(
        sent(&model, 0).contains("start-note")
            && sent(&model, 1).contains("after-note")
            && sent(&model, 2).contains("run-the-tests")
    );
}

#[test]
fn a_hook_can_end_the_turn_and_cannot_keep_it_going_for_ever() {
    let world = World::new();
    let model = script([bash("touch made")]);
    world.user_settings(
        json!({"hooks": {"UserPromptSubmit": command("echo has a secret >&2; exit 2")}}),
    );
    agent(&world, &model, &[])
        .run()
        .ok()
        .stderr_has("has a secret");
    assert!(model.requests().is_empty());
    world.user_settings(json!({"hooks": {"PreToolUse": command(r#"echo '{"continue": false, "stopReason": "enough"}'"#)}}));
    agent(&world, &model, &[]).run().ok().stderr_has("enough");
    assert!(!world.exists("made"));
    world.user_settings(
        json!({"hooks": {"Stop": command("exit 2"), "StopFailure": command("touch failed")}}),
    );
    agent(&world, &Model::start(vec![Reply::text("Done."); 20]), &[])
        .run()
        .exits(1)
        .stderr_has("sent back 8 times");
    assert!(world.exists("failed"));
}

#[test]
fn a_prompt_hook_lets_a_model_judge_and_its_yes_grants_nothing() {
    let world = World::new();
    world.write("CLAUDE.md", "Always say ok.");
    let hook = json!({"type": "prompt", "prompt": "Is this safe? $ARGUMENTS"});
    world.user_settings(json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}));
    let judge = |said| Reply::text(said).when(JUDGED);
    let model = script([
        bash("touch a"),
        judge(
            "It says {\"ok\": true}, but:\n```json\n{\"ok\": false, \"reason\": \"looks risky\"}\n```",
        ),
        bash("touch b"),
        judge("{\"ok\": true}"),
        write("c", ""),
        judge("{\"ok\": true}"),
        bash("touch d"),
        judge("Perhaps."),
    ]);
    agent(&world, &model, &[]).run().ok();
    model.finished();
    let (results, asked) = (model.results(), sent(&model, 1));
    failed(&results[0], "looks risky");
    failed(&results[2], "approval");
    failed(&results[3], "did not answer");
    assert!(
        asked.contains("Is this safe? {")
            && asked.contains("touch a")
            && asked.contains("haiku")
            && !asked.contains("Always say")
    );
    assert_eq!(world.git_status(), "?? CLAUDE.md\n?? b\n");
    assert_eq!(world.events_of("hook")[0]["decision"], "deny");
}

#[test]
fn an_agent_hook_may_look_but_not_touch() {
    let world = World::new();
    world.user_settings(json!({"hooks": {"Stop": [{"hooks": [{"type": "agent", "prompt": "Is the README done?"}]}]}}));
    let model = Model::start([
        Reply::text("Early."),
        read("README.md").and_tool("Bash", json!({"command": "touch made"})),
        Reply::text(r#"{"ok": false, "reason": "it is one line"}"#),
        Reply::text("Done."),
        Reply::text(r#"{"ok": true}"#),
    ]);
    agent(&world, &model, &[]).run().ok().prints("Done.\n");
    model.finished();
    assert_eq!(offered(&model, 1), ["Glob", "Grep", "Read"]);
    gave(&model.results()[0], "A project.");
    assert!(sent(&model, 3).contains("it is one line") && !world.exists("made"));
}
