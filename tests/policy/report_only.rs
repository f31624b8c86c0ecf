//! `cordon.reportOnly`: what a file would refuse is logged, and let through.

use serde_json::{Value, json};

use crate::support::wait_until;
use crate::support::web::{Server, respond};
use crate::{World, decision, why};

const PILOT: &str = "/etc/cordon/policy.d/pilot.toml";

fn pilot(world: &World, rules: &str) {
    world.managed(PILOT, format!("cordon.reportOnly = true\n{rules}"));
}

fn reports(world: &World, kind: &str) -> Vec<Value> {
    let mut events = world.events_of(kind);
    events.retain(|event| event["report_only"] == true);
    for event in &events {
        assert_eq!(event["decision"], "allow");
        assert!(
            event["source"].as_str().unwrap().starts_with(PILOT),
            "{event}"
        );
    }
    events
}

fn files_and_variables_are_reported(world: &World) {
    let rules = "sandbox.filesystem.denyRead = ['data']\nsandbox.filesystem.denyWrite = ['out*']\n\
                 cordon.dropEnv = ['COLOUR']";
    pilot(world, rules);
    world.write("data", "1\n");
    world.user_policy("cordon.reads = 'walls'");
    let script = "cat data; echo 2 > out; cat out; echo $COLOUR; cat README.md > other";
    let run = || world.confined(script).env("COLOUR", "red").run();
    run().ok().prints("1\n2\nred\n").stderr_lacks("refused");
    for (kind, name) in [("fs_read", "data"), ("fs_write", "out")] {
        let (found, path) = (reports(world, kind), json!(world.path(name)));
        assert!(
            !found.is_empty() && found.iter().all(|it| it["path"] == path),
            "{found:?}"
        );
    }
    assert_eq!(reports(world, "policy")[0]["detail"], "COLOUR");
    let list = world.cordon(["audit", "list", "--report-only"]).run();
    list.ok().stdout_has("data");
    world.managed(PILOT, rules);
    std::fs::remove_file(world.path("out")).unwrap();
    run().prints("\n");
}

#[test]
fn reads_writes_and_variables_are_logged_and_let_through() {
    files_and_variables_are_reported(&World::new());
}

#[test]
fn a_list_of_hosts_can_be_tried_with_its_lock() {
    let world = World::with_private_network();
    world.managed("/etc/hosts", "198.51.100.7 old.test kept.test new.test\n");
    let listener = world.listen_elsewhere("198.51.100.7", 80);
    let _server = Server::on(listener, |_, out| respond(out, 200, &[], "ok"));
    world.user_policy("sandbox.network.allowedDomains = ['old.test', 'kept.test']");
    pilot(
        &world,
        "[sandbox.network]\nallowManagedDomainsOnly = true\nallowedDomains = ['kept.test', 'new.test']",
    );
    let fetch = |host: &str| world.confined(format!("curl -fsS http://{host}/")).run();
    fetch("old.test").ok().prints("ok");
    fetch("kept.test").ok().prints("ok");
    fetch("new.test").fails();
    let found = reports(&world, "network");
    assert!(
        !found.is_empty() && found.iter().all(|it| it["domain"] == "old.test"),
        "{found:?}"
    );
}

#[test]
fn a_tool_call_is_logged_and_goes_ahead() {
    let world = World::new();
    pilot(&world, "permissions.deny = ['Bash(touch:*)']");
    let socket = world.root.join("control");
    let _serve = world.cordon(["serve", "--socket"]).arg(&socket).spawn();
    wait_until("the socket is there", || socket.exists());
    let address = format!("UNIX-CONNECT:{},retry=50,interval=0.1", socket.display());
    let mut client = world.command("socat").args(["-", &address]).spawn();
    for (id, method, params) in [
        (1, "initialize", json!({"version": 1})),
        (2, "command.run", json!({"command": "true"})),
        (3, "command.run", json!({"command": "touch made"})),
    ] {
        let call = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        client.send(format!("{call}\n"));
        client.wait_for(&format!("\"id\":{id}"));
    }
    assert!(world.exists("made"), "{client}");
    let found = reports(&world, "permission");
    assert_eq!(found.len(), 1, "{:?}", world.events());
    assert_eq!(found[0]["command"], "touch made");
}

#[test]
fn why_show_and_test_say_what_would_be_reported() {
    let world = World::new();
    pilot(
        &world,
        "sandbox.filesystem.denyRead = ['README.md']\nsandbox.filesystem.allowRead = ['~/.ssh']",
    );
    let reply = why(&world, &["read", "README.md"]);
    assert_eq!(reply["decision"], "allow");
    assert!(
        reply["reported_by"]
            .as_str()
            .unwrap()
            .contains("pilot.toml:2")
    );
    assert_eq!(decision(&world, &["read", "~/.ssh/config"]), "deny");
    let shown = world.cordon(["policy", "show"]).run().ok();
    shown
        .stdout_has("pilot.toml  (report only)")
        .stdout_has("pilot.toml:2  (report-only)");
    for (reported, status) in [(true, 0), (false, 1)] {
        let case = format!("[[case]]\nread = 'README.md'\nexpect = 'allow'\nreported = {reported}");
        world.write("suite.toml", case);
        world
            .cordon(["policy", "test", "suite.toml"])
            .run()
            .exits(status);
    }
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn reads_are_reported_where_masks_would_otherwise_watch_them() {
        files_and_variables_are_reported(&World::with_fuse());
    }
}
