//! Questions on a supervised agent's own terminal, and ports that are published during a session.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::session::{EXAMPLE, Session};
use crate::support::{Terminal, World, wait_until};

const ASKS: &str = "[n]o: ";
const SERVER: &str = "exec socat TCP-LISTEN:$PORT,fork,reuseaddr 'EXEC:echo served'";

fn free_port() -> u16 {
    // Below the ports that the kernel hands to the other tests.
    let start = 20_000 + (std::process::id() % 1000) as u16 * 10;
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let next = || start + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let mut ports = std::iter::repeat_with(next);
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

fn is_served(port: u16) -> bool {
    let answer = TcpStream::connect(("127.0.0.1", port)).and_then(std::io::read_to_string);
    answer.is_ok_and(|text| text == "served\n")
}

/// It keeps reading the terminal and counting, and so does a command beside it, while another is asked about.
const AGENT: &str = r#"
import os, subprocess, sys, client
cordon = client.Cordon(os.environ["CORDON_SOCKET"])
count = "while :; do echo >> %s; sleep 0.01; done"
subprocess.Popen(["sh", "-c", count % "by-agent"])
subprocess.Popen(["sh", "-c", "cat /dev/tty > overheard"])
cordon.call("command.run", {"argv": ["sh", "-c", count % "by-command"], "background": True})
cordon.call("command.run", {"argv": ["sh", "-c", "until [ -s by-agent -a -s by-command ]; do sleep 0.01; done"]})
print("the answer is", cordon.call("command.run", {"command": "echo asked-for"})["stdout"])
"#;

#[test]
fn nothing_of_the_session_runs_while_its_terminal_shows_a_question() {
    let world = World::new();
    world.write("client.py", EXAMPLE);
    world.write("agent.py", AGENT);
    world.user_settings(json!({"permissions": {"ask": ["Bash(echo asked-for)"]}}));
    let mut terminal = Terminal::open(&world);
    terminal.enter("cordon supervise -- /usr/bin/python3 -B agent.py");
    terminal.expect("run in the sandbox: echo asked-for");
    terminal.expect(ASKS);
    let counts = || ["by-agent", "by-command"].map(|file| world.read(file).len());
    let before = counts();
    // A line that is no answer has the choices shown again.
    terminal.enter("what");
    terminal.expect(ASKS);
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(counts(), before);
    terminal.enter("\x1b[<35;1;1Mo");
    terminal.expect("the answer is asked-for");
    terminal.expect("<prompt>");
    assert_eq!(world.read("overheard"), "");
    let events = world.events_of("permission");
    let by_terminal = |event: &serde_json::Value| {
        event["approver"]
            .as_str()
            .is_some_and(|who| who.ends_with("(terminal)"))
    };
    assert!(events.iter().any(by_terminal), "{events:#?}");

    let refused = "nobody";
    terminal.enter("cordon supervise -- /usr/bin/python3 -B agent.py < /dev/null");
    assert!(terminal.expect("<prompt>").contains(refused));
}

#[test]
fn a_server_is_published_after_a_yes_and_until_that_is_revoked() {
    let (world, port) = (World::new(), free_port());
    let mut terminal = Terminal::open(&world);
    world.write("server", SERVER.replace("$PORT", &port.to_string()));
    terminal.enter("cordon supervise -- sh server");
    terminal.expect(&format!("be reached from this machine at 127.0.0.1:{port}"));
    terminal.expect(ASKS);
    assert!(!is_served(port));
    terminal.enter("a");
    wait_until("the port is published", || is_served(port));
    let listed = world.cordon(["approve", "--list"]).run().ok().stdout;
    world
        .cordon(["approve", "--revoke", &listed[..12]])
        .run()
        .ok();
    assert!(!is_served(port));
    terminal.press("\x03");
    terminal.expect("<prompt>");
}

#[test]
fn a_port_is_published_on_request_or_by_a_change_of_settings() {
    let (world, [asked, listed]) = (World::new(), [free_port(), free_port()]);
    let publish = || world.cordon(["publish", &asked.to_string()]).run();
    publish().exits(125).stderr_has("no such session");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for port in [asked, listed] {
        let run = json!({"argv": ["sh", "-c", SERVER], "env": {"PORT": port.to_string()}, "background": true});
        client.call("command.run", run);
        assert!(!is_served(port));
    }
    publish().ok();
    wait_until("the port is published", || is_served(asked));
    world.user_settings(json!({"cordon": {"publish": [listed]}}));
    wait_until("the listed port is published", || is_served(listed));
    world.user_settings(json!({}));
    wait_until("it is closed again", || !is_served(listed));
    assert!(is_served(asked));
    session.stop();
}

#[test]
fn a_lock_keeps_a_port_from_being_published() {
    let (world, port) = (World::new(), free_port());
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"cordon": {"locked": ["cordon.publish"]}}),
    );
    let session = Session::start(&world, &[]);
    session.client();
    let publish = world.cordon(["publish", &port.to_string()]).run();
    publish.exits(125).stderr_has("an administrator must add");
    assert!(TcpListener::bind(("127.0.0.1", port)).is_ok());
    session.stop();
}
