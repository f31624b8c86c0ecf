//! A supervisor that is killed, and sessions that overlap.

use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::actors::{await_heartbeats, journals};
use crate::support::{World, wait_until};
use crate::{quarantined, runs_marker, script};

fn crashed(world: &World, work: &str) {
    let running = world
        .confined(script(&format!("{work}; echo ready; read never")))
        .spawn();
    running.wait_for("ready");
    await_heartbeats(&world.state, &world.project);
    running.signal(Signal::KILL);
    running.wait();
}

#[test]
fn everything_confined_dies_with_the_supervisor() {
    let world = World::new();
    let running = world
        .confined("exec 3> lock; flock 3; setsid sleep 600 & echo ready; wait")
        .spawn();
    running.wait_for("ready");
    let is_free = || {
        world
            .unconfined("flock -n lock true")
            .run()
            .status
            .success()
    };
    assert!(!is_free());
    running.signal(Signal::KILL);
    wait_until("the lock is free", is_free);
}

#[test]
fn the_next_start_anywhere_finishes_the_scrub() {
    let world = World::new();
    crashed(&world, "bare r; armed > r/config");
    assert!(runs_marker(&world, "git -C r status"));
    world
        .confined("true")
        .cwd(&world.outside)
        .run()
        .ok()
        .stderr_has("cut short")
        .stderr_has("quarantined r/config");
    assert!(!runs_marker(&world, "git -C r status"));
    world.event("scrub", "r/config");
    world.confined("true").run().ok().stderr_lacks("cordon:");
}

#[test]
fn what_the_user_edits_between_a_crash_and_the_recovery_is_not_undone() {
    let world = World::new();
    crashed(&world, "echo its | tee README.md other");
    let journal = std::fs::File::open(&journals(&world.state, &world.project)[0]).unwrap();
    // The broker holds this lock for as long as its heart can beat.
    journal.lock().unwrap();
    let last_beat = journal.metadata().unwrap().modified().unwrap();
    drop(journal);
    wait_until("the last sign of life has lapsed", || {
        SystemTime::now() > last_beat + Duration::from_millis(50)
    });
    world.sh("echo mine > README.md");
    world.cordon(["undo", "--yes"]).run().exits(1);
    assert_eq!(world.read("README.md"), "mine\n");
    assert!(!world.exists("other"));
}

#[test]
fn recovery_leaves_a_live_session_alone() {
    let world = World::new();
    let mut live = world
        .confined(script(
            "bare r; armed > r/config; echo ready; read go; test -e r/config; touch late",
        ))
        .spawn();
    live.wait_for("ready");
    world.confined("true").run().ok().stderr_lacks("cut short");
    assert_eq!(quarantined(&world), [""; 0]);
    live.send("\n");
    live.wait().ok().stderr_has("quarantined");
    world.cordon(["changes"]).run().stdout_has("late");
}

#[test]
fn twenty_runs_at_once_each_have_their_own_scrub_and_history() {
    let world = World::new();
    let start = |n| {
        world
            .confined(script(&format!("bare r{n}; armed > r{n}/config")))
            .spawn()
    };
    for running in (0..20).map(start).collect::<Vec<_>>() {
        running.wait().ok().stderr_lacks("WARNING");
    }
    assert_eq!(quarantined(&world).len(), 20);
    let sessions = world
        .cordon(["changes", "--sessions", "--json"])
        .run()
        .json_lines();
    assert_eq!(
        sessions
            .iter()
            .filter(|session| session["changes"] == 4)
            .count(),
        20
    );
}
