//! Which models and providers may be used.

use super::*;

fn names(model: &Model) -> Value {
    let requests = model.requests().into_iter();
    requests.map(|it| it.body["model"].clone()).collect()
}

fn refusals(world: &World) -> Vec<Value> {
    let events = world.events_of("permission").into_iter();
    events.filter(|it| it["operation"] == "model").collect()
}

#[test]
fn a_list_binds_each_spelling_of_a_model() {
    let world = World::new();
    let available = |entry| json!({"availableModels": [entry]});
    let denied = |entry| json!({"deniedModels": [entry]});
    let exact = json!({"availableModels": ["claude-opus-5"], "availableModelsMatch": "exact"});
    for (settings, allowed, refused) in [
        (available("Opus"), "claude-opus-4-5", "sonnet"),
        (available("opus-5"), "claude-opus-5-5", "claude-opus-55"),
        (
            available("claude-opus-4-20250514"),
            "claude-opus-4@20250514",
            "claude-opus-4-5",
        ),
        (
            available("a/claude-opus-5"),
            "a/claude-opus-5",
            "claude-opus-5",
        ),
        (json!({"availableModels": []}), "default", "haiku"),
        (exact, "claude-opus-5-20260101", "claude-opus-5-5"),
        (
            denied("claude-opus-5-5"),
            "claude-opus-5",
            "us.anthropic.claude-opus-5-5-v1:0",
        ),
        (
            denied("claude-opus-4-5"),
            "sonnet",
            "Anthropic/Claude-Opus-4.5[1m]",
        ),
        (denied("qwen3"), "qwen30", "qwen3:8b"),
    ] {
        world.managed(MANAGED, &settings);
        let model = script([]);
        let run = |name| model.point(agent(&world, &["--model", name])).run();
        run(refused).exits(125).stderr_has("is ruled out by");
        run(allowed).ok();
        assert_eq!(model.requests().len(), 1, "{settings}");
    }
    assert_eq!(refusals(&world).len(), 9);
    world.confined("true").run().ok();
}

#[test]
fn no_alias_override_list_or_fallback_of_the_users_gets_round_the_administrator() {
    let (world, model) = (World::new(), script([]));
    world.managed(MANAGED, json!({"availableModels": ["haiku"]}));
    let opus = "claude-opus-5-6";
    for settings in [
        json!({"model": "opus", "availableModels": ["opus"]}),
        json!({"model": "claude-haiku-5-5", "modelOverrides": {"claude-haiku-5-5": opus}}),
        json!({"model": "claude-haiku-9", "cordon": {"modelAliases": {"claude-haiku-9": opus}}}),
        json!({"fallbackModel": [opus]}),
    ] {
        world.user_settings(settings);
        let output = model.point(agent(&world, &[])).run().exits(125);
        output.stderr_has(MANAGED).stderr_has("choose one of");
    }
    assert!(model.requests().is_empty());
    world.user_settings(json!({"env": {"ANTHROPIC_DEFAULT_HAIKU_MODEL": opus}}));
    model.point(agent(&world, &["--model", "haiku"])).run().ok();
    assert_eq!(names(&model), json!(["claude-haiku-5-5"]));

    // At a cloud, a model's entry can say what is sent too.
    let row = json!({"claude-haiku-5-5": {"bedrock": opus}});
    world.user_settings(json!({"model": "claude-haiku-5-5", "cordon": {"models": row}}));
    let server = Canned::start([]);
    let command = clouds::with_keys(clouds::bedrock(&world, &server, &[]));
    command.run().exits(125).stderr_has("modelOverrides");
}

#[test]
fn the_default_steps_down_to_a_model_that_is_allowed() {
    let world = World::new();
    let pinned = json!({"availableModels": ["claude-opus-5-6"], "modelOverrides": {"claude-opus-5-6": "arn:7"}});
    for (settings, sent) in [
        (
            json!({"deniedModels": ["claude-sonnet-5-6"]}),
            "claude-sonnet-5-5",
        ),
        (json!({"availableModels": ["haiku"]}), "claude-haiku-5-5"),
        (pinned, "arn:7"),
    ] {
        world.managed(MANAGED, settings);
        assert_eq!(request_of(&world, &[], |it| it).body["model"], sent);
    }
    let status = world.cordon(["auth", "status", "--json"]);
    let status = script([]).point(status).run().ok().json();
    assert_eq!(status["models"], json!(["opus"]));
}

