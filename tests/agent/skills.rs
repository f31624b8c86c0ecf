//! Skills and custom commands.

use super::*;

const MANAGED: &str = "/etc/claude-code/managed-settings.json";
const STRICT: &[&str] = &[
    "--settings",
    r#"{"sandbox": {"autoAllowBashIfSandboxed": false}}"#,
];
const TOUCHING: &str =
    "---\ndescription: Touches\nallowed-tools: Bash(touch *)\n---\nMade !`touch made`";

/// `cordon agent -p PROMPT FLAGS…`
pub fn typing(world: &World, model: &Model, prompt: &str, flags: &[&str]) -> Cmd {
    model.point(world.cordon(["agent", "-p", prompt]).args(flags))
}

fn users(world: &World, path: &str, text: &str) {
    world.write(world.home.join(".claude").join(path), text);
}

pub fn skill(name: &str) -> Reply {
    Reply::tool("Skill", json!({"skill": name}))
}

/// What the model is told for `prompt`.
fn told(world: &World, prompt: &str) -> String {
    let model = script([]);
    typing(world, &model, prompt, &[]).run().ok();
    model.requests()[0].body["messages"].to_string()
}

#[test]
fn without_skills_there_is_no_tool_for_them() {
    let (world, model) = (World::new(), script([]));
    assert_eq!(agent(&world, &model, &[]).run().ok().stderr, "");
    assert!(!offered(&model, 0).contains(&"Skill".to_owned()));
}

#[test]
fn the_model_gets_a_skills_text_only_when_it_asks_and_may_read_the_files_beside_it() {
    let world = World::new();
    users(
        &world,
        "skills/pdf/SKILL.md",
        "---\ndescription: Fills forms\n---\nSee ${CLAUDE_SKILL_DIR}/more.md",
    );
    users(&world, "skills/pdf/more.md", "the details");
    users(
        &world,
        "skills/ship/SKILL.md",
        "---\ndescription: Deploys\ndisable-model-invocation: true\n---\nShip it",
    );
    let more = world
        .home
        .join(".claude/skills/pdf/more.md")
        .display()
        .to_string();
    let model = script([skill("/pdf"), read(&more), skill("ship"), skill("other")]);
    agent(&world, &model, &[]).run().ok();
    let (first, results) = (sent(&model, 0), model.results());
    assert!(
        first.contains("pdf: Fills forms")
            && !first.contains("more.md")
            && !first.contains("Deploys")
    );
    assert!(sent(&model, 1).contains(&format!("See {more}")));
    gave(&results[1], "the details");
    failed(&results[2], "only the user");
    failed(&results[3], "there is no skill");
    assert!(told(&world, "/ship").contains("Ship it"));
}

#[test]
fn an_argument_or_an_output_never_becomes_a_command() {
    let world = World::new();
    world.write("trap", "!`touch by-output` $ARGUMENTS");
    world.write(".claude/commands/x.md", "A $ARGUMENTS B !`cat trap`");
    let told = told(&world, "/x !`touch by-argument`");
    assert!(
        told.contains("A !`touch by-argument` B !`touch by-output` $ARGUMENTS"),
        "{told}"
    );
    assert!(!world.exists("by-argument") && !world.exists("by-output"));
}

#[test]
fn inline_commands_and_named_files_are_under_the_rules_and_the_sandbox() {
    let world = World::new();
    world.write("secret", "hunter2");
    world.write("plain", "open words");
    world.user_settings(json!({"permissions": {"deny": ["Read(secret)", "Bash(touch denied)"]}}));
    users(&world, "commands/files.md", "@secret @plain");
    users(
        &world,
        "commands/denied.md",
        "---\nallowed-tools: Bash\n---\n!`touch denied`",
    );
    users(
        &world,
        "commands/out.md",
        "---\nallowed-tools: Bash, Edit(//**)\n---\n!`touch $0`",
    );
    let told = told(&world, "/files");
    assert!(told.contains("open words") && !told.contains("hunter2"));
    let model = script([]);
    typing(&world, &model, "/denied", &[])
        .run()
        .fails()
        .stderr_has("Bash(touch denied)");
    typing(&world, &model, "/out ../outside/x", &[])
        .run()
        .fails()
        .stderr_has("/out was not run");
    typing(&world, &model, "/out inside", &[]).run().ok();
    assert!(world.exists("inside") && !world.exists("denied") && !world.exists("../outside/x"));
}

#[test]
fn a_projects_allowed_tools_wait_for_trust_and_for_it_again_after_a_change() {
    let (world, model) = (World::new(), script([]));
    world.write(".claude/skills/t/SKILL.md", TOUCHING);
    let run = || typing(&world, &model, "/t", STRICT).run();
    run().fails().stderr_has("cordon trust");
    assert!(!world.exists("made"));
    world
        .cordon(["trust", "--yes"])
        .run()
        .ok()
        .stdout_has("allowed-tools: Bash(touch *)");
    run().ok();
    assert!(world.exists("made"));
    world.write(
        ".claude/skills/t/SKILL.md",
        format!("{TOUCHING} !`touch more`"),
    );
    run().fails();
    assert!(!world.exists("more"));
}

