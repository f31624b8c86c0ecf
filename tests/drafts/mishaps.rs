//! Bad input and accidents get a clear error, and lose nothing.

use std::path::Path;

use cordon_workspace::draft::Draft;
use rustix::process::Signal;

use crate::support::{World, wait_until};
use crate::{apply, draft, drafted, names, project, work};

#[test]
fn a_name_is_no_path() {
    let world = World::new();
    for name in [
        "../x",
        "a/b",
        ".",
        "",
        "a b",
        "a..b",
        "x.lock",
        &"n".repeat(65),
    ] {
        let run = drafted(&world, name, "touch ran");
        let others = ["diff", "apply", "drop"].map(|verb| world.cordon(["draft", verb, name]));
        for command in [run].into_iter().chain(others) {
            command.run().exits(125).stderr_has("cannot name a draft");
        }
    }
    apply(&world, "none").exits(125).stderr_has("no draft none");
    assert!(!world.exists("ran") && names(&world).is_empty());
}

#[test]
fn a_draft_has_one_user_at_a_time_and_outlasts_a_kill() {
    let world = project();
    let running = drafted(&world, "d", "sed -i s/1/one/ notes; echo ready; read line").spawn();
    running.wait_for("ready");
    draft(&world, "list").stdout_has("d  in use");
    let second = drafted(&world, "d", "true").run();
    let others = ["diff d", "apply -y d", "drop -y d"].map(|words| draft(&world, words));
    for refused in others.into_iter().chain([second]) {
        refused.exits(125).stderr_has("draft d is in use");
    }
    running.signal(Signal::KILL);
    running.wait();
    world.sh("sed -i s/9/nine/ notes");
    work(&world, "d", "head -1 notes").prints("one\n");
    apply(&world, "d").ok();
    assert_eq!(world.read("notes"), "one\n2\n3\n4\n5\n6\n7\n8\nnine\n");
}

#[test]
fn an_apply_that_is_killed_can_be_finished() {
    let world = project();
    let script =
        "sed -i s/1/one/ notes; mkdir out; for n in $(seq 100 399); do echo $n > out/$n; done
        git commit -qam Many";
    work(&world, "d", script);
    world.sh("sed -i s/9/nine/ notes");
    // The apply cannot end before the kill, since its git waits.
    let git = world.sh("command -v git").stdout;
    let slow = format!(
        "#!/bin/sh\ncase \"$*\" in *read-tree*) sleep 600; esac\nexec {} \"$@\"",
        git.trim()
    );
    let slow = world.write_executable(world.bin.join("git"), slow);
    let running = world.cordon(["draft", "apply", "-y", "d"]).spawn();
    wait_until("files arrive", || world.exists("out/110"));
    running.signal(Signal::KILL);
    running.wait();
    std::fs::remove_file(slow).unwrap();

    apply(&world, "d").ok();
    let look = "ls -A out | wc -l; cat out/* | wc -l; git log -1 --format=%s; git status --short";
    world.sh(look).prints("300\n300\nMany\n M notes\n?? out/\n");
    assert_eq!(world.read("notes"), "one\n2\n3\n4\n5\n6\n7\n8\nnine\n");
}

/// Puts a small file system at `dir`.
fn shrink(world: &World, dir: &Path, size: &str) {
    let mount = format!(
        "mount -t tmpfs -o size={size},mode=777 none {}",
        dir.display()
    );
    world.as_root(&mount).run().ok();
}

#[test]
fn a_full_disk_stops_an_apply_and_the_next_goes_on() {
    let world = World::new();
    shrink(&world, &world.outside, "1m");
    world.sh("mkdir ../outside/small; cd ../outside; echo old > small/big; head -c 700k /dev/zero > filler");
    // Only the world's commands see that file system.
    let inside = |world: &World, script: &str| {
        world
            .unconfined(format!("cd ../outside/small && {script}"))
            .run()
    };
    inside(
        &world,
        "cordon run --draft d -c 'echo 1 > a; head -c 600k /dev/zero > big'",
    )
    .ok();
    let stopped = inside(&world, "cordon draft apply -y d").exits(125);
    stopped
        .stderr_has("No space left")
        .stderr_has("draft d is kept");
    inside(&world, "ls -A; cat big").prints("a\nbig\nold\n");
    inside(&world, "rm ../filler; cordon draft apply -y d").ok();
    inside(&world, "wc -c < big").prints("614400\n");
}

