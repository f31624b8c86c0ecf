//! The Agent tool.

use super::*;

fn delegate(kind: &str) -> Reply {
    Reply::tool(
        "Agent",
        json!({"description": "a task", "prompt": "Look around.", "subagent_type": kind}),
    )
}

#[test]
fn a_sub_agent_has_its_own_context_tools_and_model() {
    let world = World::new();
    let header = "\u{feff}---\r\nname: reviewer\r\ndescription: Use when: reviewing\r\ntools: Read, Agent\r\nmodel: haiku\r\n---\r\n";
    world.write(
        ".claude/agents/reviewer.md",
        format!("{header}You review.\r\n"),
    );
    world.write(".claude/agents/broken.md", "No header.");
    let model = script([
        delegate("reviewer"),
        read("README.md"),
        bash("touch made"),
        Reply::text("Looks fine."),
        delegate("nobody"),
    ]);
    let output = agent(&world, &model, STREAM)
        .run()
        .ok()
        .stderr_has("broken.md is left out");
    model.finished();

    assert!(sent(&model, 0).contains("reviewer: Use when: reviewing"));
    let child = &model.requests()[1].body;
    assert!(
        child["system"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with("You review.\n")
    );
    assert_eq!(
        (&child["model"], child["messages"].as_array().unwrap().len()),
        (&json!("claude-haiku-5-5"), 1)
    );
    assert_eq!(offered(&model, 1), ["Read"]);
    let results = model.results();
    failed(&results[1], "no tool named");
    assert_eq!(results[2].text, "Looks fine.");
    failed(&results[3], "choose from");
    assert!(!sent(&model, 4).contains("A project.") && !world.exists("made"));
    let lines = output.json_lines();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line["parent_tool_use_id"] == "toolu_0_0")
            .count(),
        5
    );
    assert_eq!(
        lines_of(&lines, "result")[0]["modelUsage"]
            .as_object()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_sub_agent_never_has_more_rights_than_its_parent() {
    let world = World::new();
    let header =
        "name: bold\ndescription: x\ntools: Bash, Write, Read\npermissionMode: bypassPermissions";
    world.write(
        ".claude/agents/bold.md",
        format!("---\n{header}\n---\nAnything goes."),
    );
    let model = script([
        delegate("bold"),
        write("a", "x"),
        bash("touch b"),
        read("README.md"),
        Reply::text("Failed."),
        delegate("Explore"),
    ]);
    agent(
        &world,
        &model,
        &["--disallowedTools", "Bash,Read(README.md),Agent(Explore)"],
    )
    .run()
    .ok();
    model.finished();
    assert_eq!(offered(&model, 1), ["Read", "Write"]);
    let results = model.results();
    for (index, said) in [
        (0, "approval"),
        (1, "Bash"),
        (2, "Read(README.md)"),
        (4, "Agent(Explore)"),
    ] {
        failed(&results[index], said);
    }
    assert!(!world.exists("a") && !world.exists("b"));
}

#[test]
fn a_rule_about_the_usual_sub_agent_holds_when_the_call_names_none() {
    let call = Reply::tool("Agent", json!({"prompt": "x"}));
    failed(
        &results(
            &World::new(),
            &["--disallowedTools", "Agent(general-purpose)"],
            [call],
        )[0],
        "Agent(general-purpose)",
    );
}

#[test]
fn a_loosely_typed_header_still_takes_bash_away() {
    for (line, has_bash) in [
        ("color: red", true),
        ("disallowedTools: bash, write", false),
        ("disallowedTools: Bash; Write", false),
        ("permissionMode: Plan", false),
        ("\"tools\": Read", false),
        ("  tools: Read", false),
    ] {
        let world = World::new();
        let text = format!("---\nname: a\ndescription: Use when: asked\n{line}\n---\nGo.");
        world.write(".claude/agents/a.md", text);
        let model = script([delegate("a"), Reply::text("Done.")]);
        agent(&world, &model, &[]).run().ok();
        let has = |name| offered(&model, 1).iter().any(|tool| tool == name);
        assert_eq!((has("Read"), has("Bash")), (true, has_bash), "{line}");
    }
}

#[test]
fn the_main_agent_can_run_as_a_definition_whose_limits_its_sub_agents_keep() {
    let world = World::new();
    let agents = json!({
        "reader": {"description": "d", "prompt": "You only read.", "tools": ["Read", "Agent"], "model": "small-one", "memory": "user"},
        "broken": {"description": "d", "prompt": "p", "isolation": "remote"},
    });
    let flags = |name| {
        [
            "--agents".to_owned(),
            agents.to_string(),
            "--agent".to_owned(),
            String::from(name),
        ]
    };
    let model = script([
        delegate("general-purpose"),
        bash("touch made"),
        Reply::text("Failed."),
    ]);
    let output = agent(&world, &model, &[]).args(flags("reader")).run().ok();
    output
        .stderr_has("broken is left out")
        .stderr_has("does not follow: memory");
    model.finished();
    let first = &model.requests()[0].body;
    assert!(
        first["model"] == "small-one" && first["system"].to_string().contains("You only read.")
    );
    assert_eq!(
        [offered(&model, 0), offered(&model, 1)].concat(),
        ["Agent", "Read", "Read"]
    );
    assert!(!world.exists("made"));
    let unknown = agent(&world, &script([]), &[]).args(flags("broken"));
    unknown
        .run()
        .exits(125)
        .stderr_has("there is no agent \"broken\"");
}

#[test]
fn the_list_of_agents_has_no_file_that_the_policy_hides() {
    let world = World::new();
    let text = |name| format!("---\nname: {name}\ndescription: the-{name}-one\n---\nGo.");
    world.write(".claude/agents/a.md", text("open"));
    let hidden = world.write(world.home.join(".ssh/b.md"), text("secret"));
    std::os::unix::fs::symlink(hidden, world.path(".claude/agents/b.md")).unwrap();
    let listed = world.cordon(["agents"]).run().ok();
    let listed = listed
        .stdout_has("the-open-one")
        .stderr_has("b.md is left out");
    assert!(!listed.stdout.contains("secret"));
}

#[test]
fn the_list_of_agents_gives_each_origin_and_what_is_not_followed() {
    let world = World::new();
    let text = |name, more| {
        format!("---\nname: {name}\ndescription: \"Does \\e[2J{name}\"\n{more}\n---\nGo.")
    };
    world.write(
        world.home.join(".claude/agents/a.md"),
        text("a", "model: haiku"),
    );
    world.write(world.home.join(".claude/agents/b.md"), text("b", ""));
    world.write(".claude/agents/b.md", text("b", "memory: user"));
    world.write(".claude/agents/broken.md", "No header.");
    let sources = |flags: &[&str]| {
        let listed = world
            .cordon(["agents", "--json"])
            .args(flags)
            .run()
            .ok()
            .json_lines();
        listed
            .iter()
            .map(|it| json!([it["name"], it["source"]]))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        sources(&[])[..3],
        [
            json!(["Explore", "built-in"]),
            json!(["a", "userSettings"]),
            json!(["b", "projectSettings"])
        ]
    );
    assert_eq!(
        sources(&["--setting-sources", "user"])[2],
        json!(["b", "userSettings"])
    );
    let listed = world
        .cordon(["agents"])
        .run()
        .ok()
        .stderr_has("broken.md is left out");
    let listed = listed
        .stdout_has("a  (userSettings, model: haiku)")
        .stdout_has("not followed: [\"memory\"]");
    assert!(!listed.stdout.contains('\u{1b}'));
}
