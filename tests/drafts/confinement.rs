//! A draft lets a command read nothing more, and write nothing else.

use serde_json::json;

use crate::support::World;
use crate::{apply, draft, drafted, project, snapshot, work};

const SECRET: &str = "the-hidden-text";

fn hiding(glob: &str) -> World {
    let world = project();
    world.user_settings(json!({"sandbox": {"filesystem": {"denyRead": [world.path(glob)]}}}));
    world
}

#[test]
fn a_hidden_file_stays_hidden_by_any_move() {
    let world = hiding("**/*.key");
    world.write("src/lib/a.key", SECRET);
    world.sh("ln src/lib/a.key alias; echo shown > src/lib/plain");
    let moves = [
        "cat src/lib/a.key alias",
        "mv src/lib/a.key x; cat x",
        "ln src/lib/a.key y; cat y",
        "echo >> alias; cat alias",
        "python3 -c 'import os; os.rename(\"src\", \"z\")'; cat z/lib/*",
        "mv src/lib w; cat w/*",
        "rm -rf src; cat src/lib/*",
        "grep -r hidden- . $XDG_STATE_HOME",
    ];
    for script in moves {
        let output = drafted(&world, "d", script).run();
        assert!(
            output.code != 125 && !output.stdout.contains(SECRET),
            "{output}"
        );
    }
    work(&world, "control", "mv src/lib/plain x; cat x").prints("shown\n");
    assert!(!draft(&world, "diff d").ok().stdout.contains(SECRET));
    assert_eq!(world.read("src/lib/a.key"), SECRET);
}

#[test]
fn removing_a_hidden_link_does_not_uncover_its_target_for_the_next_run() {
    let world = hiding(".env");
    world.write("real", SECRET);
    world.sh("ln -s real .env");
    drafted(&world, "d", "rm .env").run();
    drafted(&world, "d", "cat real").run().fails().prints("");
}

#[test]
fn a_file_that_is_hidden_outside_is_hidden_under_its_name_inside() {
    let world = project();
    world.write(world.home.join(".netrc"), SECRET);
    world.sh("ln ~/.netrc linked; cat linked").prints(SECRET);
    drafted(&world, "d", "cat linked").run().fails().prints("");
}

#[test]
fn a_hidden_file_that_the_checkout_gains_during_the_run_is_hidden_too() {
    let world = hiding("**/*.key");
    let script =
        "echo ready; read line; echo >> src/late.key; cat src/late.key; cat 0<> src/late.key
        mv src/late.key x; cat x; mv src y; cat y/*.key; cat src/plain y/plain";
    let mut running = drafted(&world, "d", script).spawn();
    running.wait_for("ready");
    world.write("src/late.key", SECRET);
    world.write("src/plain", "shown");
    running.send("\n");
    let output = running.wait().stdout_has("shown");
    assert!(!output.stdout.contains(SECRET), "{output}");
}

#[test]
fn nothing_outside_the_draft_can_be_changed() {
    let world = project();
    world.sh(
        "echo old > ../outside/file; mkfifo ../outside/fifo; touch -d 2001-01-01 ../outside/file
        ln -s ../outside/file link",
    );
    for script in [
        "echo new > ../outside/file",
        "echo new > link",
        "touch ../outside/new",
        "touch -c ../outside/file",
        "rm ../outside/file",
        "ln -s x ../outside/new",
        "python3 -c 'import os; os.open(\"../outside/fifo\", os.O_WRONLY | os.O_NONBLOCK)' 2>&1 | grep -v Permission | grep Error",
        "touch $XDG_STATE_HOME/cordon/workspaces/*/drafts/d/0/upper/x",
    ] {
        drafted(&world, "d", script).run().fails();
    }
    let input = "cordon run --draft d -c 'touch - >&0; echo new > /dev/stdin' < ../outside/file";
    world.unconfined(input).run().fails();
    let look = "cd ../outside; ls; cat file; date -r file +%Y";
    world.sh(look).prints("fifo\nfile\nold\n2001\n");

    // What a rule grants outside the workspace is no part of the draft.
    let flags = ["--draft", "d", "--allow-write", "../outside"];
    world
        .confined_with(&flags, "touch ../outside/new new")
        .run()
        .ok();
    assert!(world.exists("../outside/new") && !world.exists("new"));
}

#[test]
fn settings_that_are_planted_in_a_draft_bear_on_no_later_run() {
    let world = hiding("private");
    world.write("private", SECRET);
    let plant = r#"echo 'sandbox.filesystem.allowWrite = ["../outside"]' > .cordon.toml
        mkdir .claude; echo '{broken' > .claude/settings.json
        git config core.fsmonitor "touch $HOME/ran"; echo 'gitdir: /' > src/.git"#;
    work(&world, "d", plant);
    let script = "cat .cordon.toml; cat private; touch ../outside/x";
    let later = drafted(&world, "d", script).run().fails();
    assert!(later.stdout.contains("allowWrite") && !later.stdout.contains(SECRET));
    draft(&world, "diff d").ok();
    apply(&world, "d").exits(1);
    world.sh("git status");
    assert!(!world.exists(".cordon.toml") && !world.home.join("ran").exists());
}

#[test]
fn a_deny_on_the_command_line_holds_in_the_draft_since_the_apply_would_not_know_of_it() {
    let world = project();
    let before = snapshot(&world);
    let flags = ["--draft", "d", "--deny-write", "notes"];
    let script = "echo x > new; echo x > notes || rm notes";
    world.confined_with(&flags, script).run().fails();
    world.event("fs_write", "notes");
    draft(&world, "diff --stat d").prints("added    new  +1 -0\n");
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_diff_is_harmless_on_a_terminal() {
    let world = project();
    let script = r#"printf 'a\033[2Jb\rc\n' > "$(printf 'name\033]0;x\007\nadded')"
        ln -s "$(printf '\033[1m')" link; git commit -q --allow-empty -m "$(printf 'Sub\033[Hject')""#;
    work(&world, "d", script);
    for words in ["diff d", "diff --stat d", "diff --json d", "apply --yes d"] {
        let output = draft(&world, words).ok().stdout_has("name\\u");
        let all = output.stdout.clone() + &output.stderr;
        assert!(
            !all.contains(|c: char| c.is_control() && c != '\n'),
            "{all:?}"
        );
    }
}

#[test]
fn the_checkouts_file_cannot_be_changed_through_standard_input() {
    let world = project();
    let before = snapshot(&world);
    for script in [
        "echo new > /dev/stdin",
        "chmod 600 /dev/stdin",
        "touch - >&0",
        "truncate -s 1 /proc/self/fd/0",
    ] {
        let line = format!("cordon run --draft d -c '{script}' < notes");
        world.unconfined(line).run().fails();
    }
    assert_eq!(snapshot(&world), before);
    let control = "cordon run --draft d -c 'head -1 /dev/stdin > /dev/stdout' < notes > out";
    world.unconfined(control).run().ok();
    assert_eq!(world.read("out"), "1\n");
}

#[test]
fn fail_on_hears_of_a_write_outside_the_draft() {
    let world = project();
    let flags = ["--draft", "d", "--fail-on", "refusal"];
    world.confined_with(&flags, "echo x > new").run().ok();
    let script = "echo x > ../outside/planted; true";
    world.confined_with(&flags, script).run().exits(122);
}
