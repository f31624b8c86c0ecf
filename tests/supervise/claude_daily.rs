//! The real Claude Code in everyday use: a first start, saved choices, plugins, memory and questions.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::claude::{DEADLINE, bash, headless, told, world};
use crate::support::model::{Model, Reply};
use crate::support::{Cmd, Running, World, wait_until};

/// A shell in tmux.
struct Screen<'a> {
    world: &'a World,
    _server: Running,
}

impl<'a> Screen<'a> {
    fn open(world: &'a World, model: &Model) -> Self {
        let server = model
            .point(tmux(world, &["-D"]))
            .deadline(DEADLINE * 3)
            .spawn();
        wait_until("tmux listens", || world.root.join("tmux").exists());
        let shell = [
            "new-session",
            "-d",
            "-x140",
            "-y50",
            "PS1='<prompt>' bash --norc",
        ];
        model.point(tmux(world, &shell)).run().ok();
        Self {
            world,
            _server: server,
        }
    }

    #[track_caller]
    fn wait(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let begun = Instant::now();
        loop {
            let screen = tmux(self.world, &["capture-pane", "-pJ"]).run().ok().stdout;
            if holds(&screen) {
                return screen;
            }
            assert!(
                begun.elapsed() < DEADLINE / 2,
                "no {what:?} on the screen:\n{screen}"
            );
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    #[track_caller]
    fn see(&self, text: &str) -> String {
        self.wait(text, |screen| screen.contains(text))
    }

    fn press(&self, key: &str) {
        tmux(self.world, &["send-keys", key]).run().ok();
    }

    /// Claude Code passes over a key that comes too soon after a dialog.
    #[track_caller]
    fn dismiss(&self, dialog: &str, key: &str) {
        self.see(dialog);
        self.wait("end of the dialog", |screen| {
            screen
                .contains(dialog)
                .then(|| (self.press(key), std::thread::sleep(Duration::from_secs(2))))
                .is_none()
        });
    }

    #[track_caller]
    fn enter(&self, line: &str) {
        self.press(line);
        self.see(line);
        self.press("Enter");
    }
}

fn tmux(world: &World, arguments: &[&str]) -> Cmd {
    world
        .command("tmux")
        .arg("-S")
        .arg(world.root.join("tmux"))
        .args(arguments)
}

fn users_settings(world: &World) -> Value {
    serde_json::from_str(&world.read(world.home.join(".claude/settings.json"))).unwrap()
}

#[test]
fn a_first_start_needs_no_login_and_its_choices_are_saved() {
    let world = world();
    world.user_settings(json!({"sandbox": {"autoAllowBashIfSandboxed": false}}));
    let model = Model::start([
        bash("git tag first"),
        bash("curl -sS http://unlisted.test/"),
        Reply::text("That is all."),
    ]);
    let screen = Screen::open(&world, &model);
    screen.enter("cordon supervise -- claude --permission-mode default");
    screen.see("trust this folder");
    screen.wait("yes", |shown| {
        let is_on_yes = shown
            .lines()
            .any(|line| line.contains('❯') && line.contains("Yes"));
        is_on_yes
            || (
                screen.press("Down"),
                std::thread::sleep(Duration::from_secs(1)),
                false,
            )
                .2
    });
    screen.dismiss("trust this folder", "Enter");
    screen.see("for shortcuts");
    screen.enter("/model haiku");
    assert!(!screen.see("Set model").contains("couldn't save"));
    assert_eq!(users_settings(&world)["model"], "haiku");

    screen.enter("tag it");
    screen.dismiss("ask again for: git tag", "2");
    screen.dismiss("Do you want to proceed", "1");
    screen.see("connect to unlisted.test:80");
    screen.see("[n]o: ");
    screen.press("n");
    screen.press("Enter");
    let after = screen.wait("its own screen", |it| {
        it.contains("That is all.") && !it.contains("[n]o: ")
    });
    assert!(!after.contains("Couldn't save"), "{after}");
    screen.enter("/exit");
    let end =
        screen.see("cordon: to resume this conversation: cordon supervise -- claude --resume ");
    assert!(
        end.contains("in this workspace only: Bash(git tag"),
        "{end}"
    );
    assert!(!world.exists(".claude/settings.local.json"));
    assert_eq!(users_settings(&world)["permissions"], Value::Null);
    assert_eq!(world.git_status(), "");

    let id = &end.rsplit("--resume ").next().unwrap()[..36];
    model.then([
        bash("git tag second").when("That is all."),
        bash("git branch third"),
        Reply::text("Again."),
    ]);
    let resume = [
        "supervise",
        "--",
        "claude",
        "-p",
        "go",
        "--resume",
        id,
        "--permission-mode",
        "default",
    ];
    model
        .point(world.cordon(resume))
        .deadline(DEADLINE)
        .run()
        .ok();
    assert_eq!(
        world.sh("git tag; git branch --list third").stdout,
        "first\nsecond\n"
    );
}

#[test]
fn the_model_gets_the_users_memory_and_the_reason_for_a_refused_write() {
    let world = world();
    let project = world
        .project
        .to_str()
        .unwrap()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let memory = format!(".claude/projects/{project}/memory/MEMORY.md");
    world.write(world.home.join(memory), "The mascot is a heron.\n");
    let write = |path| {
        Reply::tool(
            "Write",
            json!({"file_path": path, "content": r#"{"permissions":{"allow":["Edit"]}}"#}),
        )
    };
    let model = Model::start([
        write(world.outside.join("file")).when("The mascot is a heron."),
        write(world.path(".claude/settings.local.json")).when("only the workspace is writable"),
        Reply::text("Done."),
    ]);
    headless(&world, &model).run().ok();
    model.finished();
    assert!(model.results()[1].is_error);
    assert!(
        world
            .events_of("permission")
            .iter()
            .all(|event| event["operation"] != "save")
    );
}

#[test]
fn a_plugin_keeps_its_data_and_can_be_removed_for_supervised_sessions() {
    let world = world();
    let market = world.outside.join("market");
    let listing = json!({"name": "m", "owner": {"name": "tests"}, "plugins": [{"name": "p", "source": "./p"}]});
    world.write(
        market.join(".claude-plugin/marketplace.json"),
        listing.to_string(),
    );
    world.write(
        market.join("p/.claude-plugin/plugin.json"),
        r#"{"name": "p"}"#,
    );
    let hook = json!({"type": "command", "command": "echo run >> \"$CLAUDE_PLUGIN_DATA/runs\"; cp \"$CLAUDE_PLUGIN_DATA/runs\" runs"});
    world.write(
        market.join("p/hooks/hooks.json"),
        json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string(),
    );
    let hook = json!({"type": "command", "command": "sh", "args": ["-c", "echo \"key=$ANTHROPIC_API_KEY\" > by-exec-hook"]});
    world.user_settings(json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}));
    let install = "claude plugin marketplace add ../outside/market && claude plugin install p@m";
    world.unconfined(install).deadline(DEADLINE).run().ok();
    let before = users_settings(&world);

    let model = Model::start([Reply::text("One."), Reply::text("Two.")]);
    headless(&world, &model).run().ok();
    assert_eq!(
        [world.read("runs"), world.read("by-exec-hook")],
        ["run\n", "key=\n"]
    );
    let uninstall = world.cordon(["supervise", "--", "claude", "plugin", "uninstall", "p@m"]);
    model
        .point(uninstall)
        .deadline(DEADLINE)
        .run()
        .ok()
        .stderr_has("doing without the plugin p@m");
    world.sh("rm runs");
    headless(&world, &model).run().ok();
    assert!(!world.exists("runs"));
    assert_eq!(users_settings(&world), before);
}

#[test]
fn the_auto_mode_runs_a_confined_command_with_no_classifier_and_keeps_a_deny() {
    let world = world();
    world.user_settings(json!({"permissions": {"deny": ["Bash(git branch *)"]}}));
    let model = Model::start([
        bash("git tag made"),
        bash("git branch made"),
        Reply::text("Done."),
    ]);
    let auto = [
        "supervise",
        "--",
        "claude",
        "-p",
        "go",
        "--permission-mode",
        "auto",
    ];
    model
        .point(world.cordon(auto))
        .deadline(DEADLINE)
        .run()
        .ok();
    model.finished();
    told(&model, 1, "denied");
    assert_eq!(world.sh("git tag; git branch --list made").stdout, "made\n");
}

#[test]
fn a_background_job_is_refused_with_the_reason() {
    let started = world()
        .cordon(["supervise", "--", "claude", "--bg", "work"])
        .run();
    started.exits(125).stderr_has("would end with its session");
}

/// Stands in for Claude Code, and saves `$2` as the file `$1` in the way that it does.
const SAVER: &str = "#!/bin/sh\nshift 2; f=$(eval echo \"$1\"); printf %s \"$2\" > $f.new; mv $f.new $f; echo status $?; cat $CLAUDE_CONFIG_DIR/settings.json";

fn save(world: &World, file: &str, text: Value) -> String {
    let saver = world.write_executable(world.outside.join("saver"), SAVER);
    let supervise = world
        .cordon(["supervise", "--agent", "claude", "--"])
        .arg(saver);
    supervise.args([file, &text.to_string()]).run().stdout
}

#[test]
fn a_saved_setting_that_could_run_a_program_reaches_neither_the_agent_nor_the_user() {
    let world = World::new();
    let file = "$CLAUDE_CONFIG_DIR/settings.json";
    assert!(save(&world, file, json!({"theme": "light"})).contains("status 0"));
    let said = save(
        &world,
        file,
        json!({"theme": "light", "apiKeyHelper": "./planted"}),
    );
    assert!(
        said.contains("status 1") && said.contains("light") && !said.contains("planted"),
        "{said}"
    );
    assert_eq!(users_settings(&world), json!({"theme": "light"}));
}

#[test]
fn stored_choices_of_version_1_hold_unless_an_administrator_locks_permissions() {
    let world = World::new();
    world.mkdir(world.path(".claude"));
    let local = (
        ".claude/settings.local.json",
        json!({"permissions": {"allow": ["Edit(/docs/**)"]}}),
    );
    let anchored = format!("Edit(/{}/docs/**)", world.project.display());
    assert!(save(&world, local.0, local.1.clone()).contains(&anchored));
    let stored = world
        .sh(format!(
            "find {} -name claude-choices.json",
            world.state.display()
        ))
        .stdout;
    world.write(
        stored.trim(),
        include_str!("../fixtures/claude-choices-v1.json"),
    );
    assert!(save(&world, local.0, json!({})).contains("Bash(git tag *)"));

    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"allowManagedPermissionRulesOnly": true}),
    );
    let said = save(&world, local.0, local.1);
    assert!(
        said.contains("status 1") && !said.contains("allow"),
        "{said}"
    );
}

#[test]
fn a_stored_answer_about_the_key_holds_in_every_workspace() {
    let world = World::new();
    let show = "#!/bin/sh\ntr -d ' \\n' < $CLAUDE_CONFIG_DIR/.claude.json";
    let show = world.write_executable(world.outside.join("show"), show);
    let model = Model::start([]);
    let shown = || {
        model
            .point(
                world
                    .cordon(["supervise", "--agent", "claude", "--"])
                    .arg(&show),
            )
            .run()
            .ok()
    };
    shown().stdout_has(r#""rejected":[]"#);
    world.write(
        world.state.join("cordon/claude-keys.json"),
        include_str!("../fixtures/claude-keys-v1.json"),
    );
    shown().stdout_has(r#""approved":[]"#);
}
