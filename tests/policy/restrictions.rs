//! A restriction that is misplaced or mistyped applies as it was meant, or stops the start.

use serde_json::{Value, json};

use crate::{World, decision};

const POLICY: &str = "/etc/cordon/policy.toml";

#[test]
fn a_misplaced_restriction_stops_the_start_and_fails_the_check() {
    let world = World::new();
    let grant = "[sandbox.network]\nallowedDomains = ['a.test']\n";
    world.managed(POLICY, format!("[cordon]\nlocked = ['env']\n{grant}"));
    world.confined("true").run().ok().stderr_lacks("cordon:");
    #[rustfmt::skip]
    let cases = [
        ("locked = ['env']".to_owned(), "\"cordon.locked\""),
        ("lokced = ['env']".to_owned(), "\"cordon.locked\""),
        ("[audit]\nonFailure = 'stop'".to_owned(), "\"cordon.audit\""),
        ("[limits]\nmemoryMiB = 9".to_owned(), "\"cordon.limits\""),
        ("[cordon.limits]\nmemory = 10".to_owned(), "memoryMiB"),
        ("[cordon.limits]\ncpus = 1".to_owned(), "\"cpus\" in cordon.limits"),
        ("[cordon.audit.forward]\nsplunk = 'a'".to_owned(), "\"splunk\""),
        ("defaultMode = 'plan'".to_owned(), "\"permissions.defaultMode\""),
        ("[company]\nallowedMcpServers = []".to_owned(), "holds \"allowedMcpServers\""),
        ("[sandbox.network]\nonlyHosts = []".to_owned(), "seems to restrict"),
        ("[company.rules]\ndenyRead = ['a']".to_owned(), "holds \"denyRead\""),
        ("[[rules]]\ndeny = ['Bash']".to_owned(), "holds \"deny\""),
        ("[cordon]\nallowUnsandboxedCommands = false".to_owned(), "\"sandbox.allowUnsandboxedCommands\""),
        ("[permissions]\nallowedMcpServers = []".to_owned(), "\"allowedMcpServers\""),
        ("[env]\nallowManagedHooksOnly = true".to_owned(), "does nothing here"),
        ("[[hooks.preToolUse]]\nhooks = []".to_owned(), "\"PreToolUse\""),
        ("[[deniedMcpServers]]\nname = 'a'".to_owned(), "unknown key \"name\""),
        ("presets = ['strict']".to_owned(), "--policy"),
        (format!("groups = ['staff']\n{grant}"), "by \"groups\""),
        (format!("{grant}expires = 2020-01-01"), "by \"expires\""),
        (format!("{grant}[cordon.scope]\nteams = ['a']"), "a scope has users"),
        ("[[allowedMcpServers]]\nserverName = 'a'\ngroups = ['b']".to_owned(), "by \"groups\""),
    ];
    for (text, cause) in cases {
        world.managed(POLICY, &text);
        world.confined("true").run().exits(125).stderr_has(cause);
        world.write("draft.toml", &text);
        let check = ["policy", "check", "--layer", "managed", "draft.toml"];
        let checked = world.cordon(check).run();
        let said = checked.stdout.clone() + &checked.stderr;
        assert!(checked.code != 0 && said.contains(cause), "{checked}");
    }
}

#[test]
fn a_misplaced_restriction_stops_the_start_from_any_layer_and_claude_codes_keys_pass() {
    let world = World::new();
    let others = json!({
        "autoMode": {"deny": ["a"], "soft_deny": ["b"], "environment": []},
        "blockedMarketplaces": [], "requiredMinimumVersion": "1.0.0", "disableAutoMode": "disable",
        "pluginConfigs": {"a@b": {"options": {"locked": true}}}, "disableRemoteControl": true,
        "extraKnownMarketplaces": {"a": {"source": {"url": "b"}}}, "agent": "a", "theme": "dark",
        "worktree": {"sparsePaths": []}, "voice": {"enabled": false}, "remote": {}, "tui": "a",
    });
    let layers: [fn(&World, Value) -> std::path::PathBuf; 3] = [
        World::user_settings,
        World::project_settings,
        World::local_settings,
    ];
    for write in layers {
        for misplaced in [
            json!({"reads": "exact"}),
            json!({"ask": ["Bash"]}),
            json!({"disallowedTools": ["Bash"]}),
            json!({"settings": {"permissions": {"deny": ["Bash"]}}}),
            json!({"PreToolUse": [{"hooks": []}]}),
            json!({"sandbox": {"filesystem": {"readOnly": ["a"]}}}),
        ] {
            let file = write(&world, misplaced);
            let run = world.confined("true").run().exits(125);
            run.stderr_has(&format!("{}:1:", file.display()));
        }
        write(&world, others.clone());
        world.confined("true").run().ok().stderr_lacks("cordon:");
    }
    world.project_policy("colour = 'red'");
    let run = world.confined("true").run().ok();
    run.stderr_has("unknown key \"colour\"");
}

