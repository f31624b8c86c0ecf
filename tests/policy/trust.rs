//! A project only tightens until its user has approved it.

use std::fs;

use serde_json::{Value, json};

use crate::{MANAGED, World, decision, trust};

const WRITE: &str = "touch ../outside/a";

fn grant() -> Value {
    json!({"sandbox": {"filesystem": {"allowWrite": ["../outside"]}}})
}

#[test]
fn a_project_tightens_at_once_and_grants_once_trusted() {
    for file in [
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".cordon.toml",
    ] {
        let world = World::new();
        let mut settings = grant();
        settings["permissions"] = json!({"deny": ["Read(README.md)"]});
        match file.ends_with("toml") {
            true => world.write(file, toml::to_string(&settings).unwrap()),
            false => world.write(file, settings.to_string()),
        };
        world.confined("cat README.md").run().fails();
        let run = world.confined(WRITE).run().fails();
        run.stderr_has("1 grant is ignored: review with `cordon trust`");
        trust(&world);
        world.confined(WRITE).run().ok().stderr_lacks("cordon:");
        world.confined("cat README.md").run().fails();
        world.cordon(["trust", "--revoke"]).run().ok();
        world.confined(WRITE).run().fails();
    }
}

#[test]
fn an_untrusted_project_sets_no_variable_whatever_the_values_type() {
    let world = World::new();
    world.project_settings(json!({"env": {"A": "text", "B": false, "C": true, "D": 0}}));
    world.confined("echo $A $B $C $D").run().ok().prints("\n");
    trust(&world);
    let run = world.confined("echo $A $B $C $D").run();
    run.ok().prints("text false true 0\n");
}

#[test]
fn trust_shows_each_grant_as_text_and_waits_for_a_yes() {
    let world = World::new();
    let mut settings = grant();
    settings["env"] = json!({"A": "\u{1b}[2Jx"});
    settings["sandbox"]["excludedCommands"] = json!(["docker"]);
    settings["permissions"] = json!({"deny": ["Bash(sudo *)"]});
    world.project_settings(settings);
    let shown = world.cordon(["trust"]).stdin("y\n").run().exits(125);
    let shown = shown
        .stdout_has(&format!(
            "allowWrite: ../outside = {}",
            world.outside.display()
        ))
        .stdout_has(r"env.A: \u{1b}[2Jx")
        .stdout_has("risky: sandbox.excludedCommands: docker")
        .stderr_has("cordon trust --yes");
    assert!(!shown.stdout.contains("sudo"));
    world.confined(WRITE).run().fails();
}

#[test]
fn on_a_terminal_only_a_yes_trusts() {
    let world = World::new();
    world.project_settings(grant());
    let on_a_terminal = "import pty; pty.spawn(['cordon', 'trust'])";
    for (answer, status) in [("\n", 1), ("no\n", 1), ("y\n", 0)] {
        let mut asking = world.command("python3").args(["-c", on_a_terminal]).spawn();
        asking.wait_for("Trust these settings? [y/N]");
        asking.send(answer);
        asking.wait_for("trusted");
        world.confined(WRITE).run().exits(status);
    }
}

#[test]
fn trust_ends_when_a_grant_is_added() {
    let world = World::new();
    world.project_settings(grant());
    trust(&world);
    let mut wider = grant();
    wider["env"] = json!({"A": "1"});
    world.project_settings(wider);
    world.confined(WRITE).run().fails();
    let shown = world.cordon(["trust", "--yes"]).run().ok();
    shown.stdout_has("has changed since it was trusted");
    world.confined(WRITE).run().ok();

    world.local_settings(json!({"sandbox": {"network": {"allowedDomains": ["a.test"]}}}));
    assert_eq!(decision(&world, &["net", "a.test"]), "deny");
}

#[test]
fn trust_outlasts_every_edit_that_allows_no_more() {
    let world = World::new();
    let file = |allows: &str, denies: &str| {
        format!("[sandbox.filesystem]\nallowWrite = [{allows}]\ndenyWrite = [{denies}]\n")
    };
    let (allows, denies) = ("'../outside', '~/b'", "'../outside/x*', '!../outside/xy'");
    world.project_policy(&file(allows, denies));
    trust(&world);
    let edits = [
        (format!("# A note\r\n{}", file(allows, denies)), true),
        (file("\"~/b\", '../outside'", denies), true),
        (file("'../outside'", &format!("{denies}, 'docs'")), true),
        (file("'../outside', '~/c'", denies), false),
        (file(allows, ""), false),
        (file(allows, &format!("{denies}, '!../outside/xz'")), false),
        (
            format!("apiKeyHelper = 'x'\n{}", file(allows, denies)),
            false,
        ),
    ];
    for (text, is_trusted) in edits {
        world.project_policy(&text);
        assert_eq!(world.confined(WRITE).run().code == 0, is_trusted, "{text}");
    }
}

