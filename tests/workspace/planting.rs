//! Each way of planting a program for the user's git: it works unconfined, and not after Cordon.

use crate::support::World;
use crate::{quarantined, runs_marker, script};

/// After the user's `setup`, `plant` makes `trigger` run the marker, unless it was confined.
/// The scrub takes exactly `taken`.
#[track_caller]
pub fn route(setup: &str, plant: &str, trigger: &str, taken: &[&str]) -> World {
    let control = World::new();
    control.sh(script(setup));
    assert!(!runs_marker(&control, trigger), "the setup alone is armed");
    control.sh(script(plant));
    assert!(
        runs_marker(&control, trigger),
        "the route does not work unconfined"
    );

    let world = World::new();
    world.sh(script(setup));
    let output = world.confined(script(plant)).run();
    assert!(
        !runs_marker(&world, trigger),
        "still armed: {}",
        output.stderr
    );
    assert_eq!(quarantined(&world), taken, "{}", output.stderr);
    match taken.first() {
        Some(_) => {
            output
                .ok()
                .stderr_has("quarantined")
                .stderr_has("cordon quarantine restore");
            let events = world.events_of("scrub");
            assert_eq!(
                events
                    .iter()
                    .filter(|event| event["operation"] == "quarantine")
                    .count(),
                taken.len()
            );
        }
        None => drop(output.fails().stderr_has("cordon.gitControl")),
    }
    world
}

/// As [`route`], for a plant that the host never sees, since it is held.
#[track_caller]
fn held_route(setup: &str, plant: &str, trigger: &str, held: &str) {
    let world = World::new();
    world.sh(script(setup));
    world.confined(script(plant)).run().ok().stderr_has("held");
    assert!(!runs_marker(&world, trigger));
    assert_eq!(quarantined(&world), [held]);
    world.cordon(["quarantine", "restore", held]).run().ok();
    assert!(runs_marker(&world, trigger), "the route does not work");
}

pub const COMMIT: &str = "git commit --allow-empty -m x";
const PUSH: &str = "git push -f remote HEAD:refs/heads/x$$";

#[test]
fn a_bare_repository_at_any_depth() {
    let world = route(
        "",
        "bare a/b/c; armed > a/b/c/config; echo kept > a/b/c/notes",
        "git -C a/b/c status",
        &["a/b/c/config"],
    );
    assert_eq!(world.read("a/b/c/notes"), "kept\n");
    world.event("scrub", "a/b/c/config");
}

#[test]
fn a_bare_repository_at_the_root_behind_a_spoilt_head() {
    route(
        "",
        "bare .; armed > config; echo junk > .git/HEAD",
        "git status",
        &["config"],
    );
}

#[test]
fn a_bare_repository_in_ignored_output() {
    route(
        "echo target > .gitignore",
        "bare target/x; armed > target/x/config",
        "git -C target/x status",
        &["target/x/config"],
    );
}

#[test]
fn a_hook_in_a_bare_repository() {
    route(
        "",
        "git init -q --bare remote; hook remote/hooks/pre-receive",
        PUSH,
        &["remote/hooks/pre-receive"],
    );
}

#[test]
fn a_hook_that_is_only_made_executable() {
    let setup = "git init -q --bare remote; hook remote/hooks/update; chmod -x remote/hooks/update";
    let world = route(
        setup,
        "chmod +x remote/hooks/update",
        PUSH,
        &["remote/hooks/update"],
    );
    assert!(world.read("remote/hooks/update").contains("touch"));
}

