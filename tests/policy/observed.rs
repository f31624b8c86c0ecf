//! Decisions that were observed from Claude Code 2.1.358, with its sandbox off.

use std::fs;

use serde_json::Value;

use crate::{MANAGED, World, decision, trust};

const CASES: &str = include_str!("../fixtures/permission-cases.jsonl");

/// Where Cordon is stricter on purpose, as docs/permissions.md lists.
const STRICTER: [(u64, &str); 10] = [
    (57, "deny"),
    (98, "deny"),
    (133, "deny"),
    (145, "ask"),
    (149, "deny"),
    (152, "ask"),
    (154, "deny"),
    (156, "deny"),
    (163, "deny"),
    (164, "deny"),
];

#[test]
fn cordon_decides_as_claude_code_does_but_where_it_is_stricter_on_purpose() {
    let world = World::new();
    for file in [
        "note.txt",
        "lib/note.txt",
        "src/f.txt",
        "lib/src/f.txt",
        "../out/f.txt",
    ] {
        world.write(file, "text");
    }
    world.sh("rm -rf .git; ln -s note.txt link-in; ln -s ../out/f.txt link-out");
    let cases = CASES
        .replace("{ROOT}", world.root.to_str().unwrap())
        .replace("{PROJ}", world.project.to_str().unwrap())
        .replace("{HOME}", world.home.to_str().unwrap());

    let mut wrong = Vec::new();
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| case[name].as_str().unwrap();
        let mut args = vec!["--permission-mode", text("mode")];
        args.extend([
            "--settings",
            r#"{"sandbox": {"autoAllowBashIfSandboxed": false}}"#,
        ]);
        let mut files = Vec::new();
        for (layer, settings) in case["settings"].as_object().unwrap() {
            files.push(match layer.as_str() {
                "user" => world.user_settings(settings),
                "project" => world.project_settings(settings),
                "local" => world.local_settings(settings),
                "managed" => world.managed(MANAGED, settings),
                "flag" => {
                    args.extend(["--settings", "../flag/settings.json"]);
                    world.write("../flag/settings.json", settings.to_string())
                }
                drop_in => world.managed(format!("/etc/claude-code/{drop_in}"), settings),
            });
        }
        if case["trusted"] == true {
            trust(&world);
        } else {
            world.cordon(["trust", "--revoke"]).run().ok();
        }
        let input = case["input"].to_string();
        args.extend(["tool", text("tool"), &input]);
        let found = decision(&world, &args);
        let stricter = STRICTER.iter().find(|(id, _)| case["id"] == *id);
        if found != stricter.map_or(text("decision"), |stricter| stricter.1) {
            wrong.push(format!("{found} for {line}"));
        }
        files.iter().try_for_each(fs::remove_file).unwrap();
    }
    assert_eq!(cases.lines().count(), 119);
    assert!(wrong.is_empty(), "{wrong:#?}");
}
