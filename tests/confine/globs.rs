//! A start looks again only into the folders that have changed since the last.

use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::reads;
use crate::support::World;

/// At this level nothing but a mask hides a file.
fn leaks(world: &World, glob: &str) -> String {
    let flags = ["--settings", &reads("walls"), "--deny-read", glob];
    let script = "echo begun; grep -rl SECRET . | sort";
    let output = world.confined_with(&flags, script).run();
    output.stdout.strip_prefix("begun\n").unwrap().to_owned()
}

/// Large enough for its listings to be stored, which they are when this returns.
fn walked_world() -> (World, PathBuf) {
    let world = World::new();
    world.sh(
        "mkdir -p big a/b/c moved; cd big; seq 2100 | xargs touch; cd ..
        echo SECRET | tee a/b/.env a/key.pem > moved/.env",
    );
    std::thread::sleep(Duration::from_millis(150));
    assert_eq!(leaks(&world, "**/.env"), "./a/key.pem\n");
    let stored = world.sh("find $XDG_STATE_HOME -name 'listings-*'").stdout;
    assert_eq!(stored.lines().count(), 1);
    let stored = stored.trim().into();
    (world, stored)
}

#[test]
fn a_folder_that_has_not_changed_is_not_opened_again() {
    let (world, _) = walked_world();
    let opens = inotify::init(CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&opens, world.path("a/b/c"), WatchFlags::OPEN).unwrap();
    let is_opened = || {
        let flags = ["--settings", &reads("walls"), "--deny-read", "**/.env"];
        world.confined_with(&flags, "cat a/b/.env").run().fails();
        rustix::io::ioctl_fionread(&opens).unwrap() > 0
    };
    assert!(!is_opened());
    world.mkdir("a/b/c/new");
    assert!(is_opened());
}

#[test]
fn what_has_changed_between_two_runs_is_found_whatever_the_times_are_set_to() {
    let (world, _) = walked_world();
    world.sh(
        "touch -r a/b/c times; echo SECRET > a/b/c/.env; touch -r times a/b/c
        mv moved big/elsewhere; mkdir -p moved/x; echo SECRET > moved/x/.env
        rm a/b/.env; mkdir a/b/.env; echo SECRET > a/b/.env/key",
    );
    assert_eq!(leaks(&world, "**/.env"), "./a/key.pem\n");
    assert_eq!(leaks(&world, "absent").lines().count(), 5);
}

#[test]
fn listings_that_are_damaged_or_for_other_rules_are_not_used() {
    let (world, stored) = walked_world();
    let mut bytes = std::fs::read(&stored).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"\x08.env\0") {
            bytes[at..][..6].fill(0);
        }
    }
    assert_ne!(bytes, std::fs::read(&stored).unwrap());
    world.write(&stored, bytes);
    assert_eq!(leaks(&world, "**/.env"), "./a/key.pem\n");

    let bytes = std::fs::read(&stored).unwrap();
    for slot in 0..4 {
        world.write(stored.with_file_name(format!("listings-{slot}")), &bytes);
    }
    assert_eq!(leaks(&world, "**/*.pem"), "./a/b/.env\n./moved/.env\n");
}
