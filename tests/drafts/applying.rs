//! Reviewing a draft's files, and bringing them into a checkout that may have moved on.

use crate::{apply, draft, drafted, names, project, snapshot, snapshot_of, work};

#[test]
fn a_diff_shows_lines_counts_and_what_deserves_a_look() {
    let world = project();
    let script = "sed -i s/2/two/ notes; rm README.md; echo all: > Makefile; touch src/lib/code
        mkdir -p build/o; touch build/a build/o/b; echo notes >> .gitignore";
    work(&world, "d", script);
    draft(&world, "diff --stat d").ok().prints(
        "modified .gitignore  +1 -0  [review: changes what git fetches, filters or shows]\n\
         added    Makefile  +1 -0  [review: run by make]\n\
         deleted  README.md  +0 -1\n\
         added    build/ (2 changed)  [review: ignored by git, and may hold code that your tools run]\n\
         modified notes  +1 -1\n",
    );
    draft(&world, "diff d notes").ok().prints(
        "modified notes\n--- a/notes\n+++ b/notes\n@@ -1,5 +1,5 @@\n 1\n-2\n+two\n 3\n 4\n 5\n",
    );
    let rows = draft(&world, "diff --json d Makefile").ok().json_lines();
    assert_eq!(rows[0]["flag"], "run by make");
    assert_eq!(rows[0]["lines"]["added"], 1);
    let untouched = draft(&world, "diff d src").exits(125);
    untouched.stderr_has("changes nothing at");
}

#[test]
fn an_apply_is_a_session_that_undo_takes_back() {
    let world = project();
    let before = snapshot_of(&world, ".", &[".git"]);
    let script = "echo 10 >> notes; git mv src moved; echo x > a; ln a b; git commit -qam Moved";
    work(&world, "d", script);
    draft(&world, "apply d").exits(125).stderr_has("--yes");
    apply(&world, "d").ok();
    assert_eq!(world.git_status(), "?? a\n?? b\n");
    world.sh("test a -ef b; test ! -e src; test -e moved/lib/code");
    assert_eq!(names(&world), [""; 0]);
    world.cordon(["changes"]).run().stdout_has("modified notes");

    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(snapshot_of(&world, ".", &[".git"]), before);
    assert_eq!(world.git_status(), "");
    world.sh("git log -1 --format=%s").prints("More\n");
}

#[test]
fn a_part_can_be_applied_and_the_rest_later() {
    let world = project();
    work(
        &world,
        "d",
        "sed -i s/1/one/ notes; mkdir -p x/y; touch x/y/a x/b; rm README.md",
    );
    let from_inside = world.cordon(["draft", "apply", "-y", "d", "../notes", "../x/y/a"]);
    from_inside.cwd("src").run().ok();
    assert_eq!(world.git_status(), " M notes\n?? x/y/a\n");
    let rest = "deleted  README.md  +0 -1\nadded    x/b  +0 -0\n";
    draft(&world, "diff --stat d").prints(rest);

    world.sh("sed -i s/one/uno/ notes");
    draft(&world, "diff --stat d").prints(rest);
    work(&world, "d", "sed -i s/9/nine/ notes");
    apply(&world, "d").ok();
    assert_eq!(world.read("notes"), "uno\n2\n3\n4\n5\n6\n7\n8\nnine\n");
}

#[test]
fn text_that_both_sides_changed_is_merged_from_what_the_draft_saw() {
    let world = project();
    // The base is neither committed nor UTF-8, and the checkout's edit is made in place.
    world.sh(r"printf 'caf\351\r\n' > loose; seq 5 >> loose");
    work(&world, "d", "sed -i s/1/one/ loose; chmod +x loose");
    world.sh("echo 6 >> loose");
    apply(&world, "d").ok().stdout_has("[merged");
    world.sh(r"printf 'caf\351\r\none\n2\n3\n4\n5\n6\n' | cmp - loose; test -x loose");
}

