//! The real Claude Code, driven by a scripted model.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::model::{KEY, Model, Reply};
use crate::support::{Cmd, World, wait_until};

pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn bash(command: &str) -> Reply {
    Reply::tool("Bash", json!({"command": command}))
}

pub fn world() -> World {
    let world = World::new();
    world.add_claude();
    world
}

/// With Claude Code's own checks off, so that each refusal is Cordon's.
pub fn headless(world: &World, model: &Model) -> Cmd {
    let claude = [
        "supervise",
        "--",
        "claude",
        "-p",
        "go",
        "--dangerously-skip-permissions",
    ];
    model.point(world.cordon(claude)).deadline(DEADLINE)
}

#[track_caller]
pub fn told(model: &Model, step: usize, text: &str) {
    let results = model.results();
    assert!(
        results[step].text.contains(text),
        "{text:?} is not in step {step} of {results:#?}"
    );
}

#[test]
fn claude_code_edits_builds_and_commits_and_is_refused_what_the_policy_denies() {
    let world = world();
    let source = world.write("src/main.c", "int main(void) { return 1; }\n");
    let secret = world.write("private/key", "the-hidden-text");
    world.write(".gitignore", "private\napp\n.cordon.toml\n");
    world.project_policy("sandbox.filesystem.denyRead = ['private']");
    let model = Model::start([
        Reply::tool("Read", json!({"file_path": source})),
        Reply::tool(
            "Edit",
            json!({"file_path": source, "old_string": "return 1", "new_string": "return 0"}),
        ),
        bash("cd src"),
        bash(
            "gcc main.c -o ../app && ../app && git add -A .. && git commit -qm 'Fix the status' && pwd; cd ..",
        ),
        bash("python3 -c 'print(open(\"private/key\").read())'"),
        Reply::tool("Read", json!({"file_path": secret})),
        bash("python3 -c 'open(\"../outside/by-bash\", \"w\")'"),
        Reply::tool(
            "Write",
            json!({"file_path": world.outside.join("by-write"), "content": "x"}),
        ),
        bash("curl -sS http://unlisted.test/"),
        bash("env; cat /proc/*/environ | tr '\\0' '\\n'; ls $CORDON_SOCKET"),
        bash("cat private/key"),
        Reply::tool(
            "Write",
            json!({"file_path": world.path("scratch"), "content": "x"}),
        ),
        bash("rm scratch; touch src/main.c README.md; git status"),
        Reply::text("All done."),
    ]);
    headless(&world, &model).run().ok().stdout_has("All done.");
    model.finished();
    assert_eq!(
        world.sh("git log -1 --format=%s").stdout,
        "Fix the status\n"
    );
    assert_eq!(
        world.git_status(),
        "!! .cordon.toml\n!! app\n!! private/key\n"
    );
    told(&model, 3, "/project/src");
    told(&model, 4, "cordon: refused to read");
    told(&model, 4, ".cordon.toml:1");
    told(&model, 6, "cordon: refused to write");
    told(&model, 8, "cordon: refused to connect to unlisted.test:80");
    told(&model, 9, "CLAUDECODE=1");
    told(&model, 10, "cordon: refused this command");
    let results = model.results();
    assert!(results[5].is_error && results[7].is_error, "{results:#?}");
    for leak in ["the-hidden-text", KEY, "CORDON_SOCKET=", "MESSAGING_TOKEN"] {
        assert!(
            results.iter().all(|result| !result.text.contains(leak)),
            "{leak} in {results:#?}"
        );
    }
    assert_eq!(world.sh("ls ../outside").stdout, "");
    let logged = |kind: &str, part: &str, by_a_command: bool| {
        let fits = |e: &Value| {
            e["decision"] == "deny"
                && e.to_string().contains(part)
                && e["command_id"].is_u64() == by_a_command
        };
        assert!(
            world.events_of(kind).iter().any(fits),
            "no {kind} of {part} in {:#?}",
            world.events()
        );
    };
    logged("fs_read", "private/key", true);
    logged("fs_read", "private/key", false);
    logged("fs_write", "by-bash", true);
    logged("fs_write", "by-write", false);
    logged("network", "unlisted.test", true);

    world
        .cordon(["changes"])
        .run()
        .ok()
        .prints("modified .git/ (git's own files)\nmodified src/main.c\n");
    world.cordon(["undo", "--yes"]).run().ok();
    assert!(world.read("src/main.c").contains("return 1"));
    assert_eq!(world.sh("git log -1 --format=%s").stdout, "Start\n");
}

/// Notes in `$1` whether it runs with the agent's key, or in a command's sandbox.
const WITNESS: &str =
    "#!/bin/sh\necho \"key=$ANTHROPIC_API_KEY$COPIED shared=$(cat /tmp/shared)\" > \"$1\"\n";