#[test]
fn a_draft_that_fills_the_disk_can_still_be_reviewed_and_dropped() {
    let world = project();
    shrink(&world, &world.state, "4m");
    let script = "echo 10 >> notes; head -c 8m /dev/zero > big";
    let filled = drafted(&world, "d", script)
        .run()
        .stderr_has("No space left");
    assert_ne!(filled.code, 0);
    draft(&world, "diff d notes").ok().stdout_has("+10");
    draft(&world, "drop -y d").ok();
    work(&world, "d", "head -c 1m /dev/zero > big");
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_draft_waits_for_a_checkout_that_was_moved_or_deleted() {
    let mut world = project();
    work(&world, "d", "echo x > new");
    work(&world, "other", "true");
    let (old, new) = (world.project.clone(), world.root.join("moved"));
    std::fs::rename(&old, &new).unwrap();
    world.project = new.clone();
    for refused in [apply(&world, "d"), drafted(&world, "d", "true").run()] {
        refused.exits(125).stderr_has("has been moved or deleted");
    }
    draft(&world, "list --all").stdout_has("stranded");
    draft(&world, "drop -y other").ok();

    world.sh("git clone -q . ../project");
    world.project = old;
    for refused in [apply(&world, "d"), drafted(&world, "d", "true").run()] {
        refused.exits(125).stderr_has("has been replaced");
    }
    apply(&world, "--new-checkout d").ok();
    assert_eq!(world.read("new"), "x\n");
    draft(&world, "list --all").prints("");
}

#[test]
fn a_draft_cannot_cover_the_folder_that_holds_it() {
    let world = World::new();
    let run = drafted(&world, "d", "touch ran").env("XDG_STATE_HOME", world.path("state"));
    run.run().exits(125).stderr_has("holds Cordon's own state");
    assert!(!world.exists("ran"));
}

/// It was made in `/srv/project`, where `notes` had the lines 1 to 9, by
/// `sed -i s/1/one/ notes; echo new > added`, and a second run was killed.
#[test]
fn a_draft_of_version_1_opens_and_a_later_one_is_refused() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/draft-v1");
    let mut world = World::new();
    let copy = world.root.join("fixture");
    let copied = std::process::Command::new("cp")
        .arg("-r")
        .args([&fixture, &copy])
        .status();
    assert!(copied.unwrap().success());
    let host = cordon_workspace::HostGit::new(&world.home, &Default::default());
    let workspace = cordon_workspace::Workspace::plain(Path::new("/srv/project"), &host);
    let stored = Draft::named("old", &workspace, &world.state.join("cordon")).unwrap();
    world.mkdir(stored.dir.parent().unwrap());
    world.sh(format!("cp -r {} {}", copy.display(), stored.dir.display()));
    assert_eq!(stored.header().unwrap().root, workspace.root);

    let stage = world.mkdir("../outside/srv/project");
    let bind = format!("mount --bind {} /srv", stage.parent().unwrap().display());
    world.as_root(&bind).run().ok();
    world.write(stage.join("notes"), "1\n2\n3\n4\n5\n6\n7\n8\nnine\n");
    let inside = |world: &World, words: &str| {
        let script = format!("cd /srv/project && cordon draft {words}");
        world.unconfined(script).run()
    };
    let header = stored.dir.join("header");
    let bytes = std::fs::read(&header).unwrap();
    std::fs::write(&header, "cordon draft 2\n").unwrap();
    inside(&world, "diff old")
        .exits(125)
        .stderr_has("later version");
    std::fs::write(&header, bytes).unwrap();
    inside(&world, "apply -y --new-checkout old").ok();
    world.project = stage;
    assert_eq!(world.read("notes"), "one\n2\n3\n4\n5\n6\n7\n8\nnine\n");
    assert_eq!(world.read("added"), "new\n");
}

#[test]
fn all_drafts_are_listed_beside_the_historys_own_file() {
    let world = project();
    work(&world, "kept", "touch new");
    world.write(world.state.join("cordon/workspaces/pruned"), "");
    draft(&world, "list --all").ok().stdout_has("kept");
}