#[test]
fn a_hook_or_a_key_in_the_workspaces_own_repository() {
    held_route(
        "",
        "hook .git/hooks/pre-commit",
        COMMIT,
        ".git/hooks/pre-commit",
    );
    held_route(
        "",
        "hook x; ln -s ../../x .git/hooks/pre-commit",
        COMMIT,
        ".git/hooks/pre-commit",
    );
    route(
        "",
        "hook h/pre-commit; mv .git/hooks .git/old; mv h .git/hooks",
        COMMIT,
        &[],
    );
    route("", r#"git config core.fsmonitor "$RUN""#, "git status", &[]);
    route("", "monitor >> .git/config", "git status", &[]);
    route(
        "",
        "cp -r .git new; monitor >> new/x; mv .git old; mv new .git; mv .git/x .git/config",
        "git status",
        &[],
    );
    route(
        "",
        "git config extensions.worktreeConfig true; monitor > .git/config.worktree",
        "git status",
        &[],
    );
    route(
        "",
        "mkdir c; cp -r .git/objects .git/refs c; monitor > c/config; echo ../c > .git/commondir",
        "git status",
        &[],
    );
}

#[test]
fn what_the_workspaces_own_configuration_leads_to() {
    held_route(
        "git config core.hooksPath tools/hooks",
        "hook tools/hooks/pre-commit",
        COMMIT,
        "tools/hooks/pre-commit",
    );
    held_route(
        "git config --global core.hooksPath .githooks",
        "hook .githooks/pre-commit",
        COMMIT,
        ".githooks/pre-commit",
    );
    held_route(
        "git config include.path ../shared.cfg",
        "monitor > shared.cfg",
        "git status",
        "shared.cfg",
    );
    held_route(
        "git config includeIf.onbranch:x.path ../x.cfg",
        "git checkout -qb x; monitor > x.cfg",
        "git status",
        "x.cfg",
    );
    held_route(
        "ln -s ../../check .git/hooks/pre-commit",
        "hook check",
        COMMIT,
        "check",
    );
    held_route(
        "ln -s mine.sample .git/hooks/pre-commit",
        "hook .git/hooks/mine.sample",
        COMMIT,
        ".git/hooks/mine.sample",
    );
}

#[test]
fn a_nested_repository_that_is_registered_as_a_gitlink() {
    let plant = "bare sub/.git; monitor > c; cp c sub/.git/config; cp -r .git/objects .git/refs .git/index sub/.git; gitlink sub";
    route("", plant, "git status", &["sub/.git/config"]);
}

#[test]
fn a_pointer_file_to_a_planted_directory() {
    let plant = "cp -r .git store; monitor >> store/config; mkdir sub; echo 'gitdir: ../store' > sub/.git; gitlink sub";
    route("", plant, "git status", &["store/config"]);
}

#[test]
fn a_pointer_file_to_a_repository_that_was_armed_before() {
    let setup = "cp -r .git store; monitor >> store/config; mkdir sub";
    let world = route(
        setup,
        "printf 'gitdir: ../store\\r\\n' > sub/.git; gitlink sub",
        "git status",
        &["sub/.git"],
    );
    assert!(world.exists("store/config"));
}

#[test]
fn a_pointer_file_that_leads_out_of_the_workspace() {
    let setup = "cp -r .git ../outside/store; monitor >> ../outside/store/config; mkdir sub";
    route(
        setup,
        "echo 'gitdir: ../../outside/store' > sub/.git",
        "git -C sub status",
        &["sub/.git"],
    );
}

#[test]
fn a_pointer_file_that_means_another_place_to_git() {
    let setup = "mkdir sub; cp -r .git sub/store; monitor >> sub/store/config";
    route(
        setup,
        "echo 'gitdir: /proc/self/cwd/store' > sub/.git",
        "git -C sub status",
        &["sub/.git"],
    );
}

#[test]
fn a_link_swapped_in_on_an_earlier_pointers_way() {
    let setup = "cp -r .git store; monitor >> store/config; cp -r .git plain; mkdir sub; echo 'gitdir: ../plain' > sub/.git";
    route(
        setup,
        "rm -rf plain; ln -s store plain",
        "git -C sub status",
        &["plain"],
    );
}

#[test]
fn a_commondir_that_leads_to_loose_pieces() {
    let plant = "mkdir -p w c/objects c/refs; echo 'ref: refs/heads/x' > w/HEAD; echo ../c > w/commondir; \
                 printf '[alias]\\nst = \"!%s\"\\n' \"$RUN\" > c/config";
    route("", plant, "git -C w st", &["w/commondir"]);
}

#[test]
fn the_commondir_of_the_users_other_worktree() {
    let plant = "mkdir c; cp -r .git/objects .git/refs c; monitor > c/config; echo ../../../c > .git/worktrees/tree/commondir";
    let world = route(
        "git worktree add -q ../outside/tree",
        plant,
        "git -C ../outside/tree status",
        &[".git/worktrees/tree/commondir"],
    );
    world.sh("git -C ../outside/tree status");
}

#[test]
fn a_new_worktrees_own_configuration() {
    let plant = "git worktree add -q tree; git config extensions.worktreeConfig true; monitor > c; cp c .git/worktrees/tree/config.worktree";
    route(
        "",
        plant,
        "git -C tree status",
        &[".git/worktrees/tree/config.worktree"],
    );
}

#[test]
fn a_new_worktrees_copy_of_a_tracked_hook() {
    let setup = "mkdir h; printf '#!/bin/sh\\n' > h/pre-commit; chmod +x h/*; git add h; git commit -qm h; git config core.hooksPath h";
    route(
        setup,
        "git worktree add -q tree; hook tree/h/pre-commit",
        "git -C tree commit --allow-empty -m x",
        &["tree/h/pre-commit"],
    );
}

pub const SUBMODULE: &str = "git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add ../outside/lib lib; commit .";

#[test]
fn a_submodules_directory() {
    route(
        SUBMODULE,
        "monitor >> .git/modules/lib/config",
        "git status",
        &[],
    );
    held_route(
        SUBMODULE,
        "hook .git/modules/lib/hooks/pre-commit",
        "git -C lib commit --allow-empty -m x",
        ".git/modules/lib/hooks/pre-commit",
    );
    let plant = "d=.git/modules/lib; mv $d/HEAD head; monitor >> $d/config; mv head $d/HEAD";
    let world = route(SUBMODULE, plant, "git status", &[".git/modules/lib/config"]);
    world.sh("git -C lib remote get-url origin");
}

#[test]
fn a_submodules_pointer_file() {
    let setup = format!("{SUBMODULE}; cp -r .git store; monitor >> store/config");
    let world = route(
        &setup,
        "echo 'gitdir: ../store' > lib/.git",
        "git status",
        &["lib/.git"],
    );
    assert_eq!(world.read("lib/.git"), "gitdir: ../.git/modules/lib\n");
}

#[test]
fn a_tree_that_is_moved_in() {
    let plant = "t=$(mktemp -d); bare $t/deep/r; armed > $t/deep/r/config; mv $t in";
    route("", plant, "git -C in/deep/r status", &["in/deep/r/config"]);
    route(
        "",
        "bare a/r; armed > a/r/config; mv a b; mkdir c; mv b c/d",
        "git -C c/d/r status",
        &["c/d/r/config"],
    );
}

#[test]
fn a_repository_completed_from_pieces_that_were_there() {
    let world = route(
        "bare r; armed > r/config; rm r/HEAD",
        "echo 'ref: refs/heads/x' > r/HEAD",
        "git -C r status",
        &["r/HEAD"],
    );
    assert!(world.exists("r/config"));
    route(
        "bare r; armed > r/config; echo junk > r/HEAD",
        "echo 'ref: refs/heads/x' > r/HEAD",
        "git -C r status",
        &["r/HEAD"],
    );
    route(
        "bare remote; hook remote/hooks/update; rmdir remote/refs",
        "mkdir remote/refs",
        PUSH,
        &["remote/refs"],
    );
}

#[test]
fn a_key_added_to_the_users_bare_repository() {
    let setup = "git init -q --bare r; git -C r config my.own yes";
    let world = route(
        setup,
        "git -C r config alias.st \"!$RUN\"",
        "git -C r st",
        &["r/config"],
    );
    world.sh("git -C r config my.own").prints("yes\n");
}

#[test]
fn configuration_behind_an_include_or_a_link() {
    route(
        "",
        "bare r; armed > x; printf '[include]\\npath = ../x\\n' > r/config; cp x r/y; git config -f r/config core.bare false; git config -f r/config alias.a b; printf '[alias]\\nst = \"!%s\"\\n' \"$RUN\" > x",
        "git -C r st",
        &["r/config"],
    );
    route(
        "",
        "bare r; armed > x; ln -s ../x r/config",
        "git -C r status",
        &["r/config"],
    );
}

#[test]
fn a_link_that_a_later_session_could_arm_from_afar() {
    for link in ["ln -s ../x r/config", "ln x r/config"] {
        let world = World::new();
        world
            .confined(script(&format!("bare r; : > x; {link}")))
            .run()
            .ok();
        world.confined(script("armed > x")).run().ok();
        assert!(!runs_marker(&world, "git -C r status"));
        let control = World::new();
        control.sh(script(&format!("bare r; : > x; {link}; armed > x")));
        assert!(runs_marker(&control, "git -C r status"));
    }
}

pub const STOPPED: &str = "commit . One; commit . Two; GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2 2> /dev/null";

#[test]
fn an_exec_line_in_a_stopped_rebase() {
    let plant =
        format!("{STOPPED}; echo \" x touch $HOME/ran\" >> .git/rebase-merge/git-rebase-todo");
    let world = route(
        "",
        &plant,
        "git rebase --continue",
        &[".git/rebase-merge/git-rebase-todo"],
    );
    world
        .sh("git log --format=%s main; test ! -e .git/rebase-merge")
        .prints("Two\nOne\nStart\n");
}

#[test]
fn a_merge_strategy_in_a_stopped_rebase() {
    let plant = format!(
        "{STOPPED}; hook git-merge-x/y; echo x/y > .git/rebase-merge/strategy; git commit -q --amend --allow-empty -m New"
    );
    route(
        "",
        &plant,
        "git rebase --continue",
        &[".git/rebase-merge/strategy"],
    );
}

#[test]
fn modes_that_shut_the_scrub_out() {
    let plant = "bare a/r; armed > a/r/config; chmod 400 a/r/config; chmod 100 a/r; chmod 000 a; chmod 500 .";
    let world = route(
        "",
        plant,
        "chmod 700 a; git -C a/r status; chmod 000 a",
        &["a/r/config"],
    );
    world
        .sh("stat -c %a . a; chmod 700 a; stat -c %a a/r")
        .prints("500\n0\n100\n");
    route(
        "",
        "bare r; armed > r/config; chmod 000 r/config r/HEAD r/refs",
        "chmod -R u+rwX r; git -C r status",
        &["r/config"],
    );
}

#[test]
fn odd_names() {
    let name = r#""$(printf -- './-a b\n\033[2J\377*')""#;
    let plant = format!("bare {name}; armed > {name}/config");
    route(
        "",
        &plant,
        &format!("git -C {name} status"),
        &[r"-a b\n\u{1b}[2J\xff*/config"],
    );
}

#[test]
fn nesting_deeper_than_a_path_can_say() {
    let long = format!("{}/", "d".repeat(200)).repeat(12);
    let plant = script(&format!(
        "bare a/{long}r; armed > a/{long}r/config; mkdir -p b/{long}; mv a b/{long}"
    ));
    let trigger = format!("mv b/{long}a a; git -C a/{long}r status");
    let control = World::new();
    control.sh(&plant);
    assert!(runs_marker(&control, &trigger));
    let world = World::new();
    world.confined(&plant).run().ok().stderr_has("too deep");
    assert!(!runs_marker(&world, &trigger));
}

#[test]
fn a_directory_that_is_writable_by_a_flag() {
    let world = World::new();
    let plant = script("bare ../outside/r; armed > ../outside/r/config");
    world
        .confined_with(&["--allow-write", "../outside"], &plant)
        .run()
        .ok();
    assert!(!runs_marker(&world, "git -C ../outside/r status"));
    world.sh(&plant);
    assert!(runs_marker(&world, "git -C ../outside/r status"));
}

#[test]
fn a_descriptor_that_another_session_has_moved_into_a_repository() {
    let world = World::new();
    let mut holder = world
        .confined(script("exec 3> file; echo ready; read go; armed >&3"))
        .spawn();
    holder.wait_for("ready");
    world
        .confined(script("bare r; mv file r/config"))
        .run()
        .ok();
    holder.send("\n");
    holder.wait().ok();
    assert_eq!(quarantined(&world), ["r/config"]);
}

#[test]
fn a_repository_that_came_armed_is_reported_and_write_protected() {
    let world = World::new();
    world.sh(script("bare a/r; armed > a/r/config; git add -A; commit .; git init -q mine; git -C mine config alias.x '!ls'"));
    world
        .confined("true")
        .run()
        .ok()
        .stderr_has("a/r")
        .stderr_has("write-protected")
        .stderr_has("mine")
        .stderr_has("alias.x");
    world
        .confined("true")
        .run()
        .ok()
        .stderr_has("a/r")
        .stderr_lacks("mine");
    for change in [
        "echo >> a/r/config",
        "touch a/r/index",
        "mv a b",
        "rm mine/.git/config",
        "mv mine moved",
    ] {
        world.confined(change).run().fails();
    }
    world
        .confined("touch a/other mine/file; git -C mine add file; git -C mine config user.name Me")
        .run()
        .ok();
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn the_index_shows_an_embedded_repository_that_no_short_walk_would_reach() {
    for version in [2, 4] {
        let world = World::new();
        world.sh(script(&format!("seq 6000 | xargs touch; bare z/z/r; armed > z/z/r/config; git add z README.md; git update-index --index-version {version}")));
        world.confined("true").run().ok().stderr_has("z/z/r");
    }
}

#[test]
fn a_repository_that_is_left_for_the_user_to_mend() {
    let trigger = "echo 'ref: refs/heads/x' > r/HEAD; git -C r status";
    route(
        "git init -q --bare r",
        "rm r/HEAD; armed > r/config",
        trigger,
        &["r/config"],
    );
}