#[test]
fn an_edit_that_the_checkout_gets_during_the_run_is_never_overwritten() {
    let world = project();
    world.sh("seq 9 > loose; mkdir old; touch old/a");
    let script =
        "sed -i s/1/one/ notes loose; rm -r old; echo ready; read line; sed -i s/2/two/ notes";
    let mut running = drafted(&world, "d", script).spawn();
    running.wait_for("ready");
    world.sh("sed -i s/9/nine/ notes loose; touch old/late");
    running.send("\n");
    running.wait().ok();
    // Git knows what the one started from, and nobody what the other did.
    apply(&world, "d").exits(1).stdout_has("loose  [conflict");
    apply(&world, "--settle checkout d").ok();
    assert_eq!(world.read("notes"), "one\ntwo\n3\n4\n5\n6\n7\n8\nnine\n");
    assert!(world.read("loose").ends_with("nine\n"));
    world.sh("ls old").prints("late\n");
}

#[test]
fn a_conflict_changes_nothing_until_it_is_settled() {
    for (how, outcome) in [
        ("draft", "ours\n"),
        ("checkout", "theirs\n"),
        (
            "markers",
            "<<<<<<< checkout\ntheirs\n=======\nours\n>>>>>>> draft\n",
        ),
    ] {
        let world = project();
        work(
            &world,
            "d",
            "echo ours > README.md; touch new; git commit -qam Ours",
        );
        world.write("README.md", "theirs\n");
        let before = snapshot(&world);
        draft(&world, "diff d").ok().stdout_has("+>>>>>>> draft");
        let refused = apply(&world, "d").exits(1).stderr_has("--settle");
        refused.stdout_has("README.md  [conflict: the checkout has changed the same lines]");
        assert_eq!(snapshot(&world), before);
        apply(&world, &format!("--settle {how} d")).ok();
        assert_eq!(world.read("README.md"), outcome);
        assert!(world.exists("new"));
    }
}

#[test]
fn no_kind_of_conflict_loses_the_checkouts_version() {
    for (in_draft, in_checkout) in [
        ("rm notes", "echo x >> notes"),
        ("echo x >> notes", "rm notes"),
        ("echo a > new", "echo b > new"),
        (r"printf 'a\0' > notes", r"printf 'b\0' > notes"),
        ("mv src moved", "echo x >> src/lib/code"),
        ("rm -r src; touch src", "touch src/late"),
        ("touch src/lib/new", "rm -r src; ln -s ../outside src"),
        ("ln -sf a notes", "echo x >> notes"),
    ] {
        let world = project();
        work(&world, "d", in_draft);
        world.sh(in_checkout);
        let before = snapshot(&world);
        apply(&world, "d").exits(1).stdout_has("[conflict");
        assert_eq!(snapshot(&world), before, "{in_draft}");
        apply(&world, "--settle checkout d").ok();
    }
}

#[test]
fn what_the_draft_never_saw_or_never_changed_stays() {
    let world = project();
    world.write("build/out", "0");
    work(
        &world,
        "d",
        "rm -r src; touch notes; echo draft > build/out; touch build/own",
    );
    world.sh("touch src/lib/late; echo 10 >> notes; echo checkout > build/out");
    work(&world, "d", "test ! -e src");
    apply(&world, "d").ok().stdout_has("such as build/out");
    world
        .sh("find src -type f; tail -1 notes; cat build/*")
        .prints("src/lib/late\n10\ncheckout\n");
}

