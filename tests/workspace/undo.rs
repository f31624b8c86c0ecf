//! `cordon undo`.

use crate::support::World;
use crate::{quarantined, runs_marker, script, snapshot, undo};

#[test]
fn an_undo_brings_the_first_tree_back_and_can_be_undone() {
    let world = World::new();
    world.sh("mkdir -p a/b c; echo 1 > a/b/f; echo 2 > c/g; ln c/g h; ln -s a link; mkfifo fifo; echo 3 > x; chmod 751 x; touch -d 2001-01-01 README.md");
    let first = snapshot(&world);
    world.confined("mv a z; echo more >> z/b/f; echo more >> h; rm -r c link fifo README.md; mkdir link; chmod 0 x; touch link/n; chmod 500 link").run().ok();
    let second = snapshot(&world);
    world
        .cordon(["undo"])
        .run()
        .exits(125)
        .stderr_has("--yes")
        .stdout_has("restore  README.md");
    world.cordon(["undo", "--dry-run"]).run().ok();
    assert_eq!(snapshot(&world), second);
    undo(&world);
    assert_eq!(snapshot(&world), first);
    world.sh("date -r README.md +%F").prints("2001-01-01\n");
    undo(&world);
    assert_eq!(snapshot(&world), second);
}

#[test]
fn what_the_user_changed_since_stays() {
    let world = World::new();
    world.sh("echo old | tee edited recreated moved plain");
    world
        .confined("echo new | tee edited plain; rm recreated; mv moved there; mkdir d; touch d/its")
        .run()
        .ok();
    world.sh("echo usr | tee edited recreated there d/mine");
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("keep     edited  [it has changed since]")
        .stdout_has("keep     d ");
    world
        .sh("cat edited recreated there d/mine plain; ls d")
        .prints("usr\nusr\nusr\nusr\nold\nmine\n");
}

