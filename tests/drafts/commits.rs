//! Commits arrive as commits, and git's own files are not replayed over the checkout's.

use crate::support::World;
use crate::{apply, draft, names, project, work};

fn commit(name: &str) -> String {
    format!("echo {name} > {name}; git add {name}; git commit -qm {name} {name}")
}

#[track_caller]
fn has_log(world: &World, branch: &str, subjects: &str) {
    let log = world.sh(format!(
        "git fsck --no-dangling; git log --format=%s {branch} --"
    ));
    assert_eq!(log.stdout.trim().replace('\n', " "), subjects);
}

#[test]
fn a_branch_is_fast_forwarded_and_what_the_user_has_staged_stays() {
    let world = project();
    world.sh("echo staged > README.md; git add README.md");
    let script = format!(
        "echo later > README.md; git commit -qam a; {}; git tag -am One v1",
        commit("b")
    );
    work(&world, "d", &script);
    world.sh("echo 10 >> notes; git add notes");
    let shown = draft(&world, "diff --stat d").ok();
    shown
        .stdout_has("branch   main  [fast-forward]\ncommit")
        .stdout_has(" b\ncommit");
    apply(&world, "d").ok();
    has_log(&world, "main", "b a More Start");
    has_log(&world, "v1", "b a More Start");
    assert_eq!(world.git_status(), "M  notes\n");
    world.sh("git reflog -1").stdout_has("cordon draft apply d");
}

#[test]
fn commits_that_cannot_be_fast_forwarded_arrive_on_the_drafts_branch() {
    let world = project();
    work(&world, "one", &commit("a"));
    work(&world, "two", &commit("b"));
    work(&world, "three", "git commit -q --amend -m Rewritten");
    world.sh("git branch three");
    apply(&world, "one").ok();
    apply(&world, "two").ok().stderr_has("on branch two");
    apply(&world, "three").ok();
    has_log(&world, "main", "a More Start");
    has_log(&world, "two", "b More Start");
    has_log(&world, "three", "More Start");
    has_log(&world, "three-2", "Rewritten Start");
    assert_eq!(world.git_status(), "?? b\n");
}

#[test]
fn packing_in_a_draft_moves_none_of_the_checkouts_references() {
    let world = project();
    world.sh("git branch gone; git branch moved; git branch kept");
    work(
        &world,
        "d",
        "git branch -qD kept; git gc -q --prune=now; git reflog expire --expire=now --all",
    );
    world.sh(format!(
        "git branch -qD gone; git branch -f moved HEAD~; {}; git gc -q",
        commit("a")
    ));
    let look = "git for-each-ref; git reflog; git status --short";
    let before = world.sh(look).stdout;
    apply(&world, "d").ok();
    world.sh(look).prints(&before);
    has_log(&world, "main", "a More Start");
}

#[test]
fn the_checkout_follows_to_a_new_branch_only_if_it_has_stood_still() {
    let world = project();
    for name in ["one", "two"] {
        work(
            &world,
            name,
            &format!("git checkout -qb topic/{name}; {}", commit(name)),
        );
    }
    apply(&world, "one")
        .ok()
        .stdout_has("switch   to topic/one");
    assert_eq!(world.git_status(), "");
    apply(&world, "two").ok();
    world.sh("git branch --show-current").prints("topic/one\n");
    has_log(&world, "topic/two", "two More Start");
    has_log(&world, "main", "More Start");
}

#[test]
fn no_commit_is_lost_that_is_on_no_branch() {
    let world = project();
    work(
        &world,
        "d",
        &format!("git checkout -q --detach; {}", commit("a")),
    );
    apply(&world, "d").ok();
    has_log(&world, "d", "a More Start");

    work(&world, "s", "echo x >> notes; git stash -q");
    apply(&world, "s")
        .exits(1)
        .stdout_has("refs/stash  [stays in the draft");
    work(&world, "s", "git stash pop -q");
    apply(&world, "s").ok();
    assert_eq!(names(&world), [""; 0]);
}

#[test]
fn a_first_commit_arrives_too() {
    let world = World::new();
    world.sh("rm -r .git README.md; git init -q");
    work(&world, "d", &commit("a"));
    apply(&world, "d").ok();
    has_log(&world, "main", "a");
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_linked_worktree_has_its_git_directory_in_the_draft_too() {
    let mut world = project();
    world.sh("git worktree add -q ../outside/linked");
    let main = std::mem::replace(&mut world.project, world.outside.join("linked"));
    let script = format!("{}; git update-ref refs/heads/main HEAD", commit("a"));
    work(&world, "d", &script);
    has_log(&world, "linked", "More Start");
    apply(&world, "d").ok();
    has_log(&world, "linked", "a More Start");
    assert_eq!(world.git_status(), "");
    // The main worktree has its branch checked out, so that is left alone.
    world.project = main;
    has_log(&world, "main", "More Start");
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_submodules_commit_arrives_unless_the_checkout_has_made_one_too() {
    let world = project();
    world.sh("git clone -q . ../outside/lib
        git -c protocol.file.allow=always submodule -q add ../outside/lib lib; git commit -qm Lib");
    for name in ["one", "two"] {
        work(&world, name, &format!("cd lib; {}", commit(name)));
    }
    work(&world, "idle", "touch lib/notes; git -C lib status");
    apply(&world, "one").ok();
    apply(&world, "idle").ok();
    apply(&world, "two").exits(1).stdout_has("[conflict");
    let look = "cd lib; git fsck; git status --short; git log -1 --format=%s";
    world.sh(look).prints("one\n");
}

#[test]
fn a_version_that_is_only_in_the_index_stays_there() {
    for (first, branch) in [("true", "d"), ("git checkout -qb topic", "topic")] {
        let world = project();
        let script = format!("{first}; sed -i s/9/nine/ notes; git commit -qam Nine");
        work(&world, "d", &script);
        world.sh("echo staged > notes; git add notes; seq 9 > notes");
        apply(&world, "d").ok();
        world.sh("git show :notes").prints("staged\n");
        has_log(&world, branch, "Nine More Start");
        has_log(&world, "HEAD", "More Start");
        assert!(world.read("notes").ends_with("nine\n"));
    }
}

#[test]
fn a_cut_in_the_history_is_shown() {
    let world = project();
    work(&world, "d", "git rev-parse HEAD > .git/shallow");
    let shown = draft(&world, "diff --stat d").ok();
    shown.stdout_has(".git/shallow  +1 -0  [review:");
}
