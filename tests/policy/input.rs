//! Settings files as people save them, and ones that are broken or too large.

use serde_json::json;

use crate::{MANAGED, World, decision};

const JSON: &str = ".claude/settings.json";
const TOML: &str = ".cordon.toml";

#[test]
fn a_broken_file_stops_the_start_with_its_line_and_column() {
    let world = World::new();
    #[rustfmt::skip]
    let cases: &[(&str, &[u8], &str)] = &[
        (JSON, b"{\n  \"a\": [1 2]\n}", "2:10: invalid JSON"),
        (JSON, b"{\n  \"a\": \"cut", "2:8: invalid JSON"),
        (JSON, b"[]", "1:1: settings must be a table"),
        (JSON, b"\xff\xfe{\0}\0", "1:1: this is not UTF-8 text"),
        (JSON, b"{\"permissions\": {\n \"deny\": \"Bash\"}}", "2:10: permissions.deny must be a list, not a string"),
        (JSON, b"{\"permissions\": {\"deny\": [\"Bash\",\n 7]}}", "2:2: an entry of permissions.deny must be a string"),
        (JSON, b"{\"permissions\": {\"defaultMode\":\n\"dontask\"}}", "2:1: permissions.defaultMode must be"),
        (JSON, b"{\"sandbox\": {\n\"enabled\": \"true\"}}", "2:12: sandbox.enabled must be true or false"),
        (JSON, b"{\"sandbox\": {\"filesystem\": {\n\"denyread\": [\"a\"]}}}", "2:1: unknown key \"denyread\" (did you mean \"denyRead\"?)"),
        (JSON, b"{\n\"permission\": {\"deny\": [\"Bash\"]}}", "2:1: unknown key \"permission\""),
        (JSON, b"{\n\"deny\": [\"Bash\"]}", "2:1: unknown key \"deny\""),
        (TOML, b"[sandbox]\nenabled = yes", "2:11: invalid TOML"),
        (TOML, b"[cordon]\nreads = 'exactly'", "2:9: cordon.reads must be"),
        (TOML, b"[sandbox.network]\ndeniedDomains = ['a b']", "2:18: sandbox.network.deniedDomains"),
    ];
    for (file, content, message) in cases {
        let path = world.write(file, content);
        let run = world.confined("touch ran").run().exits(125);
        run.stderr_has(&format!("{}:{message}", path.display()));
        assert!(!world.exists("ran"));
        world.write(file, "");
    }
    world.managed(MANAGED, "{");
    let run = world.confined("true").run().exits(125);
    run.stderr_has(&format!("{MANAGED}:1:"));
}

#[test]
fn a_file_as_people_save_it_means_what_the_clean_one_does() {
    let world = World::new();
    #[rustfmt::skip]
    let cases = [
        (JSON, "\u{feff}{\r\n\t\"permissions\": {\"deny\": [\"Read(a)\"]}\r\n}\r\n"),
        (JSON, "// Ours\n{\"permissions\": {/* no */ \"deny\": [\"Read(a)\",],},}"),
        (JSON, r#"{"permissions": {"deny": ["Read(a)"]}, "permissions": {"deny": []}}"#),
        (JSON, r#"{"$schema": "x", "permissions": {"//": "why", "allow": null, "deny": [" Read(a) "]}}"#),
        (TOML, "\u{feff}# Ours\r\n[permissions]\r\ndeny = [\r\n  'Read(a)',\r\n]\r\n"),
        (TOML, "permissions.deny = ['Read(a)']"),
    ];
    for (file, content) in cases {
        world.write(file, content);
        let asked = world.cordon(["policy", "why", "read", "a"]).run().ok();
        asked.stdout_has("deny\n").stderr_lacks("cordon:");
        world.write(file, "");
    }
}

#[test]
fn a_deny_holds_in_another_letter_case_or_unicode_form() {
    let world = World::new();
    world.write("caf\u{e9}/menu", "hidden");
    world.confined("cat caf*/menu").run().ok();
    for name in ["cafe\u{301}", "CAF\u{c9}"] {
        world.project_settings(json!({"permissions": {"deny": [format!("Read({name}/**)")]}}));
        world.confined("cat caf*/menu").run().fails().prints("");
    }
}

#[test]
fn an_empty_file_is_an_empty_layer() {
    let world = World::new();
    for (json, toml) in [
        ("", ""),
        ("\u{feff} \r\n", "\n"),
        ("// Nothing\n", "# Nothing"),
    ] {
        world.write(JSON, json);
        world.write(TOML, toml);
        world.confined("true").run().ok().stderr_lacks("cordon:");
    }
}

#[test]
fn what_is_no_readable_file_stops_the_start() {
    let world = World::new();
    for make in ["mkfifo", "mkdir", "ln -s /dev/zero", "ln -s nowhere"] {
        world.sh(format!("rm -rf {TOML}; {make} {TOML}"));
        let run = world.confined("true").run().exits(125);
        run.stderr_has(".cordon.toml: cannot read these settings");
    }
    world.sh(format!("rm {TOML}"));
    let run = world
        .confined_with(&["--settings", "absent.json"], "true")
        .run();
    run.exits(125).stderr_has("absent.json: cannot read");
}

#[test]
fn ten_thousand_rules_load_and_hold() {
    let world = World::new();
    let rules: Vec<_> = (0..10_000)
        .map(|n| format!("Read(/lib/{n}/*.key)"))
        .collect();
    world.project_settings(json!({"permissions": {"deny": rules}}));
    world.write("lib/9999/a.key", "hidden");
    let run = world.confined("cat README.md lib/9999/a.key").run();
    run.fails().prints("A project.\n");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let world = World::new();
    let deny = |rules| json!({"permissions": {"deny": rules}}).to_string();
    let nest = |open: &str| open.repeat(200_000);
    for (file, content, message) in [
        (JSON, " ".repeat(5 << 20), "over 4194304 bytes"),
        (
            JSON,
            deny(vec!["Bash".to_owned(); 50_001]),
            "at most 50000 rules",
        ),
        (
            JSON,
            deny(vec![format!("Read({})", "a/".repeat(3000))]),
            "at most 4096 bytes",
        ),
        (
            JSON,
            json!({"cordon": {"dropEnv": vec!["A"; 1001]}}).to_string(),
            "at most 1000 entries",
        ),
        (JSON, format!("{{\"a\": {}", nest("[")), "invalid JSON"),
        (JSON, nest("{\"a\":"), "invalid JSON"),
        (TOML, format!("a = {}", nest("[")), "invalid TOML"),
        (TOML, format!("{}a = 1", nest("a.")), "invalid TOML"),
    ] {
        world.write(file, content);
        world.confined("true").run().exits(125).stderr_has(message);
        world.write(file, "");
    }
    assert_eq!(decision(&world, &["read", "a"]), "allow");
}

#[test]
fn a_files_text_reaches_the_terminal_as_text() {
    let world = World::new();
    world.project_settings(json!({
        "permissions": {"deny": ["Read(a\u{1b}[2J )"], "\u{1b}[2J": 1},
        "env": {"\u{1b}[2J": "a"},
    }));
    for args in [
        &["policy", "show"][..],
        &["policy", "check"],
        &["trust", "--yes"],
        &["run", "true"],
    ] {
        let run = world.cordon(args).run();
        let all = run.stdout + &run.stderr;
        assert!(
            all.contains(r"\u{1b}[2J") && !all.contains('\u{1b}'),
            "{all}"
        );
    }
}
