//! `cordon policy show`, `why`, `check`, `test` and `schema`, the example, and the reference.

use cordon_settings::Key;
use serde_json::{Value, json};

use crate::{World, why};

#[test]
fn show_gives_resolved_paths_and_origins_and_no_variables_value() {
    let world = World::new();
    let file = world.user_settings(json!({
        "permissions": {"deny": ["Read(/notes/**)"]},
        "env": {"API_KEY": "hunter2"},
    }));
    let text = world.cordon(["policy", "show"]).run().ok();
    let text = text
        .stdout_has(&format!("{}:1", file.display()))
        .stdout_has(&format!("= {}/.claude/notes", world.home.display()));
    let json = world.cordon(["policy", "show", "--json"]).run().ok();
    assert_eq!(json.json()["sources"][1]["layer"], "user");
    for shown in [text.stdout, json.stdout] {
        assert!(shown.contains("API_KEY") && !shown.contains("hunter2"));
    }
}

#[test]
fn the_remedy_that_why_names_works() {
    let world = World::new();
    for question in [
        ["write", "../outside/a"],
        ["read", "~/.aws/config"],
        ["net", "a.test:22"],
        ["env", "MY_TOKEN"],
    ] {
        let reply = why(&world, &question);
        assert_eq!(reply["decision"], "deny");
        let (flag, _) = reply["remedy"].as_str().unwrap().split_once(',').unwrap();
        let args: Vec<_> = flag.split(' ').chain(question).collect();
        assert_eq!(why(&world, &args)["decision"], "allow", "{flag}");
    }
}

#[test]
fn why_refuses_a_question_that_it_cannot_answer() {
    let world = World::new();
    for (question, message) in [
        (&["tool", "Bash", "{"][..], "not JSON"),
        (&["tool", "Bash", "{}"], "needs a \"command\" string"),
        (&["net", "a b"], "a b"),
    ] {
        let asked = world.cordon(["policy", "why"]).args(question).run();
        asked.exits(125).prints("").stderr_has(message);
    }
}

#[test]
fn check_finds_slips_shadowed_and_idle_rules_and_risky_grants() {
    let world = World::new();
    world
        .cordon(["policy", "check"])
        .run()
        .ok()
        .prints("no problems\n");
    let lines = [
        ("[permissions]", ""),
        (
            "deny = ['Bash(git *)', 'Bash(* --force *)', 'mcp__db*',",
            "",
        ),
        ("  'Bahs(rm *)',", "matches-nothing"),
        ("  'Read(!a)']", "matches-nothing"),
        ("allow = ['Bash(make *)', 'Bash(gitk)',", ""),
        ("  'Bash(git log *)',", "shadowed"),
        ("  'mcp__db__read',", "shadowed"),
        ("  'Bash(make --force all)',", "shadowed"),
        ("  'Bash(python *)']", "risky"),
        ("[sandbox.network]", ""),
        ("alowedDomains = []", "unknown-key"),
        ("deniedDomains = ['*.a.test']", ""),
        ("allowedDomains = ['b.test',", ""),
        ("  'b.a.test',", "shadowed"),
        ("  '*']", "risky"),
        ("[sandbox.filesystem]", ""),
        ("denywrite = ['a']", "unenforced"),
        ("allowRead = ['~/.ssh']", "risky"),
        ("allowWrite = ['~']", "risky"),
    ];
    world.write("draft.toml", lines.map(|line| line.0).join("\n"));
    let check = world.cordon(["policy", "check", "draft.toml"]);
    let found = check.clone().arg("--json").run().exits(1).json();
    for (number, (line, kind)) in (1..).zip(lines) {
        let findings = found["findings"].as_array().unwrap().iter();
        let here: Vec<_> = findings
            .filter(|f| f["line"] == number)
            .map(|f| &f["kind"])
            .collect();
        match kind {
            "" => assert!(here.is_empty(), "{line}: {here:?}"),
            _ => assert!(here.contains(&&json!(kind)), "{line}: {here:?}"),
        }
    }
    let text = check.run().exits(1);
    text.stdout_has(
        r#"draft.toml:11:1: unknown key "alowedDomains" (did you mean "allowedDomains"?)"#,
    );
}

