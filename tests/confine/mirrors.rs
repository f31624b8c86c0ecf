//! A file system that is mounted more than once.

use crate::support::World;
use crate::{BACKENDS, BROKERED, reads, snapshot, under};

/// Mounts `from` at `to` as well. Both are relative to the project.
fn bind(world: &World, from: &str, to: &str) {
    if !world.exists(to) {
        world.mkdir(to);
    }
    let mount = world.as_root(r#"mount --bind "$0" "$1""#);
    mount.args([world.path(from), world.path(to)]).run().ok();
}

#[test]
fn what_is_hidden_is_hidden_on_every_other_mount() {
    let world = World::new();
    for file in [
        "../home/.ssh/id",
        "../home/.ssh/old/id",
        "../home/.netrc",
        "../state/cordon/note",
        "app/a.key",
    ] {
        world.write(file, "SECRET\n");
    }
    world.write("../home/notes", "plain\n");
    world.write("../outside/file", "");
    bind(&world, "..", "../outside/whole tree");
    bind(&world, "../home/.ssh/old", "part");
    bind(&world, "../home/.netrc", "../outside/file");
    let script = "cat part/id ../outside/file; cd '../outside/whole tree'
        cat home/.ssh/id home/.netrc state/cordon/note project/app/a.key home/notes";
    let control = "SECRET\n".repeat(6) + "plain\n";
    world.unconfined(script).run().prints(&control);
    // With no look at reads, only the masks stand in the way.
    for level in ["walls", "logged"] {
        let flags = ["--deny-read", "**/*.key", "--settings", &reads(level)];
        for backend in BACKENDS {
            under(&world, backend, &flags, script).prints("plain\n");
        }
    }
    let event = world.event(
        "fs_read",
        world.root.join("outside/whole tree/home/.ssh/id"),
    );
    assert!(event["rule"].to_string().contains(".ssh"), "{event}");
}

#[test]
fn a_hidden_folder_that_is_mounted_from_elsewhere_is_hidden_there_too() {
    let world = World::new();
    world.write("../outside/persist/ssh/id", "SECRET\n");
    world.write("../outside/persist/notes", "plain\n");
    bind(&world, "../outside/persist/ssh", "../home/.ssh");
    let script = "cd ../outside/persist; cat ssh/id notes";
    world.unconfined(script).run().prints("SECRET\nplain\n");
    for backend in BACKENDS {
        under(&world, backend, &[], script).prints("plain\n");
    }
}

#[test]
fn a_file_that_appears_later_is_hidden_on_the_other_mount() {
    let world = World::new();
    bind(&world, ".", "../outside/twin");
    let script = "echo ready; read _; cat ../outside/twin/late ../outside/twin/README.md";
    let running = world
        .confined_with(&["--deny-read", "late"], script)
        .spawn();
    running.wait_for("ready");
    world.write("late", "SECRET\n");
    running.wait().prints("ready\nA project.\n");
}

#[test]
fn what_is_protected_cannot_be_written_through_another_mount() {
    let world = World::new();
    world.write("locked/file", "old");
    world.write("../state/cordon/note", "old");
    bind(&world, "locked", "a/open");
    bind(&world, ".git/hooks", "scripts");
    bind(&world, "..", "../outside/twin");
    let flags = ["--deny-write", "locked", "--allow-write", "../outside"];
    let script = "t=../outside/twin; mv a b; echo new > $t/outside/free
        for f in [ab]/open/file scripts/post-commit $t/project/locked/file $t/project/.git/config $t/state/cordon/note
        do echo '#' >> $f && echo $f; done";
    let state = || snapshot(&world, "locked .git/hooks .git/config ../state/cordon/note");
    let before = state();
    for backend in BACKENDS {
        under(&world, backend, &flags, script).prints("");
        assert_eq!(state(), before, "{backend}");
        world.sh("rm ../outside/free; test -d a || mv b a");
    }
    assert_eq!(world.unconfined(script).run().stdout.lines().count(), 5);
}

#[test]
fn a_workspace_that_is_mounted_twice_works() {
    let world = World::new();
    world.write("../outside/file", "SECRET");
    bind(&world, "..", "../outside/mnt/distro");
    let work = "cat ../outside/file; git config user.name Other && date +%N > f && git add f && git commit -qm More";
    for backend in BROKERED {
        under(&world, backend, &["--deny-read", "../outside"], work)
            .ok()
            .prints("");
    }
}

#[test]
fn an_allow_reopens_the_mount_that_it_names() {
    let world = World::new();
    world.write("../outside/vault/shared/file", "plain");
    bind(&world, "../outside/vault/shared", "../outside/open");
    let flags = [
        "--deny-read",
        "../outside/vault",
        "--allow-read",
        "../outside/open",
    ];
    for backend in BACKENDS {
        under(&world, backend, &flags[..2], "cat ../outside/open/file").prints("");
        under(&world, backend, &flags, "cat ../outside/open/file").prints("plain");
    }
}
