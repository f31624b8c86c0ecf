//! Full disks, rotation and retention.

use serde_json::Value;

use crate::support::World;
use crate::verify::verdict;

pub const FLOOD: &str = "for n in $(seq 3000); do true > ../outside/$n; done 2> /dev/null";

/// A world whose log folder is a small disk of its own.
fn small_disk() -> World {
    let world = World::new();
    world.mkdir(world.state.join("cordon/audit"));
    let mount = "mount -t tmpfs -o size=64k,mode=777 small state/cordon/audit";
    world.as_root(mount).run().ok();
    world
}

fn total(world: &World, kind: &str) -> u64 {
    let list = world.cordon(["audit", "list", "--json", "--type", kind]);
    let count = |record: &Value| record["count"].as_u64().unwrap();
    list.run().ok().json_lines().iter().map(count).sum()
}

#[test]
fn a_full_disk_leaves_a_sealed_log_whose_gap_makes_up_the_total() {
    let world = small_disk();
    let run = world.confined(format!("{FLOOD}; exit 7")).run().exits(7);
    let lost = total(&world, "gap");
    run.stderr_has(&format!("{lost} event(s) could not be written"));
    assert!(lost > 0);
    assert_eq!(total(&world, "fs_write,exit") + lost, 3000 + 1);
    let verdict = verdict(&world, 2);
    assert_eq!(verdict["status"], "gap");
    assert_eq!(verdict["lost"], lost);
}

#[test]
fn logging_goes_on_when_there_is_room_again() {
    let world = small_disk();
    world.sh("head -c 40k /dev/zero > ../state/cordon/audit/ballast");
    let script = format!("{FLOOD}; echo full; read a; mkdir ../outside/later");
    let mut running = world.confined(script).spawn();
    running.wait_for("full");
    world.sh("rm ../state/cordon/audit/ballast");
    running.send("\n");
    running.wait().fails();
    assert_eq!(total(&world, "fs_write,exit,gap"), 3001 + 1);
    assert_eq!(verdict(&world, 2)["status"], "gap");
}

#[test]
fn where_the_policy_says_stop_a_full_disk_ends_the_command_and_starts_no_other() {
    let world = small_disk();
    world.user_policy("cordon.audit.onFailure = 'stop'");
    world.confined("true").run().ok();
    let flood = world.confined(format!("{FLOOD}; sleep 600")).run();
    flood.exits(125).stderr_has("cordon.audit.onFailure: stop");
    world.sh("! cat /dev/zero > ../state/cordon/audit/ballast");
    world.confined("touch ran").run().exits(125);
    assert!(!world.exists("ran"));
}

#[test]
fn a_long_session_goes_on_in_further_files_of_one_chain() {
    let world = World::new();
    world.user_policy("cordon.audit.rotateMiB = 1");
    let run = world.confined(FLOOD).run();
    run.stderr_has("and 2997 more");
    assert_eq!(total(&world, "fs_write"), 3000);
    assert_eq!(verdict(&world, 0)["status"], "intact");
    world.sh("test -z \"$(find ../state/cordon/audit -size +1025k)\"");
    world.sh("rm ../state/cordon/audit/*.part000002.jsonl");
    assert_eq!(verdict(&world, 1)["status"], "cut_off");
}

/// Stores a log of this age in days and this size, and returns its path.
pub fn old_log(world: &World, days: i64, size: usize) -> std::path::PathBuf {
    let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    let day = time.strftime("%Y%m%d");
    let session = format!("{day}T000000000Z-00000000");
    let note = format!("1 {session} 1 {}\n", "0".repeat(64));
    world.write(world.state.join(format!("cordon/seals/{day}")), note);
    let file = world.state.join(format!("cordon/audit/{session}.jsonl"));
    world.write(file, "\n".repeat(size))
}

#[test]
fn old_days_are_removed_with_a_record_of_it_and_the_rest_verifies() {
    let world = World::new();
    let old = old_log(&world, 92, 1);
    let notes = world.write(world.state.join("cordon/audit/0-notes.txt"), "mine");
    world.confined("true").run().ok();
    assert!(!world.exists(old) && world.exists(notes));
    let listed = world.cordon(["audit", "list"]).run().ok();
    listed.stdout_has("removed the logs of 1 session(s)");
    assert_eq!(verdict(&world, 0)["status"], "intact");
}

#[test]
fn a_size_limit_removes_the_oldest_days_first() {
    let world = World::new();
    world.user_policy("cordon.audit.keepMiB = 1");
    let logs = [4, 3, 2].map(|days| old_log(&world, days, 400_000));
    world.confined("true").run().ok();
    assert_eq!(logs.map(|log| world.exists(log)), [false, true, true]);
}

#[test]
fn neither_a_project_nor_a_flag_shortens_retention_and_an_admin_outranks_the_user() {
    let world = World::new();
    let log = old_log(&world, 10, 1);
    world.project_policy("cordon.audit.keepDays = 1");
    let flags = ["--settings", r#"{"cordon": {"audit": {"keepDays": 1}}}"#];
    world.confined_with(&flags, "true").run().ok();
    assert!(world.exists(&log));

    let world = World::new();
    let log = old_log(&world, 10, 1);
    world.user_policy("cordon.audit.keepDays = 1");
    world.managed("/etc/cordon/policy.toml", "cordon.audit.keepDays = 30");
    world.confined("true").run().ok();
    assert!(world.exists(&log));
}