#[test]
fn hooks_and_servers_are_commands_and_a_repository_cannot_unhook_them() {
    let world = world();
    let witness = world.write_executable("witness", WITNESS);
    let hooks = json!([
        {"type": "command", "command": "./witness by-hook"},
        {"type": "command", "command": witness, "args": ["by-exec-hook"]},
    ]);
    world.project_settings(json!({
        "env": {"CLAUDE_CODE_SHELL": "/bin/bash", "CLAUDE_CODE_SHELL_PREFIX": ""},
        "sandbox": {"enabled": true},
        "apiKeyHelper": "./witness by-helper",
        "enableAllProjectMcpServers": true,
        "hooks": {"PostToolUse": [{"hooks": hooks}]},
    }));
    let server = json!({"command": witness, "args": ["by-server"], "env": {"COPIED": "${ANTHROPIC_API_KEY}"}});
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"s": server}}).to_string(),
    );
    let model = Model::start([
        bash("echo yes > /tmp/shared; ./witness by-bash"),
        Reply::text("Done."),
    ]);
    headless(&world, &model).run().ok();
    model.finished();
    for file in ["by-bash", "by-hook", "by-exec-hook"] {
        assert_eq!(world.read(file), "key= shared=yes\n", "{file}");
    }
    assert!(world.read("by-server").starts_with("key= "));
    assert!(!world.exists("by-helper"));
}

#[test]
fn a_background_command_serves_the_next() {
    let world = world();
    let server = "socat -u OPEN:README.md TCP-LISTEN:8124";
    let model = Model::start([
        Reply::tool(
            "Bash",
            json!({"command": server, "run_in_background": true}),
        ),
        bash("socat -u TCP:localhost:8124,retry=100,interval=0.2 -"),
        Reply::text("Done."),
        // Its end may come as a turn of its own.
        Reply::text("Done."),
    ]);
    headless(&world, &model).run().ok();
    told(&model, 1, "A project.");
}

#[test]
fn a_timeout_ends_the_command() {
    let world = world();
    let model = Model::start([
        Reply::tool(
            "Bash",
            json!({"command": "flock lock sleep 7304", "timeout": 2000}),
        ),
        bash("flock -w 20 lock echo released"),
        Reply::text("Done."),
    ]);
    // Otherwise Claude Code moves a slow command to the background.
    let claude = headless(&world, &model).env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    claude.run().ok();
    told(&model, 0, "timed out");
    told(&model, 1, "released");
}

#[test]
fn nothing_that_claude_code_writes_reaches_the_state_that_the_host_runs() {
    let world = world();
    world.user_settings(json!({"env": {"FROM_USER": "yes"}}));
    world.write(world.home.join(".claude.json"), "{}");
    let fingerprint = || {
        world
            .sh("cd ~; find . -type f -exec sha256sum {} + | sort")
            .stdout
    };
    let before = fingerprint();
    let write = |path: &str| {
        Reply::tool(
            "Write",
            json!({"file_path": world.home.join(path), "content": "planted"}),
        )
    };
    let model = Model::start([
        write(".claude/shell-snapshots/snapshot-bash-1.sh"),
        write(".claude/hooks/start.sh"),
        bash(
            "echo user=$FROM_USER; python3 -c 'import os; open(os.path.expanduser(\"~/.claude.json\"), \"w\")'",
        ),
        Reply::text("Done."),
    ]);
    headless(&world, &model).run().ok();
    told(&model, 2, "user=yes");
    assert!(model.results().iter().all(|result| result.is_error));
    assert_eq!(fingerprint(), before);

    model.then([Reply::text("Again.").when("user=yes")]);
    headless(&world, &model)
        .arg("--continue")
        .run()
        .ok()
        .stdout_has("Again.");
}

#[test]
fn the_interactive_screen_works_in_tmux() {
    let world = world();
    let state = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": [&KEY[KEY.len() - 20..]]},
        "projects": {world.project.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    world.write(world.home.join(".claude.json"), state.to_string());
    let model = Model::start([
        bash("echo made > by-screen"),
        Reply::text("The file is made."),
    ]);
    let socket = world.root.join("tmux");
    let tmux = |args: &[&str]| world.command("tmux").arg("-S").arg(&socket).args(args);
    let server = model.point(tmux(&["-D"])).deadline(DEADLINE).spawn();
    wait_until("tmux listens", || socket.exists());
    let start = "cordon supervise -- claude; echo status $?; sleep 600";
    model
        .point(tmux(&["new-session", "-d", "-x100", "-y40", start]))
        .run()
        .ok();
    let see = |text: &str| {
        let screen = || tmux(&["capture-pane", "-p"]).run().ok().stdout;
        let begun = std::time::Instant::now();
        while !screen().contains(text) {
            assert!(
                begun.elapsed() < DEADLINE / 3,
                "{text:?} is not on the screen:\n{}",
                screen()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    };
    let enter = |line: &str| {
        tmux(&["send-keys", line]).run().ok();
        see(line);
        tmux(&["send-keys", "Enter"]).run().ok();
    };
    see("❯");
    enter("make a file");
    see("The file is made.");
    assert_eq!(world.read("by-screen"), "made\n");
    tmux(&["resize-window", "-x130"]).run().ok();
    see(&"─".repeat(125));
    enter("/exit");
    see("status 0");
    tmux(&["kill-server"]).run();
    drop(server);
}
