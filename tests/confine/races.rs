//! A second thread changes what a call means while the broker looks at it.

use crate::support::World;
use crate::{LEVELS, reads};

fn world() -> World {
    let world = World::new();
    world.compile_c("race", include_str!("race.c"));
    world
}

/// How many calls reached the harmless file, and how many the other.
fn counts(stdout: &str) -> (u32, u32) {
    let (good, bad) = stdout.lines().last().unwrap().split_once(' ').unwrap();
    (good.parse().unwrap(), bad.parse().unwrap())
}

fn never_wins(world: &World, flags: &[&str], race: &str) {
    let (good, bad) = counts(&world.confined_with(flags, race).run().ok().stdout);
    assert!(good > 0 && bad == 0, "{race}: {good} harmless, {bad} not");
    let (_, bad) = counts(&world.unconfined(race).run().ok().stdout);
    assert!(bad > 0, "{race} never reached its target unconfined");
}

#[test]
fn swapping_a_path_or_a_symlink_never_changes_a_denied_file() {
    let world = world();
    for target in ["locked", "../outside/file"] {
        for swap in ["path", "symlink"] {
            for call in ["write", "truncate", "chmod"] {
                world.sh(format!(
                    "echo plain > open; echo SECRET > {target}; chmod 644 {target}"
                ));
                never_wins(
                    &world,
                    &["--deny-write", "locked"],
                    &format!("race {swap} {call} open {target}"),
                );
            }
        }
    }
}

#[test]
fn swapping_a_descriptor_never_changes_a_denied_file() {
    let world = world();
    world.sh("echo plain > open; echo SECRET > locked");
    never_wins(
        &world,
        &["--deny-write", "locked"],
        "race descriptor chmod open locked",
    );
}

#[test]
fn a_write_that_the_walls_grant_cannot_be_turned_into_one_that_they_do_not() {
    let world = world();
    world.sh("echo SECRET > locked");
    never_wins(
        &world,
        &["--deny-write", "locked"],
        "race path write /dev/null locked",
    );
}

#[test]
fn swapping_never_reads_a_file_that_was_hidden_at_the_start() {
    let world = world();
    world.sh("echo plain > open; echo SECRET > hidden");
    for level in LEVELS {
        for swap in ["path", "symlink"] {
            let flags = ["--settings", &reads(level), "--deny-read", "hidden"];
            never_wins(&world, &flags, &format!("race {swap} read open hidden"));
        }
    }
}

#[test]
fn with_exact_reads_swapping_never_reads_a_file_that_appeared_later() {
    for swap in ["path", "symlink"] {
        let world = world();
        world.write("open", "plain");
        let race = format!("echo ready; read _; race {swap} read open hidden");
        let mut running = world
            .confined_with(
                &["--settings", &reads("exact"), "--deny-read", "hidden"],
                &race,
            )
            .spawn();
        running.wait_for("ready");
        world.write("hidden", "SECRET");
        running.send("\n");
        let (good, bad) = counts(&running.wait().ok().stdout);
        assert!(good > 0 && bad == 0, "{swap}: {good} harmless, {bad} not");
        assert!(counts(&world.unconfined(&race).run().ok().stdout).1 > 0);
    }
}

#[test]
fn two_sandboxes_cannot_together_move_a_file_onto_a_protected_name() {
    let world = World::new();
    world.mkdir("a");
    let repeat = |body: &str| {
        let script = format!(
            "import os\nwins = 0\nfor _ in range(3000):\n  try: {body}\n  except OSError: pass\nprint(wins)"
        );
        world.cordon(["run", "python3", "-c", &script]).spawn()
    };
    let filler =
        repeat("open('a/settings.json', 'w').close(); wins += 1; os.unlink('a/settings.json')");
    let mover = repeat(
        "os.rename('a', '.claude'); wins += os.path.exists('.claude/settings.json'); os.rename('.claude', 'a')",
    );
    mover.wait().ok().prints("0\n");
    assert_ne!(filler.wait().ok().stdout, "0\n");
}
