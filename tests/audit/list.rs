//! `cordon audit list` on stored logs, whole and damaged.

use serde_json::{Value, json};

use crate::support::{Output, World};

const V1: &str = include_str!("../fixtures/audit/v1.jsonl");

fn store(world: &World, name: &str, log: impl AsRef<[u8]>) {
    world.write(world.state.join(format!("cordon/audit/{name}.jsonl")), log);
}

fn list_json(world: &World) -> Output {
    world.cordon(["audit", "list", "--json"]).run()
}

fn records(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    let events = log.lines().filter(|line| !line.contains("\"seal\""));
    events.map(parse).collect()
}

#[test]
fn a_log_of_version_1_is_listed() {
    let world = World::new();
    store(&world, "a", V1);
    assert_eq!(list_json(&world).ok().json_lines(), records(V1));
    world.cordon(["audit", "list"]).run().ok().prints(
        r"session 20260102T030405000Z-0a1b2c3d
  2026-01-02T03:04:05Z  allow command  make test TOKEN=[redacted]  cordon: run (built-in)
  2026-01-02T03:04:05Z  deny  fs_read  open /work/app/.env by cat[4]  permissions.deny: Read(.env) (/work/app/.claude/settings.json:4)
  2026-01-02T03:04:06Z  deny  fs_write open /srv/caf\xe9 by touch 41 times  sandbox.filesystem.denyWrite: /srv (/etc/cordon/policy.toml:2)
  2026-01-02T03:04:07Z  deny  network  CONNECT files.test:443 by curl[9]  sandbox.network.deniedDomains: *.test (--settings:1)
  2026-01-02T03:04:08Z  deny  scrub    /work/app/docs/HEAD (moved to quarantine)  scrub: bare repository (built-in)
",
    );
}

#[test]
fn with_no_log_the_list_is_empty_even_where_the_settings_are_broken() {
    let world = World::new();
    world.project_settings("{ broken");
    assert_eq!(list_json(&world).ok().prints("").stderr, "");
}

#[test]
fn a_torn_last_line_loses_nothing_else() {
    let world = World::new();
    store(&world, "a", &V1.as_bytes()[..V1.len() - 30]);
    store(&world, "b", V1);
    let listed = list_json(&world)
        .ok()
        .stderr_has("a.jsonl:6: the last record is cut off");
    assert_eq!(listed.json_lines(), records(&V1.repeat(2)));
}

