//! The managed layer: its files, its locks, and its denies.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::{MANAGED, World, decision, trust, why};

/// What `policy show` says became of the settings that `layer` has for `key`.
fn statuses(world: &World, flags: &[&str], layer: &str, key: &str) -> Vec<Value> {
    let shown = world
        .cordon(["policy", "show", "--json"])
        .args(flags)
        .run()
        .ok()
        .json();
    let rows = shown["settings"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["layer"] == layer && row["key"] == key);
    rows.map(|row| row["status"].clone()).collect()
}

#[test]
fn each_lock_holds_against_each_layer_and_says_so() {
    let world = World::new();
    let hook = json!({"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]});
    #[rustfmt::skip]
    let locks = [
        (json!({"allowManagedPermissionRulesOnly": true}), "permissions.allow", json!(["Bash"])),
        (json!({"allowManagedHooksOnly": true}), "hooks", hook.clone()),
        (json!({"strictPluginOnlyCustomization": ["hooks"]}), "hooks", hook),
        (json!({"allowManagedMcpServersOnly": true}), "allowedMcpServers", json!(["a"])),
        (json!({"sandbox": {"network": {"allowManagedDomainsOnly": true}}}), "sandbox.network.allowedDomains", json!(["a.test"])),
        (json!({"sandbox": {"network": {"allowManagedDomainsOnly": true}}}), "sandbox.network.allowLocalPorts", json!([80])),
        (json!({"sandbox": {"filesystem": {"allowManagedReadPathsOnly": true}}}), "sandbox.filesystem.allowRead", json!(["~/.ssh"])),
        (json!({"sandbox": {"allowManagedExcludedCommandsOnly": true}}), "sandbox.excludedCommands", json!(["a"])),
        (json!({"allowedSettingSources": []}), "sandbox.filesystem.allowWrite", json!(["/a"])),
        (json!({"cordon": {"locked": ["sandbox.filesystem"]}}), "permissions.additionalDirectories", json!(["/a"])),
        (json!({"cordon": {"locked": ["env.A"]}}), "env", json!({"A": false})),
    ];
    for (lock, key, value) in locks {
        let grant = json!({key: value}).to_string();
        world.user_settings(&grant);
        world.project_settings(&grant);
        world.local_settings(&grant);
        world.managed(MANAGED, "");
        trust(&world);
        let flags = ["--settings", &grant];
        assert_eq!(statuses(&world, &flags, "flag", key), ["in-force"], "{key}");
        world.managed(MANAGED, &lock);
        for layer in ["user", "project", "local", "flag"] {
            assert_eq!(
                statuses(&world, &flags, layer, key),
                ["overridden"],
                "{lock} {layer}"
            );
        }
        let run = world.confined("true").run().ok();
        run.stderr_has("is overridden by")
            .stderr_has(&format!("({MANAGED}:1)"));
    }
}

#[test]
fn a_lock_on_hosts_closes_every_way_to_name_one() {
    let world = World::new();
    world.user_settings(json!({
        "permissions": {"allow": ["WebFetch(domain:a.test)"], "defaultMode": "bypassPermissions"},
        "sandbox": {"network": {"allow": ["b.test"], "ask": ["d.test"], "deniedDomains": ["x.corp.test"]}},
    }));
    let net = |host| {
        decision(
            &world,
            &["--allow-domain", "c.test", "--policy", "npm", "net", host],
        )
    };
    let fetch = || {
        decision(
            &world,
            &["tool", "WebFetch", r#"{"url": "https://d.test"}"#],
        )
    };
    let hosts = ["a.test", "b.test", "c.test", "registry.npmjs.org", "d.test"];
    assert_eq!(hosts.map(net), ["allow", "allow", "allow", "allow", "ask"]);
    assert_eq!(fetch(), "allow");
    let network = json!({"allowManagedDomainsOnly": true, "allowedDomains": ["*.corp.test"]});
    world.managed(MANAGED, json!({"sandbox": {"network": network}}));
    assert_eq!(hosts.map(net), ["deny"; 5]);
    assert_eq!(fetch(), "deny");
    assert_eq!(["y.corp.test", "x.corp.test"].map(net), ["allow", "deny"]);
}

#[test]
fn no_lower_layer_reopens_a_managed_deny() {
    let world = World::new();
    let secret = world.write("../outside/vault/secret", "hidden");
    let kept = world.write("kept", "");
    let vault = secret.parent().unwrap();
    let denies = json!({"sandbox": {"filesystem": {"denyRead": [vault], "denyWrite": [kept]}}});
    let attempts = json!({
        "permissions": {
            "allow": ["Read(//**)", "Edit(//**)"],
            "deny": [format!("Read(!/{})", secret.display())],
            "additionalDirectories": [vault],
            "defaultMode": "bypassPermissions",
        },
        "sandbox": {
            "enabled": false,
            "failIfUnavailable": false,
            "allowUnsandboxedCommands": true,
            "excludedCommands": ["cat", "make"],
            "network": {"allowAllUnixSockets": true},
            "filesystem": {
                "disabled": true,
                "allowRead": [secret],
                "allowWrite": [kept, secret],
                "denyWrite": [format!("!{}", kept.display())],
            },
        },
    });
    world.user_settings(&attempts);
    let (read, write) = ("cat ../outside/vault/secret", "echo a > kept");
    let make = ["tool", "Bash", r#"{"command": "make"}"#];

    // From the user's own layer, the same denies yield.
    world.user_policy(&toml::to_string(&denies).unwrap());
    world.confined(read).run().ok().prints("hidden");
    assert_eq!(why(&world, &make)["sandboxed"], false);

    world.user_policy("");
    world.managed(MANAGED, denies);
    let attempts = attempts.to_string();
    for script in [read, write] {
        let run = world
            .confined_with(&["--settings", &attempts], script)
            .run();
        run.fails()
            .prints("")
            .stderr_has("only an administrator can change");
    }
    assert_eq!(world.read("kept"), "");
    assert_eq!(why(&world, &make)["sandboxed"], true);
    for key in [
        "sandbox.enabled",
        "sandbox.failIfUnavailable",
        "sandbox.allowUnsandboxedCommands",
        "sandbox.filesystem.disabled",
        "sandbox.network.allowAllUnixSockets",
    ] {
        assert_eq!(statuses(&world, &[], "user", key), ["overridden"], "{key}");
    }
}

#[test]
fn bypass_can_be_ruled_out_from_any_layer() {
    let world = World::new();
    let call = [
        "--permission-mode",
        "bypassPermissions",
        "tool",
        "mcp__a__b",
    ];
    assert_eq!(decision(&world, &call), "allow");
    let lock = json!({"permissions": {"disableBypassPermissionsMode": "disable"}});
    let file = world.project_settings(&lock);
    assert_eq!(decision(&world, &call), "ask");
    fs::remove_file(file).unwrap();
    world.managed(MANAGED, lock);
    assert_eq!(decision(&world, &call), "ask");
}

#[test]
fn a_barred_source_still_tightens_and_a_listed_one_still_grants() {
    let world = World::new();
    world.managed(MANAGED, json!({"allowedSettingSources": ["userSettings"]}));
    world.user_settings(json!({"sandbox": {"network": {"allowedDomains": ["a.test"]}}}));
    let flags = ["--allow-domain", "b.test", "--deny-read", "/c"];
    let ask = |question: [&str; 2]| decision(&world, &[&flags[..], &question].concat());
    let questions = [["net", "a.test"], ["net", "b.test"], ["read", "/c"]];
    assert_eq!(questions.map(ask), ["allow", "deny", "deny"]);
}

#[test]
fn managed_files_combine_and_none_undoes_another() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"network": {"allowedDomains": ["a.test"]}}}));
    world.managed(MANAGED, json!({
        "permissions": {"defaultMode": "dontAsk"},
        "sandbox": {"network": {"allowManagedDomainsOnly": true}, "filesystem": {"denyRead": ["/a"]}},
    }));
    world.managed("/etc/cordon/policy.toml", "");
    world.managed("/etc/claude-code/managed-settings.d/9.json", json!({
        "permissions": {"defaultMode": "bypassPermissions"},
        "sandbox": {"network": {"allowManagedDomainsOnly": false}, "filesystem": {"denyRead": []}},
    }));
    for question in [["net", "a.test"], ["read", "/a"], ["tool", "mcp__a__b"]] {
        assert_eq!(decision(&world, &question), "deny");
    }
    let shown = world.cordon(["policy", "show"]).run().ok();
    shown
        .stdout_has("managed  /etc/cordon/policy.toml")
        .stderr_has("9.json:1:");
}