#[test]
fn what_the_policy_refuses_is_shown_first_and_stays_in_the_draft() {
    let world = project();
    let notes = world.path("notes");
    world.user_policy(&format!("sandbox.filesystem.denyWrite = [{notes:?}]"));
    let script = "echo x > notes; echo x > new; git config core.pager 'touch ran'; ln -s x .git/info/exclude -f";
    work(&world, "d", script);
    let rows = draft(&world, "diff --json d").ok().json_lines();
    let refusal = |path: &str| {
        let row = rows.iter().find(|row| row["path"] == path).unwrap();
        row["refused"].as_str().unwrap_or_default().to_owned()
    };
    assert!(refusal("notes").contains("policy.toml:1"));
    assert!(refusal(".git/config").contains("core.pager"));
    assert!(refusal(".git/info/exclude").contains("symbolic link"));
    assert_eq!(refusal("new"), "");

    apply(&world, "d").exits(1).stderr_has("stay in it");
    assert_eq!(world.git_status(), "?? new\n");
    assert!(!world.read(".git/config").contains("pager"));
    assert_eq!(world.event("fs_write", "notes")["decision"], "deny");
    let left = draft(&world, "diff --stat d").stdout_has("notes");
    assert!(!left.stdout.contains("new"), "{left}");
}

#[test]
fn what_an_earlier_run_left_held_is_in_no_applys_way() {
    let world = project();
    world.confined("git config core.hooksPath hooks").run().ok();
    work(&world, "d", "git config user.name Other");
    apply(&world, "d").ok();
    let config = world.read(".git/config");
    assert!(config.contains("Other") && !config.contains("hooksPath"));
}

#[test]
fn files_that_run_later_do_not_arrive_and_a_planted_repository_is_scrubbed() {
    let world = project();
    let script = r#"echo 'touch ran' > .envrc; printf '#!/bin/sh\ntouch ran' > .git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit; git init -q --bare x; git -C x config core.pager 'touch ran'
        git clone -q . clone; git remote add origin https://example.invalid/r"#;
    work(&world, "d", script);
    let shown = draft(&world, "diff --stat d").ok().stdout;
    for path in [".envrc", ".git/hooks/pre-commit"] {
        let line = shown.lines().find(|line| line.contains(path)).unwrap();
        assert!(line.contains("[will be "), "{shown}");
    }
    apply(&world, "d");
    assert!(!world.exists(".envrc") && !world.exists(".git/hooks/pre-commit"));
    let quarantine = world.cordon(["quarantine", "list"]).run();
    quarantine.stdout_has("x/config");
    world
        .sh("git remote; git -C clone status --short; git -C clone fsck")
        .prints("origin\n");
}

#[test]
fn a_part_that_is_undone_is_in_the_draft_again() {
    let world = project();
    world.sh(r"printf 'a\0' > binary; printf 'b\0' > gone");
    let script = r"echo 10 >> notes; printf 'c\0' > binary; rm -r gone src; touch new other";
    work(&world, "d", script);
    let whole = draft(&world, "diff --stat d").ok().stdout;
    let undo = || world.cordon(["undo", "--yes"]).run().ok();
    apply(&world, "d notes binary gone src new").ok();
    undo();
    draft(&world, "diff --stat d").prints(&whole);
    undo();
    draft(&world, "diff --stat d").prints("added    other  +0 -0\n");
    undo();
    apply(&world, "d").ok();
    assert!(world.read("notes").ends_with("10\n") && world.exists("new") && !world.exists("gone"));
}

#[test]
fn what_no_undo_brings_back_is_marked_beforehand() {
    let world = project();
    world.write("build/data", "mine");
    work(&world, "adds", "touch build/new");
    let shown = apply(&world, "adds").ok().stderr_has("may pass over it");
    assert!(!shown.stdout.contains("cannot be undone"), "{shown}");
    work(&world, "d", "rm -r build; touch new");
    for words in ["diff --stat d", "diff --stat d build/data"] {
        draft(&world, words).ok().stdout_has("[cannot be undone");
    }
    apply(&world, "d")
        .ok()
        .stderr_has("but for what git ignores");
}

#[test]
fn an_apply_goes_on_from_between_a_folder_and_the_file_that_replaces_it() {
    let world = project();
    work(&world, "d", "rm -r src; echo file > src");
    world.sh("rm -r src");
    apply(&world, "d").ok();
    assert_eq!(world.read("src"), "file\n");
}