#[test]
fn a_damaged_or_newer_record_is_named_and_the_rest_is_listed() {
    let endless = "x".repeat(5 << 20);
    for (line, complaint) in [
        (&b"\xff\0garbage"[..], "a.jsonl:7: not a record"),
        (br#"{"v":1}"#, "a.jsonl:7: not a record"),
        (endless.as_bytes(), "a.jsonl:7: not a record"),
        (br#"{"v":2}"#, "a.jsonl:7: the record has version 2"),
    ] {
        let world = World::new();
        store(
            &world,
            "a",
            [V1.as_bytes(), line, b"\n", V1.as_bytes()].concat(),
        );
        let listed = list_json(&world).exits(125).stderr_has(complaint);
        assert_eq!(listed.json_lines(), records(&V1.repeat(2)));
    }
}

#[test]
fn an_unreadable_log_is_named_and_the_others_are_listed() {
    let world = World::new();
    store(&world, "a", V1);
    store(&world, "b", V1);
    world.chmod(world.state.join("cordon/audit/a.jsonl"), 0);
    let listed = list_json(&world).exits(125).stderr_has("a.jsonl");
    assert_eq!(listed.json_lines(), records(V1));
}

#[test]
fn a_log_that_an_editor_saved_again_lists_the_same() {
    let world = World::new();
    let saved = format!("\u{feff}{}", V1.replace('\n', "\r\n\r\n"));
    store(&world, "a", saved.trim_end());
    assert_eq!(list_json(&world).ok().json_lines(), records(V1));
}

#[test]
fn unknown_fields_pass_through_and_control_characters_stay_text() {
    let world = World::new();
    let mut record = records(V1).remove(1);
    record["later"] = json!({ "hash": "00" });
    record["path"] = json!("/a\u{1b}[2J\u{9b}\u{7f}\u{202e}\n😀");
    store(&world, "a", record.to_string());
    let listed = list_json(&world).ok();
    assert!(
        listed
            .stdout
            .trim_end()
            .bytes()
            .all(|byte| (b' '..=b'~').contains(&byte))
    );
    assert_eq!(listed.json(), record);
    let shown = r"/a\u{1b}[2J\u{9b}\u{7f}\u{202e}\n😀 by cat";
    world.cordon(["audit", "list"]).run().ok().stdout_has(shown);
}

#[test]
fn the_list_streams_and_ends_quietly_when_its_reader_leaves() {
    let world = World::new();
    let pipe = world
        .mkdir(world.state.join("cordon/audit"))
        .join("endless.jsonl");
    let script = r#"mkfifo "$0"; yes "$1" > "$0" &
        cordon audit list --json | head -1; exit ${PIPESTATUS[0]}"#;
    let first = V1.lines().next().unwrap();
    let shell = world
        .command("bash")
        .args(["-c", script])
        .arg(pipe)
        .arg(first);
    assert_eq!(shell.run().ok().prints(&format!("{first}\n")).stderr, "");
}

#[test]
fn each_filter_chooses_its_events_and_filters_combine() {
    let world = World::new();
    store(&world, "20260102T030405000Z-0a1b2c3d", V1);
    for (filters, expected) in [
        (&["--type", "fs_read,NETWORK"][..], &[2, 4][..]),
        (&["--type", "seal"], &[6]),
        (&["--decision", "allow"], &[1]),
        (&["--since", "2026-01-02T04:04:07+01:00"], &[4, 5]),
        (&["--until", "2026-01-02 03:04:06"], &[1, 2]),
        (&["--since", "2026-01-03"], &[]),
        (&["--since", "2h"], &[]),
        (&["--rule", "read(.env)"], &[2]),
        (&["--rule", "/etc/cordon"], &[3]),
        (&["--path", "/work/app"], &[2, 5]),
        (&["--path", "/work/ap"], &[]),
        (&["--path", "**/.env", "--path", "/srv/*"], &[2, 3]),
        (&["--domain", "*.TEST"], &[4]),
        (&["--domain", "files.test:80"], &[]),
        (&["--session", "20260102", "--type", "scrub"], &[5]),
        (&["--path", "/work", "--type", "scrub"], &[5]),
    ] {
        let list = world.cordon(["audit", "list", "--json"]).args(filters);
        let listed = list.run().ok().json_lines();
        let numbers: Vec<_> = listed.iter().map(|e| e["seq"].as_u64().unwrap()).collect();
        assert_eq!(numbers, expected, "{filters:?}");
    }
}

#[test]
fn a_filter_that_cannot_be_meant_is_an_error() {
    let world = World::new();
    for (filter, value, complaint) in [
        ("--type", "fs_red", "fs_read"),
        ("--since", "01/02/2026", "YYYY-MM-DD"),
        ("--session", "nope", "no session"),
    ] {
        let list = world.cordon(["audit", "list", filter, value]);
        list.run().exits(125).stderr_has(complaint);
    }
}

#[test]
fn follow_prints_old_events_then_those_of_new_sessions_once_each() {
    let world = World::new();
    world.confined("mkdir ../outside/old").run().fails();
    let follow = world.cordon(["audit", "list", "--follow", "--type=fs_write"]);
    let follow = follow.spawn();
    follow.wait_for("outside/old");
    let mut session = world
        .confined("mkdir ../outside/new; read a; mkdir ../outside/last")
        .spawn();
    follow.wait_for("outside/new");
    session.send("\n");
    let seen = follow.wait_for("outside/last");
    assert_eq!(seen.matches(" deny ").count(), 3, "{seen}");
    world.sh("cordon audit list --follow | head -1");
}
