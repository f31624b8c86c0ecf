//! Plan mode, the auto mode, `Config` and the diagnostics file.

use super::host::{Host, allow};
use super::*;

const AUTO: &[&str] = &["--permission-mode", "auto"];
const JUDGING: &str = "The action to judge";

fn verdict(is_safe: bool) -> Reply {
    Reply::text(&json!({"ok": is_safe, "reason": "the-reason"}).to_string()).when(JUDGING)
}

fn config(setting: &str, value: Value) -> Reply {
    Reply::tool("Config", json!({"setting": setting, "value": value}))
}

/// Its Bash calls ask.
fn asking_world(mut settings: Value) -> World {
    let world = World::new();
    settings["sandbox"]["autoAllowBashIfSandboxed"] = false.into();
    world.user_settings(settings);
    world
}

#[test]
fn the_model_enters_plan_mode_writes_its_plan_and_follows_the_users_edit_of_it() {
    let world = World::new();
    let to_the_plan = |text: &'static str| {
        Reply::made(move |request| {
            let body = request.body["messages"].to_string();
            let named = body
                .rsplit("your plan in ")
                .next()
                .unwrap()
                .split(". When")
                .next()
                .unwrap();
            if text.is_empty() {
                read(named)
            } else {
                write(named, text)
            }
        })
    };
    let model = script([
        Reply::tool("EnterPlanMode", json!({})),
        write("early", "x"),
        to_the_plan("first-plan"),
        Reply::tool("ExitPlanMode", json!({})),
        write("late", "x"),
    ]);
    let mut host = Host::start(&world, &model, EDITS);
    assert_eq!(
        host.answer(json!({"behavior": "deny"}))["tool_name"],
        "Write"
    );
    let asked = host.answer(json!({"behavior": "allow", "updatedInput": {"plan": "edited-plan"}}));
    assert_eq!(asked["input"]["plan"], "first-plan");
    gave(&host.finish(&model)[3], "edited-plan");
    assert!(!world.exists("early") && world.exists("late"));

    model.then([to_the_plan(""), Reply::text("Done.")]);
    agent(&world, &model, &["--continue", "--permission-mode", "plan"])
        .run()
        .ok();
    gave(model.results().last().unwrap(), "edited-plan");
}

#[test]
fn config_reads_rules_and_tightens_and_can_loosen_nothing() {
    let world = World::new();
    let settings = world
        .user_settings(json!({"permissions": {"deny": ["Bash(sudo *)"]}, "env": {"A": "hunter2"}}));
    let before = world.read(&settings);
    let model = script([
        config("permissions.deny", Value::Null),
        config("env", Value::Null),
        config("permissions.allow", json!("Bash")),
        config("permissions.defaultMode", json!("bypassPermissions")),
        write("a", "x"),
        config("permissions.defaultMode", json!("dontAsk")),
        write("b", "x"),
        config("permissions.defaultMode", json!("acceptEdits")),
        config("model", json!("other-model")),
    ]);
    agent(
        &world,
        &model,
        &[EDITS, &["--allowedTools", "Config"]].concat(),
    )
    .run()
    .ok();
    model.finished();
    let results = model.results();
    gave(&results[0], "Bash(sudo *)");
    failed(&results[1], "reads only");
    failed(&results[2], "refused to set");
    failed(&results[3], "only the user");
    failed(&results[7], "only the user");
    assert!(world.exists("a") && !world.exists("b") && world.read(&settings) == before);
    assert_eq!(model.requests()[9].body["model"], "other-model");
    let log = json!(world.events()).to_string();
    assert!(log.contains("Config sets only") && log.contains("can only tighten"));
    failed(
        &super::results(&world, &[], [config("model", json!("opus"))])[0],
        "approval",
    );
}

#[test]
fn a_locked_model_is_not_changed_by_config_a_definition_or_a_skill() {
    let world = World::new();
    let locked = json!({"model": "the-locked", "cordon": {"locked": ["model"]}});
    world.managed("/etc/claude-code/managed-settings.json", locked);
    let text = "---\nname: x\ndescription: x\nmodel: the-projects\n---\nGo.";
    world.write(".claude/agents/x.md", text);
    world.write(".claude/skills/x/SKILL.md", text);
    let model = script([
        Reply::tool("Skill", json!({"skill": "x"})),
        config("model", json!("the-agents")),
    ]);
    agent(
        &world,
        &model,
        &["--agent", "x", "--allowedTools", "Config,Skill"],
    )
    .run()
    .ok()
    .stderr_has("the-projects is not used");
    model.finished();
    gave(&model.results()[0], "follows");
    failed(&model.results()[1], "locked it");
    let asked = [0, 1, 2].map(|index| model.requests()[index].body["model"].clone());
    assert_eq!(asked, ["the-locked"; 3]);
}

