//! The control protocol's framing, limits and peers.

use serde_json::json;

use crate::session::{Session, assert_has};
use crate::support::World;

#[test]
fn a_malformed_or_oversized_message_gets_an_error_and_harms_nobody() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut other = session.client();
    let running = other.send(
        "command.run",
        json!({"command": "until [ -e go ]; do sleep 0.1; done"}),
    );
    let mut stalled = session.raw_client();
    stalled.send_raw(r#"{"jsonrpc": "#);
    let mut client = session.client();
    for (line, code) in [
        (b"not json".to_vec(), -32700),
        (b"\xff\xfe\0".to_vec(), -32700),
        (b"[".repeat(100_000), -32700),
        (b"[]".to_vec(), -32600),
        (br#"{"id": 99, "method": "command.list"}"#.to_vec(), -32600),
        (
            br#"{"jsonrpc": "2.0", "id": 99, "method": "nothing"}"#.to_vec(),
            -32601,
        ),
        (b"x".repeat(9 << 20), 3),
    ] {
        client.send_raw([&line[..], b"\n"].concat());
        assert_eq!(
            client.take(|message| message["error"].is_object())["error"]["code"],
            code
        );
    }
    for params in [
        json!({}),
        json!({"argv": []}),
        json!({"command": 1}),
        json!({"command": "true", "timeout": 1}),
        json!({"command": "a\0b"}),
        json!({"command": "true", "env": {"A=B": "c"}}),
    ] {
        assert_eq!(client.fail("command.run", params)["code"], -32602);
    }
    client.output("touch go");
    assert_eq!(other.result(running)["status"], 0);
}

#[test]
fn a_client_must_name_a_version_that_is_spoken() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.raw_client();
    assert_eq!(client.fail("command.list", json!({}))["code"], 1);
    assert_eq!(
        client.fail("initialize", json!({"version": 2}))["data"]["versions"],
        json!([1])
    );
    let greeting = client.call("initialize", json!({"version": 1}));
    let manual = include_str!("../../docs/protocol.md");
    for method in greeting["methods"].as_array().unwrap() {
        assert!(
            manual.contains(&format!("`{}`", method.as_str().unwrap())),
            "{method}"
        );
    }
}

#[test]
fn wrong_descriptors_are_refused() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let script = r#"
cordon = connect()
for fds in [0], [0, 1, 2, 2], [os.open("../outside", os.O_RDONLY), 1, 2], [0, 1, 2]:
    try:
        print(cordon.call("command.run", {"command": "true"}, fds)["status"])
    except RuntimeError as error:
        print("refused")
"#;
    session
        .python(script)
        .run()
        .ok()
        .prints("refused\nrefused\nrefused\n0\n");
}

#[test]
fn no_command_reaches_a_control_socket_whatever_the_rules_grant() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"network": {"allowAllUnixSockets": true}}}));
    let session = Session::start(&world, &[]);
    let hello = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"version":1}}"#;
    let script = format!(
        "echo '{hello}' | socat -t5 - UNIX-CONNECT:{}",
        session.socket.display()
    );
    assert_eq!(session.client().refused(&script)["stdout"], "");
    // Another session's sandbox has no rule about this socket, and is turned away by its namespace.
    assert!(!world.confined(&script).run().stdout.contains("methods"));
    assert_has(&world.events_of("permission")[0]["detail"], "in a sandbox");
    world.unconfined(&script).run().stdout_has("methods");
}

#[test]
fn decisions_and_events_name_their_rules() {
    let world = World::new();
    let session = Session::start(&world, &["--deny-write", "kept"]);
    let mut client = session.client();
    for (question, decision) in [
        (json!({"action": "write", "path": "kept"}), "deny"),
        (json!({"action": "write", "path": "other"}), "allow"),
        (json!({"action": "net", "host": "a.test:443"}), "deny"),
        (
            json!({"action": "tool", "tool": "Edit", "input": {"file_path": "other"}}),
            "ask",
        ),
    ] {
        assert_eq!(client.call("policy.decide", question)["decision"], decision);
    }
    client.call("events.subscribe", json!({"types": ["fs_write"]}));
    let ran = client.refused("python3 -Bc 'open(\"kept\", \"w\")'");
    let event = client.notification("event");
    assert_eq!(
        (&event["source"], &event["command_id"]),
        (&json!("--deny-write"), &ran["id"])
    );
}
