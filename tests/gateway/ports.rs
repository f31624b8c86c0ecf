//! Loopback in both directions, and Unix sockets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::internet::Internet;
use crate::support::{Running, World};

/// Answers HTTP requests on the host. The result tells how many connections have come.
pub fn serve_hello(listener: TcpListener) -> impl Fn() -> usize {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counter.fetch_add(1, SeqCst);
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nhello\n");
        }
    });
    move || count.load(SeqCst)
}

fn dev_server(net: &Internet, flags: &[&str], address: &str) -> Running {
    let script = format!("exec python3 -um http.server -b {address} 3000");
    let server = net.confined_with(flags, script).spawn();
    server.wait_for("Serving");
    server
}

#[test]
fn a_confined_server_is_on_the_hosts_loopback_only_when_published() {
    let net = Internet::new();
    let fetch = |host: &str| {
        net.unconfined(format!("curl -fsS http://{host}:3000/README.md"))
            .run()
    };
    let server = dev_server(&net, &[], "0.0.0.0");
    fetch("127.0.0.1").fails();
    drop(server);
    for flag in [
        "--publish=3000",
        r#"--settings={"sandbox": {"network": {"allowLocalBinding": true}}}"#,
    ] {
        for address in ["127.0.0.1", "0.0.0.0", "::1"] {
            let server = dev_server(&net, &[flag], address);
            fetch("127.0.0.1").prints("A project.\n");
            fetch("[::1]").prints("A project.\n");
            fetch("192.0.2.1").fails();
            server.signal(rustix::process::Signal::TERM);
            server.wait();
        }
    }
}

#[test]
fn publishing_opens_no_way_out() {
    let net = Internet::new();
    let served = serve_hello(net.listen("127.0.0.1", 5432));
    net.network(json!({"allowLocalBinding": true}));
    let script = "curl -s --noproxy '*' localhost:5432 localhost:3000 192.0.2.7/hello a.test/hello";
    net.confined_with(&["--publish", "3000"], script)
        .run()
        .fails()
        .prints("");
    assert_eq!((served(), &*net.seen()), (0, ""));
}

#[test]
fn a_port_that_the_host_uses_cannot_be_published() {
    let net = Internet::new();
    let _taken = net.listen("127.0.0.1", 3000);
    net.confined_with(&["--publish", "3000"], "echo ran")
        .run()
        .exits(125)
        .prints("")
        .stderr_has("port 3000");
    net.network(json!({"allowLocalBinding": true}));
    net.python("socket.create_server(('', 3000))").run().ok();
    assert!(
        net.refusals()[0]["detail"]
            .as_str()
            .unwrap()
            .contains("not published")
    );
}

#[test]
fn a_host_port_is_reached_only_when_named() {
    let net = Internet::new();
    let (_named, other) = (
        serve_hello(net.listen("127.0.0.1", 5432)),
        serve_hello(net.listen("127.0.0.1", 5433)),
    );
    net.network(json!({"allowedDomains": ["*"], "allowLocalPorts": [5432, 5434]}));
    let script =
        "curl -fs localhost:$0 127.0.0.1:$0; curl -fs --noproxy '' localhost:$0 127.0.0.1:$0";
    let fetch = |port| net.cordon(["run", "sh", "-c", script, port]).run();
    fetch("5432").prints(&"hello\n".repeat(4));
    fetch("5433")
        .prints("")
        .stderr_has("add 5433 to sandbox.network.allowLocalPorts");
    assert_eq!(other(), 0);

    let before = net.refusals().len();
    let closed = "print(refused('transparent', 'localhost', 5434), refused('transparent', 'localhost', 5435))";
    net.python(closed).run().prints("True True\n");
    assert_eq!(net.refusals().len(), before);
}

#[test]
fn a_programs_own_server_comes_before_the_hosts() {
    let net = Internet::new();
    let served = serve_hello(net.listen("127.0.0.1", 5432));
    let script = "
import subprocess
server = socket.create_server(('127.0.0.1', 5432))
curl = subprocess.Popen(['curl', '-s', 'localhost:5432'])
s = server.accept()[0]; head(s); s.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\nown'); s.close(); curl.wait()";
    net.network(json!({"allowLocalPorts": [5432]}))
        .python(script)
        .run()
        .prints("own");
    assert_eq!(served(), 0);
}

#[test]
fn a_hosts_unix_socket_is_reached_only_by_a_grant_of_its_path() {
    let world = World::with_private_network();
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    world.give_to_user(in_tmp.path());
    let sockets = [
        world.outside.join("run/a"),
        world.outside.join("runner/b"),
        in_tmp.path().join("c"),
    ];
    let _servers = sockets.each_ref().map(|path| {
        world.mkdir(path.parent().unwrap());
        let serve = format!(
            "exec socat -d -d UNIX-LISTEN:{},fork EXEC:cat 2>&1",
            path.display()
        );
        let server = world.unconfined(serve).spawn();
        server.wait_for("listening");
        server
    });
    world.sh(r#"ln -s run ../outside/link; ln -s ../outside/run planted"#);
    let reached = |network: serde_json::Value| {
        world.user_settings(json!({"sandbox": {"network": network}}));
        let script = r#"for s; do basename "$s" | socat - "UNIX:$s"; done"#;
        world
            .cordon(["run", "sh", "-c", script, "sh"])
            .args(&sockets)
            .run()
            .stdout
    };
    let granting = |path: std::path::PathBuf| reached(json!({"allowUnixSockets": [path]}));
    assert_eq!(reached(json!({})), "");
    assert!(
        world.event("network", &sockets[0])["remedy"]
            .as_str()
            .unwrap()
            .contains("allowUnixSockets")
    );
    assert_eq!(granting(sockets[0].clone()), "a\n");
    assert_eq!(granting(world.outside.join("run")), "a\n");
    assert_eq!(granting(world.outside.join("link/a")), "a\n");
    assert_eq!(granting(world.path("planted/a")), "");
    assert_eq!(granting(sockets[2].clone()), "c\n");
    assert_eq!(reached(json!({"allowAllUnixSockets": true})), "a\nb\n");
}
