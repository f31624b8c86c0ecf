//! Questions about many users and machines, asked of what a receiver holds.

use cordon_audit::{Event, Kind};
use cordon_policy::Decision;
use serde_json::{Value, json};

use crate::checkers::{event, refuse_hostile_names, store_session};
use crate::support::World;

const V1: &str = include_str!("../fixtures/audit/v1.jsonl");
/// A session with every member that records have had since then.
const FULL: &str = include_str!("../fixtures/audit/v1.full.jsonl");

/// Two real sessions, and the fixtures'.
fn fleet() -> World {
    let world = World::new();
    world.write(world.home.join(".ssh/id_rsa"), "key");
    let run = world.confined_with(
        &["--label", "team=café"],
        "cat ~/.ssh/id_rsa; touch Makefile",
    );
    run.run().ok();
    refuse_hostile_names(&world);
    world.write("old.jsonl", V1);
    world.write("full.jsonl", FULL);
    world
}

/// Exports it all as a forwarder would send it, and has `filter` make a receiver's file of that.
fn receive(world: &World, format: &str, filter: &str) {
    let export = format!("cordon audit export --format {format}");
    let all = format!("{export}; {export} full.jsonl; {export} --host old.corp old.jsonl");
    world.sh(format!("({all}) | {filter} > received"));
}

fn statuses(world: &World, exit: i32) -> Vec<Value> {
    let verify = world.cordon(["audit", "verify", "--json", "received"]);
    let all = verify.run().exits(exit).json_lines().into_iter();
    all.map(|mut session| session["status"].take()).collect()
}

#[test]
fn what_a_receiver_holds_verifies_in_any_order_with_repeats_and_among_other_lines() {
    let world = fleet();
    let mixed = r#"sed 'p; a Jan  2 03:04:05 box sshd[7]: {"v":9}' | sort -r"#;
    let as_rsyslog_writes = r"sed -E 's/^<[0-9]+>1 ([^ ]+ [^ ]+ cordon) - [a-z_]+ - /\1 /'";
    let with_sorted_keys =
        "cut -d' ' -f8- | python3 -m json.tool --json-lines --compact --sort-keys";
    for (format, filter) in [
        ("syslog", mixed),
        ("syslog", as_rsyslog_writes),
        ("syslog", with_sorted_keys),
        ("otlp", mixed),
    ] {
        receive(&world, format, filter);
        assert_eq!(statuses(&world, 0), ["intact"; 4], "{format} | {filter}");
        let page = world.sh("cat received | cordon audit report -o - /dev/stdin");
        page.stdout_has("Sessions<dd>4<")
            .stdout_has("Altered logs<dd>0<");
    }
    let report = world.cordon(["audit", "report", "-o", "received", "received"]);
    report.run().exits(125).stderr_has("is a log");
}

#[test]
fn a_change_at_the_receiver_is_found_and_a_missing_end_is_only_incomplete() {
    let world = fleet();
    for (change, status, exit) in [
        ("s/\"count\":41/\"count\":4/", "edited", 1),
        ("/files.test/d", "removed", 1),
        ("/old.corp cordon - command/d", "partial", 2),
        ("/old.corp cordon - seal/d", "unfinished", 2),
    ] {
        receive(&world, "syslog", &format!("sed '{change}'"));
        let found = statuses(&world, exit);
        assert_eq!(found, [status, "intact", "intact", "intact"], "{change}");
    }
    receive(
        &world,
        "syslog",
        "sed '/files.test/{p;s/files.test/other.test/}'",
    );
    assert_ne!(statuses(&world, 1)[0], "intact");
    let verify = world.cordon(["audit", "verify", "received", "--user", "ada"]);
    verify
        .run()
        .ok()
        .stdout_has("1 session(s) sound, 0 incomplete");
}

#[test]
fn a_record_that_syslog_shortened_is_not_taken_for_an_altered_one() {
    let world = World::new();
    let long = Event {
        command: Some("x".repeat(9000)),
        ..event(Kind::Command, Decision::Allow)
    };
    store_session(&world, [long]);
    world.sh("cordon audit export --format syslog > received");
    assert_eq!(statuses(&world, 2), ["partial"]);
}

#[test]
fn events_are_chosen_by_user_machine_label_severity_and_each_users_home() {
    let world = fleet();
    receive(&world, "syslog", "cat");
    world.sh("mkdir -p remote/2026; mv received remote/2026/all.log");
    let count = |filters: &str| {
        let list = world.sh(format!("cordon audit list --json {filters} remote"));
        list.json_lines().len()
    };
    for (filters, expected) in [
        ("--path '~/.ssh'", 2),
        ("--path '~/.ss*' --user ada", 1),
        ("--path '~/.ssh' --user 1001,nobody", 1),
        ("--host OLD", 5),
        ("--host 'lap*' --severity high", 2),
        ("--label team --type exit", 2),
        ("--label team=café --type exit", 1),
        ("--label team=red --label team=café --type exit", 2),
        ("--label team --label other", 0),
        ("--report-only", 1),
    ] {
        assert_eq!(count(filters), expected, "{filters}");
    }
    world
        .sh("cordon audit list --decision deny --user ada remote")
        .stdout_has("ada@laptop-17  deny  permission Bash git push in /srv/ada/app")
        .stdout_has("[high: credential_read]");
    let hit = world.sh("cordon audit list --report-only --by user --json remote");
    let hit = hit.json();
    assert_eq!(json!([hit["name"], hit["events"]]), json!(["ada", 3]));
    assert_eq!(hit["targets"], json!({"paste.test:443": 3}));
    let page = world.sh("cordon audit report -o - remote");
    page.stdout_has("ada on laptop-17 (3)")
        .stdout_has("default, version 12");
}

#[test]
fn a_log_with_every_member_opens_verifies_and_exports_as_valid_ocsf() {
    let world = World::new();
    world.write("full.jsonl", FULL);
    world.sh("cordon audit verify full.jsonl");
    let events = world.sh("cordon audit export --format ocsf full.jsonl");
    let validate = crate::checkers::checker(&world, "ocsf.py");
    validate.stdin(events.stdout.clone()).run().ok();
    let events = events.json_lines();
    let traffic = events.iter().find(|it| it["type_uid"] == 400_106).unwrap();
    assert_eq!(
        traffic["traffic"],
        json!({"bytes_out": 90_000, "bytes_in": 200})
    );
    assert_eq!(traffic["severity"], "Critical");
    assert_eq!(traffic["device"]["hostname"], "laptop-17");
    assert_eq!(traffic["metadata"]["labels"], json!(["team=red"]));
}
