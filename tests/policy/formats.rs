//! Older spellings, sandbox-runtime's file, and keys that are not Cordon's.

use serde_json::{Value, json};

use crate::{MANAGED, World, decision, why};

/// The user's settings as `policy show` has them, in one table.
fn read_as(world: &World, settings: &Value) -> Value {
    world.user_settings(settings);
    let shown = world.cordon(["policy", "show", "--json"]).run().ok().json();
    assert_eq!(shown["findings"][0]["kind"], "older-spelling", "{settings}");
    let rows = shown["settings"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["layer"] == "user" && row["status"] == "in-force");
    rows.map(|row| (row["key"].as_str().unwrap(), row["value"].clone()))
        .collect()
}

#[test]
fn each_older_spelling_is_mapped_with_a_note() {
    let world = World::new();
    #[rustfmt::skip]
    let spellings = [
        (json!({"network": "allow"}), json!({"sandbox.network.allowedDomains": "*", "sandbox.network.allowLocalBinding": true})),
        (json!({"network": "outbound-only"}), json!({"sandbox.network.allowedDomains": "*"})),
        (json!({"network": "deny"}), json!({"sandbox.network.deniedDomains": "*"})),
        (json!({"filesystem": "allow"}), json!({"sandbox.filesystem.disabled": true})),
        (json!({"allowUnsandboxedCommands": ["git"]}), json!({"sandbox.excludedCommands": "git"})),
        (json!({"ignoreViolations": true}), json!({"sandbox.ignoreViolations": {"*": "*"}})),
        (json!({"ignoreViolations": false}), json!({})),
        (json!({"network": {"allowUnixSockets": true}}), json!({"sandbox.network.allowAllUnixSockets": true})),
    ];
    for (old, new) in spellings {
        assert_eq!(read_as(&world, &json!({"sandbox": old})), new);
    }
    let old = json!({"permissions": {"disableBypassPermissionsMode": true}});
    let new = json!({"permissions.disableBypassPermissionsMode": "disable"});
    assert_eq!(read_as(&world, &old), new);
}

#[test]
fn an_older_spelling_is_no_way_around_trust_or_a_lock() {
    let world = World::new();
    let old = json!({"sandbox": {"network": "allow", "filesystem": "allow", "allowUnsandboxedCommands": ["make"]}});
    let gains = || {
        let make = why(&world, &["tool", "Bash", r#"{"command": "make"}"#]);
        let allows = |question| decision(&world, question) == "allow";
        [
            allows(&["net", "a.test"]),
            allows(&["write", "/a"]),
            make["sandboxed"] == false,
        ]
    };
    world.project_settings(&old);
    assert_eq!(gains(), [false; 3]);
    world.user_settings(&old);
    assert_eq!(gains(), [true; 3]);
    world.managed(
        MANAGED,
        json!({"sandbox": {"network": "deny", "filesystem": {"denyWrite": ["/b"]}}}),
    );
    assert_eq!(gains(), [false; 3]);
}

#[test]
fn ignored_violations_leave_the_terminal_and_stay_in_the_log() {
    let world = World::new();
    let write = || {
        world
            .confined("touch ../outside/a 2>/dev/null")
            .run()
            .fails()
    };
    write().stderr_has("write refused");
    world.user_settings(json!({"sandbox": {"ignoreViolations": true}}));
    let before = world.events_of("fs_write").len();
    write().stderr_lacks("write refused");
    assert_eq!(world.events_of("fs_write").len(), 2 * before);
}

#[test]
fn sandbox_runtimes_file_means_what_it_means_there() {
    let world = World::new();
    world.write("lib/secret", "hidden");
    world.mkdir("lib/out");
    let settings = json!({
        "network": {"allowedDomains": ["*.a.test"], "deniedDomains": ["b.a.test"]},
        "filesystem": {"denyRead": ["secret"], "allowWrite": ["./out"], "denyWrite": [{"path": "out/[a]", "literal": true}]},
        "ignoreViolations": {"*": ["/usr/bin"]},
        "mandatoryDenySearchDepth": 5,
        "enableWeakerNestedSandbox": false,
    });
    let file = world.write("../outside/srt.json", settings.to_string());
    let flags = ["--settings", file.to_str().unwrap()];
    let run = |script| world.confined_with(&flags, script).cwd("lib").run();
    run("touch out/a").ok().stderr_lacks("cordon:");
    for script in ["cat secret", "touch a", "touch 'out/[a]'"] {
        run(script).fails();
    }
    let net = |host| decision(&world, &[flags[0], flags[1], "net", host]);
    assert_eq!(
        ["c.a.test", "b.a.test", "a.test"].map(net),
        ["allow", "deny", "deny"]
    );
}

#[test]
fn a_key_that_is_not_enforced_stops_or_warns_or_passes_by_what_it_would_do() {
    let world = World::new();
    let run = |settings: Value| {
        world
            .confined_with(&["--settings", &settings.to_string()], "true")
            .run()
    };
    let both = |sandbox: Value| [run(json!({"sandbox": sandbox})), run(sandbox)];
    for stopped in
        both(json!({"network": {"mitmProxy": {"socketPath": "/a", "domains": ["a.test"]}}}))
    {
        stopped
            .exits(125)
            .stderr_has("cannot enforce sandbox.network.mitmProxy");
    }
    for stopped in both(json!({"network": {"denyEverythingNew": true}})) {
        stopped.exits(125).stderr_has("seems to restrict something");
    }
    for stopped in both(json!({"network": {"denyWrite": ["a.test"]}})) {
        stopped.exits(125).stderr_has("needs HTTPS to be read");
    }
    for warned in both(json!({"network": {}, "allowNestedUserNamespaces": true})) {
        warned
            .ok()
            .stderr_has("allowNestedUserNamespaces is ignored");
    }
    let others = json!({
        "model": "opus", "statusLine": {"type": "command"}, "includeCoAuthoredBy": false,
        "enabledPlugins": {}, "cleanupPeriodDays": 9, "outputStyle": "x", "apiKeyHelper": "x",
    });
    run(others).ok().stderr_lacks("cordon:");
}
