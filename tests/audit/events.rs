//! What a real session writes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{World, wait_until};

#[test]
fn a_refusal_names_process_target_rule_file_and_line() {
    let world = World::new();
    world.write("secret", "text");
    let settings = world.project_policy("[sandbox.filesystem]\n\ndenyRead = ['./secret']\n");
    world.sh("cat secret");
    world.confined("cat secret").run().fails();

    let listed = world.cordon(["audit", "list", "--json"]).run().ok();
    assert_eq!(listed.json_lines(), world.events());
    let event = world.event("fs_read", "secret");
    assert_eq!(event["v"], 1);
    assert_eq!(event["decision"], "deny");
    assert_eq!(event["process"], "cat");
    assert_eq!(event["rule"], "sandbox.filesystem.denyRead: ./secret");
    assert_eq!(event["source"], format!("{}:3", settings.display()));
    assert!(event["pid"].is_u64() && event["seq"].is_u64());
    let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).as_secs().abs() < 3600);
}

#[test]
fn a_path_that_is_not_utf8_is_logged_without_loss() {
    let world = World::new();
    let path = world.outside.join(OsStr::from_bytes(b"caf\xe9"));
    world.cordon(["run", "touch"]).arg(&path).run().fails();
    let event = &world.events_of("fs_write")[0];
    let bytes = BASE64_STANDARD.decode(event["path_base64"].as_str().unwrap());
    assert_eq!(bytes.unwrap(), path.as_os_str().as_bytes());
}

#[test]
fn a_flood_of_one_refusal_is_a_few_records_with_the_exact_total() {
    let world = World::new();
    let flood = "for n in $(seq 5000); do true > ../outside/file; done 2> /dev/null";
    world.confined(flood).run().fails().stderr_has("5000 times");
    let records = world.events_of("fs_write");
    let count = |record: &Value| record["count"].as_u64().unwrap();
    assert_eq!(records.iter().map(count).sum::<u64>(), 5000);
    assert!(records.len() <= 62, "{} records", records.len());
}

#[test]
fn a_refusal_is_in_the_log_at_once_and_survives_a_killed_cordon() {
    let world = World::new();
    let running = world.confined("mkdir ../outside/new; cat").spawn();
    let listed = || world.cordon(["audit", "list"]).run().ok().stdout;
    wait_until("it is listed", || listed().contains("outside/new by mkdir"));
    running.signal(Signal::KILL);
    running.wait();
    assert!(listed().contains("outside/new by mkdir"));
}

#[test]
fn the_command_line_is_logged_without_its_secrets() {
    let world = World::new();
    world
        .confined("API_TOKEN=hunter2 true --password hunter2")
        .run()
        .ok();
    let command = &world.events_of("command")[0]["command"];
    let expected = "'API_TOKEN=[redacted] true --password [redacted]'";
    assert!(command.as_str().unwrap().ends_with(expected), "{command}");
    world.unconfined("grep -r hunter2 ../state").run().exits(1);
}

#[test]
fn a_confined_command_can_neither_read_nor_change_the_log() {
    let world = World::new();
    world.confined("true").run().ok();
    let first = world.sh("ls ../state/cordon/audit/*").stdout;
    let before = world.read(first.trim());
    for attempt in ["cat", "truncate -s 0", "rm"] {
        let script = format!("{attempt} {first}");
        world
            .confined_with(&["--allow-write", "../state"], &script)
            .run()
            .fails();
    }
    assert_eq!(world.read(first.trim()), before);
    world.sh(format!("rm {first}"));
}

#[test]
fn without_a_place_for_the_log_the_command_does_not_run() {
    let world = World::new();
    world.chmod(world.mkdir(world.state.join("cordon/audit")), 0o500);
    world
        .confined("touch ran")
        .run()
        .exits(125)
        .stderr_has("XDG_STATE_HOME");
    assert!(!world.exists("ran"));
}