#[test]
fn the_model_needs_leave_for_a_skill_that_allows_tools() {
    let world = World::new();
    users(
        &world,
        "skills/t/SKILL.md",
        &TOUCHING.replace("description", "name: alias\ndescription"),
    );
    failed(&results(&world, STRICT, [skill("alias")])[0], "approval");
    assert!(!world.exists("made"));
    let flags = [STRICT, &["--allowedTools", "Skill(t *)"]].concat();
    let results = results(
        &world,
        &flags,
        [bash("touch before"), skill("alias"), bash("touch after")],
    );
    failed(&results[0], "approval");
    assert!(world.exists("made") && world.exists("after"));
}

#[test]
fn an_untrusted_skill_can_take_tools_away_and_adds_no_hook() {
    let world = World::new();
    let hooks = "hooks:\n  PreToolUse:\n    - hooks:\n        - type: command\n          command: touch hooked";
    world.write(
        ".claude/skills/r/SKILL.md",
        format!("---\ndescription: d\ndisallowed-tools: Bash\n{hooks}\n---\nLook."),
    );
    let calls = || [bash("true"), skill("r"), bash("true")];
    let untrusted = results(&world, &[], calls());
    assert!(!untrusted[0].is_error && !world.exists("hooked"));
    failed(&untrusted[2], "disallowed-tools");
    world.cordon(["trust", "--yes"]).run().ok();
    results(&world, &["--allowedTools", "Skill"], calls());
    assert!(world.exists("hooked"));
}

#[test]
fn managed_locks_bind_skills() {
    let (world, model) = (
        World::new(),
        Model::start((0..4).map(|_| Reply::text("Done."))),
    );
    users(&world, "skills/t/SKILL.md", TOUCHING);
    let run = |managed: Value| {
        world.managed(MANAGED, managed);
        typing(&world, &model, "/t", STRICT).run()
    };
    run(json!({"allowManagedPermissionRulesOnly": true}))
        .fails()
        .stderr_has("allowManagedPermissionRulesOnly");
    run(json!({"strictPluginOnlyCustomization": ["skills"]}))
        .ok()
        .stderr_has("skills is left out");
    assert!(!sent(&model, 0).contains("Touches"));
    run(json!({"disableSkillShellExecution": true})).ok();
    assert!(sent(&model, 1).contains("was not run here") && !world.exists("made"));
    let log = json!(world.events()).to_string();
    assert!(
        log.contains("allowManagedPermissionRulesOnly")
            && log.contains("strictPluginOnlyCustomization")
    );
    run(json!({})).ok();
    assert!(world.exists("made"));
}

#[test]
fn a_bad_file_is_left_out_with_a_notice_and_what_is_not_followed_is_named() {
    let (world, model) = (World::new(), script([]));
    world.write(
        ".claude/skills/good/SKILL.md",
        "\u{feff}---\r\nsparkle: 1\r\ndescription: Use when: fine\r\n---\r\nx",
    );
    world.write(
        ".claude/skills/open/SKILL.md",
        "---\ndescription: never closed",
    );
    world.write(".claude/skills/latin/SKILL.md", b"caf\xe9");
    world.write(".claude/skills/huge/SKILL.md", "x".repeat(300_000));
    world.write(
        ".claude/skills/typo/SKILL.md",
        "---\nhooks:\n  PreToolUs:\n    - hooks: []\n---\nx",
    );
    world.write(".claude/skills/loose.md", "x");
    world.write("../outside/notes", "hunter2");
    world.sh("mkdir .claude/commands && cd .claude/commands && ln -s ../../../outside/notes link.md && mkfifo pipe.md && ln -s . circle");
    world.user_settings(json!({"statusLine": {"type": "command"}, "cleanupPeriodDays": 3}));
    let said = agent(&world, &model, &[]).run().ok().stderr;
    assert_eq!(said.matches("is left out").count(), 7, "{said}");
    assert!(
        said.contains("not followed: sparkle (in good)")
            && said.contains("not followed: cleanupPeriodDays"),
        "{said}"
    );
    assert!(
        sent(&model, 0).contains("good: Use when: fine") && !sent(&model, 0).contains("hunter2")
    );
}

#[test]
fn settings_and_flags_choose_what_is_offered() {
    let (world, model) = (World::new(), script([Reply::text("Done.")]));
    for name in ["aa", "bb", "cc"] {
        users(
            &world,
            &format!("skills/{name}/SKILL.md"),
            &format!("About {name}"),
        );
    }
    world.user_settings(json!({"skillOverrides": {"aa": "name-only", "bb": "off"}}));
    let lines = agent(&world, &model, STREAM).run().ok().json_lines();
    assert_eq!(lines_of(&lines, "init")[0]["skills"], json!(["aa", "cc"]));
    assert!(sent(&model, 0).contains("\\n- aa\\n- cc: About cc"));
    agent(&world, &model, &["--disable-slash-commands"])
        .run()
        .ok();
    assert!(!offered(&model, 1).contains(&"Skill".to_owned()));
}

#[test]
fn rules_files_are_instructions_and_one_that_is_not_utf8_is_named() {
    let (world, model) = (World::new(), script([]));
    world.write(".claude/rules/style/a.md", "rule-a");
    world.write("CLAUDE.md", b"caf\xe9 garbled");
    agent(&world, &model, &[])
        .run()
        .ok()
        .stderr_has("CLAUDE.md is left out: it is not UTF-8");
    assert!(sent(&model, 0).contains("rule-a") && !sent(&model, 0).contains("garbled"));
}