#[test]
fn test_names_each_case_that_fails() {
    let world = World::new();
    let suite =
        "[[case]]\nread = 'a'\nexpect = 'deny'\n\n[[case]]\nbash = 'ls'\nexpect = 'allow'\n";
    world.write("cases.toml", suite);
    let test = || world.cordon(["policy", "test", "cases.toml"]);
    let failed = test().run().exits(1);
    failed
        .stdout_has("FAILED cases.toml:1: read a: expected deny, got allow")
        .stdout_has("1 passed, 1 failed");
    test()
        .args(["--deny-read", "a"])
        .run()
        .ok()
        .prints("2 passed, 0 failed\n");
    world.write(
        "cases.toml",
        format!("\u{feff}{}", suite.replace('\n', "\r\n")),
    );
    assert_eq!(test().arg("--json").run().exits(1).json()["passed"], 1);

    for (suite, message) in [
        ("", "has no [[case]]"),
        ("[[case]]\nexpect = 'deny'", "needs exactly one of"),
        (
            "[[case]]\nraed = 'a'\nexpect = 'deny'",
            "cases.toml:2: unknown field `raed`",
        ),
        ("version = 2", "version 1 of the format only"),
    ] {
        world.write("cases.toml", suite);
        test().run().exits(125).stderr_has(message);
    }
}

#[test]
fn the_enterprise_example_passes_its_own_tests_and_holds_when_installed() {
    let world = World::new();
    let policy = include_str!("../../policies/enterprise.toml");
    let user = include_str!("../../policies/enterprise.test-user.toml");
    world.write("p/enterprise.toml", policy);
    world.write("p/enterprise.test-user.toml", user);
    world.write(
        "p/cases.toml",
        include_str!("../../policies/enterprise.test.toml"),
    );
    let check = world.cordon(["policy", "check", "--layer", "managed", "p/enterprise.toml"]);
    check.run().ok().prints("no problems\n");
    let test = || world.cordon(["policy", "test", "p/cases.toml"]).run();
    test().ok().prints("21 passed, 0 failed\n");
    world.write("p/enterprise.toml", "");
    test().exits(1);

    world.write(".env", "hidden");
    world.user_policy(user);
    world.confined("cat .env").run().ok();
    world.managed("/etc/cordon/policy.toml", policy);
    world.confined("touch a ~/a").run().ok();
    world.confined("cat .env").run().fails().prints("");
}

#[test]
fn the_schema_describes_every_key() {
    let schema = World::new().cordon(["policy", "schema"]).run().ok().json();
    let of = |name: &str| -> &Value {
        name.split('.')
            .fold(&schema, |at, name| &at["properties"][name])
    };
    for key in cordon_settings::keys::all() {
        assert!(of(key.name)["description"].is_string(), "{}", key.name);
    }
    assert_eq!(of("permissions.deny")["items"]["type"], "string");
    assert_eq!(
        of("cordon.reads")["enum"],
        json!(["walls", "masks", "logged", "exact"])
    );
    assert_eq!(of("sandbox.filesystem")["additionalProperties"], false);
}

#[test]
fn the_manual_names_every_key() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
    let pages = std::fs::read_dir(dir).unwrap().flatten();
    let manual: String = pages
        .flat_map(|page| std::fs::read_to_string(page.path()))
        .collect();
    let is_named = |key: &Key| {
        let mut endings =
            std::iter::successors(Some(key.name), |name| Some(name.split_once('.')?.1));
        endings.any(|name| manual.contains(&format!("`{name}`")))
    };
    let missing: Vec<_> = cordon_settings::keys::all()
        .filter(|key| !is_named(key))
        .map(|key| key.name)
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
}
