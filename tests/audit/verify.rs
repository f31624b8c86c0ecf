//! `cordon audit verify` on logs that are whole, altered and unfinished.

use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::{World, wait_until};

const V1: &str = include_str!("../fixtures/audit/v1.jsonl");
const V1_SEALS: &str = include_str!("../fixtures/audit/v1.seals");

/// A world that holds the fixture, and the fixture's file.
fn stored() -> (World, PathBuf) {
    let world = World::new();
    world.write(world.state.join("cordon/seals/20260102"), V1_SEALS);
    let file = "cordon/audit/20260102T030405000Z-0a1b2c3d.jsonl";
    let file = world.write(world.state.join(file), V1);
    (world, file)
}

#[track_caller]
pub fn verdict(world: &World, exit: i32) -> Value {
    let verify = world.cordon(["audit", "verify", "--json"]);
    verify.run().exits(exit).json()
}

/// The chain as the manual describes it.
fn rehashed(log: &str) -> String {
    let mut hash = "0".repeat(64);
    let line = |line: &str| {
        let (content, _) = line.rsplit_once(r#","hash":""#).unwrap();
        hash = hex::encode(Sha256::digest(format!("{hash}{content}")));
        format!("{content},\"hash\":\"{hash}\"}}\n")
    };
    log.lines().map(line).collect()
}

#[test]
fn a_log_of_version_1_verifies_even_after_an_editor_saved_it() {
    let (world, file) = stored();
    let verify = world.cordon(["audit", "verify"]).run().ok();
    verify.prints("1 session(s) sound, 0 incomplete, 0 altered; 6 record(s) verified\n");
    let saved = format!("\u{feff}{}", V1.replace('\n', "\r\n"));
    world.write(file, saved.trim_end());
    assert_eq!(verdict(&world, 0)["status"], "intact");
}

#[test]
fn a_real_session_is_chained_as_the_manual_says_and_sealed() {
    let world = World::new();
    world.confined("touch ../outside/a").run().fails();
    assert_eq!(verdict(&world, 0)["status"], "intact");
    let log = world.sh("cat ../state/cordon/audit/*").stdout;
    assert_eq!(rehashed(&log), log);
}

#[test]
fn the_first_record_that_was_changed_is_named_with_what_was_done_to_it() {
    let (world, file) = stored();
    for (change, status, seq) in [
        ("3s/41/14/", "edited", 3),
        ("3s/\"seq\":3/\"seq\":2/", "edited", 3),
        ("2s/,\"hash.*/}/", "edited", 2),
        ("4s/.*/garbage/", "edited", 4),
        ("6s/ended/began/", "edited", 6),
        ("1d", "removed", 1),
        ("3,4d", "removed", 3),
        ("2{h;d};4G", "reordered", 2),
        ("2p", "inserted", 3),
        ("3i garbage", "inserted", 3),
        ("$p", "inserted", 7),
        ("4s/0a1b2c3d/ffffffff/", "inserted", 4),
        ("5,$d", "cut_off", 5),
        ("d", "cut_off", 1),
    ] {
        world.write(&file, V1);
        let sed = world.command("sed").args(["-i", change]).arg(&file);
        sed.run().ok();
        let verdict = verdict(&world, 1);
        assert_eq!(verdict["status"], status, "{change}: {verdict}");
        assert_eq!(verdict["seq"], seq, "{change}: {verdict}");
    }
    world.write(&file, V1.replace("41,", "14,"));
    let said = format!("{}:3: altered: record 3 was edited", file.display());
    let verify = world.cordon(["audit", "verify"]).run();
    verify.exits(1).stdout_has(&said);
}

#[test]
fn no_changed_byte_and_no_cut_passes() {
    let dir = tempfile::tempdir().unwrap();
    let store = cordon_audit::Store::new(dir.path());
    let file = store.file("20260102T030405000Z-0a1b2c3d", 1);
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let is_sound = |log: &[u8]| {
        std::fs::write(&file, log).unwrap();
        let verdict = cordon_audit::verify(&store.sessions().unwrap()[0], None);
        verdict.unwrap().status.is_sound()
    };
    assert!(is_sound(V1.as_bytes()));
    for at in 0..V1.len() - 1 {
        let mut log = V1.as_bytes().to_vec();
        assert!(!is_sound(&log[..at]), "cut at {at}");
        log[at] ^= 1;
        assert!(!is_sound(&log), "byte {at}");
    }
}

#[test]
fn a_removed_log_is_missed() {
    let (world, file) = stored();
    std::fs::remove_file(file).unwrap();
    assert_eq!(verdict(&world, 1)["status"], "missing");
}

#[test]
fn new_hashes_are_caught_only_by_a_seal_that_was_kept_elsewhere() {
    let (world, file) = stored();
    let seal = V1_SEALS.split_whitespace().last().unwrap();
    let against_seal = || world.cordon(["audit", "verify", "--seal", seal]).run();
    against_seal().ok();
    world.write(file, rehashed(&V1.replace("41,", "14,")));
    assert_eq!(verdict(&world, 1)["status"], "rewritten");
    world.sh("rm -r ../state/cordon/seals");
    assert_eq!(verdict(&world, 0)["status"], "intact");
    against_seal().exits(1);
}

#[test]
fn a_running_session_is_sound_and_a_killed_one_is_unfinished_not_altered() {
    let world = World::new();
    let running = world.confined("echo started; cat").spawn();
    running.wait_for("started");
    wait_until("it is logged", || !world.events().is_empty());
    assert_eq!(verdict(&world, 0)["status"], "running");
    running.signal(Signal::KILL);
    running.wait();
    assert_eq!(verdict(&world, 2)["status"], "unfinished");
    world.sh(r#"printf '{"v":1,"se' | tee -a ../state/cordon/audit/*"#);
    assert_eq!(verdict(&world, 2)["status"], "unfinished");
}