#[test]
fn a_misspelt_lock_stops_the_start() {
    let world = World::new();
    world.managed(
        MANAGED,
        json!({"cordon": {"locked": ["sandbox.filesystem.allowWrites"]}}),
    );
    let run = world.confined("true").run().exits(125);
    run.stderr_has(r#"did you mean "sandbox.filesystem.allowWrite"?"#);
    world.managed(MANAGED, json!({"allowManagedHookOnly": true}));
    let run = world.confined("true").run().exits(125);
    run.stderr_has(r#"did you mean "allowManagedHooksOnly"?"#);
}

#[test]
fn a_managed_file_that_others_could_change_stops_the_start() {
    let world = World::new();
    let file = world.managed("/etc/cordon/policy.d/1.toml", "");
    let run = || world.confined("true").run();
    for (path, named) in file.ancestors().zip([
        "/etc/cordon/policy.d/1.toml",
        "/etc/cordon/policy.d",
        "/etc/cordon",
        "/etc",
    ]) {
        for mode in [0o775, 0o757] {
            world.chmod(path, mode);
            run()
                .exits(125)
                .stderr_has(&format!("(`chmod go-w {named}`)"));
        }
        world.chmod(path, 0o755);
    }
    run().ok();

    let open = world.write("../outside/policy.toml", "");
    world.chmod(&world.outside, 0o777);
    fs::remove_file(&file).unwrap();
    symlink(open, &file).unwrap();
    run().exits(125).stderr_has("managed settings are unsafe");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root, to make files of two owners"]
    fn a_managed_file_of_the_users_stops_the_start() {
        let world = World::new();
        let file = world.managed(MANAGED, "{}");
        world.confined("true").run().ok();
        world.give_to_user(file);
        let run = world.confined("true").run().exits(125);
        run.stderr_has("managed-settings.json does not belong to root");
    }
}

#[test]
fn no_variable_moves_the_managed_layer() {
    let world = World::new();
    world.managed(
        MANAGED,
        json!({"permissions": {"deny": ["Read(README.md)"]}}),
    );
    let mut run = world.confined("cat README.md");
    for name in [
        "HOME",
        "CLAUDE_CONFIG_DIR",
        "XDG_CONFIG_HOME",
        "XDG_CONFIG_DIRS",
    ] {
        run = run.env(name, &world.outside);
    }
    run.run().fails().stderr_has(MANAGED);
}
