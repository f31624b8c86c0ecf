//! `cordon guard`, and what the collector does by itself.

use std::io::{BufRead, BufReader};
use std::sync::mpsc;
use std::time::Duration;

use crate::World;
use crate::support::{Running, wait_until};

const POLICY: &str = "/etc/cordon/policy.toml";
const CALL: &str = r#"{"hook_event_name": "PreToolUse", "tool_name": "Bash"}"#;

#[test]
fn the_guard_blocks_outside_a_sandbox_whatever_the_variables_and_logs_it() {
    let world = World::new();
    let inside = world.confined("env").run().ok().stdout;
    let mut guard = world.cordon(["guard"]).stdin(CALL);
    for (name, value) in inside.lines().filter_map(|line| line.split_once('=')) {
        if name.starts_with("CORDON") {
            guard = guard.env(name, value);
        }
    }
    guard.run().exits(2).prints("").stderr_has("outside Cordon");
    let logged = world.events_of("unconfined");
    assert_eq!(logged.len(), 1);
    assert_eq!(logged[0]["decision"], "deny");
    world.managed(POLICY, "broken = [");
    let guard = world.unconfined("setpriv --no-new-privs cordon guard");
    guard.stdin("no JSON").run().exits(2);
}

#[test]
fn the_guard_is_silent_under_each_backend() {
    let world = World::new();
    world.user_policy("cordon.minimumLevel = 'walls'");
    for backend in ["native", "landlock", "walls"] {
        let script = format!("env -i {} guard", world.binary().display());
        let guard = world.confined_with(&["--backend", backend], script);
        guard.stdin(CALL).run().ok().prints("");
    }
}

#[test]
fn the_example_for_claude_code_loads() {
    let world = World::new();
    world.write(
        "guard.json",
        include_str!("../../examples/guard/claude-code.json"),
    );
    let check = ["policy", "check", "--layer", "managed", "guard.json"];
    world.cordon(check).run().ok();
}

/// A world whose `/run` and `/var/log` are its own.
fn machine(policy: &str) -> World {
    let world = World::with_private_network();
    world.managed(POLICY, policy);
    let mounts = "for dir in /run /var/log; do mount -t tmpfs -o mode=755 own $dir; done";
    world.as_root(mounts).run().ok();
    world
}

/// Starts the collector after `script`, in a pid namespace that holds nothing else.
fn collector(world: &World, script: &str) -> Running {
    let script = format!("{script}\nexec setpriv --bounding-set=-all cordon audit collect 2>&1");
    let start = r#"exec unshare --pid --mount-proc --kill-child sh -ec "$0""#;
    let collector = world.as_root(start).arg(script).spawn();
    collector.wait_for("collecting");
    collector
}

#[test]
fn the_collector_follows_a_policy_that_names_another_receiver() {
    let naming = |port: u16| {
        format!("[cordon.audit]\ncollector = 'required'\nforward.syslog = 'tcp://127.0.0.1:{port}'")
    };
    let world = machine(&naming(5141));
    let receivers = [5141, 5142].map(|port| {
        let (listener, (heard, lines)) = (world.listen("127.0.0.1", port), mpsc::channel());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                for part in BufReader::new(stream).split(b'}').map_while(Result::ok) {
                    let _ = heard.send(String::from_utf8_lossy(&part).into_owned());
                }
            }
        });
        lines
    });
    let hears = |index: usize, word: &str| {
        let next = || receivers[index].recv_timeout(Duration::from_secs(60)).ok();
        std::iter::from_fn(next).any(|text| text.contains(word))
    };
    let collector = collector(&world, "");
    world.confined("echo earlier").run().ok();
    assert!(hears(0, "earlier"));
    world.managed(POLICY, "broken = [");
    collector.wait_for("the last good policy stays");
    world.managed(POLICY, naming(5142));
    collector.wait_for("has changed");
    world.confined("echo afterwards").run().ok();
    assert!(hears(1, "afterwards"));
    assert!(
        !receivers[0]
            .try_iter()
            .any(|text| text.contains("afterwards"))
    );
}

#[test]
fn the_collector_logs_an_unconfined_agent_and_no_confined_one() {
    let world = machine("");
    for name in ["codex", "gemini"] {
        let script = format!("#!/bin/sh\ntouch {name}.up\nsleep 600\n");
        world.write_executable(name, script);
    }
    let (project, uid) = (world.path(""), world.sh("id -u").stdout);
    // The confined one has the lower pid, so it has been judged when the other is logged.
    let script = format!(
        "cd {}
        setpriv --reuid={1} --regid={1} --keep-groups cordon run -- ./gemini &
        until [ -e gemini.up ]; do sleep 0.1; done
        ./codex a-private-prompt &
        until [ -e codex.up ]; do sleep 0.1; done",
        project.display(),
        uid.trim()
    );
    let _collector = collector(&world, &script);
    let list = || {
        world
            .as_root("cordon audit list --json /var/log/cordon")
            .run()
    };
    wait_until("the agent is logged", || list().stdout.contains("codex"));
    let records = list().json_lines();
    assert_eq!(records.len(), 1, "{records:?}");
    assert_eq!(records[0]["type"], "unconfined");
    assert_eq!(records[0]["severity"], "high");
    assert!(!records[0].to_string().contains("private"));
}
