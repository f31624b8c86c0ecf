//! `cordon audit export`, read back by other people's parsers.

use cordon_audit::{Event, Kind};
use cordon_policy::Decision;
use serde_json::{Value, json};

use crate::checkers::{
    HOSTILE_NAMES, checker, event, every_sort_of_event, refuse_hostile_names, store_session,
};
use crate::support::{Output, World};

const V1: &str = include_str!("../fixtures/audit/v1.jsonl");

fn export(world: &World, format: &str, more: &[&str]) -> Output {
    let export = world.cordon(["audit", "export", "--format", format]);
    export.args(more).run().ok()
}

/// The fixture, as if it had been copied from the machine `box`.
fn export_fixture(world: &World, format: &str) -> Output {
    world.write("copy.jsonl", V1);
    export(world, format, &["--host", "box", "copy.jsonl"])
}

/// A world with every sort of record, and how many there are.
fn varied() -> (World, usize) {
    let world = World::new();
    store_session(&world, every_sort_of_event());
    refuse_hostile_names(&world);
    let with_seals = world.events().len() + 2;
    (world, with_seals)
}

#[test]
fn every_sort_of_record_is_valid_ocsf() {
    let (world, records) = varied();
    let events = export(&world, "ocsf", &[]).stdout;
    let validate = |events: &str| checker(&world, "ocsf.py").stdin(events).run();
    validate(&events).ok().prints(&format!("{records}\n"));
    validate(&events.replace("\"port\":443", "\"port\":\"443\"")).fails();
}

#[test]
fn ocsf_has_each_fact_in_its_own_place() {
    let events = export_fixture(&World::new(), "OCSF").json_lines();
    let types: Vec<_> = events.iter().map(|event| &event["type_uid"]).collect();
    assert_eq!(
        json!(types),
        json!([100701, 100102, 100103, 400105, 100199, 99])
    );
    for (index, pointer, expected) in [
        (0, "/process/cmd_line", json!("make test TOKEN=[redacted]")),
        (1, "/time", json!(1_767_323_045_250_u64)),
        (1, "/file/name", json!(".env")),
        (1, "/action", json!("Denied")),
        (1, "/actor/process/pid", json!(4)),
        (1, "/policy/name", json!("permissions.deny: Read(.env)")),
        (1, "/policy/uid", json!("/work/app/.claude/settings.json:4")),
        (1, "/device/hostname", json!("box")),
        (1, "/metadata/uid", json!("20260102T030405000Z-0a1b2c3d/2")),
        (2, "/count", json!(41)),
        (2, "/unmapped/path_base64", json!("L3Nydi9jYWbp")),
        (3, "/dst_endpoint/hostname", json!("files.test")),
    ] {
        assert_eq!(events[index].pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(events[1].pointer("/actor/user"), None, "a copy's owner");
}

#[test]
fn every_sort_of_record_decodes_as_otlp() {
    let (world, records) = varied();
    store_session(&world, vec![event(Kind::Hook, Decision::Allow); 250]);
    let decode = |requests: String| checker(&world, "otlp.py").stdin(requests).run().ok();
    let all = decode(export(&world, "otlp", &[]).stdout).json_lines();
    assert_eq!(all.len(), records + 251);
    assert_eq!(all[0]["process.user.id"], world.uid());
    let refusal = &decode(export_fixture(&world, "otlp").stdout).json_lines()[3];
    for (name, expected) in [
        ("time", json!(1_767_323_047_000_000_000_u64)),
        ("severity", json!(13)),
        ("event", json!("cordon.network")),
        ("host.name", json!("box")),
        ("server.address", json!("files.test")),
        ("server.port", json!(443)),
        ("cordon.source", json!("--settings:1")),
    ] {
        assert_eq!(refusal[name], expected, "{name}");
    }
}

#[test]
fn a_syslog_message_has_its_header_and_then_the_record() {
    let messages = export_fixture(&World::new(), "syslog").stdout;
    assert_eq!(messages.lines().count(), 6);
    let head = "<108>1 2026-01-02T03:04:05.250000Z box cordon - fs_read - ";
    let json = messages.lines().nth(1).unwrap().strip_prefix(head).unwrap();
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    assert_eq!(parse(json), parse(V1.lines().nth(1).unwrap()));
}

#[test]
fn a_long_record_is_shortened_to_fit_syslog_and_stays_json() {
    let world = World::new();
    let long = Event {
        command: Some("é\u{1}".repeat(30_000)),
        detail: Some("x".repeat(9000)),
        ..event(Kind::Command, Decision::Allow)
    };
    store_session(&world, [long]);
    let message = export(&world, "syslog", &["--type", "command"]).stdout;
    assert!((4000..=8001).contains(&message.len()), "{}", message.len());
    let record: Value = serde_json::from_str(&message[message.find('{').unwrap()..]).unwrap();
    assert_eq!(record["truncated"], true);
    assert_eq!(record["rule"], "key: entry");
}

#[test]
fn hostile_names_stay_text_in_the_terminal_in_every_format() {
    let world = World::new();
    let summary = refuse_hostile_names(&world).stderr;
    assert_eq!(world.events_of("fs_write").len(), HOSTILE_NAMES.len());
    let list = world.cordon(["audit", "list"]).run().ok().stdout;
    let exports = ["ocsf", "otlp", "syslog", "csv"].map(|f| export(&world, f, &[]).stdout);
    for text in exports.iter().chain([&list, &summary]) {
        assert!(text.contains("[2J"), "{text}");
        let text = text.replace("\r\n", "\n");
        let acts = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
        assert!(
            !text.contains(acts) && !text.contains("\nlines"),
            "{text:?}"
        );
    }
}

#[test]
fn no_csv_cell_is_a_formula_whether_commas_or_semicolons_part_them() {
    const READ: &str = "import csv, json, sys
print(json.dumps(list(csv.reader(sys.stdin, delimiter=sys.argv[1]))))";
    let world = World::new();
    refuse_hostile_names(&world);
    let csv = export(&world, "csv", &["--type", "fs_write"]).stdout;
    let read = |separator| -> Vec<Vec<String>> {
        let python = world.command("python3").args(["-c", READ, separator]);
        serde_json::from_value(python.stdin(csv.clone()).run().ok().json()).unwrap()
    };
    for cell in [read(","), read(";")].concat().concat() {
        assert!(!cell.trim().starts_with(['=', '+', '-', '@']), "{cell}");
    }
    let rows = read(",");
    assert_eq!(rows.len(), 1 + HOSTILE_NAMES.len());
    assert!(rows.iter().all(|row| row.len() == rows[0].len()));
    let column = |name| rows[0].iter().position(|title| title == name).unwrap();
    assert_eq!(rows[4][column("process")], "'=cmd|' C calc'!");
    let path = world.outside.join(HOSTILE_NAMES[3]);
    assert_eq!(rows[4][column("path")], path.to_str().unwrap());
}

#[test]
fn a_damaged_line_is_named_and_the_rest_is_exported() {
    let world = World::new();
    world.write("copy.jsonl", format!("garbage\n{V1}"));
    let export = world.cordon(["audit", "export", "--format=ocsf", "copy.jsonl"]);
    let output = export.run().exits(125).stderr_has("copy.jsonl:1");
    assert_eq!(output.json_lines().len(), 6);
}
