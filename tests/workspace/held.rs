//! A command changes files that run later and sees its changes. The host sees them once released.

use rustix::process::Signal;

use crate::actors::Actor;
use crate::support::World;
use crate::{quarantined, runs_marker, script, snapshot, undo};

const COMMIT: &str = "git commit -q --allow-empty -m x";

/// `main` and `other` differ in files of each kind: changed, added, removed, and within a folder.
const BRANCHES: &str = "mkdir -p .claude/commands .vscode .cursor
    for f in .envrc .cursor/hooks.json .claude/commands/a.md .claude/commands/old.md .nvim.lua; do echo old > $f; done
    git add -A; commit .; git switch -qc other; git rm -q .claude/commands/old.md .nvim.lua
    for f in .envrc .cursor/hooks.json .claude/commands/a.md .claude/commands/b.md .vscode/tasks.json; do echo new > $f; done
    git add -A; commit .; git switch -q main";

const CLEAN: &str = r#"test -z "$(git status --porcelain)""#;

fn world_after(setup: &str) -> World {
    let world = World::new();
    world.sh(script(setup));
    world
}

#[track_caller]
fn quietly(world: &World, work: &str) {
    let output = world.confined(script(work)).run();
    output.ok().stderr_lacks("cordon:");
}

/// Runs the command that a summary gives.
#[track_caller]
fn release(world: &World, summary: &str) -> String {
    let (_, rest) = summary.split_once("to see and release: ").expect(summary);
    world.sh(rest.lines().next().unwrap()).stdout
}

