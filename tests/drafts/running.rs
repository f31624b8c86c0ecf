//! What a command finds in a draft.

use crate::support::World;
use crate::{apply, draft, drafted, names, project, snapshot, work};

#[test]
fn changes_stay_in_their_draft_from_run_to_run_and_never_touch_the_checkout() {
    let world = project();
    world.write("build/installed", "there\n");
    let before = snapshot(&world);
    let script = "echo new > new; echo 10 >> notes; rm README.md; git add -A; git commit -qm Work";
    work(&world, "one", script).stderr_has("cordon draft diff one");
    assert_eq!(snapshot(&world), before);

    let look = "pwd; echo $CORDON_DRAFT; ls; cat build/installed; git log -1 --format=%s";
    let root = world.project.display();
    work(&world, "one", look).prints(&format!(
        "{root}\none\nbuild\nnew\nnotes\nsrc\nthere\nWork\n"
    ));
    work(&world, "two", look).prints(&format!(
        "{root}\ntwo\nREADME.md\nbuild\nnotes\nsrc\nthere\nMore\n"
    ));
    assert_eq!(names(&world), ["one", "two"]);
    let detail = world.events_of("command")[0]["detail"].to_string();
    assert!(detail.contains("in draft one"), "{detail}");

    draft(&world, "drop one").exits(125).stderr_has("--yes");
    draft(&world, "drop --yes one").ok();
    assert_eq!(names(&world), ["two"]);
    work(&world, "one", "test ! -e new");
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_folder_that_was_there_before_can_be_renamed() {
    let world = project();
    world.sh(
        "mkdir -p a/shut b full; echo 1 > a/shut/f; ln -s f a/shut/l; chmod 500 a/shut
        echo 2 > b/g; touch full/x; touch -d 2001-01-01 a",
    );
    let python = r#"import ctypes, errno, os
try:
    os.rename("a", "full")
except OSError as error:
    print(errno.errorcode[error.errno])
assert ctypes.CDLL(None).renameat2(-100, b"a", -100, b"b", 2) == 0
os.rename("b", "full/c")"#;
    let script = format!(
        "git mv src moved; git status --short -uno; python3 -c '{python}'
        cat a/g full/c/shut/l; stat -c '%a %.4y' full/c; stat -c %a full/c/shut; ls -A . full"
    );
    work(&world, "d", &script).prints(
        "R  src/lib/code -> moved/lib/code\nENOTEMPTY\n2\n1\n755 2001\n500\n\
         .:\n.git\n.gitignore\nREADME.md\na\nfull\nmoved\nnotes\n\nfull:\nc\nx\n",
    );
    assert!(world.exists("src/lib/code") && !world.exists("moved"));
}

#[test]
fn git_and_builds_work_as_they_do_anywhere() {
    let world = project();
    let script = "git checkout -qb topic; echo 'int main(void) { return 0; }' > a.c; cc a.c; ./a.out
        git add a.c; git commit -qm C; echo x >> notes; git stash -q; git stash pop -q
        git worktree add -q wt main; git clone -q . clone; git gc -q; git fsck --no-dangling
        git config core.hooksPath hooks; mkdir hooks; printf '#!/bin/sh\\necho hook' > hooks/pre-commit
        chmod +x hooks/pre-commit; git commit -qam Hooked 2>&1; git log --format=%s";
    work(&world, "d", script).prints("hook\nHooked\nC\nMore\nStart\n");
}

#[test]
fn a_write_to_a_hard_linked_file_leaves_its_other_names_alone() {
    let world = project();
    world.sh("echo old > ../outside/store; ln ../outside/store linked; ln linked other");
    let script = "echo new >> linked; chmod +x other; cat linked other";
    work(&world, "d", script).prints("old\nnew\nold\n");
    apply(&world, "d").ok();
    assert_eq!(world.read("linked"), "old\nnew\n");
    world
        .sh("test ! -x ../outside/store; test -x other; cat ../outside/store")
        .prints("old\n");
}

#[test]
fn tools_find_their_caches_and_no_write_there_reaches_the_checkout() {
    let world = project();
    world.write(world.home.join(".cargo/old"), "user\n");
    let link = "mkdir -p ~/.cache; echo run > ~/.cache/file; ln ~/.cache/file linked";
    world.confined(link).run().ok();
    let script = "cat ~/.cargo/old ~/.cache/file; echo draft | tee -a ~/.cargo/old ~/.cache/file
        mkdir ~/.npm; echo new > ~/.npm/new; rm ~/.npm/new";
    work(&world, "d", script).prints("user\nrun\ndraft\n");
    let look = "cat ~/.cargo/old ~/.cache/file linked";
    world.confined(look).run().prints("user\nrun\nrun\n");
}

#[test]
fn a_cache_folder_that_was_there_before_can_be_renamed_too() {
    let world = World::new();
    world.write(world.home.join(".cache/old/file"), "there");
    let script = "cd ~/.cache; python3 -c 'import os; os.rename(\"old\", \"new\")'; cat */file; ls";
    world.confined(script).run().ok().prints("therenew\n");
    assert!(world.home.join(".cache/old/file").exists());
}

#[test]
fn writes_in_a_draft_do_not_wait_for_the_broker() {
    let world = World::new();
    // The broker keeps these names for itself, so only a call that passes it by can make one.
    let script = "echo > .cordon-tmp-x && rm .cordon-tmp-x";
    drafted(&world, "d", script).run().ok();
    let exact = [
        "--draft",
        "d",
        r#"--settings={"cordon": {"reads": "exact"}}"#,
    ];
    world.confined_with(&exact, script).run().fails();
}

#[test]
fn a_server_in_a_draft_can_be_published() {
    let world = World::with_private_network();
    let script = "echo drafted > README.md; exec python3 -u -m http.server -b 127.0.0.1 3000";
    let server = world.confined_with(&["--draft", "d", "--publish", "3000"], script);
    let server = server.spawn();
    server.wait_for("Serving");
    let fetch = "curl -fsS http://127.0.0.1:3000/README.md; cat README.md";
    world.sh(fetch).prints("drafted\nA project.\n");
}

#[test]
fn a_policy_can_require_a_draft_and_lock_that() {
    let world = World::new();
    world.managed(
        "/etc/cordon/policy.toml",
        "[cordon]\ndraft = 'required'\nlocked = ['cordon.draft']",
    );
    world.user_policy("cordon.draft = 'optional'");
    let lax = r#"--settings={"cordon": {"draft": "optional"}}"#;
    world.confined_with(&[lax], "touch new").run().ok();
    world.confined("test -e new").run().ok();
    assert!(!world.exists("new"));
    apply(&world, "default").ok();
    assert!(world.exists("new"));
}

#[test]
fn without_an_overlay_nothing_runs() {
    let world = World::new();
    let other = ["--draft", "d", "--backend", "landlock"];
    let refused = world.confined_with(&other, "touch new").run();
    refused.exits(125).stderr_has("needs overlayfs");

    world.user_policy("sandbox.failIfUnavailable = false");
    let inner = world.mkdir("inner");
    let mount = format!("mount -t tmpfs none {}", inner.display());
    world.as_root(&mount).run().ok();
    let refused = drafted(&world, "d", "touch new").run();
    refused.exits(125).stderr_has("no other mount inside");
    assert!(!world.exists("new"));
    world.confined("touch new").run().ok();
}

#[test]
fn a_draft_works_under_tmp_and_with_every_read_brokered() {
    let world = World::under_tmp();
    let script = "mkdir new; echo x > new/f; mv .git/refs/tags new/; echo y > .envrc; rm .envrc";
    let strict = ["--draft", "d", "--policy", "untrusted-repo"];
    world
        .confined_with(&strict, format!("set -e; {script}"))
        .run()
        .ok();
    assert!(!world.exists("new"));
    apply(&world, "d new/f").ok();
    assert_eq!(world.read("new/f"), "x\n");
}
