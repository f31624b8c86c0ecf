//! `cordon policy check --against-log`.

use std::io::{Read, Write};
use std::thread;

use serde_json::{Value, json};

use crate::World;
use crate::support::wait_until;

const CALLS: &str = r#"
import json, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[1])
lines = server.makefile("rw")
def call(method, **params):
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=lines, flush=True)
    return json.loads(lines.readline())["result"]
call("initialize", version=1)
for tool, given in [
    ("Bash", {"command": "make"}), ("Bash", {"command": "git push"}),
    ("Read", {"file_path": "README.md"}), ("mcp__db__query", {}),
]:
    assert call("tools.authorize", tool=tool, input=given)["decision"] == "allow"
"#;

/// What `draft` would change as the managed layer, as `was now target`.
fn changes(world: &World, draft: Value, logs: &[&str]) -> Vec<String> {
    world.write("../draft.json", draft.to_string());
    let check = world.cordon([
        "policy",
        "check",
        "--json",
        "--layer",
        "managed",
        "../draft.json",
    ]);
    let found = check.arg("--against-log").args(logs).run().ok().json();
    let line = |change: &Value| {
        ["was", "now", "target"]
            .map(|name| change[name].as_str().unwrap())
            .join(" ")
    };
    found["log"]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn a_draft_shows_what_it_would_newly_refuse_and_newly_allow() {
    let world = World::with_private_network();
    world.managed(
        "/etc/hosts",
        "127.0.0.1 localhost\n192.0.2.7 a.test b.test c.test\n",
    );
    let listener = world.listen_elsewhere("192.0.2.7", 80);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
        }
    });
    world.write("secret", "hidden");
    world.user_settings(json!({
        "permissions": {"deny": ["Read(secret)"]},
        "sandbox": {"network": {"allowedDomains": ["a.test", "b.test"]}},
    }));
    let script =
        "curl -s a.test b.test c.test; cat secret; git config core.pager less; touch ../outside/a";
    world.confined(script).run().fails();

    let network = |network| json!({"sandbox": {"network": network}});
    assert_eq!(changes(&world, json!({}), &[]), [""; 0]);
    let denies = network(json!({"deniedDomains": ["b.test"]}));
    assert_eq!(changes(&world, denies, &[]), ["allow deny b.test:80"]);
    let locks =
        network(json!({"allowManagedDomainsOnly": true, "allowedDomains": ["b.test", "c.test"]}));
    assert_eq!(
        changes(&world, locks, &[]),
        ["allow deny a.test:80", "deny allow c.test:80"]
    );
    let grants = json!({"sandbox": {"filesystem": {"allowWrite": [world.outside]}}});
    let expected = format!("deny allow {}/a", world.outside.display());
    assert_eq!(changes(&world, grants, &[]), [expected]);

    let real = world.cordon([
        "policy",
        "check",
        "--allow-domain",
        "c.test",
        "--against-log",
    ]);
    let real = real.run().ok();
    real.stdout_has(
        "deny -> allow: network c.test:80 (curl)\n  by sandbox.network.allowedDomains: c.test",
    )
    .stdout_has("\n1 of ");
}

#[test]
fn another_users_log_is_judged_in_that_users_home_and_directory() {
    let world = World::new();
    let record = |kind, decision, path, rule| {
        let record = json!({
            "v": 1, "seq": 1, "time": "", "session": "s", "type": kind, "decision": decision,
            "rule": rule, "source": "built-in default.toml:1", "layer": "default", "count": 1,
            "path": path, "command": (kind == "command").then_some("make"),
        });
        format!("{record}\n")
    };
    let log = [
        record("command", "allow", "/home/cordon-test/app", "default"),
        record(
            "fs_read",
            "deny",
            "/home/cordon-test/.aws/config",
            "denyRead",
        ),
        record("fs_write", "deny", "/home/cordon-test/shared/a", "default"),
    ];
    world.write("../s.jsonl", log.concat());
    assert_eq!(changes(&world, json!({}), &["../s.jsonl"]), [""; 0]);
    let draft = json!({"sandbox": {"filesystem": {"allowWrite": ["../shared"], "allowRead": ["~/.aws/config"]}}});
    let expected = [
        "deny allow /home/cordon-test/.aws/config",
        "deny allow /home/cordon-test/shared/a",
    ];
    assert_eq!(changes(&world, draft, &["../s.jsonl"]), expected);

    world.write("../s.jsonl", log.concat() + "damaged\n");
    let check = world.cordon(["policy", "check", "--against-log", "../s.jsonl"]);
    check.run().exits(125).stderr_has("s.jsonl:4: not a record");
}

#[test]
fn a_draft_shows_the_tool_calls_that_it_would_stop() {
    let world = World::new();
    let socket = world.outside.join("control");
    world.user_settings(json!({"permissions": {"allow": ["mcp__db"]}}));
    world.write("calls.py", CALLS);
    let server = world.cordon(["serve", "--socket"]).arg(&socket).spawn();
    wait_until("the server listens", || socket.exists());
    world
        .command("python3")
        .arg("calls.py")
        .arg(&socket)
        .run()
        .ok();
    drop(server);

    assert_eq!(changes(&world, json!({}), &[]), [""; 0]);
    let draft = json!({
        "allowManagedPermissionRulesOnly": true,
        "permissions": {"deny": ["Read(README.md)"], "ask": ["Bash(git push *)"]},
    });
    let read = format!("allow deny Read {}/README.md", world.project.display());
    let expected = ["allow ask Bash git push", "allow ask mcp__db__query", &read];
    assert_eq!(changes(&world, draft, &[]), expected);
}
