//! What the scrub takes can be put back, but only on purpose and only where it was.

use crate::support::World;
use crate::{quarantined, runs_marker, script};

fn planted() -> World {
    let world = World::new();
    world
        .confined(script("bare r; armed > r/config; chmod 640 r/config"))
        .run()
        .ok();
    world
}

#[test]
fn a_restore_says_what_it_arms_and_is_logged() {
    let world = planted();
    world
        .cordon(["quarantine", "list"])
        .run()
        .ok()
        .stdout_has("r/config: core.worktree");
    let item = world.cordon(["quarantine", "list", "--json"]).run().json();
    world
        .cordon(["quarantine", "restore", item["id"].as_str().unwrap()])
        .run()
        .ok()
        .stderr_has("WARNING: restoring r/config arms it again");
    assert!(runs_marker(&world, "git -C r status"));
    world.sh("stat -c %a r/config").prints("640\n");
    assert_eq!(quarantined(&world), [""; 0]);
    assert_eq!(
        world.events_of("scrub").last().unwrap()["operation"],
        "restore"
    );
}

#[test]
fn a_restore_overwrites_nothing_and_follows_no_link() {
    let world = planted();
    let restore = || world.cordon(["quarantine", "restore", "r/config"]).run();
    world.write("r/config", "mine");
    restore().exits(125).stderr_has("something else is there");
    assert_eq!(world.read("r/config"), "mine");
    world.confined("rm -r r; ln -s ../outside r").run().ok();
    restore().exits(125).stderr_has("a link");
    assert!(!world.exists("../outside/config"));
    world
        .cordon(["quarantine", "restore", "nothing"])
        .run()
        .exits(125)
        .stderr_has("quarantine list");
    world.sh("rm r; mkdir r");
    restore().ok();
}

#[test]
fn a_restore_replaces_the_scrubs_own_stand_in() {
    let world = World::new();
    world.sh("git init -q --bare r");
    world.confined("git -C r config core.editor ed").run().ok();
    world
        .cordon(["quarantine", "restore", "r/config"])
        .run()
        .ok();
    world.sh("git -C r config core.editor").prints("ed\n");
}

#[test]
fn a_command_cannot_restore_or_undo() {
    let world = planted();
    world
        .confined("cordon quarantine restore r/config")
        .run()
        .exits(125);
    world.confined("cordon undo --yes").run().exits(125);
    assert!(world.exists("r/HEAD") && !world.exists("r/config"));
}

#[test]
fn the_state_folder_may_be_on_another_file_system() {
    let mut world = World::new();
    let elsewhere = World::at("/dev/shm", "project");
    world
        .env
        .insert("XDG_STATE_HOME".into(), elsewhere.state.clone().into());
    world
        .confined(script(
            "rm README.md; bare r; armed > r/config; bare p; mkdir p/config",
        ))
        .run()
        .ok();
    assert_eq!(quarantined(&world), ["r/config"]);
    world
        .cordon(["quarantine", "restore", "r/config"])
        .run()
        .ok();
    assert!(runs_marker(&world, "git -C r status"));
    world.cordon(["undo", "--yes"]).run().exits(1);
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn what_cannot_be_moved_out_is_disarmed_where_it_stands() {
    let world = World::new();
    world.confined("true").run().ok();
    world.sh("cd $XDG_STATE_HOME/cordon/workspaces/*/; mkdir -m 500 quarantine");
    world
        .confined(script("bare r; armed > r/config"))
        .run()
        .ok();
    assert!(!runs_marker(&world, "git -C r status"));
    world.sh("grep -q fsmonitor r/config.*.quarantined");
}