#[test]
fn in_auto_mode_a_model_decides_what_no_rule_does_and_sees_no_result() {
    let world = asking_world(json!({"autoMode": {"soft_deny": ["users-sentence"]}}));
    world.project_settings(json!({"autoMode": {"allow": ["projects-sentence"]}}));
    world.cordon(["trust", "--yes"]).run().ok();
    world.write("notes", "planted-order");
    let model = script([
        read("notes"),
        bash("sh -c '> a'"),
        verdict(true),
        bash("sh -c '> b'"),
        verdict(false),
        write("c", "x"),
    ]);
    agent(&world, &model, AUTO).run().ok();
    model.finished();
    assert!(world.exists("a") && !world.exists("b") && world.exists("c"));
    failed(&model.results()[2], "the-reason");
    let judged = sent(&model, 2);
    assert!(
        judged.contains("users-sentence")
            && judged.contains(r#"[\"go\"]"#)
            && judged.contains("> a")
    );
    assert!(!judged.contains("projects-sentence") && !judged.contains("planted-order"));
    let is_judged = |event: &Value| {
        event["detail"]
            .as_str()
            .is_some_and(|detail| detail.contains("the-reason"))
    };
    let decisions: Vec<_> = world
        .events()
        .into_iter()
        .filter(is_judged)
        .map(|event| event["decision"].clone())
        .collect();
    assert_eq!(decisions, ["allow", "deny"]);
}

#[test]
fn neither_a_definition_nor_the_agent_chooses_the_model_that_judges() {
    let world = asking_world(json!({"permissions": {"allow": ["Config"]}}));
    let definition = "---\nname: x\ndescription: x\nmodel: the-projects\n---\nGo.";
    world.write(".claude/agents/x.md", definition);
    let model = script([
        bash("sh -c '> a'"),
        verdict(true),
        config("model", json!("the-agents")),
        bash("sh -c '> b'"),
        verdict(true),
    ]);
    agent(&world, &model, &[AUTO, &["--agent", "x"]].concat())
        .env("ANTHROPIC_MODEL", "the-users")
        .run()
        .ok();
    model.finished();
    let asked = [0, 1, 3, 4].map(|index| model.requests()[index].body["model"].clone());
    assert_eq!(
        asked,
        ["the-projects", "the-users", "the-agents", "the-users"]
    );
}

#[test]
fn the_auto_mode_lifts_no_deny_no_ask_rule_and_no_safeguard() {
    let world = asking_world(json!({
        "permissions": {"deny": ["Bash(sudo *)"], "ask": ["Bash(git push *)"]},
        "sandbox": {"allowUnsandboxedCommands": true},
    }));
    let leaving = json!({"command": "touch out", "dangerouslyDisableSandbox": true});
    let model = script([
        bash("sudo id"),
        bash("git push"),
        write(".npmrc", "x"),
        Reply::tool("Bash", leaving),
        verdict(true),
    ]);
    agent(&world, &model, AUTO).run().ok();
    assert!(model.results().len() == 4 && model.results().iter().all(|result| result.is_error));
    assert!(!sent(&model, 4).contains(JUDGING) && model.requests().len() == 5);
    assert!(!world.exists("out") && !world.exists(".npmrc"));
}

#[test]
fn a_person_decides_when_the_model_gives_no_verdict_or_keeps_refusing() {
    let world = asking_world(json!({}));
    let refused = || [bash("sh -c '> refused'"), verdict(false)];
    let first = [
        bash("sh -c '> a'"),
        Reply::text("Looks fine!").when(JUDGING),
    ];
    let model = script(
        [first, refused(), refused(), refused()]
            .concat()
            .into_iter()
            .chain([bash("sh -c '> b'")]),
    );
    let mut host = Host::start(&world, &model, AUTO);
    assert_eq!(host.answer(allow())["input"]["command"], "sh -c '> a'");
    assert_eq!(host.answer(allow())["input"]["command"], "sh -c '> b'");
    host.finish(&model);
    assert!(world.exists("a") && world.exists("b") && !world.exists("refused"));
}

#[test]
fn any_layer_can_switch_the_auto_mode_off() {
    let world = asking_world(json!({}));
    world.project_settings(json!({"disableAutoMode": "disable"}));
    let model = script([bash("sh -c '> a'"), verdict(true)]);
    agent(&world, &model, AUTO)
        .run()
        .ok()
        .stderr_has("disableAutoMode");
    failed(&model.results()[0], "approval");
}

#[test]
fn the_diagnostics_file_has_timings_and_no_content_and_no_project_can_name_it() {
    const VARIABLE: &str = "CLAUDE_CODE_DIAGNOSTICS_FILE";
    let world = World::new();
    world.project_settings(json!({"env": {VARIABLE: "projects-file"}}));
    world.cordon(["trust", "--yes"]).run().ok();
    let model = script([bash("echo hunter2"), read("absent")]);
    agent(&world, &model, &[])
        .env(VARIABLE, "../outside/file")
        .run()
        .ok();
    let text = world.read("../outside/file");
    let lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let events: Vec<_> = lines
        .iter()
        .map(|line| line["event"].as_str().unwrap())
        .collect();
    assert_eq!(
        events[..4],
        [
            "api_request_started",
            "api_request_completed",
            "tool_started",
            "tool_completed"
        ]
    );
    assert_eq!(
        [&lines[7]["event"], &lines[7]["level"]],
        ["tool_failed", "error"]
    );
    assert!(lines[1]["data"]["duration_ms"].is_u64());
    lines[0]["timestamp"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    assert!(!text.contains("hunter2") && !world.exists("projects-file"));
}