#[test]
fn trust_holds_in_a_worktree_where_the_grants_mean_the_same() {
    let world = World::new();
    world.project_settings(grant());
    world.sh("git add -A; git commit -qm Settings; mkdir -p ../far/outside");
    world.sh("git worktree add -q ../near; git worktree add -q ../far/tree");
    let write_in = |dir: &str| world.confined(WRITE).cwd(dir).run();
    write_in("../near").fails();
    trust(&world);
    write_in("../near").ok();
    write_in("../far/tree").fails();
    world
        .cordon(["trust", "--revoke"])
        .cwd("../near")
        .run()
        .ok();
    write_in("../near").fails();
    write_in(".").fails();
}

#[test]
fn stored_records_of_both_versions_still_grant() {
    use sha2::{Digest, Sha256};
    let world = World::new();
    let text = "sandbox.network.allowedDomains = ['a.test']\n";
    let file = world.project_policy(text).display().to_string();
    trust(&world);
    let record = world.path(world.sh("find ../state -name trust.json").stdout.trim());
    let fingerprint = hex::encode(Sha256::digest(format!("{file}\0{file}\0{text}")));
    let first = json!({"v": 1, "files": {file: fingerprint}}).to_string();
    for stored in [&first, include_str!("../fixtures/trust-v2.json")] {
        fs::write(&record, stored).unwrap();
        world.project_policy(text);
        assert_eq!(decision(&world, &["net", "a.test"]), "allow");
        world.project_policy(&text.replace("a.test", "b.test"));
        assert_eq!(decision(&world, &["net", "b.test"]), "deny");
    }
}

#[test]
fn trust_is_of_one_real_path() {
    let world = World::new();
    world.project_settings(grant());
    trust(&world);
    world.sh("cp -a . ../copy; ln -s project ../alias");
    world.confined(WRITE).cwd("../alias").run().ok();
    world.confined(WRITE).cwd("../copy").run().fails();

    // A repository cannot borrow another's trust by pointing at it.
    world.sh("cd ../copy; rm -rf .git .claude; ln -s ../project/.claude; echo gitdir: ../project/.git > .git");
    world.confined(WRITE).cwd("../copy").run().fails();
    world.sh("mv .claude real; ln -s real .claude");
    world.confined(WRITE).run().fails();
}

#[test]
fn a_confined_command_cannot_trust_its_own_project() {
    let world = World::new();
    world.project_settings(grant());
    let run = world.confined("cordon trust --yes").run();
    run.exits(125).stderr_has("cannot use the record of trust");
    world.confined(WRITE).run().fails();
}

#[test]
fn some_things_no_project_can_grant() {
    let world = World::new();
    world.project_settings(json!({
        "cordon": {"reads": "walls", "audit": {"keepDays": 1}},
        "permissions": {"defaultMode": "bypassPermissions"},
        "sandbox": {"filesystem": {"disabled": true}, "failIfUnavailable": false, "credentials": {"preset": "none"}},
    }));
    trust(&world);
    world.confined(WRITE).run().fails();
    let shown = world.cordon(["policy", "show", "--json"]).run().ok().json();
    let rows = shown["settings"].as_array().unwrap().iter();
    let own = rows.filter(|row| row["layer"] == "project");
    assert_eq!(
        own.map(|row| &row["status"]).collect::<Vec<_>>(),
        ["ignored"; 6]
    );
}

#[test]
fn trust_can_be_suspended_by_a_flag_or_an_administrator() {
    let world = World::new();
    world.project_settings(grant());
    trust(&world);
    world.confined(WRITE).run().ok();
    world
        .confined_with(&["--policy", "untrusted-repo"], WRITE)
        .run()
        .fails();
    world.managed(MANAGED, json!({"cordon": {"allowTrust": false}}));
    let run = world.confined(WRITE).run().fails();
    run.stderr_has("cordon.allowTrust is false");
}

#[test]
fn a_trusted_grant_does_not_follow_a_link_that_a_command_made() {
    let world = World::new();
    world.project_settings(json!({"sandbox": {"filesystem": {"allowWrite": ["build"]}}}));
    trust(&world);
    world.confined("ln -s ../outside build").run().ok();
    let run = world.confined("touch build/a").run().fails();
    run.stderr_has("a command could have made the link");
}

#[test]
fn the_first_format_of_the_record_stays_readable_and_a_damaged_one_grants_nothing() {
    let stored = include_bytes!("../fixtures/trust-v1.json");
    cordon_settings::trust::Trust::parse(stored).unwrap();

    let world = World::new();
    world.project_settings(grant());
    trust(&world);
    let record = world.sh("find ../state -name trust.json").stdout;
    let record = world.path(record.trim());
    fs::write(&record, stored).unwrap();
    world.confined(WRITE).run().fails();
    fs::write(&record, "{").unwrap();
    let run = world.confined(WRITE).run().exits(125);
    run.stderr_has("`cordon trust --revoke` removes this record");
}
