//! Git works confined, and sees nothing of Cordon's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;

use crate::support::World;
use crate::works;

/// Checks each step's result, and leaves three more commits and a clean tree.
const A_DAY_OF_GIT: &str = r#"
clean() { test -z "$(git status --porcelain --ignored -uall)"; }
clean
branch=$(git branch --show-current)
mkdir -p new/deep; echo one > new/deep/one; ln -s deep/one new/link
printf '#!/bin/sh\n' > new/tool; chmod +x new/tool
git add -A; git commit -qm One; clean
test "$(git show --name-only --format= | wc -l)" = 3

echo changed >> new/deep/one; echo loose > loose
git stash -q -u; clean; test ! -e loose
git stash pop -q; test "$(cat loose)" = loose; grep -q changed new/deep/one
git checkout -q -b "$branch-topic"; git add -A; git commit -qm Topic

git checkout -q "$branch"; git mv new/tool new/renamed; git commit -qm Two
git checkout -q "$branch-topic"; git rebase -q "$branch"; test -x new/renamed
git checkout -q "$branch"; git merge -q --ff-only "$branch-topic"

touch junk; git clean -qfd; clean
git gc -q --prune=now; git fsck --strict; clean
"#;

#[track_caller]
fn a_day_of_git(world: &World, dir: &str) {
    let before = world.sh(format!("cd {dir} && git log --format=%s")).stdout;
    let day = world.confined(format!("set -e\n{A_DAY_OF_GIT}"));
    day.cwd(dir).run().ok().stderr_lacks("cordon:");
    let check = "git fsck --strict; git status --porcelain --ignored -uall; git log --format=%s";
    let after = world.sh(format!("cd {dir}; {check}"));
    after.prints(&format!("Topic\nTwo\nOne\n{before}"));
    assert_eq!(world.git_status(), "");
    assert_eq!(world.events_of("fs_write"), Vec::<Value>::new());
}

#[test]
fn add_commit_stash_rebase_and_gc_work() {
    a_day_of_git(&World::new(), ".");
}

#[test]
fn git_works_from_a_subfolder() {
    let world = World::new();
    world.write("src/deep/file", "text");
    world.sh("git add -A && git commit -qm Folder");
    a_day_of_git(&world, "src/deep");
}

#[test]
fn git_works_in_a_linked_worktree() {
    let world = World::new();
    world.sh("git worktree add -q ../linked");
    a_day_of_git(&world, "../linked");
}

#[test]
fn git_works_in_a_project_under_tmp() {
    a_day_of_git(&World::under_tmp(), ".");
}

#[test]
fn git_works_in_a_project_with_spaces_brackets_and_stray_bytes_in_its_name() {
    let name = OsStr::from_bytes(b"my [old] {a,b} proj\xe9ct *?\\");
    for parent in ["/var/tmp", "/tmp"] {
        a_day_of_git(&World::at(parent, name), ".");
    }
}

#[test]
fn files_with_odd_names_are_committed_and_checked_out() {
    let world = World::new();
    works(
        &world,
        r#"for name in 'a b' '[x]' '*' -rf "$(printf 'caf\351')" "$(printf 'two\nlines')"; do
               mkdir "./$name"; echo text > "./$name/$name"
           done
           git add -A; git commit -qm Odd; git checkout -q HEAD~; git checkout -q main"#,
    );
    assert_eq!(world.read(OsStr::from_bytes(b"caf\xe9/caf\xe9")), "text\n");
    world.sh("git ls-files | wc -l").prints("7\n");
    assert_eq!(world.git_status(), "");
}

#[test]
fn nothing_is_placed_in_the_project_during_or_after_a_run_even_one_that_is_killed() {
    let world = World::new();
    let listing = || world.sh("find . -printf '%p %y %m\\n' | sort").stdout;
    let before = listing();
    let denies = ["--deny-read", "**/.env", "--deny-write", "absent"];
    for killed in [false, true] {
        let running = world.confined_with(&denies, "echo ready; cat").spawn();
        running.wait_for("ready");
        assert_eq!((listing(), world.git_status()), (before.clone(), "".into()));
        if killed {
            drop(running);
        } else {
            running.wait().ok();
        }
        assert_eq!((listing(), world.git_status()), (before.clone(), "".into()));
    }
}

#[test]
fn twenty_runs_work_at_once_in_one_project() {
    let world = World::new();
    let script = r#"set -e; echo ready; read go
        mkdir -p shared "own$N.new"; echo $N > "own$N.new/file"; mv "own$N.new" "shared/$N"
        echo $N >> shared/all; echo $N > /tmp/mine
        git tag "tag$N" "$(git hash-object -w "shared/$N/file")"; cat /tmp/mine"#;
    let start = |n: u32| world.confined(script).env("N", n.to_string()).spawn();
    let mut runs: Vec<_> = (0..20).map(start).collect();
    for run in &runs {
        run.wait_for("ready");
    }
    assert_eq!(world.git_status(), "");
    runs.iter_mut().for_each(|run| run.send("go\n"));
    for (n, run) in runs.into_iter().enumerate() {
        run.wait().ok().prints(&format!("ready\n{n}\n"));
        assert_eq!(world.read(format!("shared/{n}/file")), format!("{n}\n"));
    }
    let counts = world.sh("git fsck; git tag | wc -l; sort -u shared/all | wc -l");
    counts.prints("20\n20\n");
    assert_eq!(world.git_status().lines().count(), 21);
}