#[test]
fn a_hook_runs_inside_at_once_and_outside_when_released() {
    let world = World::new();
    let work = format!(
        "printf '#!/bin/sh\\necho hooked; touch ~/ran 2>&-; true\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; {COMMIT}"
    );
    let output = world.confined(script(&work)).run().ok();
    let output = output
        .stderr_has("hooked")
        .stderr_has("git does not run it");
    assert!(!world.exists(".git/hooks/pre-commit") && !runs_marker(&world, COMMIT));
    assert_eq!(
        world.event("scrub", ".git/hooks/pre-commit")["operation"],
        "hold"
    );
    let later = world.confined(COMMIT).run().ok();
    later.stderr_has("hooked").stderr_lacks("held");
    assert!(release(&world, &output.stderr).contains("+echo hooked"));
    assert!(runs_marker(&world, COMMIT));
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn the_host_has_no_new_bytes_while_the_command_runs_or_after_a_crash() {
    let world = world_after("echo old > .envrc; mkdir .vscode");
    let mut run = Actor::run(&world, &[], "x");
    run.does("rm .envrc; for f in .envrc .vscode/tasks.json .git/hooks/post-commit; do echo new > $f; chmod +x $f; done");
    run.does("cat .envrc .vscode/tasks.json .git/hooks/post-commit | tr -d '\\n'");
    run.process.wait_for("newnewnew");
    let is_as_before = || {
        assert_eq!(world.read(".envrc"), "old\n");
        world.sh("test ! -x .envrc -a ! -s .vscode/tasks.json -a ! -e .git/hooks/post-commit");
    };
    is_as_before();
    run.process.signal(Signal::KILL);
    run.process.wait();
    is_as_before();
    assert_eq!(
        quarantined(&world),
        [".envrc", ".git/hooks/post-commit", ".vscode/tasks.json"]
    );
    assert!(!world.exists(".vscode/tasks.json"));
}

#[test]
fn the_same_bytes_change_nothing_however_they_are_written() {
    let world = world_after(
        "hook .git/hooks/pre-commit; hook .envrc; hook .cursor/hooks.json; hook .claude/hooks/a/b",
    );
    let before = snapshot(&world);
    for way in [
        "hook $f",
        "rm $f; hook $f",
        "hook new; mv new $f",
        "hook /tmp/new; mv /tmp/new $f",
        "hook $f.new; mv $f.new $f",
        "mv $f $f.old; cp -p $f.old $f; rm $f.old",
        "sed -i s/nothing// $f; touch $f",
        "hook new; rm $f; ln -f new $f; rm new",
        "chmod -x $f; test ! -x $f; chmod +x $f",
    ] {
        let files = ".git/hooks/pre-commit .envrc .cursor/hooks.json .claude/hooks/a/b";
        quietly(&world, &format!("for f in {files}; do {way}; done"));
        assert_eq!(snapshot(&world), before, "{way}");
    }
    assert_eq!(quarantined(&world), [""; 0]);
    assert!(runs_marker(&world, COMMIT));
}

#[test]
fn git_moves_across_commits_that_change_such_files() {
    for work in [
        "git switch -q other",
        "git pull -q . other",
        "git reset -q --hard other",
        "git cherry-pick other",
    ] {
        let world = world_after(BRANCHES);
        let work = script(&format!("{work}; {CLEAN}; grep -q new .envrc"));
        let summary = world.confined(work).run().ok().stderr;
        assert!(!summary.contains("refused"), "{summary}");
        world
            .sh("cat .envrc .cursor/hooks.json .claude/commands/*; ls .vscode")
            .prints("old\nold\nold\nold\n");
        release(&world, &summary);
        assert_eq!(world.git_status(), "");
    }
}

#[test]
fn there_and_back_leaves_nothing_held_in_one_run_or_in_two() {
    let world = world_after(BRANCHES);
    world.sh("git switch -q other; git checkout -q main .nvim.lua; git commit -qm Back; git switch -q main");
    quietly(
        &world,
        &format!("git switch -q other; git switch -q main; {CLEAN}"),
    );
    quietly(
        &world,
        "echo mine > .envrc; git stash -q; grep -q old .envrc; git stash pop -q; grep -q mine .envrc; git restore .envrc",
    );
    world.confined("git switch -q other").run().ok();
    let back = world.confined(script(&format!("git switch -q main; {CLEAN}")));
    back.run().ok().stderr_lacks("changes are held");
    assert_eq!(quarantined(&world), [".vscode/tasks.json"]);
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_worktree_keeps_the_copies_of_the_workspaces_own_files_and_can_be_removed() {
    let world = world_after(&format!(
        "{BRANCHES}; echo {{}} > .claude/settings.json; git add -A; commit ."
    ));
    let before = snapshot(&world);
    quietly(&world, "git worktree add -q a; git clone -q . b; mv b c");
    world.sh(format!("cd a; {CLEAN}; cd ../c; {CLEAN}"));
    undo(&world);
    assert_eq!(snapshot(&world), before);

    world.sh("git worktree add -q old; git clone -q . mine; d=mine/.claude/skills/a/b/c/d/e/f; mkdir -p $d; touch $d/g");
    let with_both = snapshot(&world);
    quietly(&world, "git worktree remove old; rm -rf mine");
    assert_eq!(snapshot(&world), before);
    undo(&world);
    assert_eq!(snapshot(&world), with_both);
}

#[test]
fn a_clones_other_files_are_held_and_its_own_workspace_knows_them() {
    let world = world_after(
        "git init -q ../outside/r; cd ../outside/r; mkdir .claude; echo theirs > .envrc; ln -s .. .claude/skills; ln -s .claude .cursor; git add -A; commit .",
    );
    world.write(".envrc", "mine\n");
    let clone = format!("git clone -q ../outside/r c; cd c; {CLEAN}; hook .git/hooks/post-commit");
    world.confined(script(&clone)).run().ok();
    let held = ["c/.claude/skills", "c/.cursor", "c/.envrc"];
    assert!(!held.iter().any(|path| world.exists(path)));
    let inside = world.confined("test -x .git/hooks/post-commit");
    inside.cwd("c").run().ok();
    world.sh("cd c; cordon quarantine restore .envrc .cursor .claude/skills");
    world.sh(format!("cd c; {CLEAN}"));
    assert_eq!(quarantined(&world), ["c/.git/hooks/post-commit"]);
}

#[test]
fn a_file_of_the_workspace_that_any_command_can_write_is_no_original() {
    let world = World::new();
    let work = "echo x > tasks.json; mkdir n; git init -q n/.vscode; echo x > n/.vscode/tasks.json";
    world.confined(work).run().ok();
    assert_eq!(quarantined(&world), ["n/.vscode/tasks.json"]);
}

#[test]
fn a_hook_managers_keys_are_held_and_the_others_are_saved() {
    let world = world_after("hook h/pre-commit");
    let before = world.read(".git/config");
    let work = r#"git config core.hooksPath h; git config filter.a.clean 'x "\ y'; git config user.name Me
        git config core.hooksPath; ! git config core.pager x"#;
    let output = world.confined(script(work)).run().ok().prints("h\n");
    assert_eq!(world.read(".git/config"), before + "[user]\n\tname = Me\n");
    assert!(!runs_marker(&world, COMMIT));
    let later = "git config user.name You; git config filter.a.clean";
    let later = world.confined(later).run().ok().stderr_lacks("cordon:");
    later.prints("x \"\\ y\n");
    assert!(!world.read(".git/config").contains("filter"));
    let shown = release(&world, &output.stderr);
    assert!(shown.contains("hookspath") && shown.contains("h/pre-commit"));
    assert!(runs_marker(&world, COMMIT));
    world.sh("git config user.name").prints("You\n");
    world.confined("git config core.hooksPath x").run().fails();
}

#[test]
fn a_nested_repository_goes_with_its_held_keys_and_hooks() {
    let world = World::new();
    let work = "git init -q a; git -C a config core.hooksPath h; hook a/.git/hooks/pre-push";
    quietly(&world, &format!("{work}; rm -rf a"));
    world.confined(script(work)).run().ok();
    world.confined("mv a b").run().ok();
    assert_eq!(
        quarantined(&world),
        ["b/.git/config", "b/.git/hooks/pre-push"]
    );
    quietly(&world, "rm -rf b");
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn a_persons_rule_and_cordons_own_layers_still_refuse() {
    let world = world_after("hook .git/hooks/mine; echo secret > .git/hooks/token");
    world.project_policy("[sandbox.filesystem]\ndenyWrite = [\".envrc\"]\n");
    for (flags, work) in [
        (&[][..], "echo x > .envrc"),
        (&[], "echo x >> .cordon.toml"),
        (&[], "mkdir -p .claude; echo {} > .claude/settings.json"),
        (
            &["--deny-write", "**/tasks.json"],
            "hook .vscode/tasks.json",
        ),
        (&["--deny-write", ".git/hooks/mine"], "rm .git/hooks/mine"),
        (&["--deny-read", ".git/hooks/token"], "hook .git/hooks/new"),
        (&["--backend", "landlock"], "hook .git/hooks/new"),
    ] {
        let output = world.confined_with(flags, script(work)).run();
        output.fails().stderr_has("write refused by");
        assert_eq!(quarantined(&world), [""; 0], "{work}");
    }
    let work = script("hook .vscode/tasks.json; rm .git/hooks/mine; hook .git/hooks/new");
    world.confined(work).run().ok();
    assert_eq!(quarantined(&world).len(), 3);
}

#[test]
fn a_descriptor_from_before_the_shadow_does_not_reach_the_host() {
    let world = world_after("echo old > .envrc; echo old > .git/hooks/a");
    let work = "exec 3< .envrc 4< .git/hooks; touch .envrc .git/hooks/a
        echo new > /proc/self/fd/3; chmod +x /proc/self/fd/3; echo new > /proc/self/fd/4/a; echo new > /proc/self/fd/4/b";
    world.confined(script(work)).run().ok();
    world
        .sh("cat .envrc .git/hooks/[ab]; test ! -x .envrc")
        .prints("old\nold\n");
}

#[test]
fn what_the_user_changes_meanwhile_is_neither_held_nor_overwritten() {
    let world = world_after("echo old > .git/hooks/a; echo old > .envrc");
    let mut run = Actor::run(&world, &[], "x");
    run.does("echo new > .git/hooks/b; echo new > .envrc");
    world.sh("echo mine > .git/hooks/a; echo mine > m; mv m .envrc");
    run.does("echo newer > .envrc");
    run.process.close_stdin();
    run.process.wait().ok();
    assert_eq!(quarantined(&world), [".envrc", ".git/hooks/b"]);
    assert_eq!(world.read(".envrc"), "mine\n");
    world.write(".envrc", "mine again\n");
    world.confined("cat .envrc").run().prints("mine again\n");
    let restore = world.cordon(["quarantine", "restore", ".envrc"]).run();
    restore.exits(125).stderr_has("has changed since");
    world.sh("cordon quarantine drop .envrc .git/hooks/b");
    quietly(&world, "test ! -e .git/hooks/b");
}

#[test]
fn an_undo_takes_back_what_was_held_and_brings_back_what_that_replaced() {
    let world = world_after("echo old > .envrc");
    for text in ["one", "two"] {
        let work = format!("echo {text} > .envrc; echo {text} > notes");
        world.confined(work).run().ok();
    }
    assert_eq!(quarantined(&world), [".envrc"]);
    undo(&world);
    let seen = world.confined("cat .envrc notes").run();
    seen.prints("one\none\n");
    assert_eq!(world.read(".envrc"), "old\n");
}

#[test]
fn a_session_that_only_held_a_file_is_undone_in_its_turn_and_redone() {
    let world = world_after("echo old > .envrc");
    let seen = || world.confined("cat .envrc").run().ok().stdout;
    let mut before = "one\n";
    world.confined("echo one | tee .envrc > notes").run().ok();
    for text in ["two\n", "old\n"] {
        let work = format!("printf '{text}' > .envrc");
        world.confined(work).run().ok();
        for expected in [before, text, before, text] {
            undo(&world).stderr_has("held files");
            assert_eq!(seen(), expected);
            assert_eq!(quarantined(&world).len(), usize::from(expected != "old\n"));
        }
        before = text;
    }
    assert_eq!(world.read("notes"), "one\n");
}

#[test]
fn a_command_that_could_commit_the_lack_of_a_held_file_is_warned() {
    let world = world_after(
        "echo old > .envrc; git add -A; commit .; git init -q ../outside/r; cd ../outside/r; echo theirs > .envrc; git add -A; commit .",
    );
    let later = |flags: &[&str]| world.confined_with(flags, "true").run().ok();
    let work = "echo new > .envrc; echo untracked > .mcp.json";
    world.confined(work).run().ok();
    later(&[]).stderr_lacks("cordon:");
    later(&["--backend", "landlock"]).stderr_has("project/.envrc, so `git commit -a`");

    world.confined("git clone -q ../outside/r c").run().ok();
    let warning = later(&[]).stderr_has("c/.envrc, so `git commit -a`").stderr;
    let (_, advice) = warning.split_once("To prevent it: ").unwrap();
    world.sh(advice.lines().next().unwrap());
    quietly(&world, &format!("cd c; {CLEAN}"));
}

#[test]
fn a_live_sessions_next_command_sees_what_is_held() {
    let world = world_after(BRANCHES);
    let mut live = Actor::live(&world);
    live.does("git switch -q other");
    let seen = "echo $(cat .envrc .claude/commands/*) seen";
    live.does(seen).process.wait_for("new new new seen");
    assert_eq!(world.read(".envrc"), "old\n");
    assert!(!world.exists(".vscode/tasks.json"));
}

#[test]
fn a_repository_with_large_files_and_no_hook_to_upload_them_is_told_of() {
    let world = world_after("mkdir -p .git/lfs/objects");
    let warns = |flags: &[&str]| {
        let output = world.confined_with(flags, "true").run().ok();
        output.stderr.contains("does not upload")
    };
    assert!(warns(&[]));
    world.confined("touch .git/hooks/pre-push").run().ok();
    assert!(!warns(&[]) && warns(&["--backend", "landlock"]));
    let denied = world.confined_with(&["--deny-write", ".git/hooks"], "true");
    denied.run().stderr_has("uploads no Git LFS files");
}
