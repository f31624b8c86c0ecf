//! Sessions wait for each other only where they can write to the same place.

use std::path::Path;

use rustix::process::{Signal, kill_process_group};

use crate::support::{Running, World, wait_until};

/// A session that is stopped in the middle of renaming a folder in `dir`.
fn stopped_while_renaming(world: &World, flags: &[&str], dir: &str) -> Running {
    stopped_around(0, world, flags, dir)
}

/// The same, when this many workspaces within it are in use.
fn stopped_around(inner: usize, world: &World, flags: &[&str], dir: &str) -> Running {
    world.sh(format!(
        "mkdir -p {dir}/a; cd {dir}/a; seq 300 | xargs touch"
    ));
    let work = format!(
        "import os\nos.chdir('{dir}')\nwhile True: os.rename('a', 'b'); os.rename('b', 'a'); print('on', flush=True)"
    );
    let running = world
        .cordon(["run"])
        .args(flags)
        .args(["python3", "-ISc", &work])
        .spawn();
    running.wait_for("on");
    let lock = world.state.join("cordon/locks/names");
    let number = format!(
        ":{} ",
        std::os::unix::fs::MetadataExt::ino(&lock.metadata().unwrap())
    );
    let depth = |dir: &Path| dir.canonicalize().unwrap().ancestors().count();
    // The workspace's ranges, and two more for a folder beside it.
    let ranges = depth(&world.project) + 2 * usize::from(dir.starts_with("..")) + inner;
    let is_held = || {
        let locks = std::fs::read_to_string("/proc/locks").unwrap();
        let ours = locks
            .lines()
            .filter(|line| line.contains(&number) && line.contains("WRITE"));
        ours.count() >= ranges
    };
    wait_until("it has stopped with the lock", || {
        kill_process_group(running.pid(), Signal::CONT).unwrap();
        wait_until("it has the lock", is_held);
        kill_process_group(running.pid(), Signal::STOP).unwrap();
        world.unconfined("true").run();
        is_held()
    });
    running
}

/// Starts `work` in `dir`, and lets the holder go on once `work` has said what it waits for.
fn waits_and_says_so(world: &World, holder: &Running, dir: &str, flags: &str, work: &str) {
    let line = format!("cordon run {flags} -c '{work}' 2>&1");
    let waiting = world.unconfined(line).cwd(dir).spawn();
    waiting.wait_for("waiting for another command that is changing files in /");
    assert!(!waiting.has_exited());
    kill_process_group(holder.pid(), Signal::CONT).unwrap();
    holder.signal(Signal::KILL);
    waiting.wait().ok();
}

#[test]
fn a_stopped_session_holds_up_a_nested_workspace_and_no_other() {
    let world = World::new();
    world.sh("git init -q inner; git init -q ../other");
    let shared = ["--allow-write", world.outside.to_str().unwrap()];
    let holder = stopped_while_renaming(&world, &shared, ".");
    let work = "touch f ../outside/f; mv f g; mv ../outside/f ../outside/g";
    world
        .confined_with(&shared, work)
        .cwd("../other")
        .run()
        .ok()
        .stderr_lacks("wait");
    waits_and_says_so(&world, &holder, "inner", "", "touch f");
}

#[test]
fn a_rename_holds_up_a_nested_workspace_that_was_at_work_before_it() {
    let world = World::new();
    world.sh("git init -q inner");
    let work = "seq 60 | xargs touch; echo ready; read go; mkdir late";
    let line = format!("cordon run -c '{work}' 2>&1");
    let mut waiting = world.unconfined(line).cwd("inner").spawn();
    waiting.wait_for("ready");
    let holder = stopped_around(1, &world, &[], ".");
    waiting.send("\n");
    waiting.wait_for("waiting for another command that is changing files in /");
    assert!(!world.exists("inner/late"));
    kill_process_group(holder.pid(), Signal::CONT).unwrap();
    holder.signal(Signal::KILL);
    waiting.wait().ok();
    assert!(world.exists("inner/late"));
}

#[test]
fn a_rename_in_a_shared_folder_holds_up_only_what_is_done_there() {
    let world = World::new();
    world.sh("git init -q ../other");
    let shared = ["--allow-write", world.outside.to_str().unwrap()];
    let holder = stopped_while_renaming(&world, &shared, "../outside");
    world
        .confined_with(&shared, "touch f; mv f g")
        .cwd("../other")
        .run()
        .ok()
        .stderr_lacks("wait");
    waits_and_says_so(
        &world,
        &holder,
        "../other",
        &shared.join(" "),
        "touch ../outside/f",
    );
}