#[test]
fn a_named_session_is_undone_after_later_ones() {
    let world = World::new();
    world.confined("echo one >> README.md").run().ok();
    world.confined("echo two >> README.md").run().ok();
    let first = world.events()[0]["session"].as_str().unwrap().to_owned();
    world.cordon(["undo", "--yes", &first]).run().exits(1);
    undo(&world);
    world.cordon(["undo", "--yes", &first]).run().ok();
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn commits_and_lost_history_are_undone() {
    let world = World::new();
    for work in [
        "echo x > f; git add f; commit .; git gc -q",
        "git checkout -qb x; git branch -D main; rm -rf .git/objects/*; git config user.name X",
    ] {
        world.confined(script(work)).run();
        undo(&world);
        world.sh("git fsck --no-dangling; git log --all --format=%s%d; git status -s; git config user.name").prints("Start (HEAD -> main)\nTest\n");
    }
}

#[test]
fn a_git_status_since_is_no_work_but_a_git_add_is() {
    for (since, status, head) in [
        ("touch -d 2001-01-01 f; git status", 0, "Start\n"),
        ("echo y > f; git add f; echo x > f", 1, "Its\n"),
    ] {
        let world = World::new();
        let work = "echo x > f; git add f; commit . Its; echo z > f; git add f";
        world.confined(script(work)).run().ok();
        let index = || std::fs::read(world.path(".git/index")).unwrap();
        let left = index();
        world.sh(format!("cp -p f ../outside; {since}; cp -p ../outside/f ."));
        assert!(index() != left && index().len() == left.len());
        world.cordon(["undo", "--yes"]).run().exits(status);
        world.sh("git log -1 --format=%s").prints(head);
    }
}

#[test]
fn a_repository_that_the_user_has_worked_in_since_stays_whole() {
    let world = World::new();
    world
        .confined(script(
            "echo x > f; git add f; commit . Its; git clone -q . clone",
        ))
        .run()
        .ok();
    world.sh(script("commit . Mine; commit clone Mine"));
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("keep     .git  [the repository has changed since]");
    world
        .sh("for d in . clone; do git -C $d fsck; git -C $d log -2 --format=%s; done; test ! -e f")
        .prints("Mine\nIts\nMine\nIts\n");
}

#[test]
fn ignored_output_is_left_alone_unless_its_folder_moves_or_goes() {
    let world = World::new();
    world.sh(
        "printf 'out/\\n' > .gitignore; mkdir -p out p/out; echo old | tee out/old p/out/f p/src",
    );
    world.confined("echo new | tee out/old out/new; mv p q; mkdir -p n/out; touch n/out/x; mv README.md out").run().ok();
    undo(&world);
    world
        .sh("cat out/old out/new p/out/f README.md; ls")
        .prints("new\nnew\nold\nA project.\nREADME.md\nout\np\n");
}

#[test]
fn a_file_past_the_budget_is_named_and_left_but_can_still_be_moved_or_removed() {
    let world = World::new();
    world.sh("truncate -s 129M written removed; truncate -s 2G moved huge");
    let work =
        world.confined("echo x >> written; rm removed huge; mv moved there; echo x >> README.md");
    work.run()
        .ok()
        .stderr_has("written")
        .stderr_has("past the budget of 128 MiB a file")
        .stderr_has("1 GiB a session");
    world
        .cordon(["changes"])
        .run()
        .stdout_has("written  [cannot be undone");
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("past the budget");
    world
        .sh("stat -c %s README.md removed moved written")
        .prints("11\n135266304\n2147483648\n135266306\n");
}

#[test]
fn old_content_cannot_be_spoilt_through_a_descriptor() {
    let world = World::new();
    world
        .confined("exec 3< README.md; rm README.md; echo 'A planted.' > /proc/self/fd/3")
        .run()
        .ok();
    undo(&world);
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn a_removal_that_fails_leaves_no_link_and_no_claim_on_the_path() {
    let world = World::new();
    world.sh("mkdir d; echo old > d/f; chmod 500 d");
    let mut running = world
        .confined("rm -f d/f; touch d/new other; stat -c 'links %h' d/f; read go")
        .spawn();
    assert_eq!(running.wait_for("links"), "links 1\n");
    world.sh("chmod 700 d; echo mine | tee d/f d/new");
    running.send("\n");
    running.wait().ok();
    world.cordon(["changes"]).run().prints("added    other\n");
}

#[test]
fn an_undo_writes_through_no_link() {
    let world = World::new();
    world.sh("mkdir d; echo old > d/f");
    world.confined("rm d/f").run().ok();
    let session = world.events()[0]["session"].as_str().unwrap().to_owned();
    world.confined("rmdir d; ln -s ../outside d").run().ok();
    world
        .cordon(["undo", "--yes", &session])
        .run()
        .exits(1)
        .stdout_has("its folder is gone");
    assert!(!world.exists("../outside/f"));
}

#[test]
fn neither_an_undo_nor_its_undo_brings_back_what_the_scrub_took() {
    let world = World::new();
    world
        .confined(script("bare r; armed > r/config"))
        .run()
        .ok();
    undo(&world);
    assert!(!world.exists("r"));
    undo(&world);
    assert!(world.exists("r/HEAD") && !runs_marker(&world, "git -C r status"));
}

#[test]
fn an_undo_that_would_complete_an_armed_repository_is_scrubbed() {
    let world = World::new();
    world.sh(script("bare r"));
    world.confined("rm r/HEAD").run().ok();
    let session = world.events()[0]["session"].as_str().unwrap().to_owned();
    world.confined(script("armed > r/config")).run().ok();
    world
        .cordon(["undo", "--yes", &session])
        .run()
        .ok()
        .stderr_has("quarantined r/HEAD");
    assert!(!runs_marker(&world, "git -C r status"));
}

#[test]
fn the_users_own_repository_comes_back_with_its_hooks_and_says_so() {
    let world = World::new();
    world.sh(script(
        "git init -q mine; hook mine/.git/hooks/pre-commit; sleep 0.02",
    ));
    let first = snapshot(&world);
    world.confined("rm -rf mine").run().ok();
    undo(&world).stdout_has("pre-commit  [review: run by git]");
    assert_eq!(snapshot(&world), first);
    assert_eq!(quarantined(&world), [""; 0]);
}

#[test]
fn a_hook_that_was_rewritten_while_it_was_away_does_not_come_back_armed() {
    let world = World::new();
    world.sh(script("git init -q mine; hook h; tr a-z A-Z < h > mine/.git/hooks/pre-commit; chmod +x mine/.git/hooks/*; sleep 0.02"));
    world
        .confined("mv mine/.git/hooks/pre-commit away")
        .run()
        .ok();
    let session = world.events()[0]["session"].as_str().unwrap().to_owned();
    world
        .confined("touch -r away time; cat h > away; touch -r time away")
        .run()
        .ok();
    world
        .cordon(["undo", "--yes", &session])
        .run()
        .ok()
        .stderr_has("quarantined");
    assert!(!runs_marker(
        &world,
        "git -C mine commit --allow-empty -m x"
    ));
}