#[test]
fn a_denied_path_that_can_match_nothing_as_typed_holds_as_it_was_meant() {
    let world = World::new();
    let file = world.write("my keys/k", "hidden");
    let read = || world.confined("cat 'my keys/k'").run();
    read().ok().prints("hidden");
    let url = format!("file://{}", file.display());
    for typed in [
        "\"my keys/k\"",
        "“my keys/k”",
        "my keys\\k",
        ".\\my keys\\**",
        "my\u{a0}keys/k",
        "my keys/\u{200b}k",
        "other, my keys/k",
        "$CLAUDE_PROJECT_DIR/my keys",
        "./\"my keys\"/k",
        "./'my keys'/k",
        "my keys/k:*",
        "my k:*",
        "file_path:my keys/k",
        "path: \"my keys/k\"",
        &url,
    ] {
        for settings in [
            json!({"permissions": {"deny": [format!("Read({typed})")]}}),
            json!({"sandbox": {"filesystem": {"denyRead": [typed]}}}),
        ] {
            world.project_settings(settings);
            read().fails().prints("").stderr_has("applied as");
        }
    }
    for typed in ["Read(my keys/k)", "Read(k)", "Read(/my keys/k)"] {
        world.project_settings(json!({"sandbox": {"filesystem": {"denyRead": [typed]}}}));
        read().fails().prints("").stderr_has("applied as");
    }
    world.project_settings(json!({"sandbox": {"filesystem": {"denyRead": ["Bash(cat *)"]}}}));
    read().exits(125).stderr_has("belongs in permissions.deny");
    world.project_settings(json!({"permissions": {"deny": ["Read(Ann's/kids')"]}}));
    read().ok().stderr_lacks("cordon:");
    for typed in ["my\\ keys/k", "my keys/k"] {
        world.project_settings(json!({"sandbox": {"filesystem": {"denyRead": [typed]}}}));
        read().fails().stderr_lacks("applied as");
    }
}

#[test]
fn a_path_deny_with_a_bash_rules_ending_covers_what_starts_so_and_fails_the_check() {
    let world = World::new();
    world.project_settings(json!({"permissions": {"deny": ["Read(.env:*)", "Edit(a:*)"]}}));
    for (access, path, expected) in [
        ("read", ".env", "deny"),
        ("read", "app/.env.local", "deny"),
        ("read", "a", "allow"),
        ("write", "a", "deny"),
        ("write", "b", "allow"),
    ] {
        assert_eq!(decision(&world, &[access, path]), expected, "{path}");
    }
    let checked = world.cordon(["policy", "check"]).run().fails();
    let said = checked.stdout + &checked.stderr;
    assert!(said.contains("applied as Read(.env*)"), "{said}");
}

#[test]
fn ignore_patterns_are_read_denies_that_reopen_no_other() {
    let world = World::new();
    world.project_settings(json!({
        "permissions": {"deny": ["Read(key)"]},
        "ignorePatterns": ["*.log", "!open.log", "", "!key"],
    }));
    for file in ["sub/a.log", "open.log", "key"] {
        world.write(file, file);
    }
    let run = world.confined("cat sub/a.log key open.log").run();
    run.exits(1).prints("open.log");
    let call = ["tool", "Read", r#"{"file_path": "README.md"}"#];
    assert_eq!(decision(&world, &call), "allow");
}

#[test]
fn a_misplaced_key_whose_value_restricts_nothing_lets_the_command_start() {
    let world = World::new();
    for settings in [
        json!({"disallowedTools": [], "ignorePatterns": [], "deny": [], "PreToolUse": []}),
        json!({"limits": {}, "extends": [], "settings": {"permissions": {"deny": []}}}),
        json!({"permissions": {"hooks": {}, "denyRead": []}, "sandbox": {"deniedDomains": []}}),
        json!({"blockTelemetry": false, "failIfUnavailable": false, "sandbox": {"readOnly": false}}),
        json!({"defaultMode": "acceptEdits", "git": {"autoCommit": true}}),
    ] {
        world.project_settings(settings);
        world.confined("echo ran").run().ok().prints("ran\n");
    }
}

#[test]
fn a_mistyped_tool_command_or_variable_is_denied_as_it_was_meant() {
    let world = World::new();
    let remove = || decision(&world, &["tool", "Bash", r#"{"command": "rm -r a"}"#]);
    assert_eq!(remove(), "allow");
    for rule in [
        "Bsah(rm *)",
        "Shell(rm *)",
        "\u{feff}Bash(rm *)",
        "Bash(rm –r *)",
    ] {
        world.project_settings(json!({"permissions": {"deny": [rule]}}));
        assert_eq!(remove(), "deny", "{rule}");
    }
    let print = || {
        world
            .confined("echo $A$B")
            .env("A", "a")
            .env("B", "b")
            .run()
    };
    print().prints("ab\n");
    world.project_policy("cordon.dropEnv = ['$A, ${B}']");
    print().prints("\n");
}

#[test]
fn a_deny_with_no_evident_meaning_stops_the_start() {
    let world = World::new();
    for (rule, cause) in [
        ("Read($VAULT/k)", "$VAULT is not expanded"),
        ("Read(a), Read(b)", "several rules"),
        ("Bash, Write", "several rules"),
        ("(rm *)", "names no tool"),
        ("'Bash(rm *)'", "names no tool"),
        ("Read（a）", "names no tool"),
    ] {
        world.project_settings(json!({"permissions": {"deny": [rule]}}));
        world.confined("true").run().exits(125).stderr_has(cause);
        world.project_settings(json!({"permissions": {"allow": [rule]}}));
        world.confined("true").run().ok();
    }
}