#[test]
fn a_sub_agent_and_a_hook_that_name_a_denied_model_are_refused_it_and_still_run() {
    let world = World::new();
    let hook = json!({"type": "prompt", "prompt": "JUDGE", "model": "opus"});
    let hooks = json!({"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]});
    world.managed(MANAGED, json!({"deniedModels": ["opus"], "hooks": hooks}));
    let task = json!({"description": "a", "prompt": "b", "subagent_type": "general-purpose", "model": "opus"});
    let model = script([
        Reply::tool("Agent", task),
        Reply::text("Found."),
        Reply::tool("Bash", json!({"command": "touch ran"})),
        Reply::text(r#"{"ok": false, "reason": "no"}"#).when("JUDGE"),
    ]);
    let output = model.point(agent(&world, &[])).run().ok();
    output.stderr_has("so claude-sonnet-5-6 takes over");
    model.finished();
    assert_eq!(names(&model), json!(vec!["claude-sonnet-5-6"; 5]));
    assert!(!world.exists("ran"));
    let refusals = refusals(&world);
    assert_eq!(refusals.len(), 2);
    assert!(refusals[0].to_string().contains("deniedModels"));
}

#[test]
fn a_model_that_is_denied_during_a_session_gets_no_further_request() {
    let world = World::new();
    let file = world.user_settings("{}");
    let model = script([Reply::made(move |_| {
        std::fs::write(&file, r#"{"deniedModels": ["sonnet"]}"#).unwrap();
        Reply::tool("Bash", json!({"command": "true"}))
    })]);
    let output = model.point(agent(&world, &[])).run().exits(1);
    output.stderr_has("is ruled out by");
    assert_eq!((model.requests().len(), refusals(&world).len()), (1, 1));
}

#[test]
fn an_administrator_chooses_the_providers_and_a_project_does_not() {
    let (world, model) = (World::new(), script([]));
    let run = |flags: &[&str]| model.point(agent(&world, flags)).run();
    world.managed(MANAGED, json!({"allowedProviders": ["anthropic"]}));
    run(&[]).exits(125).stderr_has("lacks \"customEndpoint\"");
    world.managed(MANAGED, json!({"allowedProviders": ["customEndpoint"]}));
    run(&[])
        .exits(125)
        .stderr_has("only the managed layer may set ANTHROPIC_BASE_URL");
    world.managed(MANAGED, json!({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}));
    run(&["--provider", "anthropic"])
        .exits(125)
        .stderr_has("choose the provider bedrock");

    let env = json!({"ANTHROPIC_BASE_URL": model.url()});
    world.managed(
        MANAGED,
        json!({"allowedProviders": ["customEndpoint"], "env": env}),
    );
    let env = json!({"CLAUDE_CODE_USE_VERTEX": "1"});
    world.project_settings(json!({"cordon": {"provider": "bedrock"}, "env": env}));
    world.cordon(["trust", "--yes"]).run().ok();
    run(&[]).ok();
    model.finished();
}

#[test]
fn a_client_is_offered_the_allowed_models_and_can_set_no_other() {
    let (world, model) = (World::new(), script([]));
    let listed = ["claude-sonnet-4-6", "claude-haiku-4-5"];
    world.user_settings(json!({"availableModels": listed}));
    let command = world.cordon(["agent", "--input-format", "stream-json"]);
    let mut client = model.point(command.args(STREAM)).spawn();
    for (id, request) in [
        ("first", json!({"subtype": "initialize"})),
        ("refused", json!({"subtype": "set_model", "model": "opus"})),
        ("taken", json!({"subtype": "set_model", "model": "haiku"})),
        (
            "brief",
            json!({"subtype": "set_max_thinking_tokens", "max_thinking_tokens": 2000}),
        ),
    ] {
        let line = json!({"type": "control_request", "request_id": id, "request": request});
        client.send(format!("{line}\n"));
        client.wait_for(&format!(r#""request_id":"{id}""#));
    }
    let prompt = json!({"type": "user", "message": {"role": "user", "content": "go"}});
    client.send(format!("{prompt}\n"));
    client.close_stdin();
    let lines = client.wait().ok().json_lines();
    let responses = lines_of(&lines, "control_response");
    let offered = responses[0]["response"]["response"]["models"].as_array();
    let offered = offered
        .unwrap()
        .iter()
        .map(|it| it["resolvedModel"].clone());
    assert_eq!(
        Value::from_iter(offered),
        json!([listed[0], listed[0], listed[1]])
    );
    assert!(responses[1].to_string().contains("is ruled out by"));
    let body = &model.requests()[0].body;
    assert_eq!(body["model"], listed[1]);
    assert_eq!(body["thinking"]["budget_tokens"], 2000);
}

#[test]
fn a_locked_model_is_not_changed_by_a_flag() {
    let (world, model) = (World::new(), script([]));
    let locked = json!({"model": "haiku", "cordon": {"locked": ["model"]}});
    world.managed(MANAGED, locked);
    let run = |name| model.point(agent(&world, &["--model", name])).run();
    run("opus").exits(125).stderr_has("the model is locked");
    run("claude-haiku-5-5").ok();
}
